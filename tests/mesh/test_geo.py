"""Gmsh scripts are meshed, and can do nothing else."""

from pathlib import Path

import gmsh
import mesh_makers as make
import numpy as np
import pytest

import rhoflow as rf

MESHES = Path(__file__).parents[2] / "meshes"
SQUARE = 'SetFactory("OpenCASCADE");\nRectangle(1) = {0, 0, 0, 1, 1};\n'


def read(folder, script):
    (folder / "part.geo").write_text(script)
    return rf.Mesh(folder / "part.geo")


@pytest.mark.parametrize(
    ("name", "measure", "error", "is_convex"),
    [
        ("disc", np.pi, 1e-5, True),
        ("polygon", 3.08, 1e-12, True),
        ("plate_with_holes", 6 - np.pi * (0.3**2 + 0.25**2 + 0.2**2), 1e-4, False),
        ("bracket", 0.51 - np.pi * 0.18**2 * 0.3, 1e-2, False),
    ],
)
def test_the_bundled_meshes_and_their_sources(name, measure, error, is_convex):
    for suffix in (".geo", ".msh"):
        domain = rf.Mesh(MESHES / (name + suffix))
        assert domain.measure == pytest.approx(measure, rel=error)
        assert domain.is_convex == is_convex


def test_a_script_as_people_write_it_is_meshed_quietly_and_repeatably(tmp_path, capfd):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "square.geo").write_text(SQUARE)
    script = f"""// Include the user's System of units
        Include "parts/square.geo"; /* Merge nothing */
        coordinateSystem = 1; General.NumThreads = 4;
        Physical Curve("Cooling System") = {{1}};
        Printf("h = %g", 0.1); Mesh 2; Save "{tmp_path}/out.msh";"""
    first, second = read(tmp_path, script), read(tmp_path, script)
    assert first.measure == pytest.approx(1)
    assert first.fingerprint == second.fingerprint
    assert sorted(file.name for file in tmp_path.iterdir()) == ["part.geo", "parts"]
    assert capfd.readouterr() == ("", "")


def test_physical_groups_choose_the_domain(tmp_path):
    script = SQUARE + "Rectangle(2) = {2, 0, 0, 3, 1}; Physical Surface(1) = {2};"
    assert read(tmp_path, script).measure == pytest.approx(3)


def test_a_cad_file_beside_the_script_can_be_merged(tmp_path):
    with make.gmsh_model(tmp_path / "unused.msh", 1) as shapes:
        shapes.addRectangle(0, 0, 0, 2, 1)
        shapes.synchronize()
        gmsh.write(str(tmp_path / "plate.brep"))
    assert read(tmp_path, 'Merge "plate.brep";').measure == pytest.approx(2)


@pytest.mark.parametrize(
    "statement",
    [
        'SystemCall "touch MARK";',
        'System "touch MARK";',
        'NonBlockingSystemCall "touch MARK";',
        'OnelabRun("name", "touch MARK");',
        'Field[1] = ExternalProcess; Field[1].CommandLine = "touch MARK"; Background Field = 1;',
        'url = "a//b"; SystemCall "touch MARK";',
        'Include "FOLDER/other.geo";',
        'Include StrCat("FOLDER/other", ".geo");',
        'Merge "FOLDER/other.geo";',
        'Merge StrCat("FOLDER/other", ".geo");',
        'Printf("text") > "MARK";',
        'General.LogFileName = "MARK";',
        'CreateDir "MARK";',
    ],
)
def test_a_script_cannot_run_programs_or_write_files(tmp_path, statement):
    mark = tmp_path / "mark"
    (tmp_path / "other.geo").write_text(f'SystemCall "touch {mark}";')
    with pytest.raises(rf.InputError, match=r"part\.geo"):
        read(
            tmp_path, SQUARE + statement.replace("MARK", str(mark)).replace("FOLDER", str(tmp_path))
        )
    assert not mark.exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (SQUARE + "/* a\nb */ Disk(2) = ;", "line 4: syntax error"),
        ("", "no curve, surface or volume"),
        ('Include "part.geo";', "includes itself"),
        ('Include "absent.geo";', r"absent\.geo"),
    ],
)
def test_a_faulty_script_is_refused_with_the_cause(tmp_path, script, cause):
    with pytest.raises(rf.InputError, match=cause):
        read(tmp_path, script)
