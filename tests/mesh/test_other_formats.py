"""The files that meshio reads for us, and what it would misread or hang on."""

import re
import subprocess
import sys

import mesh_makers as make
import meshio
import numpy as np
import pytest

import rhoflow as rf
from rhoflow.mesh.meshes import GridMesh
from rhoflow.mesh.readers import other_formats


def write_box(path, dim, **options):
    """[0, 2]^dim."""
    grid = GridMesh([np.arange(3.0)] * dim)
    cells = {("triangle", "tetra")[dim - 2]: grid.simplices.astype(np.int32)}
    meshio.write(path, meshio.Mesh(np.pad(grid.points, ((0, 0), (0, 3 - dim))), cells), **options)
    return path


@pytest.mark.parametrize(
    "name", ["2.vtu", "3.vtk", "3.inp", "2.mesh", "3.med", "3.vol.gz", "3.node", "2.stl", "3.msh"]
)
def test_a_box(tmp_path, name, capfd):
    dim = int(name[0])
    path = write_box(tmp_path / name, dim)
    capfd.readouterr()
    domain = rf.Mesh(path)
    assert (domain.dim, domain.mesh().node_count) == (dim, 3**dim)
    assert domain.measure == pytest.approx(2**dim)
    assert capfd.readouterr() == ("", "")


def test_curved_cells_and_polygons(tmp_path):
    source = make.ball(tmp_path / "a.msh", h=0.8, ElementOrder=2)
    mesh = meshio.gmsh.read(source)
    cells = {"VTK_LAGRANGE_TETRAHEDRON": mesh.cells_dict["tetra10"]}
    meshio.write(tmp_path / "a.vtu", meshio.Mesh(mesh.points, cells))
    assert rf.Mesh(tmp_path / "a.vtu").measure == pytest.approx(rf.Mesh(source).measure)
    house = [(0, 0, 0), (2, 0, 0), (2, 1, 0), (1, 2, 0), (0, 1, 0)]
    meshio.write(tmp_path / "a.vtu", meshio.Mesh(house, {"polygon": [range(5)]}))
    assert rf.Mesh(tmp_path / "a.vtu").measure == pytest.approx(3)


def test_a_case_file_may_name_one(tmp_path):
    write_box(tmp_path / "a.vtu", 2)
    (tmp_path / "case.toml").write_text(
        'domain.mesh = "a.vtu"\nenergy.entropy = 1\ninitial.density = 1\ntime.save = [0.1]\n'
    )
    command = [sys.executable, "-m", "rhoflow", "check", "case.toml"]
    assert "valid case" in subprocess.check_output(command, cwd=tmp_path, text=True)


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "cause"),
    [
        ("a.vtu", r"<Piece.*</Piece>", r"\g<0>\g<0>", "several pieces"),
        ("a.vtu", r'(Name="types".*?>\s*)5', r"\g<1>99", "part of it cannot be read"),
        ("a.vtu", "UnstructuredGrid", "Other", "damaged, or not a mesh"),
        ("a.inp", r"\*NODE", "*Instance, name=a\n1, 0, 0\n*NODE", "moved or turned"),
        ("a.tec", r"(?<=.{200}).*", "", "truncated"),
    ],
)
def test_what_cannot_be_read_whole_is_refused(
    tmp_path, monkeypatch, name, pattern, replacement, cause
):
    monkeypatch.setattr(other_formats, "SECONDS", 2)
    path = write_box(tmp_path / name, 2, **({"binary": False} if name == "a.vtu" else {}))
    path.write_text(re.sub(pattern, replacement, path.read_text(), flags=re.DOTALL))
    with pytest.raises(rf.InputError, match=cause):
        rf.Mesh(path)


def test_vtk_files_that_dolfinx_writes_on_two_ranks(tmp_path):
    script = """if True:
        from dolfinx import fem, io, mesh
        from mpi4py import MPI
        for comm in [MPI.COMM_WORLD] + [MPI.COMM_SELF] * (MPI.COMM_WORLD.rank == 0):
            cube = mesh.create_unit_cube(comm, 3, 2, 2, mesh.CellType.hexahedron)
            with io.VTKFile(comm, f"on{comm.size}_.pvd", "w") as file:
                file.write_function(fem.Function(fem.functionspace(cube, ("Lagrange", 2))))
    """
    subprocess.run(["mpirun", "-n", "2", sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name in "on1__p0_000000.vtu", "on2_000000.pvtu":
        cube = rf.Mesh(tmp_path / name)
        assert cube.measure == pytest.approx(1)
        assert len(cube.mesh().points) == len(np.unique(cube.mesh().points.round(9), axis=0))
    with pytest.raises(rf.InputError, match="one piece of a mesh"):
        rf.Mesh(tmp_path / "on2__p0_000000.vtu")
