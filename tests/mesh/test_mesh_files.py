"""Reading .msh and XDMF files: the kinds that users bring, and the damaged ones."""

import shutil
import sys
from functools import partial

import gmsh
import h5py
import mesh_makers as make
import meshio
import numpy as np
import pytest

import rhoflow as rf
from rhoflow.mesh.meshes import GridMesh
from rhoflow.mesh.readers.cell_types import top_blocks
from rhoflow.mesh.simplices import simplex_volumes

SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
FORMATS = [(2.2, 0), (4.0, 0), (4.1, 0), (4.1, 1), (make.NEWEST_FORMAT, 0), (make.NEWEST_FORMAT, 1)]
INCOMPLETE = {"ElementOrder": 2, "SecondOrderIncomplete": 1}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "part.msh"


def measure_by_gmsh(path):
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.merge(str(path))
    measure = 0
    for kind in gmsh.model.mesh.getElementTypes(gmsh.model.getDimension()):
        places, weights = gmsh.model.mesh.getIntegrationPoints(kind, "CompositeGauss8")
        jacobians = gmsh.model.mesh.getJacobians(kind, places)[1].reshape(-1, len(weights))
        measure += np.abs(jacobians @ weights).sum()
    gmsh.finalize()
    return measure


@pytest.mark.parametrize(
    ("maker", "measure", "wall"),
    [
        (make.interval, 1, 2),
        (partial(make.interval, ElementOrder=3), 1, 2),
        *[
            (partial(make.unstructured_square, MshFileVersion=version, Binary=binary), 1, 4)
            for version, binary in [(2.2, 1), *FORMATS]
        ],
        (partial(make.unstructured_square, NbPartitions=3), 1, 4),
        (make.mixed_square, 1, 4),
        (make.clockwise_l_shape, 3, 8),
        (make.four_quadrilaterals, 4, 8),
        (make.square_in_two_groups, 1, 4),
        (lambda path: make.square_xdmf(path.with_suffix(".xdmf")), 1, 4),
        (lambda path: make.square_xdmf(path.with_suffix(".xdmf"), ElementOrder=2), 1, 4),
        (make.unstructured_cube, 1, 6),
        (partial(make.unstructured_cube, h=1, **make.HEXAHEDRA), 1, 6),
        (make.prism_cube, 1, 6),
        (partial(make.prism_cube, ElementOrder=2), 1, 6),
        (partial(make.prism_cube, ElementOrder=2, **make.QUADS), 1, 6),
        (make.pyramid_cube, 1, 6),
        (partial(make.pyramid_cube, ElementOrder=2), 1, 6),
    ],
)
def test_straight_walls_give_the_measure_and_no_inner_wall(path, maker, measure, wall):
    source = maker(path)
    for refine in (0, 1):
        domain = rf.Mesh(source, refine)
        mesh = domain.mesh()
        assert [domain.measure, mesh.volumes.sum()] == pytest.approx([measure] * 2, rel=1e-12)
        assert simplex_volumes(mesh.points[mesh.boundary[0]]).sum() == pytest.approx(wall)
        assert len(np.unique(mesh.cells)) == mesh.node_count == domain.count_nodes()


@pytest.mark.parametrize(
    "maker",
    [
        partial(make.disc, ElementOrder=2),
        partial(make.disc, ElementOrder=4),
        partial(make.disc, ElementOrder=3, **make.QUADS),
        partial(make.disc, **INCOMPLETE, **make.QUADS),
        partial(make.annulus, ElementOrder=2),
        make.curved_ball_with_tag_gaps,
        partial(make.ball, h=0.8, ElementOrder=3),
        partial(make.ball, h=0.8, **make.HEXAHEDRA),
        partial(make.ball, h=0.8, **INCOMPLETE, **make.HEXAHEDRA),
    ],
)
def test_curved_and_warped_cells_keep_the_measure_that_gmsh_finds(path, maker):
    domain, measure = rf.Mesh(maker(path)), measure_by_gmsh(path)
    for subdivisions in (1, 2, 3):
        assert domain.mesh(None, subdivisions).volumes.sum() == pytest.approx(measure, rel=1e-10)


def test_hexahedra_with_shuffled_nodes_split_face_to_face(path):
    generator, grid = np.random.default_rng(0), GridMesh([np.arange(5.0)] * 3)
    is_inner = ((grid.points > 0) & (grid.points < 4)).all(axis=1, keepdims=True)
    points = grid.points + is_inner * generator.uniform(-0.2, 0.2, grid.points.shape)
    order = generator.permutation(len(points))
    cells = order.argsort()[grid.cells[:, [0, 1, 3, 2, 4, 5, 7, 6]]]
    mesh = rf.Mesh(make.write_cells(path, points[order], hexahedron=cells)).mesh()
    assert mesh.node_count == 125
    assert len(mesh.boundary[0]) == 6 * 16 * 2
    assert mesh.volumes.sum() == pytest.approx(64, rel=1e-13)


