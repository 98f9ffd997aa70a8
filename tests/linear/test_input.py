import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from rhoflow import linear
from rhoflow.errors import InputError

GOOD = {"A": [[1, 2, 3], [0, 1, 1]], "y": [1, 0.5], "reparametrisation": linear.Sinh(), "start": 0}
CALLS = {
    "limit": linear.limit,
    "flow": lambda **given: linear.flow(**given, save=[1]),
    "descent": lambda **given: linear.gradient_descent(**given, save=[1], step=0.01),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": [[1, np.nan, 3], [0, 1, 1]]}, "A contains NaN"),
        ({"A": sparse.csr_array([[1, np.inf, 3], [0, 1, 1]])}, "A contains NaN"),
        ({"A": [1, 2, 3]}, r"shape \(M, N\)"),
        ({"A": np.empty((2, 0))}, "non-empty"),
        ({"A": [[1, 2], [3]]}, "real numbers"),
        ({"A": [[1j, 2], [3, 4]]}, "real numbers"),
        ({"A": [[1e200, 0], [0, 1]]}, "rescale"),
        ({"A": sparse.eye_array(20_001)}, "at most 20,000"),
        ({"y": [1, np.nan]}, "y contains NaN"),
        ({"y": [[1], [2]]}, r"y must have shape \(2,\)"),
        ({"start": np.nan}, "start contains NaN"),
        ({"start": [0, 0]}, r"shape \(3,\)"),
        ({"start": 1e20}, "too large"),
        ({"reparametrisation": np.sinh}, "Custom"),
        ({"reparametrisation": linear.Sinh}, r"Sinh\(\)"),
        ({"reparametrisation": linear.PerCoordinate([linear.Sinh()] * 2)}, "for 3 columns"),
        ({"reparametrisation": linear.Tanh(), "start": 1}, r"outside the range \(-1, 1\)"),
        ({"reparametrisation": linear.Hadamard(), "start": -1}, "outside the range"),
        ({"reparametrisation": linear.Hadamard()}, "saddle"),
        ({"reparametrisation": linear.Power(1.5), "start": [1, 0, 1]}, r"start\[1\].*saddle"),
        ({"reparametrisation": linear.Custom(linear.Power(1.5))}, "saddle"),
        ({"reparametrisation": linear.FromRegulariser(lambda z: abs(z) ** 1.5)}, "saddle"),
        ({"link": "probit"}, "one of identity, exp"),
        ({"link": "tanh"}, r"y\[0\] = 1 is outside the range"),
        ({"link": linear.Link(np.tanh)}, r"y\[0\] = 1 is outside the range"),
        ({"link": linear.Link(np.square)}, "monotone"),
        ({"link": linear.Link(np.sinh, np.cosh, np.arctan)}, "inverse"),
        ({"loss": 1.5}, "PowerLoss"),
        ({"loss": linear.Loss(lambda z, y: z**2)}, "zero at z = y"),
        ({"loss": linear.Loss(lambda z, y: -((z - y) ** 2))}, "zero at z = y"),
        ({"loss": linear.Loss(lambda z, y: np.abs(z - y))}, "differentiable"),
        ({"loss": linear.Loss(lambda z, y: np.sum((z - y) ** 2))}, "do not sum"),
    ],
)
def test_bad_problems_are_refused(call, change, message):
    with pytest.raises(InputError, match=message):
        call(**GOOD | change)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        *[(lambda p=p: linear.Power(p), "1 < p ≤ 2") for p in (1, 0.5, 2.1, [1.5])],
        (lambda: linear.Power(np.nan), "NaN"),
        (lambda: linear.Hadamard(1.5), "at least 2"),
        (lambda: linear.SignedHadamard(2, 0), "saddle"),
        (lambda: linear.PowerLoss(1), "greater than 1"),
        (lambda: linear.PerCoordinate([]), "one per weight"),
        *[
            (lambda save=save: linear.flow(**GOOD, save=save), "increasing times")
            for save in ([], [0], [2, 1], [1, 1], [-1, 1], [[1, 2]])
        ],
        (lambda: linear.flow(**GOOD, save=[np.inf]), "infinity"),
        (lambda: linear.flow(**GOOD, save=[1], tolerance=1), "tolerance"),
        (lambda: linear.gradient_descent(**GOOD, save=[1], step=0), "step"),
        (lambda: linear.gradient_descent(**GOOD, save=[1], step=1e-12), "limit is"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_only_numpy_and_scipy_are_needed():
    script = """
import sys
import numpy, scipy.integrate, scipy.linalg, scipy.optimize, scipy.sparse.linalg, scipy.special
before = set(sys.modules)
from rhoflow import linear
repr(linear.flow([[1, 2]], 1, linear.Sinh(), 0, [1])), linear.limit([[1, 2]], 1, linear.Sinh(), 0)
print(*sorted({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) - {"numpy", "scipy"} == {"rhoflow"}
