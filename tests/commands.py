"""Helpers for tests of the command, case files and storage."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import rhoflow as rf
from rhoflow.case.schema import resolve
from rhoflow.cli import main

ROOT = Path(__file__).parents[1]

NETWORK = """
[domain]
box = [[-1, 1]]
h = 0.05

[network]
target = "1 - exp(x - 1)"
delta = 0.2
tau = 0.01

[initial]
density = "exp(-4.5*x**2)"

[time]
save = [0.1, 0.5]

[sgd]
neurons = 50
step = 1e-4
replicas = 2
"""

FLOW = """
[domain]
box = [[0, 1], [0, 1]]
h = 0.125

[energy]
entropy = 0.1
potential = "x + y/2"

[initial]
density = "1 + x"

[time]
save = [0.1, 0.2]
"""

STOP_ON_LAST_RANK = """
import sys
from mpi4py import MPI
from commands import run, signal_at
from rhoflow.core.journal import Interrupted

case, out, task, fraction, *settings = sys.argv[1:]
is_last = MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1
try:
    run(case, out, *settings, resume=True, progress=is_last and signal_at(task, float(fraction)))
except Interrupted:
    print("interrupted")
"""


def write_case(folder, text=NETWORK, name="case.toml"):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder / name


def without_report():
    """Drawing takes longer than the small runs themselves."""
    return mock.patch("rhoflow.report.page.write_report")


def run(case, out, *settings, **options):
    with without_report():
        return rf.run(case, out, settings=settings, **options)


def tables(folder, text, *settings):
    return resolve(write_case(folder, text), settings)


def command(capsys, *arguments):
    """In this process: the exit status, the output and the errors."""
    with without_report(), mock.patch.dict(os.environ):
        status = main([*map(str, arguments)])
    return status, *capsys.readouterr()


def command_line(ranks, *arguments):
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, sys.executable, *map(str, arguments)]


def launch(ranks, *arguments, **options):
    line = command_line(ranks, *arguments)
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


def signal_at(task, fraction, number=signal.SIGUSR1):
    """A `progress` that signals this process once the task has come so far."""

    def progress(name, done):
        if name.startswith(task) and done >= fraction:
            os.kill(os.getpid(), number)

    return progress


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def assert_same(results, expected, rtol=1e-8):
    assert results.status == "done"
    assert results.times.tolist() == expected.times.tolist()
    for name in ("mass", "free_energy", "mean_x", "variance"):
        np.testing.assert_allclose(
            results.diagnostics[name], expected.diagnostics[name], rtol, 1e-12
        )
    for t in expected.times:
        np.testing.assert_allclose(
            results.density(t).values, expected.density(t).values, rtol, 1e-9
        )
    if expected.sgd:
        assert np.array_equal(results.sgd.positions, expected.sgd.positions)
        np.testing.assert_allclose(results.w2, expected.w2, 1e-6)
