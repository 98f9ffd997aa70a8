"""The PDE on periodic axes: exact solutions, and no trace of where the box is cut."""

import json

import numpy as np
import pytest
from commands import assert_same, run, signal_at
from scipy.optimize import brentq
from scipy.special import i0, i1
from solving import run_script

import rhoflow as rf

RING = rf.Box([(0, 2 * np.pi)], periodic=True)


def kuramoto(tau):
    return rf.GradientFlow(RING, rf.Entropy(tau) + rf.Interaction("-cos(r)"))


@pytest.mark.parametrize("phase", [0, 5.9])
def test_cold_oscillators_end_in_kuramotos_state(phase):
    pde = rf.solve(kuramoto(0.3), f"1 + cos(x - {phase})/2", [40], mass=1, tolerance=1e-5)
    order = brentq(lambda q: i1(q / 0.3) / i0(q / 0.3) - q, 0.1, 1)
    x = np.linspace(-7, 7, 300)
    exact = np.exp(order * np.cos(x - phase) / 0.3) / (2 * np.pi * i0(order / 0.3))
    last = {name: row[-1] for name, row in pde.diagnostics.items()}
    assert pde.density()(x) == pytest.approx(exact, abs=2e-5)
    assert last["order_x"] == pytest.approx(order, abs=1e-5)
    assert last["variance"] == pytest.approx(2 * (1 - order), rel=1e-5)
    assert abs(np.exp(1j * last["mean_x"]) - np.exp(1j * phase)) < 1e-5


def test_warm_oscillators_spread_at_the_linear_rate_and_lose_their_mean():
    pde = rf.solve(kuramoto(0.8), "1 + cos(x - 1)/100", [2, 90], mass=1, tolerance=1e-6)
    order = pde.diagnostics["order_x"]
    assert order[1] / order[0] == pytest.approx(np.exp(-2 * 0.3), rel=3e-4)
    assert pde.density().values == pytest.approx(1 / (2 * np.pi), rel=1e-6)
    assert pde.diagnostics["mean_x_error"][-1] > 0.1


@pytest.mark.parametrize(
    ("periodic", "options", "error"),
    [
        ([True, True], {"tolerance": 1e-5}, 1e-5),
        ([True, False], {"h": 0.025}, 2e-3),
        ([False, True], {"h": 0.25, "degree": 6, "method": "implicit"}, 1e-5),
        ([True, False, True], {"h": 0.5, "degree": 8}, 1e-4),
    ],
)
def test_heat_damps_a_wave_across_the_seam(periodic, options, error):
    box = rf.Box([(0, 1), (-1, 1), (3, 4)][: len(periodic)], periodic)
    waves, shifts = 2 * np.pi / box.extents, 0.7 * box.periodic

    def mode(x):
        return np.cos(waves * (x - box.bounds[:, 0]) + shifts).prod(axis=1)

    flow = rf.GradientFlow(box, rf.Entropy(1))
    pde = rf.solve(flow, lambda x: 1 + mode(x.T) / 2, [0.01], **options)
    points = box.sample(np.random.default_rng(0), 200) + 3 * box.extents * box.periodic
    exact = 1 + np.exp(-0.01 * waves @ waves) * mode(points) / 2
    assert pde.density()(points) == pytest.approx(exact, abs=error)
    assert pde.meshes[-1]["mass_drift"] < 1e-13


PROBLEMS = {
    "drift": lambda box: rf.GradientFlow(box, rf.Potential("sin(2*pi*x)/10 + y/4")),
    "front": lambda box: rf.GradientFlow(box, rf.PorousMedium(2, 0.05)),
    "swarm": lambda box: rf.GradientFlow(box, rf.Entropy(0.02) + rf.Interaction("r**2 - log(r)/9")),
    "crowd": lambda box: rf.GradientFlow(
        box, rf.Entropy(0.1) + rf.Potential("cos(2*pi*x - t)/9") + rf.Poisson(1), birth_death=1
    ),
    "pairs": lambda box: rf.GradientFlow(
        box, rf.Entropy(0.02) + rf.Interaction("cos(2*pi*(x + xp))*y*yp")
    ),
    "bumps": lambda box: rf.BumpNetwork(box, "2 + y*sin(2*pi*x)", delta=0.25, tau=0.01),
    "free": lambda box: rf.BumpNetwork(box, "2 + y*sin(2*pi*x)", delta=0.25, projection=False),
}


@pytest.mark.parametrize(
    "options", [{"h": 1 / 16}, {"h": 1 / 4, "degree": 4, "step_tolerance": 1e-3}]
)
@pytest.mark.parametrize("name", PROBLEMS)
def test_nothing_depends_on_where_the_box_is_cut(name, options):
    boxes = [rf.Box([(low, low + 1), (0, 1)], [True, False]) for low in (0, -0.5)]
    start = "maximum(cos(2*pi*x - 0.4), 0)**2*(1 + y)"
    one, other = (rf.solve(PROBLEMS[name](box), start, [0.05], **options) for box in boxes)
    for column in ("mass", "free_energy", "variance", "order_x", "mean_y"):
        assert one.diagnostics[column] == pytest.approx(other.diagnostics[column], rel=2e-5)
    turns = one.diagnostics["mean_x"] - other.diagnostics["mean_x"]
    assert turns == pytest.approx(turns.round(), abs=1e-5)
    points = one.problem.flow.domain.sample(np.random.default_rng(0), 300)
    assert one.density()(points) == pytest.approx(other.density()(points), abs=2e-4)
    assert one.meshes[-1]["mass_drift"] < 1e-13