def test_hexahedra_more_warped_than_they_are_thick(path):
    grid = GridMesh([np.arange(5.0), np.arange(5.0), 1e-3 * np.arange(4)])
    points = grid.points + np.outer(0.1 * grid.points[:, 0] * grid.points[:, 1], [0, 0, 1])
    order = np.random.default_rng(0).permutation(len(points))
    cells = order.argsort()[grid.cells[:, [0, 1, 3, 2, 4, 5, 7, 6]]]
    domain = rf.Mesh(make.write_cells(path, points[order], hexahedron=cells), refine=1)
    assert domain.mesh().volumes.sum() == pytest.approx(16 * 3e-3, rel=1e-10)


@pytest.mark.parametrize("first", range(4))
def test_a_dart_is_cut_at_its_reflex_corner(path, first):
    dart = [(0, 0), (2, 1), (0, 2), (1, 1)]
    source = make.write_cells(path, dart, quad=[np.roll(range(4), first)])
    assert rf.Mesh(source).measure == pytest.approx(1)


def test_unused_nodes_mixed_orientations_and_a_constant_coordinate(path):
    points = [(9, 9, 9)] + [(x, 5, z) for x, z in SQUARE]
    domain = rf.Mesh(make.write_cells(path, points, triangle=[[1, 2, 3], [1, 4, 3]]))
    assert domain.mesh().points.tolist() == list(map(list, SQUARE))
    assert (domain.measure, len(domain.nodes)) == (1, 5)


def test_groups_may_leave_out_cells(path):
    with make.gmsh_model(path, 0.5, SaveAll=1) as shapes:
        shapes.addRectangle(0, 0, 0, 1, 1)
        shapes.synchronize()
        gmsh.model.addPhysicalGroup(1, [1])
    assert rf.Mesh(path).measure == pytest.approx(1)


@pytest.mark.parametrize(
    ("family", "name", "highest"),
    [
        ("Line", "line", 10),
        ("Triangle", "triangle", 10),
        ("Quadrangle", "quad", 10),
        ("Tetrahedron", "tetra", 7),
        ("Hexahedron", "hexahedron", 4),
        ("Prism", "wedge", 2),
        ("Pyramid", "pyramid", 2),
    ],
)
def test_the_nodes_of_curved_cells_lie_where_gmsh_says(path, family, name, highest):
    with make.gmsh_model(path, 1) as shapes:
        shapes.addRectangle(0, 0, 0, 1, 1)
        for order in range(3, highest + 1) if highest > 2 else [2]:
            kind = gmsh.model.mesh.getElementType(family, order)
            _, dim, _, count, places, corners = gmsh.model.mesh.getElementProperties(kind)
            (block,) = top_blocks([(name, np.arange(count)[None])], is_from_gmsh=True)
            ours, theirs = np.c_[block.places, np.ones(count)], places.reshape(-1, dim)
            mapping = np.linalg.lstsq(ours[:corners], theirs[:corners])[0]
            assert ours @ mapping == pytest.approx(theirs, abs=1e-12)


def test_only_a_script_needs_gmsh(path, monkeypatch):
    make.disc(path, ElementOrder=4)
    monkeypatch.setitem(sys.modules, "gmsh", None)
    assert rf.Mesh(path).measure == pytest.approx(np.pi, rel=1e-7)
    path.with_suffix(".geo").touch()
    with pytest.raises(rf.InputError, match="needs Gmsh"):
        rf.Mesh(path.with_suffix(".geo"))


def test_a_prism_with_nodes_on_its_edges_only():
    (block,) = top_blocks([("wedge15", np.arange(15)[None])])
    places = np.random.default_rng(0).random((20, 3)) / 2

    def function(x, y, z):
        return x * y * z + x * z**2 + y**2 * z + x**2

    assert block.shape_functions(places) @ function(*block.places.T) == pytest.approx(
        function(*places.T)
    )


@pytest.mark.parametrize("trick", ["link", "virtual", "raw"])
def test_hdf5_data_from_another_file_is_refused(tmp_path, trick):
    points, other = np.array(SQUARE, float), str(tmp_path / "other.h5")
    meshio.xdmf.write(tmp_path / "a.xdmf", meshio.Mesh(points, {"quad": [[0, 1, 2, 3]]}))
    shutil.copy(tmp_path / "a.h5", other)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        del file["data0"]
        if trick == "link":
            file["data0"] = h5py.ExternalLink(other, "data0")
        elif trick == "raw":
            file.create_dataset("data0", (4, 2), float, external=other)
        else:
            layout = h5py.VirtualLayout((4, 2), float)
            layout[:] = h5py.VirtualSource(other, "data0", (4, 2))
            file.create_virtual_dataset("data0", layout)
    for source in (tmp_path / "a.xdmf", shutil.copy(tmp_path / "a.h5", tmp_path / "a.med")):
        with pytest.raises(rf.InputError, match="takes data0 from another file"):
            rf.Mesh(source)


