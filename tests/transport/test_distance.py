"""Exact values, the result's type, and refusals."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import rhoflow as rf

POINTS = np.random.default_rng(0).random((200, 2))
SHIFT = np.array([0.3, 0.4])
UNIT = rf.Box([(0, 1)])


def assert_exactly(distance, exact, width=1e-10):
    assert distance.lower <= exact <= distance.upper
    assert distance.lower <= distance <= distance.upper
    assert distance.upper - distance.lower <= width * exact


@pytest.mark.parametrize("unit", [1, 1e-7, 1e-200, 1e200])
def test_a_shift_in_any_unit(unit):
    assert_exactly(rf.w2(unit * POINTS, unit * (POINTS + SHIFT)), 0.5 * unit)


def test_a_large_offset_costs_only_the_precision_of_the_input():
    assert rf.w2(POINTS + 1e8, POINTS + 1e8 + SHIFT) == pytest.approx(0.5, abs=2e-8)


def test_it_is_the_distance_and_not_its_square():
    assert_exactly(rf.w2([[0, 0]], [[3, 4]]), 5)


def test_copies_of_the_origin_against_a_circle():
    angles = 2 * np.pi * np.arange(1100) / 1100
    assert_exactly(rf.w2(np.zeros((7, 2)), np.column_stack([np.cos(angles), np.sin(angles)])), 1)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_identical_inputs(dim):
    density = rf.Density(rf.Ball([0] * dim, 1), "2 + x", h=0.3)
    points = density.sample(np.random.default_rng(0), 300)
    for a, b in [(density, density), (points, points[::-1]), (points, np.tile(points, (3, 1)))]:
        distance = rf.w2(a, b, tolerance=1e-6)
        assert distance.lower == 0 and distance.upper < 1e-6


def test_a_density_against_a_cloud_on_the_line():
    assert_exactly(rf.w2(rf.Density(UNIT, "1", h=0.3), [0.75, 0.25]), 48**-0.5)
    # ∫ 2x (x − 3)² dx
    assert_exactly(rf.w2([3], rf.Density(UNIT, "x", h=0.3)), 5.5**0.5)


@pytest.mark.parametrize("h", [1, 0.07, 1e-4])
def test_densities_on_the_line_that_vanish_or_have_a_gap(h):
    uniform = rf.Density(UNIT, "1", h=0.3)
    assert_exactly(rf.w2(rf.Density(UNIT, "x", h=h), uniform), 30**-0.5)
    # Each half of the uniform density on [-1, 1] goes to 1 + √q.
    split = rf.Density(rf.Box([(-2, 2)]), "max(0, abs(x) - 1)", h=1 / round(1 / h))
    assert_exactly(rf.w2(split, rf.Density(rf.Box([(-1, 1)]), "1")), (41 / 30) ** 0.5)


def test_the_line_loads_neither_numba_nor_pot():
    code = (
        "import sys, rhoflow as rf; rf.w2(rf.Density(rf.Box([(0, 1)]), '1'), [0.5]);"
        "sys.exit(len({'numba', 'ot'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_result_is_a_number_with_bounds():
    distance = rf.w2([0, 1], [2, 3])
    assert type(float(distance)) is float and 1.9 < distance < 2.1 and distance**2 == 4
    assert (f"{distance:.2f}", str(distance)) == ("2.00", "2.0")
    assert repr(distance) == "<W2 2, between 2 and 2>"
    copy = pickle.loads(pickle.dumps(distance))
    assert (copy, copy.lower, copy.upper) == (distance, distance.lower, distance.upper)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (lambda: rf.w2([[0, np.nan]], POINTS), "NaN"),
        (lambda: rf.w2(rf.Cloud([0, 1], [2, -1]), [0]), "negative weight"),
        (lambda: rf.w2(POINTS, np.empty((0, 2))), "empty"),
        (lambda: rf.w2(POINTS, [[0, 0, 0]]), "unequal dimensions, 2 and 3"),
        (lambda: rf.w2(rf.Density(UNIT, "1"), POINTS), "unequal dimensions, 1 and 2"),
        (lambda: rf.w2(POINTS, POINTS, tolerance=0), "tolerance"),
    ],
)
def test_bad_input_is_named(job, cause):
    with pytest.raises(rf.InputError, match=cause):
        job()