@pytest.mark.parametrize(
    ("periodic", "mean_square"), [([True, True], 5 / 12), ([False, True], 1 / 6 + 4 / 12)]
)
def test_an_interaction_reaches_the_nearest_image(periodic, mean_square):
    flow = rf.GradientFlow(rf.Box([(0, 1), (0, 2)], periodic), rf.Interaction("r**2"))
    assert 2 * rf.free_energy(flow, 0.5) == pytest.approx(mean_square, rel=3e-4)


@pytest.mark.parametrize("options", [{"h": 0.005}, {"tolerance": 1e-5}])
def test_bumps_wrap_round(options):
    """Near an even density, each Fourier mode relaxes by itself."""
    net = rf.BumpNetwork(rf.Box([(0, 1)], True), "1 + sin(2*pi*x)/1000", delta=0.3)
    x = np.linspace(-0.3, 0.3, 4001)
    gain = np.trapezoid(net.bump(abs(x)) * np.cos(2 * np.pi * x), x)
    exact = 5e-7 * np.exp(-2 * (2 * np.pi * gain) ** 2 * np.array([0, 0.02]))
    assert rf.solve(net, 1, [0.02], **options).diagnostics["risk"] == pytest.approx(exact, rel=2e-3)


def test_neurons_keep_away_from_walls_alone():
    net = rf.BumpNetwork(rf.Box([(0, 1), (0, 2)], [True, False]), delta=0.25)
    assert net.neuron_domain.bounds.tolist() == [[0, 1], [0.25, 1.75]]
    with pytest.raises(rf.InputError, match="half the period"):
        net.with_delta(0.6)


@pytest.mark.parametrize("periodic", [[True], [0, 1], "no", None])
def test_periodic_must_say_true_or_false_of_each_axis(periodic):
    with pytest.raises(rf.InputError, match="periodic must be true or false"):
        rf.Box([(0, 1), (0, 1)], periodic)


RANKS = """
    import json
    import rhoflow as rf
    from mpi4py import MPI

    ring, torus = rf.Box([(0, 1)], True), rf.Box([(0, 1), (0, 1)], True)
    tube, wave = rf.Box([(0, 1), (0, 1)], [False, True]), "1.1 + sin(2*pi*(x + y))"
    swarm = rf.Entropy(0.05) + rf.Interaction("r")
    cases = [
        (rf.GradientFlow(ring, swarm), "x < 0.3", {"h": 0.1, "method": "implicit"}),
        (rf.GradientFlow(ring, rf.Entropy(1)), "1 + x", {"h": 1, "degree": 2}),
        (rf.GradientFlow(torus, swarm), wave, {"tolerance": 1e-2}),
        (rf.GradientFlow(torus, rf.Potential("sin(2*pi*x)/9")), "r < 0.5", {"h": 0.1}),
        (rf.BumpNetwork(tube, wave, delta=0.25, tau=0.01), wave, {"h": 0.05}),
        (rf.BumpNetwork(tube, wave, delta=0.25, tau=0.01), wave, {"h": 0.25, "degree": 4}),
    ]
    found = []
    for problem, start, options in cases:
        pde = rf.solve(problem, start, [0.1], step_tolerance=5e-3, **options)
        found += [*pde.density().values, pde.diagnostics["variance"][-1]]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
"""


def test_any_number_of_ranks_gives_the_same_density(tmp_path):
    processes = [run_script(tmp_path, ranks, RANKS) for ranks in (1, 2)]
    assert [process.stderr for process in processes] == ["", ""]
    serial, parallel = (json.loads(process.stdout) for process in processes)
    assert parallel == pytest.approx(serial, abs=1e-7)


def test_a_case_resumes_and_keeps_its_periods(tmp_path):
    case = {
        "domain": {"box": [[0, 1], [0, "2*pi"]], "periodic": [False, True]},
        "energy": {"entropy": 0.3, "interaction": "-exp(-4*r**2)"},
        "initial": {"density": "2 + x*cos(y)", "mass": 1},
        "time": {"save": [0.1, 0.2]},
        "solver": {"tolerance": 1e-2},
        "sgd": {"particles": 40, "step": 0.01},
    }
    whole = run(case, tmp_path / "whole")
    with pytest.raises(rf.Interrupted):
        run(case, tmp_path / "parts", progress=signal_at("PDE", 0.5))
    assert_same(run(case, tmp_path / "parts", resume=True), whole)
    density = whole.density()
    assert density([[0.3, -1]]) == pytest.approx(density([[0.3, 2 * np.pi - 1]]))
    moved = whole.sgd.particles() + np.array([0, 2 * np.pi])
    assert whole.w2[-1, 0] == pytest.approx(rf.w2(density, moved), rel=1e-3)


def test_a_dolfinx_function_has_the_density_at_both_ends():
    pde = rf.solve(kuramoto(0.3), "2 + sin(x)", [0.1], h=1, degree=3)
    function = pde.function()
    nodes = function.function_space.tabulate_dof_coordinates()[:, :1]
    assert function.x.array == pytest.approx(pde.density()(nodes + 2 * np.pi))


def test_steps_stay_stable_where_a_small_element_lies_between_larger_ones():
    flow = rf.GradientFlow(rf.Box([(0, 2 * np.pi)], periodic=True), rf.Entropy(1))
    pde = rf.solve(flow, rf.Cloud([[1.0], [6.2]]), [0.2], method="explicit")
    assert max(mesh["steps"] for mesh in pde.meshes) < 1000
    order = abs(np.exp([1j, 6.2j]).mean()) * np.exp(-0.2)
    assert pde.diagnostics["order_x"][-1] == pytest.approx(order, rel=1e-3)
