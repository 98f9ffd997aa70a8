"""SGD on a bump network with an added potential."""

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.core.journal import Journal

NET = rf.BumpNetwork(rf.Box([(-1, 1)]), "1 - x**2", delta=0.3, tau=0.02)
START = "exp(-4*x**2)"


def test_it_follows_the_pde():
    net = NET + rf.Potential("x**2 + x/2")
    pde = rf.solve(net, START, [0.2, 1])
    runs = rf.sgd(net, START, [0.2, 1], neurons=1000, step=2e-5, replicas=2)
    means = runs.positions.mean(axis=(1, 2, 3))
    assert means == pytest.approx(pde.diagnostics["mean_x"], abs=0.015)
    assert means[-1] < -0.15
    assert runs.risk[-1].mean() == pytest.approx(pde.diagnostics["risk"][-1], rel=0.1)


def test_a_neuron_that_no_sample_reaches_slides_to_the_wall():
    net = rf.BumpNetwork(rf.Box([(-1, 1)]), delta=0.1) + rf.Potential("-x")
    start, data = rf.Cloud([[-0.8], [0.5]]), ([-0.8, -0.75], [1, 1])
    runs = rf.sgd(net, start, [0.0003, 0.1001, 0.5], neurons=2, step=1e-4, data=data)
    assert runs.positions[1:, 0, 1, 0] == pytest.approx([0.5003, 0.6001, 0.9], abs=1e-7)


def test_it_resumes_with_the_same_potential_only():
    def train(potential, save, journal=None):
        net = NET + rf.Potential(potential)
        return rf.sgd(net, START, save, neurons=20, step=1e-4, journal=journal).positions

    train("x", [0.0107], journal := Journal())
    assert np.array_equal(train("x", [0.0107, 4], journal), train("x", [0.0107, 4]))
    with pytest.raises(rf.InputError, match="changed potential"):
        train("-x", [0.0107, 4], journal)
    with pytest.raises(rf.InputError, match="cannot train"):
        train("x*t", [0.1])
