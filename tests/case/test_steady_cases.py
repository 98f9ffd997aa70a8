"""Steady states and their diagrams, from case files, through the command and back from disk."""

import numpy as np
import pytest
from commands import command, write_case
from matplotlib.figure import Figure

import rhoflow as rf

WELL = """
[domain]
box = [[-7, 7]]
[energy]
entropy = 1
potential = "x**2/2"
[initial]
density = 1
mass = 1
"""
CIRCLE = """
[domain]
box = [[0, "2*pi"]]
periodic = true
h = 1
[solver]
degree = 6
[energy]
entropy = 0.5
interaction = "-K*cos(r)"
[initial]
density = 1
mass = 1
[branch]
parameter = "K"
between = [0.8, 1.1]
points = 4
"""


def test_the_command_finds_the_rates_of_a_case_that_was_written_for_a_run(tmp_path, capsys):
    case, out = write_case(tmp_path, WELL + "[time]\nsave = [1]\n"), tmp_path / "out"
    arguments = "steady", case, "--out", out, "--set", "steady.rates=2"
    status, printed, _ = command(capsys, *arguments)
    assert status == 0 and "a stable steady state" in printed
    rest = rf.load(out).pde
    assert rest.rates == pytest.approx([1, 2], abs=1e-3) and rest.is_stable
    assert np.array_equal(
        np.loadtxt(out / "rates.csv", delimiter=",", skiprows=1, usecols=1), rest.rates
    )
    assert rest.mesh.nodal_volumes @ np.abs(rest.mode(1)) == pytest.approx(1)
    status, _, error = command(capsys, *arguments)
    assert status == 2 and "already holds" in error
    status, _, error = command(capsys, "run", case, "--out", out, "--resume")
    assert status == 2 and "another run" in error


@pytest.mark.parametrize(
    "settings, critical",
    [
        ([], 1),
        (
            [
                "energy.interaction=-cos(r)",
                "branch.parameter=energy.entropy",
                "branch.between=[0.6, 0.45]",
            ],
            0.5,
        ),
    ],
)
def test_a_parameter_is_a_name_in_a_formula_or_a_key(tmp_path, capsys, settings, critical):
    changes = [word for setting in settings for word in ("--set", setting)]
    status, printed, _ = command(
        capsys, "branch", write_case(tmp_path, CIRCLE), "--out", tmp_path / "out", *changes
    )
    assert status == 0 and "bifurcation" in printed
    assert rf.load(tmp_path / "out").diagram.bifurcations == pytest.approx([critical], abs=1e-3)


@pytest.mark.parametrize(
    "setting, message",
    [
        ("branch.parameter=J", "must be a name in a formula, or energy.entropy"),
        ("branch.parameter=r", "has a meaning in formulas"),
        ("branch.between=3", "two different numbers"),
        ("branch=", "branch.parameter is missing"),
        ("solver.method=implicit", "for [time] alone"),
    ],
)
def test_a_bad_sweep_is_refused_and_leaves_nothing(tmp_path, capsys, setting, message):
    case, out = write_case(tmp_path, CIRCLE), tmp_path / "out"
    status, _, error = command(capsys, "branch", case, "--out", out, "--set", setting)
    assert status == 2 and message in error and not out.exists()


def test_saved_results_come_back_with_a_report(tmp_path):
    def flow(tau):
        return rf.GradientFlow(rf.Box([(0, 1), (0, 2)]), rf.Entropy(tau) + rf.Potential("x"))

    rest = rf.steady_state(flow(1), rates=1)
    stored = rf.save(tmp_path / "rest", rest).pde
    assert np.array_equal(stored.mode(0), rest.mode(0)) and stored.rate_errors == rest.rate_errors
    assert np.array_equal(stored.density().values, rest.density().values)
    drawn = stored.plot_mode(0, Figure().subplots()).images[0].get_array()
    assert drawn.min() == pytest.approx(-drawn.max(), rel=1e-2)
    assert "2.4674" in (tmp_path / "rest" / "report.html").read_text()  # π²/4

    diagram = rf.branch(flow, between=(1, 2), points=4, name="<τ>")
    table = rf.save(tmp_path / "diagram", diagram).diagram.table
    assert all(np.array_equal(table[name], column) for name, column in diagram.table.items())
    assert "along &lt;τ&gt;" in (tmp_path / "diagram" / "report.html").read_text()
