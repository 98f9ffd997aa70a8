import os
import random
import signal
import subprocess

import kills
import numpy as np
import pytest
from commands import (
    FLOW,
    ROOT,
    assert_same,
    command,
    command_line,
    contents,
    launch,
    run,
    write_case,
)

import rhoflow as rf
from rhoflow.cli import progress
from rhoflow.cli.init import bundled_cases


def test_help_loads_nothing_heavy():
    done = launch(1, "-X", "importtime", "-m", "rhoflow", "--help")
    assert done.returncode == 0 and "plot" in done.stdout
    assert not [name for name in ("numpy", "mpi4py", "scipy") if name in done.stderr]


def test_a_run_in_one_dimension_loads_only_what_it_needs(tmp_path):
    arguments = ["run", write_case(tmp_path), "--out", tmp_path / "out"]
    done = launch(1, "-X", "importtime", "-m", "rhoflow", *arguments)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "numpy" in loaded
    assert not loaded & {"scipy.special", "scipy.stats", "scipy.spatial", "ot", "matplotlib.pyplot"}


def test_running_twice_overwrites_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, out = write_case(tmp_path), tmp_path / "results/case"
    status, first, _ = command(capsys, "run", case)
    assert status == 0 and "SGD risk" in first and "divided by its integral" in first
    before = contents(out)
    status, second, _ = command(capsys, "run", case)
    assert status == 0 and "Nothing was run" in second and second[:200] == first[:200]
    for arguments in (
        ["--out", out],
        ["--set", "network.tau=0"],
        ["--set", "time.save=[0.1, 0.5, 1]"],
    ):
        status, _, errors = command(capsys, "run", case, *arguments)
        assert status == 2 and "--overwrite" in errors
    assert contents(out) == before
    assert command(capsys, "run", case, "--set", "network.tau=0", "--overwrite")[0] == 0
    assert rf.load(out).case["network"]["tau"] == 0


BAD_INPUTS = {
    "initial.density=x": "initial density must be non-negative",
    "initial.density=0": "zero mass",
    "initial.density=sqrt(x+y+1.5) sgd=": "NaN",
    "network.target=log(x+y+1.5)": "target must be finite",
    "network.target=absent.csv": "absent.csv",
    "network.target=__import__('os')": "target",
    "network.delta=2": "delta = 2 is too large",
    "domain.h=1e-6": "GB of memory",
    "domain.box= domain.mesh=cut.msh": "cut.msh",
    "domain.box= domain.mesh=flat.msh": "flat.msh",
    "sgd.neurons=1e12": "GB of memory",
    "sgd.data=absent.csv": "absent.csv",
    "network.delta=0": "delta",
}


@pytest.fixture
def bad_inputs(tmp_path):
    """Each as the command's arguments, with a part of the message that it must get."""
    (tmp_path / "cut.msh").write_bytes((ROOT / "meshes/disc.msh").read_bytes()[:9000])
    (tmp_path / "flat.msh").write_text(
        "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n4\n1 0 0 0\n2 1 0 0\n3 0 1 0\n4 2 0 0\n"
        "$EndNodes\n$Elements\n2\n1 2 2 0 1 1 2 3\n2 2 2 0 1 1 2 4\n$EndElements\n"
    )
    case, square = str(write_case(tmp_path)), "domain.box=[[-1,1],[-1,1]]"
    return [
        ([case, *(f"--set={each}" for each in [square, *settings.split()])], message)
        for settings, message in BAD_INPUTS.items()
    ] + [([str(tmp_path / "absent.toml")], "absent.toml"), ([case, "--sett"], "--sett")]


@pytest.mark.parametrize("name", ["run", "check"])
def test_bad_input_gets_one_line(tmp_path, capsys, monkeypatch, bad_inputs, name):
    monkeypatch.chdir(tmp_path)
    for arguments, message in bad_inputs:
        status, output, errors = command(capsys, name, *arguments)
        assert (status, output, errors.count("\n")) == (2, "", 1), arguments
        assert message in errors
    assert not (tmp_path / "results").exists()


