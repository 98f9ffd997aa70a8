"""Any two-layer network: its gradients, its SGD and its PDE, against plain NumPy and solve_ivp."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special
from scipy.integrate import solve_ivp

import rhoflow as rf
from rhoflow.core.quadrature import interval_rule, product_rule
from rhoflow.fields.expressions import Graph, Program
from rhoflow.fields.formula_words import FUNCTIONS
from rhoflow.fields.formulas import Formula
from rhoflow.model import mean_loss
from rhoflow.particles.layers import training
from rhoflow.particles.layers.compiled import can_compile
from rhoflow.particles.layers.tapes import Rows, is_playable, play

PLANE = rf.Box([(-3, 3)] * 2)
X = np.linspace(-2, 2, 12)
SIGNS = np.where(X > 0.5, 1.0, -1.0)
START = rf.Gaussian([0.5, 0.3], 0.3)
CALLS = [f"{name}({', '.join('abc'[: count or 2])})" for name, (_, count) in FUNCTIONS.items()]


def program_of(text):
    graph = Graph()
    result = Formula(text, "f").of_symbols({c: graph.variable((c, 0)) for c in "abc"})
    slopes = graph.gradient(result, "abc")
    return Program([result, *(slopes.get((c, 0), graph.symbol(0)) for c in "abc")])


def played(program, values):
    book = Rows(3)
    tape, results = book.record(program, {(c, 0): k for k, c in enumerate("abc")})
    rows = np.zeros((book.count, values.shape[1]))
    rows[:3] = values
    for value, row in book.constants.items():
        rows[row] = value
    play(tape, rows, 0, values.shape[1], 0, np.zeros(1))
    return rows[results]


@pytest.mark.parametrize(
    "text", [*CALLS, "a/b - c**-1.5*a**3", "sqrt(a - b) if b < a <= c else -a", "a % b + a**b"]
)
def test_every_function_has_the_right_gradient_and_tape(text):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (3, 50)) + ("cosh" in text)
    formula, program = Formula(text, "f"), program_of(text)
    expected = [formula(**dict(zip("abc", values, strict=True)))]
    for nudge in 1e-7 * np.eye(3)[..., None]:
        ahead, behind = (dict(zip("abc", values + s * nudge, strict=True)) for s in (1, -1))
        expected.append((formula(**ahead) - formula(**behind)) / 2e-7)
    found = np.broadcast_arrays(*program({(c, 0): values[k] for k, c in enumerate("abc")}))
    assert np.allclose(found, expected, 1e-6, 1e-6)
    if is_playable(program):
        assert np.allclose(played(program, values), found, 1e-13, 1e-15)


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "sin", "cos"])
def test_vectorised_functions_are_accurate_at_every_scale(name):
    sizes = np.geomspace(1e-12, 1e4, 3000)
    values = np.tile(np.r_[sizes, -sizes, 0, np.nan, np.inf, -np.inf], (3, 1))
    found, expected = played(program_of(f"{name}(a)"), values)[0], Formula(f"{name}(a)", "f")
    floor = 1e-15 if name in ("sin", "cos") else 1e-300
    assert np.allclose(found, expected(a=values[0]), 2e-15, floor, equal_nan=True)


def relu_and_gradient(w, x):
    z = x @ w[:, 1:-1].T + w[:, -1]
    inner = (w[:, 0] * (z > 0))[..., None] * np.column_stack([x, np.ones(len(x))])[:, None]
    return w[:, 0] * z.clip(0), np.concatenate([z.clip(0)[..., None], inner], axis=2)


def branching_relu(w, x):
    return w[0] * max(float(np.dot(w[1:-1], x) + w[-1]), 0)


@pytest.mark.parametrize(
    ("unit", "shape", "is_compiled"),
    [
        ("relu", "box", True),
        ("max(0, w7 + x5*w6 + w2*x1 + w3*x2 + w4*x3 + w5*x4)*w1", "box", True),
        (lambda w, x: w[0] * np.maximum((w[1:-1] * x).sum(axis=0) + w[-1], 0), "box", True),
        ("relu", "ball", False),
        (branching_relu, "box", False),
    ],
)
def test_steps_match_a_plain_loop(unit, shape, is_compiled):
    generator = np.random.default_rng(1)
    x, y, weights = generator.normal(size=(7, 5)), generator.normal(0, 9, 7), generator.random(7)
    domain = rf.Box([(-1, 1)] * 7) if shape == "box" else rf.Ball([0] * 7, 1)
    options = {"weights": weights, "loss": "hypot(1, z - y)", "penalty": "0.1*r**2 + x2/9"}
    net, w = rf.TwoLayerNetwork(domain, unit, (x, y), **options), domain.sample(generator, 37)
    runs = rf.sgd(net, rf.Cloud(w), [1.2], neurons=37, step="0.2 + 0.1*(-1)**k", batch=7)
    for k in range(6):
        values, gradients = relu_and_gradient(w, x)
        gaps = values.mean(axis=1) - y
        pull = np.tensordot(weights / weights.sum() * gaps / np.hypot(1, gaps), gradients, 1)
        w = domain.nearest(w - (0.2 + 0.1 * (-1) ** k) * (pull + 0.2 * w + np.eye(7)[1] / 9))
    outputs = relu_and_gradient(w, x)[0].mean(axis=1)
    assert can_compile(net) == is_compiled
    assert np.abs(runs.particles() - w).max() < (1e-8 if unit is branching_relu else 1e-13)
    assert runs.predict(x) == pytest.approx(outputs)
    assert runs.risk[-1, 0] == pytest.approx(np.average(np.hypot(1, outputs - y), weights=weights))
    assert runs.on_walls[-1, 0] > 0 and "wall" in repr(runs)


@pytest.mark.parametrize("domain", [rf.Box([(-9, 9)]), rf.Ball([0], 9)])
def test_noise_and_a_penalty_give_the_gibbs_state(domain):
    net = rf.TwoLayerNetwork(domain, "w1*x1", ([0.0], [0.0]), tau=0.3, penalty="x**2")
    points = rf.sgd(net, rf.Sphere(), [3], neurons=5000, step=0.01).particles()
    assert points.var() == pytest.approx(0.15, rel=0.06)


def by_characteristics(net, w, masses, times):
    """Weighted particles with the unit w1 tanh(w2 x1), the logistic loss and V = r²/20."""

    def outputs(w):
        return np.tanh(np.outer(X, w[1])) @ (masses * w[0])

    def velocity(t, w):
        w = w.reshape(2, -1)
        slopes, inner = -SIGNS * special.expit(-SIGNS * outputs(w)) / 12, np.tanh(np.outer(X, w[1]))
        return -(np.array([slopes @ inner, slopes * X @ (1 - inner**2) * w[0]]) + w / 10).ravel()

    path = solve_ivp(velocity, (0, times[-1]), w.T.ravel(), t_eval=times, rtol=1e-9, atol=1e-11).y
    states = path.T.reshape(len(times), 2, -1)
    return states, [np.logaddexp(0, -SIGNS * outputs(w)).mean() for w in states]


def classifier(**options):
    return rf.TwoLayerNetwork(
        PLANE, "w1*tanh(w2*x1)", (X, SIGNS), loss="logistic", penalty="r**2/20", **options
    )


def test_sgd_follows_the_particles_flow():
    w = np.random.default_rng(0).normal(0.4, 0.3, (40, 2))
    states, risks = by_characteristics(classifier(), w, np.full(40, 1 / 40), [0, 2])
    runs = rf.sgd(classifier(), rf.Cloud(w), [2], neurons=40, step=2e-5, batch=2)
    assert (
        np.abs(runs.particles() - states[-1].T).max() < 5e-3 < np.abs(w - states[-1].T).max() / 50
    )
    assert runs.risk[:, 0] == pytest.approx(risks, abs=2e-3)


def test_the_pde_follows_weighted_particles_to_its_tolerance():
    w, weights = product_rule([interval_rule(m - 2, m + 2, 48) for m in (0.5, 0.3)])
    weights *= START.as_evaluator(PLANE, "start")(w)
    states, risks = by_characteristics(classifier(), w, weights / weights.sum(), [0, 1])
    pde = rf.solve(classifier(), START, [1], tolerance=1e-3)
    assert pde.diagnostics["risk"] == pytest.approx(risks, rel=1e-3)
    assert pde.diagnostics["mean_y"] == pytest.approx(states[:, 1] @ weights, abs=5e-4)
    assert not any("wall" in note for note in pde.notes)


def test_w2_from_sgd_to_the_pde_falls_with_the_neurons():
    net = rf.TwoLayerNetwork(
        rf.Box([(-3, 3)]),
        "tanh(x1 - w1)",
        teacher="tanh(x - 1)",
        inputs=rf.Gaussian(dim=1),
        tau=0.02,
    )
    options = {"neurons": [30, 300, 3000], "step": 2e-3, "batch": 8, "replicas": 6}
    study = rf.study(net, rf.Gaussian(0, 0.4), save=[1], **options)
    assert study.rate("w2", "neurons").value == pytest.approx(-0.45, abs=0.15)
    assert study.sgd["risk"][-1] == pytest.approx(study.sgd["pde_risk"][-1], rel=0.05)


def test_the_pde_is_the_same_without_memory_for_the_units_values(monkeypatch):
    kept = rf.solve(classifier(tau=0.05), START, [0.5], h=0.25).diagnostics
    monkeypatch.setattr(mean_loss, "_SHARE_OF_MEMORY", 0)
    again = rf.solve(classifier(tau=0.05), START, [0.5], h=0.25).diagnostics
    assert again["free_energy"] == pytest.approx(kept["free_energy"], rel=1e-9)


def test_mass_at_a_wall_is_reported():
    net = rf.TwoLayerNetwork(rf.Box([(-1, 1)]), "w1*x1", ([1.0], [5.0]), tau=0.01)
    pde = rf.solve(net, rf.Gaussian(0, 0.1), [0.01, 1], h=0.02)
    assert "Mass has reached the domain's wall by t = 1:" in pde.notes[0]


def test_a_cloud_starts_a_pde_with_entropy():
    flow = rf.GradientFlow(rf.Box([(-4, 4)]), rf.Entropy(0.2) + rf.Potential("x**2/2"))
    cloud = rf.Cloud([-0.313, 0.71], [1, 3])
    density = rf.solve(flow, cloud, [0.5]).density()
    variance, x = 0.2 * (1 - np.exp(-1)), np.linspace(-4, 4, 2001)
    peaks = np.exp(-((x - cloud.points * np.exp(-0.5)) ** 2) / (2 * variance))
    exact = cloud.weights @ peaks / np.sqrt(2 * np.pi * variance)
    assert np.trapezoid(np.abs(density(x) - exact), x) < 1e-3
    with pytest.raises(rf.InputError, match="only a PDE that has entropy"):
        rf.solve(rf.GradientFlow(flow.domain, rf.Potential("x")), cloud, [1])


@pytest.mark.parametrize("law", [rf.Gaussian(1, 2, 1), rf.Gaussian(dim=2), rf.Gaussian(dim=5),
    rf.Sphere(dim=1), rf.Sphere(dim=2), rf.Sphere(dim=3), rf.Ball([0, 0], 1), rf.Box([(0, 1)] * 4),
], ids=str)  # fmt: skip
def test_a_teachers_rule_and_its_samples_have_one_law(law):
    net = rf.TwoLayerNetwork(rf.Box([(-1, 1)]), "w1*x1", teacher="cos(r) + x", inputs=law)
    labels = net.examples.teacher.draw(np.random.default_rng(0), 100_000)[1]
    assert net.risk([0.0]) == pytest.approx((labels**2).mean(), rel=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": (X, SIGNS > 0)}, r"labels of -1 or \+1, but data has the label 0"),
        ({"unit": "w1*log(w2*x1)"}, "the unit is not finite at w = "),
        ({"unit": "w1*x1/w2"}, r"the unit is not finite at w = \(.*, 0\)"),
        ({"unit": "w1*tanh(w2*x1 + w3)"}, "parameter w3, but the domain has 2 axes"),
        ({"unit": "w1*x1"}, "does not use w2"),
        ({"unit": lambda w, x: w[2] * x[0]}, "for 2 parameter"),
        ({"unit": "w1*w2*x2"}, "x2, but the data have 1 input"),
        ({"unit": "w1*w2*y"}, "y is unknown"),
        ({"unit": "w1*w2.real"}, "only numbers, variables"),
        ({"unit": "relu", "data": (np.ones((2, 3)), [1, -1])}, "has 4 parameters, or 5"),
        ({"loss": "tanh(z - y)**2"}, "must be convex"),
        ({"loss": "hinge"}, "loss must be squared, logistic"),
        ({"weights": -X}, "must not be negative"),
        ({"penalty": 0.1}, "is a constant"),
        ({"teacher": "x"}, "either data, or a teacher"),
        ({"data": None, "teacher": "x", "inputs": rf.Gaussian()}, "known dimension"),
    ],
)
def test_bad_input_is_named(changes, message):
    given = {"unit": "w1*tanh(w2*x1)", "data": (X, SIGNS), "loss": "logistic"} | changes
    with pytest.raises(rf.InputError, match=message):
        rf.TwoLayerNetwork(PLANE, **given)


@pytest.mark.parametrize("unit", ["cos(w1 - x1)", "arcsinh(sinh(cos(w1 - x1)))"])
def test_neurons_cross_a_periodic_seam_as_the_density_does(unit):
    circle = rf.Box([(0, 2 * np.pi)], periodic=True)
    net = rf.TwoLayerNetwork(circle, unit, (X, np.cos(X + 1)), tau=0.01)
    pde = rf.solve(net, rf.Gaussian(0.3, 0.4), [3])
    runs = rf.sgd(net, rf.Gaussian(0.3, 0.4), [3], neurons=2000, step=0.01, batch=12)
    assert runs.positions.min() >= 0 and np.median(runs.particles()) > 5
    assert runs.risk[:, 0] == pytest.approx(pde.diagnostics["risk"], rel=0.1)
    assert not pde.notes and not runs.notes


@pytest.mark.parametrize("wall", [1.0, 1.6, 50])
def test_single_samples_match_the_plain_steps_near_walls_and_far_from_them(wall, monkeypatch):
    generator = np.random.default_rng(2)
    data = generator.normal(size=(30, 5)), generator.normal(0, 2, 30)
    net = rf.TwoLayerNetwork(rf.Box([(-wall, wall)] * 7), "relu", data)
    start, options = rf.Cloud(generator.uniform(-1, 1, (21, 7))), {"neurons": 21, "step": 0.01}
    monkeypatch.setattr(training, "_CHUNK_NUMBERS", 2**10)  # the same samples for both
    fast = rf.sgd(net, start, [0.13, 4], **options)
    monkeypatch.setattr(training, "can_compile", lambda network: False)
    assert np.abs(rf.sgd(net, start, [0.13, 4], **options).positions - fast.positions).max() < 1e-12
    assert fast.on_walls.any() or wall > 1


def test_a_matrix_of_low_rank_is_kept_as_thin_factors():
    smooth = np.tanh(np.outer(np.linspace(-2, 2, 500), np.linspace(-3, 3, 700)))
    left, right = mean_loss._factors(smooth)
    assert left.shape[1] <= 64 and np.abs(left @ right - smooth).max() < 1e-10
    assert len(mean_loss._factors(np.abs(smooth - 0.5))) == 1


def test_ranks_agree_on_the_pde_and_on_sgd():
    script = """
