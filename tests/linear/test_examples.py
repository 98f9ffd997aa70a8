import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, out):
    numbers = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](out, quick=True)
    assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    return numbers


def test_descent_ends_at_the_projection_which_only_b_has_near_the_lp_minimiser(tmp_path):
    a, b = run_example("linear_power_descent", tmp_path).values()
    assert a["descent"] == pytest.approx(a["limit"], abs=2e-2)
    assert b["descent"] == pytest.approx(b["limit"], abs=2e-3)
    assert np.abs(a["limit"] - a["lp_minimiser"]).max() > 0.1
    assert b["limit"] == pytest.approx(b["lp_minimiser"], abs=1e-4)


def test_g_sinh_resembles_huber(tmp_path):
    ratio = run_example("linear_sinh_huber", tmp_path)
    assert [ratio["near_zero"], ratio["far_away"]] == pytest.approx([1, 1], abs=1e-3)
    assert 0.7 < ratio["least"] < 0.8


def test_a_shrinking_start_recovers_sparse_weights(tmp_path):
    power, shallow, deep = run_example("linear_sparse_recovery", tmp_path).values()
    assert (np.diff(shallow) < 0).all() and shallow[0] > 0.5 and shallow[-1] < 1e-3
    assert deep[-1] < 1e-7 and power[-1] > 1e-2


def test_a_small_start_or_a_long_run_leaves_the_kernel_regime(tmp_path):
    kernel, rich, l2_margin, l1_margin = run_example("linear_kernel_to_rich", tmp_path).values()
    assert kernel[0] < 1e-5 and rich[0] > 0.5 and kernel[-1] > 0.5 and rich[-1] < 2e-3
    assert l2_margin[1] < l1_margin[1] and l1_margin[-1] < l2_margin[-1] / 2