def test_xml_entities_neither_read_files_nor_multiply(tmp_path):
    (tmp_path / "nodes.txt").write_text("0 0 1 0 0 1")
    growing = "".join(f'<!ENTITY e{k} "{f"&e{k + 1};" * 10}">' for k in range(9))
    for entities in (f'<!ENTITY e0 SYSTEM "{tmp_path}/nodes.txt">', growing + '<!ENTITY e9 "0 ">'):
        (tmp_path / "a.xdmf").write_text(f"""<!DOCTYPE Xdmf [{entities}]><Xdmf><Grid>
            <Geometry><DataItem Dimensions="3 2">&e0;</DataItem></Geometry>
            <Topology Type="Triangle"><DataItem Dimensions="1 3">0 1 2</DataItem></Topology>
            </Grid></Xdmf>""")
        with pytest.raises(rf.InputError, match=r"undefined entity|amplification"):
            rf.Mesh(tmp_path / "a.xdmf")


def test_xdmf_with_its_numbers_inline(tmp_path):
    mesh = meshio.Mesh(np.array(SQUARE, float), {"quad": [[0, 1, 2, 3]]})
    meshio.xdmf.write(tmp_path / "a.xdmf", mesh, data_format="XML")
    assert rf.Mesh(tmp_path / "a.xdmf").measure == 1


def test_xdmf_without_its_data_file(tmp_path):
    source = make.square_xdmf(tmp_path / "a.xdmf")
    source.with_suffix(".h5").unlink()
    with pytest.raises(rf.InputError, match=r"a\.h5 is missing"):
        rf.Mesh(source)


@pytest.mark.parametrize(
    ("points", "cells", "cause"),
    [
        ([(0, 0), (1, 1), (2, 2)], {"triangle": [[0, 1, 2]]}, "degenerate"),
        (SQUARE, {"triangle": [[0, 1, 2], [0, 2, 2]]}, "degenerate"),
        (SQUARE, {"triangle": [[0, 1, 2], [0, 1, 3]]}, "tangled"),
        (SQUARE, {"quad": [[0, 1, 3, 2]]}, "tangled"),
        (
            [(0, 0), (1, 0), (0, 1), (0.5, 0.7), (0.5, 0.5), (0, 0.5)],
            {"triangle6": [range(6)]},
            "tangled curved",
        ),
        ([(0, 0), (1, 0), (0, np.nan)], {"triangle": [[0, 1, 2]]}, "NaN"),
        (np.eye(3), {"triangle": [[0, 1, 2]]}, "not flat"),
        (SQUARE, {"line": [[0, 1], [1, 2]]}, "Physical Surface"),
        (SQUARE, {"vertex": [[0]]}, "no cells"),
    ],
)
def test_bad_cells_are_refused_by_name(path, points, cells, cause):
    with pytest.raises(rf.InputError, match=rf"part\.msh: .*{cause}"):
        rf.Mesh(make.write_cells(path, points, **cells))


@pytest.mark.parametrize("version", [2.2, 4.1])
@pytest.mark.parametrize("binary", [0, 1])
def test_a_file_with_any_piece_missing_is_refused(path, version, binary, capfd):
    content = make.unstructured_square(path, MshFileVersion=version, Binary=binary).read_bytes()
    for cut in np.random.default_rng(0).integers(400, len(content) - 400, 15):
        for damaged in (content[:cut], content[:cut] + content[cut + 301 :]):
            path.write_bytes(damaged)
            with pytest.raises(rf.InputError, match=r"part\.msh"):
                rf.Mesh(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("version", "binary"), FORMATS)
def test_node_tags_may_be_sparse_but_not_huge(path, version, binary):
    def write(last_tag):
        with make.gmsh_model(path.with_name("other.msh"), 1) as shapes:
            shapes.addRectangle(0, 0, 0, 1, 1)
            gmsh.model.add("tags")
            tags, surface = [1, 2, last_tag], gmsh.model.addDiscreteEntity(2)
            gmsh.model.mesh.addNodes(2, surface, tags, [0, 0, 0, 2e9, 0, 0, 0, 1e9, 0])
            gmsh.model.mesh.addElementsByType(surface, 2, [1], tags)
            gmsh.option.setNumber("Mesh.MshFileVersion", version)
            gmsh.option.setNumber("Mesh.Binary", binary)
            gmsh.option.setNumber("Mesh.PreserveNumberingMsh2", 1)
            gmsh.write(str(path))
        return path

    assert rf.Mesh(write(1_000_000)).measure == pytest.approx(1e18)
    with pytest.raises(rf.InputError, match=r"part\.msh: .*100,000,001.*renumber"):
        rf.Mesh(write(100_000_001))


@pytest.mark.parametrize(
    ("source", "refine", "cause"),
    [
        ("absent.msh", 0, r"absent\.msh: there is no such file"),
        (__file__, 0, r"must be a \.msh"),
        (3, 0, r"must be a \.msh"),
        ("part.msh", -1, "refine"),
        ("part.msh", 1.5, "refine"),
        ("part.msh", 1000, "refine"),
    ],
)
def test_bad_arguments(source, refine, cause):
    with pytest.raises(rf.InputError, match=cause):
        rf.Mesh(source, refine)
