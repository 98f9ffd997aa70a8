import meshio
import pytest
from mesh_makers import unstructured_cube, unstructured_square, write_cells

import rhoflow as rf


@pytest.fixture(scope="session")
def unstructured(tmp_path_factory):
    """Gmsh meshes of the unit square and cube, or of [−half, half]^d."""
    folder = tmp_path_factory.mktemp("meshes")
    paths = {
        2: unstructured_square(folder / "square.msh", 0.12),
        3: unstructured_cube(folder / "cube.msh", 0.2),
    }

    def make(dim, refine=0, half=None):
        if half is None:
            return rf.Mesh(paths[dim], refine=refine)
        unit, kind = meshio.read(paths[dim]), {2: "triangle", 3: "tetra"}[dim]
        points = half * (2 * unit.points[:, :dim] - 1)
        path = write_cells(folder / f"{dim}-{half}.msh", points, **{kind: unit.cells_dict[kind]})
        return rf.Mesh(path, refine=refine)

    make.paths = paths
    return make
