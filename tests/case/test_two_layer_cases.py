from argparse import Namespace

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.cli.study import _keywords

X = np.linspace(-1, 1, 9)
CASE = """
[domain]
box = [[-3, 3], [-3, 3]]
h = 0.25
[network]
unit = "tanh"
data = "train.csv"
weights = "share"
tau = 0.02
[initial]
gaussian = { mean = [0.5, 0.3], std = 0.4 }
[time]
save = [0.5]
[sgd]
neurons = 50
step = "0.01/(1 + t)"
batch = 3
holdout = "test.csv"
"""


@pytest.fixture
def folder(tmp_path):
    rows = np.column_stack([2 + X, X, np.sin(X)])
    np.savetxt(tmp_path / "train.csv", rows, delimiter=",", header="share,x,y", comments="")
    np.savetxt(tmp_path / "test.csv", rows[:4, 1:], delimiter=",")
    (tmp_path / "case.toml").write_text(CASE)
    return tmp_path


def test_a_case_gives_what_python_does_and_can_be_extended(folder):
    rf.run(folder / "case.toml", folder / "out")
    results = rf.run(
        folder / "case.toml", folder / "out", settings=["time.save=[0.5,1]"], resume=True
    )
    box = rf.Box([(-3, 3)] * 2)
    net = rf.TwoLayerNetwork(box, "tanh", (X, np.sin(X)), weights=2 + X, tau=0.02)
    start = rf.Gaussian([0.5, 0.3], 0.4)
    runs = rf.sgd(net, start, [0.5, 1], neurons=50, step="0.01/(1 + t)", batch=3)
    assert np.array_equal(results.sgd.positions, runs.positions)
    errors = results.sgd.predict(X[:4]) - np.sin(X[:4])
    assert results.sgd.holdout_risk[-1, 0] == pytest.approx(np.mean(errors**2))
    assert results.pde.problem.risk(results.density()) == pytest.approx(
        results.diagnostics["risk"][-1]
    )
    assert results.w2.max() < 0.4
    assert "Two-layer network" in (folder / "out/report.html").read_text()
    assert "holdout_risk" in (folder / "out/sgd.csv").read_text()


def test_a_teacher_in_many_dimensions_and_a_run_that_continues_it(tmp_path):
    network = {
        "unit": lambda w, x: w[0] * np.tanh(w[1:] @ x),
        "teacher": {"points": [[1, 1, 0, 0, 0]]},
        "inputs": {"sphere": {"dim": 4}},
    }
    case = {
        "domain": {"box": [[-5, 5]] * 5},
        "network": network,
        "time": {"save": [20]},
        "sgd": {"neurons": 20, "step": 0.05},
    }
    first = rf.run(case | {"initial": {"sphere": {}}}, tmp_path / "first")
    assert first.pde is None and first.sgd.risk[-1, 0] < first.sgd.risk[0, 0] / 10
    with pytest.raises(rf.InputError, match="a Python function, which is not stored"):
        first.sgd.predict([0, 0, 0, 1])
    second = rf.run(case | {"initial": {"particles": tmp_path / "first"}}, tmp_path / "second")
    assert np.array_equal(second.particles(0), first.particles())


def test_arrays_of_data_are_stored_with_the_results(tmp_path):
    net = rf.TwoLayerNetwork(rf.Box([(-3, 3)]), "w1*x1", (X, 2 * X), weights=2 + X, tau=0.1)
    rf.save(tmp_path, rf.solve(net, rf.Gaussian(), [1], h=0.1))
    assert rf.load(tmp_path).pde.problem.risk([0.5]) == pytest.approx(net.risk([0.5]))


def test_a_study_may_replace_a_cases_schedule_by_its_own_steps():
    case = {
        "domain": {}, "network": {}, "solver": {}, "time": {"save": [1]},
        "checkpoint": {"interval": 300}, "sgd": {"neurons": 50, "step": "0.01/(1 + t)"},
    }  # fmt: skip
    options = dict.fromkeys(["neurons", "delta", "paired", "replicas", "pde_error"])
    assert _keywords(case, Namespace(step=["0.01"], **options))["step"] == [0.01]
    with pytest.raises(rf.InputError, match="constant"):
        _keywords(case, Namespace(step=None, **options))