import numpy as np, rhoflow as rf
from mpi4py import MPI
x = np.linspace(-2, 2, 200)
net = rf.TwoLayerNetwork(rf.Box([(-3, 3)] * 2), "tanh", (x, np.sin(x)), tau=0.02)
start, found = rf.Gaussian(0.4, 0.5), []
for comm in MPI.COMM_WORLD, MPI.COMM_SELF:
    pde = rf.solve(net, start, [1], h=0.2, comm=comm)
    runs = rf.sgd(net, start, [1], neurons=20, step=0.01, replicas=3, comm=comm)
    found.append(np.r_[pde.diagnostics["risk"], pde.diagnostics["mass"], runs.risk.ravel()])
assert np.allclose(*found, rtol=1e-8), found
"""
    subprocess.run(["mpirun", "-n", "2", sys.executable, "-c", script], check=True, timeout=300)


def test_birth_and_death_match_particles_with_changing_weights():
    x, y = np.array([-1.0, 0.5, 1.0]), np.array([0.2, 0.9, 0.1])
    options = {"weights": [1, 2, 1], "penalty": "x/10", "birth_death": 4}
    net = rf.TwoLayerNetwork(rf.Box([(-5, 5)]), "exp(-(x1 - w1)**2)", (x, y), **options)
    w, masses = interval_rule(-3.5, 3.5, 96)
    masses = masses * np.exp(-(w**2) / 0.72)

    def velocity(t, state):
        w, masses = state.reshape(2, -1)
        units = np.exp(-((x[:, None] - w) ** 2))
        slopes = np.array([1, 2, 1]) / 4 * (units @ masses - y)
        mu = slopes @ units + w / 10
        pull = slopes @ (2 * (x[:, None] - w) * units) + 0.1
        return np.r_[-pull, -4 * masses * (mu - masses @ mu)]

    state = solve_ivp(velocity, (0, 2), np.r_[w, masses / masses.sum()], rtol=1e-9).y[:, -1]
    w, masses = state.reshape(2, -1)
    mean, start = masses @ w, rf.Gaussian(0, 0.6)
    variance = masses @ (w - mean) ** 2
    pde = rf.solve(net, start, [2]).diagnostics
    assert [pde["mean_x"][-1], pde["variance"][-1]] == pytest.approx([mean, variance], abs=1e-3)
    points = rf.sgd(net, start, [2], neurons=10_000, step=2e-3, batch=3).particles()
    assert [points.mean(), points.var()] == pytest.approx([mean, variance], abs=0.03)
