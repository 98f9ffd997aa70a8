"""Meshes with the traits of those that users bring. Each maker writes `path` and returns it."""

from contextlib import contextmanager

import gmsh
import meshio
import numpy as np

QUADS = {"RecombineAll": 1}
HEXAHEDRA = {"SubdivisionAlgorithm": 2}
# Gmsh 5's own format is beyond meshio, and its own algorithm tangles coarse curved cells.
_SETTLED = {"MshFileVersion": 4.1, "Algorithm3D": 1}
NEWEST_FORMAT = 4.2 if gmsh.GMSH_API_VERSION_MAJOR >= 5 else 4.1


@contextmanager
def gmsh_model(path, h, **options):
    """Meshes the shapes made in the block. `options` are Gmsh's Mesh options, without "Mesh."."""
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        for name, value in {"MeshSizeMin": h, "MeshSizeMax": h, **_SETTLED, **options}.items():
            gmsh.option.setNumber(f"Mesh.{name}", value)
        yield gmsh.model.occ
        gmsh.model.occ.synchronize()
        gmsh.model.mesh.generate(gmsh.model.getDimension())
        gmsh.write(str(path))
    finally:
        gmsh.finalize()


def write_cells(path, points, **cells):
    """A .msh of format 2.2 with exactly these nodes, and cells by meshio's names."""
    points = np.array(points, float)
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    tags = [np.ones(len(block), int) for block in cells.values()]
    mesh = meshio.Mesh(points, cells, cell_data={"gmsh:physical": tags, "gmsh:geometrical": tags})
    meshio.gmsh.write(path, mesh, "2.2", binary=False)
    return path


def interval(path, h=0.1, **options):
    """[0, 1]."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.addLine(shapes.addPoint(0, 0, 0), shapes.addPoint(1, 0, 0))
    return path


def unstructured_square(path, h=0.12, **options):
    """[0, 1]²."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.addRectangle(0, 0, 0, 1, 1)
    return path


def unstructured_cube(path, h=0.3, **options):
    """[0, 1]³, in tetrahedra with some negative edge weights."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.addBox(0, 0, 0, 1, 1, 1)
    return path


def disc(path, h=0.3, **options):
    """The unit disc. `ElementOrder=2` curves its cells."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.addDisk(0, 0, 0, 1, 1)
    return path


def ball(path, h=0.5, **options):
    """The unit ball."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.addSphere(0, 0, 0, 1)
    return path


def cylinder(path, h=0.4, **options):
    """The unit disc times [0, 1]."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.addCylinder(0, 0, 0, 0, 0, 1, 1)
    return path


def annulus(path, h=0.2, **options):
    """1/2 ≤ r ≤ 1."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.cut([(2, shapes.addDisk(0, 0, 0, 1, 1))], [(2, shapes.addDisk(0, 0, 0, 0.5, 0.5))])
    return path


def clockwise_l_shape(path, h=0.3):
    """[0, 2]² without (1, 2]², of area 3: binary, clockwise, and with no physical groups."""
    with gmsh_model(path, h, Binary=1) as shapes:
        corners = [(0, 0), (0, 2), (1, 2), (1, 1), (2, 1), (2, 0)]
        points = [shapes.addPoint(x, y, 0) for x, y in corners]
        sides = [shapes.addLine(points[k - 1], points[k]) for k in range(6)]
        shapes.addPlaneSurface([shapes.addCurveLoop(sides)])
    return path


def mixed_square(path, h=0.15):
    """[0, 1]² in triangles and quadrilaterals."""
    return unstructured_square(path, h, RecombinationAlgorithm=0, **QUADS)


def prism_cube(path, h=0.4, **options):
    """[0, 1]³ in two layers of prisms, or of hexahedra with `**QUADS`."""
    with gmsh_model(path, h, **options) as shapes:
        base = [(2, shapes.addRectangle(0, 0, 0, 1, 1))]
        shapes.extrude(base, 0, 0, 1, numElements=[2], recombine=True)
    return path


def pyramid_cube(path, h=0.4, **options):
    """[0, 1]³ in tetrahedra, with pyramids on the quadrilaterals of one side."""
    with gmsh_model(path, h, **options) as shapes:
        shapes.addBox(0, 0, 0, 1, 1, 1)
        shapes.synchronize()
        gmsh.model.mesh.setRecombine(2, 1)
    return path


def curved_ball_with_tag_gaps(path, h=0.5):
    """The unit ball in second-order tetrahedra, whose node tags skip numbers and run backwards."""
    with gmsh_model(path, h, ElementOrder=2) as shapes:
        shapes.addSphere(0, 0, 0, 1)
        shapes.synchronize()
        gmsh.model.mesh.generate(3)
        tags = gmsh.model.mesh.getNodes()[0]
        gmsh.model.mesh.renumberNodes(tags, 3 * tags[::-1] + 7)
        gmsh.write(str(path))
        content = path.read_bytes()
    path.write_bytes(content)
    return path


def four_quadrilaterals(path):
    """[−1, 1]², with fewer cells than a job may have ranks."""
    points = [(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)]
    return write_cells(path, points, quad=[[k, k + 1, k + 4, k + 3] for k in (0, 1, 3, 4)])


def square_in_two_groups(path, h=0.15):
    """[0, 1]² in format 2.2, which lists each cell once per physical group."""
    with gmsh_model(path, h, MshFileVersion=2.2) as shapes:
        square = shapes.addRectangle(0, 0, 0, 1, 1)
        shapes.synchronize()
        for tag in (1, 2):
            gmsh.model.addPhysicalGroup(2, [square], tag)
    return path


def square_xdmf(path, h=0.15, **options):
    """[0, 1]² as meshio converts it, with points and boundary lines beside the triangles."""
    mesh = meshio.gmsh.read(unstructured_square(path.with_suffix(".msh"), h, **options))
    meshio.xdmf.write(path, meshio.Mesh(mesh.points, mesh.cells))
    return path
