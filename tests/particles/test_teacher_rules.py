"""The fixed inputs that stand for a teacher's law, and their error."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import ndtr

import rhoflow as rf
from rhoflow.fem.accuracy import input_rules
from rhoflow.model.panels import panel_rule

LINE, START = rf.Box([(-3, 3)]), rf.Gaussian(0.5, 0.4)


@pytest.mark.parametrize("edge", np.random.default_rng(0).uniform(-0.9, 0.9, 5))
def test_the_rule_finds_a_teachers_jump(edge):
    laws = rf.Gaussian(dim=1), rf.Box([(-1, 1)]), rf.Sphere(dim=2)
    shares = ndtr(-edge), (1 - edge) / 2, np.arccos(edge) / np.pi
    for law, share in zip(laws, shares, strict=True):
        net = rf.TwoLayerNetwork(LINE, "w1*x1", teacher=lambda x: 1.0 * (x[0] > edge), inputs=law)
        assert net.risk([[0]]) == pytest.approx(share, abs=1e-5)


def test_the_pde_takes_as_many_inputs_as_its_tolerance_needs():
    # With the unit w x, the mean m has m′ = E[x y] − m, and the risk is 1 − 2 m E[x y] + m².
    net = rf.TwoLayerNetwork(
        LINE, "w1*x1", teacher="sign(x - 0.3)", inputs=rf.Gaussian(dim=1), quadrature=16, tau=0.01
    )
    product = 2 * np.exp(-0.045) / np.sqrt(2 * np.pi)
    mean = solve_ivp(lambda t, m: product - m, (0, 1), [0.5], rtol=1e-10).y[0, -1]
    risk, pde = 1 - 2 * mean * product + mean**2, rf.solve(net, START, [1])
    assert abs(net.risk(pde.density()) - risk) > 2e-3 * risk
    for name, exact in ("risk", risk), ("mean_x", mean):
        error = pde.diagnostics[f"{name}_error"][-1]
        assert abs(pde.diagnostics[name][-1] - exact) <= error <= 1e-3 * exact
    assert "took quadrature" in pde.notes[0]
    study = rf.study(net, START, save=[1], neurons=4000, step=0.005, batch=64, replicas=2)
    assert study.sgd["risk"][-1] == pytest.approx(risk, rel=2e-3)


def test_too_few_inputs_are_reported_with_their_error(monkeypatch):
    monkeypatch.setattr(input_rules, "MOST_INPUTS", 64)
    law = rf.Gaussian(dim=4)
    net = rf.TwoLayerNetwork(LINE, "w1*x1", teacher="x1 + x4", inputs=law, quadrature=32, tau=0.01)
    with pytest.raises(rf.ToleranceNotMet, match="quadrature = 64") as failure:
        rf.solve(net, START, [1])
    columns = failure.value.solution.diagnostics
    assert 2e-3 < abs(columns["risk"][-1] - 1 - 0.25 * np.exp(-2)) < columns["risk_error"][-1]


def test_the_rule_finds_a_jump_through_the_middle_of_a_panel():
    points, weights = panel_rule(np.array([[-1.0, 1], [-1, 1]]), 32, lambda x: np.sign(x @ [1, 1]))
    assert len(weights) > 32**2
    assert weights @ (points[:, 0] * np.sign(points @ [1, 1])) == pytest.approx(4 / 3, rel=1e-3)
