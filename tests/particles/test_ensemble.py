"""Checkpoints and MPI. Run as a script, this file is the parallel job."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.core.journal import Interrupted, Journal
from rhoflow.core.parallel import WORLD

SQUARE = rf.Box([(-1, 1)] * 2)
NET = rf.BumpNetwork(SQUARE, "3 - r**2", delta=0.3, tau=0.01)
FLOW = rf.GradientFlow(rf.Ball([0, 0], 1), rf.Entropy(0.1) + rf.Interaction("r**2"))


def train(**options):
    defaults = {"save": [0.25, 1], "neurons": 40, "step": 1e-5, "replicas": 2, "paths": 3}
    return rf.sgd(options.pop("net", NET), "1", **defaults | options)


def diffuse(**options):
    defaults = {"save": [0.25, 1], "particles": 40, "step": 1e-3, "replicas": 2, "paths": 3}
    return rf.langevin(FLOW, "1", **defaults | options)


def are_equal(runs, others):
    return all(np.array_equal(value, vars(others)[name]) for name, value in vars(runs).items())


class Stopping(Journal):
    """Asks for a checkpoint at every poll, and for a stop after some."""

    def __init__(self, polls=np.inf):
        super().__init__()
        self.polls, self.reports, self.history = polls, [], []

    def is_due(self):
        return True

    def must_stop(self):
        self.polls -= 1
        return self.polls < 0

    def report(self, task, fraction):
        self.reports.append((task, fraction))

    def save(self, key, state):
        super().save(key, copy.deepcopy(state))
        self.history.append(key)


@pytest.mark.parametrize("run", [train, diffuse])
def test_a_run_stopped_at_every_chance_equals_the_unbroken_run(run):
    journal, stops = Stopping(0), 0
    while stops < 20:
        try:
            runs = run(journal=journal)
            break
        except Interrupted:
            stops += 1
    assert 4 <= stops < 20
    assert are_equal(runs, run())
    assert set(journal.history) == {"replica-0", "replica-1"}


@pytest.mark.parametrize("run", [train, diffuse])
@pytest.mark.parametrize("end", [0.25, 0.32768, 0.7])
def test_an_extended_run_equals_the_unbroken_run(run, end):
    journal = Stopping()
    short = run(save=[0.1, end], replicas=1, journal=journal)
    assert are_equal(run(save=[0.1, end, 1], journal=journal), run(save=[0.1, end, 1]))
    journal.history.clear()
    assert are_equal(run(save=[0.1, end], replicas=1, journal=journal), short)
    assert not journal.history


def test_progress():
    journal = Stopping()
    train(journal=journal)
    tasks, fractions = zip(*journal.reports, strict=True)
    assert set(tasks) == {"SGD"}
    assert 0 < fractions[0] < fractions[-1] == 1
    assert sorted(fractions) == list(fractions)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"neurons": 41}, "neurons"),
        ({"seed": 1}, "seed"),
        ({"step": 2e-5}, "step"),
        ({"label_noise": 0.1}, "label_noise"),
        ({"net": NET.with_delta(0.2)}, "delta"),
        ({"net": rf.BumpNetwork(SQUARE, "4 - r**2", delta=0.3, tau=0.01)}, "target"),
        ({"data": np.ones((3, 3))}, "data"),
        ({"save": [0.2, 0.25, 1]}, "save"),
    ],
)
def test_resuming_another_problem_is_refused(change, key):
    journal = Journal()
    train(save=[0.25], journal=journal)
    with pytest.raises(rf.InputError, match=f"cannot resume with .*{key}"):
        train(journal=journal, **change)


class OnDisk(Stopping):
    def __init__(self, folder, polls=np.inf):
        super().__init__(polls)
        self.folder = folder

    def save(self, key, state):
        (self.folder / key).write_bytes(pickle.dumps(state))

    def load(self, key):
        path = self.folder / key
        return pickle.loads(path.read_bytes()) if path.exists() else None


class Full(Stopping):
    def save(self, key, state):
        raise OSError("the disk is full")


def parallel_job(folder):
    is_last = WORLD.rank == WORLD.size - 1
    endless = {"save": [1e5], "replicas": WORLD.size, "paths": 0}
    with pytest.raises(OSError, match="full"):
        train(**endless, journal=Full() if is_last else None)
    with pytest.raises(Interrupted):
        train(**endless, journal=Stopping(2 if is_last else np.inf))
    results = [train(replicas=2), diffuse(replicas=5), train(replicas=4, journal=OnDisk(folder))]
    with pytest.raises(Interrupted):
        train(replicas=4, save=[0.25, 1, 3], journal=OnDisk(folder, 3 if is_last else np.inf))
    (folder / f"rank-{WORLD.rank}").write_bytes(pickle.dumps(results))


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_agree_stop_together_and_resume_each_others_work(ranks, tmp_path):
    expected = [train(replicas=2), diffuse(replicas=5), train(replicas=4)]
    with pytest.raises(Interrupted):
        train(replicas=4, journal=OnDisk(tmp_path, polls=5))
    command = ["timeout", "120", "mpirun", "-n", str(ranks), sys.executable, __file__, tmp_path]
    subprocess.run(command, check=True)
    for rank in range(ranks):
        results = pickle.loads((tmp_path / f"rank-{rank}").read_bytes())
        assert all(map(are_equal, results, expected))
    options = {"replicas": 4, "save": [0.25, 1, 3]}
    assert are_equal(train(**options, journal=OnDisk(tmp_path)), train(**options))


if __name__ == "__main__":
    parallel_job(Path(sys.argv[1]))
