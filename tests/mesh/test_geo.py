"""Gmsh scripts are meshed, and can do nothing else."""

import subprocess
import sys
from pathlib import Path

import gmsh
import mesh_makers as make
import numpy as np
import pytest

import rhoflow as rf
from rhoflow.mesh.readers import geo, isolation
from rhoflow.mesh.simplices import simplex_volumes

MESHES = Path(__file__).parents[2] / "meshes"
SQUARE = 'SetFactory("OpenCASCADE");\nRectangle(1) = {0, 0, 0, 1, 1};\n'


def read(folder, script, **options):
    (folder / "part.geo").write_text(script)
    return rf.Mesh(folder / "part.geo", **options)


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


def test_a_script_that_asks_for_threads_is_meshed(tmp_path, monkeypatch):
    monkeypatch.setattr(geo, "MAX_SECONDS", 5)
    script = "Box(2) = {0, 0, 1, 1, 1, 2}; General.NumThreads = 4; Mesh.Algorithm3D = 10;"
    assert read(tmp_path, SQUARE + script + "Mesh 3;").measure == pytest.approx(2)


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
    "ending",
    [
        'Mesh 2; Save "x.msh"; Exit; Disk(2) = {9, 9, 0, 1};',
        "Exit;",
        'OutFileName = "x.vtk"; Mesh 2; Save Str(OutFileName); Print "x.png"; Save "x.med";',
    ],
)
def test_a_script_that_saves_and_exits_gives_its_mesh(tmp_path, ending):
    (tmp_path / "x.msh").write_text("mine")
    script = SQUARE + "Mesh.MeshSizeMax = 0.3;"
    assert read(tmp_path, script + ending).fingerprint == read(tmp_path, script).fingerprint
    assert sorted(file.name for file in tmp_path.iterdir()) == ["part.geo", "x.msh"]
    assert (tmp_path / "x.msh").read_text() == "mine"


def test_included_files_are_found_as_gmsh_finds_them(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "sizes.geo").write_text("\ufeffa = 1; b = 1; b = 2; width = 3;")
    (tmp_path / "job" / "shape1.geo").write_text("Rectangle(1) = {0, 0, 0, width, b};\n")
    script = 'SetFactory("OpenCASCADE"); Include "../sizes.geo"; Include Sprintf("shape%g.geo", a);'
    assert read(tmp_path / "job", script).measure == pytest.approx(6)


@pytest.mark.parametrize(
    "statement",
    [
        'SystemCall "touch MARK";',
        'S2N[StrCat("Sys", "tem")] "touch MARK";',
        'NonBlockingSystemCall "touch MARK";',
        'OnelabRun("name", "touch MARK");',
        'Field[1] = ExternalProcess; Field[1].CommandLine = "touch MARK"; Background Field = 1;',
        'Merge StrCat("oth", "er.geo");',
    ],
)
def test_a_script_cannot_run_programs(tmp_path, statement):
    mark = tmp_path / "mark"
    (tmp_path / "other.geo").write_text(f'SystemCall "touch {mark}";\n')
    with pytest.raises(rf.InputError, match=r"part\.geo: (it tries to run a program|Gmsh could)"):
        read(tmp_path, SQUARE + statement.replace("MARK", str(mark)))
    assert not mark.exists()


def test_a_script_cannot_change_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    statements = """
        Printf("text") > "HERE/notes.txt"; Printf("text") >> "notes.txt"; CreateDir "HERE/new";
        Mesh 2; S2N[StrCat("Sa", "ve")] "HERE/new.msh"; General.LogFileName = "HERE/log";
        """.replace("HERE", str(tmp_path))
    assert read(tmp_path, SQUARE + statements).measure == pytest.approx(1)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["notes.txt", "part.geo"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_confined_process_has_no_sockets_and_changes_no_file(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    code = """if True:
        import os, socket
        from rhoflow.mesh.readers.confinement import confine
        confine()
        for call, *arguments in [
            (socket.socket,), (socket.socket, socket.AF_UNIX), (os.remove, "notes.txt"),
            (os.rename, "notes.txt", "b"), (os.truncate, "notes.txt", 0), (os.mkdir, "c"),
            (os.chmod, "notes.txt", 0), (os.symlink, "notes.txt", "d"), (os.kill, os.getpid(), 0),
        ]:
            try:
                call(*arguments)
            except OSError:
                print("refused")
        print(open("notes.txt").read())"""
    output = subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, text=True)
    assert output.split() == ["refused"] * 9 + ["mine"]


def test_time_and_memory_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "machine_memory", lambda: 2e9)
    with pytest.raises(rf.InputError, match="memory"):
        read(tmp_path, "numbers[] = {1:300000000};" + SQUARE)
    monkeypatch.setattr(geo, "MAX_SECONDS", 1)
    with pytest.raises(rf.InputError, match="did not finish in 1 s"):
        read(tmp_path, "For i In {0:1e15}\nEndFor")


def test_without_confinement_a_script_needs_trust(tmp_path, monkeypatch):
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('Unable to find libseccomp')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(rf.InputError, match=r"cannot confine it.*trust=True"):
        read(tmp_path, SQUARE)
    assert read(tmp_path, SQUARE, trust=True).measure == pytest.approx(1)


def test_only_the_user_can_trust_a_cases_script(tmp_path):
    mark, case = tmp_path / "mark", tmp_path / "case.toml"
    (tmp_path / "part.geo").write_text(f'{SQUARE} SystemCall "touch {mark}";')
    rest = "[energy]\nentropy = 1\n[initial]\ndensity = 1\n[time]\nsave = [1]\n"
    for vouching, cause in [("", "run a program"), ("trust = true", "trust")]:
        case.write_text(f'[domain]\nmesh = "part.geo"\n{vouching}\n{rest}')
        with pytest.raises(rf.InputError, match=cause):
            rf.run(case, tmp_path / "out")
    assert not mark.exists()
    case.write_text(f'[domain]\nmesh = "part.geo"\n{rest}')
    subprocess.run([sys.executable, "-m", "rhoflow", "check", case, "--trust"], check=True)
    assert mark.exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (SQUARE + "/* a\nb */ Disk(2) = ;", "line 4: syntax error"),
        (SQUARE + "General.AbortOnError = 0; Disk(2) = ;", "syntax error"),
        ("", "no curve, surface or volume"),
        ('Include "absent.geo";', r"absent\.geo"),
        (SQUARE + "Periodic Curve {4} = {1} Rotate {{0, 0, 1}, {0, 0, 0}, Pi/2};", "translation"),
        (SQUARE + "Disk(2) = {0.5, 0.5, 0, 0.3};", r"overlap near \(0\."),
    ],
)
def test_a_faulty_script_is_refused_with_the_cause(tmp_path, script, cause):
    with pytest.raises(rf.InputError, match=cause):
        read(tmp_path, script)


def test_touching_rectangles_have_no_wall_between_them(tmp_path):
    mesh = read(tmp_path, SQUARE + "Rectangle(2) = {1, 0, 0, 1, 1};").mesh()
    assert simplex_volumes(mesh.points[mesh.boundary[0]]).sum() == pytest.approx(6)
