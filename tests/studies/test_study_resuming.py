"""A study stops on a signal, and continues to the numbers of an unbroken one."""

import errno
import signal
from unittest import mock

import numpy as np
import pytest
from commands import ROOT, command, launch, write_case

import rhoflow as rf

NETWORK = rf.BumpNetwork(rf.Box([(-1, 1)]), "1 - exp(x - 1)", delta=0.3, tau=0.02)
START = "exp(-4.5*x**2)"
SWEEP = {"save": [0.2], "neurons": [8, 32], "step": 1e-5, "delta": [0.3], "replicas": 2}
CASE = f"""
domain.box = [[-1, 1]]
network = {{ target = "1 - exp(x - 1)", delta = 0.3, tau = 0.02 }}
initial.density = "{START}"
time.save = [0.2]
"""
ARGUMENTS = ["--neurons", 8, 32, "--step", 1e-5, "--delta", 0.3, "--replicas", 2, "--resume"]
STOP_ON_LAST_RANK = """
import signal, sys
from mpi4py import MPI
from rhoflow.cli import main, study

def signal_at_the_pde(text, *_):
    if "PDE for" in text and MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1:
        signal.raise_signal(signal.SIGUSR1)

study.say = signal_at_the_pde
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def figures():
    with mock.patch("rhoflow.studies.figures.study_figures", return_value={}) as drawing:
        yield drawing


@pytest.fixture(scope="module")
def unbroken():
    return rf.study(NETWORK, START, **SWEEP)


def signal_at(task, number):
    return lambda name: name.startswith(task) and signal.raise_signal(number)


def test_every_signal_stops_and_every_stage_resumes(tmp_path, unbroken):
    stops = {
        "SGD": signal.SIGTERM, "PDE": signal.SIGINT, "W2 for": signal.SIGUSR1,
        "PDE, to": signal.SIGTERM,
    }  # fmt: skip
    for stop in stops.items():
        with pytest.raises(rf.Interrupted):
            rf.study(NETWORK, START, **SWEEP, out=tmp_path, resume=True, progress=signal_at(*stop))
    with pytest.raises(rf.InputError, match="--resume"):
        rf.study(NETWORK, START, **SWEEP, out=tmp_path)
    for start, change, key in ("1", {}, "initial.density"), (START, {"seed": 1}, "study.seed"):
        with pytest.raises(rf.InputError, match=f"cannot resume.*{key}"):
            rf.study(NETWORK, start, **SWEEP | change, out=tmp_path, resume=True)
    study = rf.study(NETWORK, START, **SWEEP, out=tmp_path, resume=True)
    for name in "sgd", "limit":
        for column, values in getattr(unbroken, name).items():
            np.testing.assert_allclose(getattr(study, name)[column], values, 1e-6, 1e-12)


def test_a_full_disk_at_the_plots_keeps_the_tables_and_nothing_is_computed_again(tmp_path, figures):
    figures.side_effect = OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(OSError, match="No space"):
        rf.study(NETWORK, START, **SWEEP, out=tmp_path)
    table, figures.side_effect = (tmp_path / "study_sgd.csv").read_text(), None
    with mock.patch("rhoflow.storage.checkpoints.DiskJournal.report") as progress:
        rf.study(NETWORK, START, **SWEEP, out=tmp_path, resume=True)
    assert {call.args for call in progress.mock_calls} <= {("SGD", 1)}
    assert (tmp_path / "study_sgd.csv").read_text() == table


def test_the_command_stops_on_two_ranks_and_resumes_on_one(tmp_path, capsys, unbroken):
    arguments = ["study", write_case(tmp_path, CASE), "--out", tmp_path / "out", *ARGUMENTS]
    stopped = launch(2, "-c", STOP_ON_LAST_RANK, *arguments, cwd=ROOT / "tests")
    assert stopped.returncode == 3 and stopped.stderr.count("which --resume continues") == 1
    assert command(capsys, *arguments)[0] == 0
    table = np.genfromtxt(tmp_path / "out/study_sgd.csv", delimiter=",", names=True)
    np.testing.assert_allclose(table["w2"], unbroken.sgd["w2"], 1e-5)