def test_bad_input_gets_one_line_on_three_ranks(tmp_path, bad_inputs):
    script = (
        "import sys; from rhoflow.cli import main\n"
        f"sys.exit(*{{main(['run', *arguments]) for arguments, _ in {bad_inputs!r}}})"
    )
    done = launch(3, "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    for line, (_, message) in zip(done.stderr.splitlines(), bad_inputs, strict=True):
        assert message in line
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(("error", "status"), [("ZeroDivisionError", 1), ("InputError", 2)])
def test_a_failure_on_one_rank_ends_all(tmp_path, error, status):
    script = f"""
import sys
from mpi4py import MPI
from rhoflow import InputError, cli
from rhoflow.storage.checkpoints import DiskJournal

def fail(*_):
    raise {error}("on one rank")

cli.ranks._PATIENCE = 0
if MPI.COMM_WORLD.rank == 1:
    DiskJournal.report = fail
sys.exit(cli.main())
"""
    done = launch(2, "-c", script, "run", write_case(tmp_path, FLOW), cwd=tmp_path)
    assert done.returncode == status and ": on one rank" in done.stderr
    assert rf.load(tmp_path / "results/case").status == "unfinished"


def test_five_ranks_on_four_cells(tmp_path):
    case, out = write_case(tmp_path, FLOW.replace("0.125", "0.5")), tmp_path / "out"
    done = launch(5, "-m", "rhoflow", "run", case, "--out", out)
    assert done.returncode == 0 and done.stdout.count("Results are in") == 1, done.stderr
    assert_same(rf.load(out), run(case, tmp_path / "serial"))
    for name in "view-points.h5", "view-cells.h5":
        assert (
            next(out.rglob(name)).read_bytes()
            == next(tmp_path.glob(f"serial/**/{name}")).read_bytes()
        )
    assert (out / "report.html").exists() and (out / "overview.png").exists()


def test_blow_up_keeps_the_results_so_far(tmp_path, capsys):
    status, output, errors = command(
        capsys, "run", ROOT / "examples/plate_with_holes.toml", "--out", tmp_path,
        "--set", "initial.mass=16*pi", "--set", "initial.density=exp(-20*(x^2 + (y - 0.2)^2))",
        "--set", "time.save=[0.001, 0.5]",
    )  # fmt: skip
    assert status == 1 and "blows up near t = " in errors and "results so far" in output
    results = rf.load(tmp_path)
    assert results.status == "failed" and results.times.tolist() == [0, 0.001]
    assert results.density().mass == pytest.approx(16 * np.pi)


def test_kills_and_a_signal_lose_nothing(tmp_path):
    text = kills.JOBS["fixed"].replace("[[-1, 1], [-1, 1]]", "[[-1, 1]]").replace("y**2", "0")
    case, out = write_case(tmp_path, text.replace("1e-5", "2e-6")), tmp_path / "out"
    generator = random.Random(0)
    for ranks in 1, 2:
        kills.wait_for_start(job := kills.start(case, out, ranks), out)
        assert kills.kill_after(job, generator.uniform(0.2, 0.5))
        kills.read_everything(out)
        assert rf.load(out).status == "unfinished"
    kills.wait_for_start(job := kills.start(case, out, 2), out)
    job.send_signal(signal.SIGTERM)
    assert job.wait(300) == 3
    assert (tmp_path / "log").read_text().count("--resume continues") == 1
    run(case, out, resume=True)
    run(case, tmp_path / "unbroken")
    kills.difference(out, tmp_path / "unbroken")


def test_a_closed_pipe_does_not_end_the_run(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    line = command_line(1, "-m", "rhoflow", "run", write_case(tmp_path, FLOW), "--out", tmp_path)
    done = subprocess.run(line, stdout=writing, stderr=writing, timeout=300)
    os.close(writing)
    assert (done.returncode, rf.load(tmp_path).status) == (0, "done")


def test_a_missing_package_says_how_to_get_it(tmp_path):
    script = "import sys; sys.modules['mpi4py'] = None; from rhoflow.cli import main; exit(main())"
    done = launch(1, "-c", script, "run", write_case(tmp_path))
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "conda-forge" in done.stderr


def test_progress_in_a_log_is_sparse_and_foresees_the_end(capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    line = progress.ProgressLine()
    for now in range(3601):
        line("SGD", 0.5 + now / 7200)
    line.close()
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) < 30 and "\r" not in "".join(lines)
    assert (lines[0], lines[-1]) == ("SGD: 50%, about 60 min left", "SGD: 60 min")


def test_w2(tmp_path, capsys):
    np.save(a := tmp_path / "a.npy", [[0.0, 0.0]])
    (b := tmp_path / "b.csv").write_text("x;y;weight\n3;4,0;2\n9;9;0\n")
    status, output, _ = command(capsys, "w2", a, b, "--tolerance", "1e-6")
    assert (status, float(output.split()[0])) == (0, 5)
    for text, message in {"1,nan": "b.csv", "1,2,3": "unequal dimensions", "": "b.csv"}.items():
        b.write_text(text)
        status, _, errors = command(capsys, "w2", a, b)
        assert status == 2 and message in errors


@pytest.mark.parametrize(
    ("first", "second"),
    [("x,y", "Y,X"), ("x,y\nm,m", "y,x\nm,m"), ("", "x2,x1"), ("east,north", "north,east")],
)
def test_w2_matches_columns_by_name(tmp_path, capsys, first, second):
    (a := tmp_path / "a.csv").write_text(f"{first}\n1.0,2\n3,5\n")
    (b := tmp_path / "b.csv").write_text(f"{second}\n2.0,1\n5,3\n")
    for files in (a, b), (b, a):
        assert float(command(capsys, "w2", *files)[1].split()[0]) == pytest.approx(0, abs=1e-7)


def test_w2_on_periodic_axes(tmp_path, capsys):
    np.save(a := tmp_path / "a.npy", [[-1.0, 0.0]])
    np.save(b := tmp_path / "b.npy", [[16.0, 4.0]])
    assert float(command(capsys, "w2", a, b, "--periods", "2*5,0")[1].split()[0]) == pytest.approx(
        5
    )
    for periods, message in {"10": "2D, but the domain is 1D", "-1": "--periods"}.items():
        status, _, errors = command(capsys, "w2", a, b, f"--periods={periods}")
        assert status == 2 and message in errors


def test_w2_refuses_names_that_contradict_the_order(tmp_path, capsys):
    (a := tmp_path / "a.csv").write_text("x,y\n1.0,2\n")
    (b := tmp_path / "b.csv").write_text("y,z\n1.0,2\n")
    status, _, errors = command(capsys, "w2", a, b)
    assert status == 2 and "'x', 'y' do not match 'y', 'z'" in errors


def test_particles_without_a_pde_get_their_report(tmp_path):
    settings = ["domain.box=[[-1, 1], [-1, 1], [-1, 1], [-1, 1]]", "time.save=[0.01]"]
    rf.run(write_case(tmp_path), tmp_path / "out", settings=[*settings, "initial.density=1"])
    assert "The ensemble" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("name", bundled_cases())
def test_init_writes_cases_that_pass_the_check(tmp_path, capsys, name):
    assert name in command(capsys, "init")[1]
    assert command(capsys, "init", name, "--out", tmp_path)[0] == 0
    status, output, _ = command(capsys, "check", case := tmp_path / f"{name}.toml")
    assert status == 0 and "nodes" in output
    case.write_text("mine")
    assert command(capsys, "init", name, "--out", tmp_path)[0] == 2
    assert case.read_text() == "mine"


def test_plot(tmp_path, capsys):
    run(write_case(tmp_path), out := tmp_path / "out", "sgd=")
    assert command(capsys, "plot", out, "--format", "pdf", "--animate")[0] == 0
    assert next(out.glob("figures/*.pdf")).read_bytes().startswith(b"%PDF")
    assert (out / "animation.gif").read_bytes().startswith(b"GIF")
    assert command(capsys, "plot", tmp_path)[0] == 2
