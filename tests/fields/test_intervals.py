import numpy as np
import pytest

import rhoflow as rf
from rhoflow.fields.field import as_field
from rhoflow.fields.formula_words import FUNCTIONS
from rhoflow.fields.formulas import Formula
from rhoflow.fields.intervals import Enclosure

CALLS = [f"{name}({', '.join('xyz'[: count or 2])})" for name, (_, count) in FUNCTIONS.items()]
SIGNS = ("+", "-", "*", "/", "%", "**", "<", "<=", ">", ">=", "==", "!=")
OPERATIONS = [f"x {sign} y" for sign in SIGNS]
OTHERS = [f"x**{power}" for power in (0, 2, 3, 6, -1, -2, 0.5, -1.5)]
OTHERS += ["2**x", "-x", "x if y > 0 else z", "x < y < z", "not (x > 0 and y > 0 or z > 0)"]


@pytest.mark.parametrize("text", CALLS + OPERATIONS + OTHERS)
def test_bounds_hold_every_value(text):
    generator, formula = np.random.default_rng(0), Formula(text, "f")
    lows = generator.normal(0, 2, (3, 400)).round(1)
    widths = (generator.exponential(1, lows.shape) ** 2).round(1)
    if ("**" in text and "y" in text) or text.startswith("pow"):
        lows[0] = abs(lows[0])  # a negative base has powers only at single exponents
    samples = lows[..., None] + widths[..., None] * generator.random((*lows.shape, 50))
    boxes = {
        name: Enclosure(values[:, :2], low, low + width, lambda _: 0, is_steep=True)
        for name, values, low, width in zip("xyz", samples, lows, widths, strict=True)
    }
    with np.errstate(all="ignore"):
        bounded = formula.of_symbols(boxes)
    values = formula(**dict(zip("xyz", samples, strict=True))).T
    is_finite, slack = np.isfinite(values), 1e-12 * (1 + abs(np.nan_to_num(values, posinf=0)))
    assert is_finite.mean() > 0.1
    assert ((bounded.low <= values + slack) & (values - slack <= bounded.high))[is_finite].all()
    assert np.isfinite([bounded.low, bounded.high]).all(axis=0).mean() > 0.1


@pytest.mark.parametrize(
    ("text", "height"),
    [
        ("1 + exp(-(x - 0.3)**2/1e-12)", 1),
        ("exp(-(x*x - 0.6*x + 0.09)/1e-10)", 1),
        ("1e4*x + 1e-3/(1 + ((x - 0.3)/1e-9)**2)", 1e-3),
        ("1e4*x + tanh((x - 0.3)/1e-9) - tanh((x - 0.30001)/1e-9)", 2),
        ("2 - (0.3 < x < 0.30001)", 1),
        ("max(1 - abs(x - 0.3)/1e-7, 0)", 1),
        ("x**4/4 - x**2/2 + sin(x)*cos(x)", 0),
    ],
)
def test_what_samples_miss_is_bounded(text, height):
    field = as_field(text, rf.Box([(-1, 2)]), "f")
    around, beside = (np.linspace(*ends, 8)[:, None] for ends in ((0, 1), (1, 1.5)))
    found, elsewhere = field.unseen(np.array([around, beside]))
    assert found >= 0.99 * height if height else found == 0
    assert elsewhere == 0
