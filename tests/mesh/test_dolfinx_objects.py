"""DOLFINx meshes, functions and XDMF files. As a program, this file checks distributed meshes."""

import subprocess
import sys

import basix.ufl
import dolfinx
import numpy as np
import pytest
import ufl
from dolfinx.mesh import CellType
from mpi4py import MPI

import rhoflow as rf
from rhoflow.fields.field import as_field


def unit_mesh(cell, comm=MPI.COMM_SELF):
    dim = dolfinx.mesh.cell_dim(cell)
    if dim == 1:
        return dolfinx.mesh.create_unit_interval(comm, 3)
    create = dolfinx.mesh.create_unit_square if dim == 2 else dolfinx.mesh.create_unit_cube
    return create(comm, *[2] * dim, cell)


def bulging_cell(name, degree):
    """A reference cell, with its last axis stretched by 1 + x."""
    dim = len(basix.topology(basix.CellType[name])) - 1
    element = basix.ufl.element("P", name, degree, basix.LagrangeVariant.equispaced, shape=(dim,))
    points = element.basix_element.points.copy()
    points[:, -1] *= 1 + points[:, 0]
    cells = np.arange(len(points))[None]
    return dolfinx.mesh.create_mesh(MPI.COMM_SELF, cells, ufl.Mesh(element), points), points


def through_xdmf(mesh, folder):
    with dolfinx.io.XDMFFile(mesh.comm, folder / "mesh.xdmf", "w") as file:
        file.write_mesh(mesh)
        function = dolfinx.fem.Function(dolfinx.fem.functionspace(mesh, ("DG", 0)))
        file.write_function(function)
    return rf.Mesh(folder / "mesh.xdmf")


@pytest.mark.parametrize(
    "name", ["interval", "triangle", "quadrilateral", "tetrahedron", "hexahedron"]
)
def test_unit_meshes_from_python_and_from_xdmf(name, tmp_path):
    mesh = unit_mesh(CellType[name])
    for domain in (rf.Mesh(mesh), through_xdmf(mesh, tmp_path)):
        assert domain.dim == mesh.topology.dim
        assert domain.measure == pytest.approx(1)
        assert domain.centroid == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "measure"),
    [("triangle", 2 / 3), ("quadrilateral", 1.5), ("tetrahedron", 5 / 24), ("hexahedron", 1.5)],
)
def test_curved_cells_and_the_input_order(name, measure, tmp_path):
    for degree in (3, 2):
        mesh, points = bulging_cell(name, degree)
        assert rf.Mesh(mesh).measure == pytest.approx(measure)
        assert rf.Mesh(mesh).nodes == pytest.approx(points)
    assert through_xdmf(mesh, tmp_path).measure == pytest.approx(measure)


def test_a_bare_mesh_is_a_domain():
    mesh = unit_mesh(CellType.triangle)
    assert rf.GradientFlow(mesh, rf.Entropy()).domain.measure == pytest.approx(1)
    assert rf.BumpNetwork(mesh, "1 + x", delta=0.1).target_scale == pytest.approx(1.5)
    assert rf.Density(mesh, "1 + x").mass == pytest.approx(1.5)


def check_function_as_data(mesh):
    function = dolfinx.fem.Function(dolfinx.fem.functionspace(mesh, ("P", 2)))
    function.interpolate(lambda x: x[0] ** 2 + x[1])
    box = rf.Box([(0, 1)] * 2)
    nodes = box.mesh(0.25).points
    assert as_field(function, box, "f")(nodes) == pytest.approx(nodes[:, 0] ** 2 + nodes[:, 1])
    with pytest.raises(rf.InputError, match="do not cover"):
        as_field(function, rf.Box([(0, 2)] * 2), "f")


def test_a_function_is_data():
    check_function_as_data(unit_mesh(CellType.quadrilateral))


def test_distributed_meshes_are_gathered():
    subprocess.run(["mpirun", "-n", "3", sys.executable, __file__], check=True, timeout=120)


def check_distributed():
    grid = rf.Box([(0, 1)] * 2).mesh(0.5)
    element = ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(2,)))
    partitioner = dolfinx.mesh.create_cell_partitioner(
        dolfinx.graph.partitioner_scotch(), dolfinx.mesh.GhostMode.shared_facet, 2
    )
    share = slice(None if MPI.COMM_WORLD.rank == 0 else 0)
    whole = dolfinx.mesh.create_mesh(MPI.COMM_SELF, grid.simplices, element, grid.points)
    spread = dolfinx.mesh.create_mesh(
        MPI.COMM_WORLD, grid.simplices[share], element, grid.points[share], partitioner
    )
    assert np.array_equal(rf.Mesh(spread).nodes, grid.points)
    assert rf.Mesh(spread).fingerprint == rf.Mesh(whole).fingerprint
    check_function_as_data(spread)


if __name__ == "__main__":
    import rhoflow.core.parallel

    check_distributed()
