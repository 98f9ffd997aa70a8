"""Finished work is never undone, and the status says what is missing."""

import errno
import signal
from pathlib import Path
from unittest import mock

import pytest
from commands import FLOW, assert_same, command, launch, run, write_case

import rhoflow as rf

FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return run(write_case(folder), folder / "out")


def full_from(name, folder):
    """From that file on, there is no room but what the job itself gives up."""
    open_file, taken = Path.open, []

    def used():
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    def open_until_full(path, mode="r", *arguments, **options):
        if mode == "wb":
            if name in path.name and not taken:
                taken.append(used())
            if taken and used() > taken[0] - 4096:
                raise FULL
        return open_file(path, mode, *arguments, **options)

    return mock.patch.object(Path, "open", open_until_full)


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("density-1.h5", "the PDE, the particles, report.html"),
        ("replica-1", "the particles, report.html"),
        ("particles.npz", "the particles, report.html"),
    ],
)
def test_a_disk_that_fills_late_keeps_the_work(tmp_path, unbroken, name, missing, earlier):
    case, out = write_case(tmp_path), tmp_path / "out"
    if earlier:
        run(case, out, "network.tau=0.02", "sgd=")
    with full_from(name, out), pytest.raises(OSError, match="No space"):
        run(case, out, overwrite=earlier)
    results, tasks = rf.load(out), []
    assert results.status == "failed" and results.message.endswith(f"Still missing: {missing}")
    assert_same(run(case, out, resume=True, progress=lambda task, _: tasks.append(task)), unbroken)
    assert not [task for task in tasks if task.startswith("PDE")]


@pytest.mark.parametrize("remedy", ["plot", "resume"])
def test_a_disk_that_fills_at_the_report(tmp_path, capsys, unbroken, remedy):
    case, out = write_case(tmp_path), tmp_path / "out"
    drawing = mock.patch("rhoflow.report.page.as_png", return_value=b"picture")
    with drawing, mock.patch("rhoflow.report.page.sheet"):
        with full_from("report.html", out), pytest.raises(OSError, match=r"report\.html"):
            rf.run(case, out)
        results = rf.load(out)
        assert results.status == "failed" and results.message.startswith("report.html is missing")
        assert (results.w2 == unbroken.w2).all()
        if remedy == "plot":
            with mock.patch("rhoflow.report.export.write_figures", return_value=[]):
                assert command(capsys, "plot", out)[0] == 0
        else:
            rf.run(case, out, resume=True)
            assert "missing" not in (out / "report.html").read_text()
    assert_same(rf.load(out), unbroken)
    assert rf.load(out).message == ""


@pytest.mark.parametrize("error", [rf.InputError("late"), MemoryError(), KeyboardInterrupt()])
def test_any_failure_after_the_pde_keeps_the_pde(tmp_path, unbroken, error):
    def fail(task, _):
        if task.startswith("SGD"):
            raise error

    with pytest.raises(type(error)):
        run(write_case(tmp_path), tmp_path / "out", progress=fail)
    results = rf.load(tmp_path / "out")
    assert results.status == ("interrupted" if type(error) is KeyboardInterrupt else "failed")
    assert "Still missing: the particles" in results.message
    assert (results.density().values == unbroken.density().values).all()


def test_a_fault_in_a_picture_is_noted(tmp_path):
    fault = mock.patch("rhoflow.report.page.write_report", side_effect=ZeroDivisionError)
    with fault, pytest.warns(UserWarning, match="was not written"):
        results = rf.run(write_case(tmp_path, FLOW), tmp_path / "out")
    assert results.status == "done" and "report.html is missing" in results.message


def test_sigterm_ends_a_script_quietly():
    script = (
        "import signal; from petsc4py import PETSc; import rhoflow as rf; "
        "flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1)); "
        "rf.solve(flow, '1 + x', 1, callback=lambda _: signal.raise_signal(signal.SIGTERM))"
    )
    done = launch(1, "-c", script)
    assert (done.returncode, done.stdout + done.stderr) == (-signal.SIGTERM, "")
