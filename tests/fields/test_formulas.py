"""The formula parser, by example and by seeded fuzzing."""

import numpy as np
import pytest

import rhoflow as rf
from rhoflow.fields.formulas import Formula

X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 50))


def evaluate(text):
    formula = Formula(text, "target")
    formula.require_variables(["x", "y"])
    return formula(x=X, y=Y)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("-x^2 + 2^3^2 + 1/2", 512.5 - X**2),
        ("x² − 2·y³", X**2 - 2 * Y**3),
        ("np.exp(-x) * math.sin(np.pi*y)", np.exp(-X) * np.sin(np.pi * Y)),
        ("x  # first\n + y  # second", X + Y),
        ("x < 0 & y < 0", (X < 0) & (Y < 0)),
        ("x < 0 || y < 0 && x > 0.5", (X < 0) | ((Y < 0) & (X > 0.5))),
        ("1 + ((x < 0) & ~(y < 0))", 1 + ((X < 0) & (Y >= 0))),
        ("(x < 0) + (y < 0) - (x > 0)", 1.0 * (X < 0) + (Y < 0) - (X > 0)),
        ("-0.5 < x <= 0.5", np.abs(X) < 0.5),
        ("sqrt(x) if x > 0 else 0", np.sqrt(X.clip(0))),
        ("max(x, y, 0) + heaviside(0) + np.heaviside(0, 1)", np.maximum(X, Y).clip(0) + 1.5),
        ("2**-1 + 10**20 / 10**19", 10.5),
        (" + ".join(f"{k}*x" for k in range(1000)), 499_500 * X),
        ("1 + x*(" * 60 + "1" + ")" * 60, np.polyval(np.ones(61), X)),
    ],
    ids=range(14),
)
def test_formulas_as_people_write_them(text, values):
    assert evaluate(text) == pytest.approx(1.0 * values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9**9**9", "not a finite number"),
        ("x + 1/0", "1/0 is not a finite number"),
        ("9" * 400, "not a finite number"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("-" * 500 + "x", "nested"),
        ("-" * 19_000 + "x", "nested"),
        ("x" + "**x" * 5000, "nested"),
        ("x+" * 10_001 + "x", "longer than"),
        ("", "empty"),
        ("2x", r"2\*x"),
        ("2(x + 1)", "products"),
        ("x(1 - x)", "products"),
        ("exp(-|x|)", r"abs\(x\)"),
        ("f(x) = x", "right-hand side"),
        ("e^{-x}", "only numbers"),
        (r"\sin x", "LaTeX"),
        ("sin(x", "parentheses"),
        ("0,5*x", "decimals"),
        ("Exp(x)", "did you mean exp"),
        ("sin*x", "is a function"),
        ("log(x, 2)", "takes 1"),
        ("1 + (x < 0) & (y < 0)", "comparisons only"),
        ("t", "t is unknown"),
        ("x.real", "only numbers"),
        ("print(1)", "unknown"),
        ("[x for x in y]", "only numbers"),
        ("'text'", "target"),
        ("1j", "only numbers"),
    ],
    ids=range(28),
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(rf.InputError, match=cause):
        evaluate(text)


def random_formula(generator, depth):
    """Text with only the parentheses it needs, how tightly it binds, and its values."""
    if depth == 0:
        return [("x", 3, X), ("y", 3, Y), ("2.5", 3, 2.5), ("pi", 3, np.pi)][generator.integers(4)]
    left, right = (random_formula(generator, generator.integers(depth)) for _ in range(2))
    sign, binding, function = [
        ("+", 1, np.add),
        ("-", 1, np.subtract),
        ("*", 2, np.multiply),
        ("/", 2, np.divide),
        ("max", 3, np.maximum),
        ("atan2", 3, np.arctan2),
    ][generator.integers(6)]
    if binding == 3:
        text = f"{sign}({left[0]}, {right[0]})"
    else:
        text = (left[0] if left[1] >= binding else f"({left[0]})") + sign
        text += right[0] if right[1] > binding else f"({right[0]})"
    with np.errstate(all="ignore"):
        return text, binding, function(left[2], right[2])


def test_random_formulas_match_numpy():
    generator = np.random.default_rng(0)
    for _ in range(400):
        text, _, values = random_formula(generator, 7)
        if np.isfinite(values).all():
            assert np.array_equal(evaluate(text), values), text


@pytest.mark.filterwarnings("error")
def test_random_text_gives_real_values_or_one_line():
    generator, accepted = np.random.default_rng(0), 0
    text = "x y 1 9 .5 1e308 + - * ** / // % ^ ( ) ( ) [ ] , . < == & | ~ @ : = ' \" # \\ ² π é "
    text += "sin( max( where( if else not in lambda None ... np. \0 \ud800"
    words = text.split()
    for _ in range(6000):
        picks = generator.integers(len(words), size=generator.integers(1, 8))
        text = " "[: generator.integers(2)].join(words[k] for k in picks)
        try:
            values = evaluate(text)
        except rf.InputError as error:
            assert str(error).startswith("target = ")
            assert "\n" not in str(error)
        else:
            accepted += 1
            assert values.shape in ((), X.shape)
    assert accepted > 100
