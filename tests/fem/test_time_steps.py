import numpy as np
import pytest
from solving import order, solve_linear

import rhoflow as rf
from rhoflow.core.parallel import WORLD
from rhoflow.fem.energy.discrete import DiscreteEnergy
from rhoflow.fem.flux.scheme import Scheme
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import MeshPlan
from rhoflow.fem.stepping.chebyshev import ChebyshevStepper
from rhoflow.fem.stepping.integrator import Integrator, StepControl
from rhoflow.fem.stepping.positivity import Mover
from rhoflow.fem.stepping.rosenbrock import RosenbrockStepper

SQUARE = rf.Box([(0, 1), (0, 1)])
ENERGY = rf.Entropy(0.05) + rf.PorousMedium(2, 0.05) + rf.Interaction("exp(-4*r**2)/3")
FLOW = rf.GradientFlow(SQUARE, ENERGY + rf.Potential("x*y/4"))
START = "2 + cos(pi*x)*cos(pi*y)"


@pytest.mark.parametrize("make", [ChebyshevStepper, lambda fluxes: RosenbrockStepper(fluxes, {})])
def test_each_stepper_has_the_order_that_it_declares(make):
    space = Space(MeshPlan(SQUARE, 1 / 8), WORLD)
    fluxes, mover = Scheme(space, DiscreteEnergy(FLOW, space)), Mover(space)
    stepper, ends = make(fluxes), []
    for count in (32, 64, 128):
        density = FLOW.start(START).density(space.points)
        for _ in range(count):
            transfers = stepper.transfers(fluxes.state(density), 0.2 / count, 200 * count)
            density = mover.move(density, transfers)
        ends.append(density)
    changes = np.abs(np.diff(ends, axis=0)).max(axis=1)
    assert changes[-1] < 1e-4
    assert order(changes) == pytest.approx(stepper.order, abs=0.1)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize(
    ("energy", "start"), [(ENERGY, "2 + cos(pi*x)"), (rf.PorousMedium(2), "x < 0.4")]
)
def test_implicit_and_explicit_steps_agree(unstructured, dim, energy, start):
    domain, h = (unstructured(dim), None) if dim > 1 else (rf.Box([(0, 1)]), 0.01)
    flow = rf.GradientFlow(domain, energy)
    explicit, implicit = (
        solve_linear(flow, start, [0.05], h=h, method=m) for m in ("explicit", "implicit")
    )
    assert implicit.meshes[0]["implicit_steps"] > 0 == explicit.meshes[0]["implicit_steps"]
    assert implicit.density().values == pytest.approx(explicit.density().values, abs=1e-3)


def test_a_stiff_mesh_steps_implicitly_unasked():
    flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1))
    result = solve_linear(flow, "1 + cos(pi*x)", [0.1], h=1e-4, step_tolerance=1e-4)
    assert result.meshes[0]["flux_evaluations"] < 2000
    assert result.density().values[0] == pytest.approx(1 + np.exp(-0.1 * np.pi**2), abs=1e-4)


def test_multigrid_iterations_stay_flat():
    options = {"method": "implicit", "step_tolerance": 1e-2}
    coarse, fine = (
        solve_linear(FLOW, START, [0.5], h=h, **options).meshes[0]["iterations_per_solve"]
        for h in (1 / 32, 1 / 128)
    )
    assert fine <= coarse + 3


def test_a_failing_linear_solve_shrinks_the_step_and_then_names_the_time_and_reason():
    def run(**options):
        return rf.solve(
            FLOW, START, [0.2], h=0.05, method="implicit", step_tolerance=0.1, petsc_options=options
        )

    assert run(pc_type="jacobi", ksp_max_it=8).meshes[0]["rejected_steps"] > 0
    with pytest.raises(rf.SolverError, match=r"at t = 0: .*DIVERGED") as caught:
        run(ksp_max_it=0)
    assert caught.value.solution.times.tolist() == [0]


def test_steps_land_on_saved_times_and_grow_at_a_steady_state():
    times = [1e-9, 0.1, 0.1 + 1e-12, 1e6]
    result = solve_linear(FLOW, START, times, h=0.1)
    assert result.times.tolist() == [0, *times]
    assert result.meshes[0]["steps"] < 1000


@pytest.mark.parametrize("seed", range(12))
def test_random_flows_keep_the_guarantees(unstructured, seed):
    generator = np.random.default_rng(seed)
    a, b, c = generator.uniform(-1, 1, 3)
    terms = [
        rf.Entropy(10 ** generator.uniform(-4, -0.5)),
        rf.PorousMedium(generator.uniform(1.2, 4), generator.uniform(0.01, 0.5)),
        rf.Interaction(str(generator.choice(["r", "-log(r)/5", "-exp(-9*r**2)", "x*xp - y*yp"]))),
    ]
    energy = sum(
        (term for term in terms if generator.random() < 0.5), rf.Potential(f"{a}*x + {b}*sin(4*y)")
    )
    start = generator.choice([f"x + {c}*y < 0.6", "exp(-30*r**2)", "max(sin(7*x*y), 0)"])
    result = solve_linear(
        rf.GradientFlow(unstructured(2 + seed % 2), energy), str(start), [0.5], step_tolerance=1e-2
    )
    assert np.diff(result.diagnostics["free_energy"]) < 0


def test_implicit_steps_remember_nothing_that_a_checkpoint_lacks():
    space = Space(MeshPlan(SQUARE, 0.05), WORLD)
    flow = rf.GradientFlow(SQUARE, rf.PorousMedium(2) + rf.Potential("r**2"))
    fluxes, control = Scheme(space, DiscreteEnergy(flow, space)), StepControl(3e-3, "implicit")
    start = flow.start("max(1 - 8*r**2, 0)").density(space.points)
    unbroken = Integrator(fluxes, control, start, 0.0, None)
    for _ in range(10):
        unbroken.advance(1)
    resumed = Integrator(fluxes, control, unbroken.state.density, unbroken.t, unbroken.step)
    for integrator in [unbroken, resumed] * 10:
        integrator.advance(1)
    assert np.array_equal(resumed.state.density, unbroken.state.density)


@pytest.mark.parametrize(
    ("energy", "options"),
    [
        (rf.Entropy(0.5), {"ksp_type": "bcgs"}),
        (rf.Entropy(0.5), {"ksp_type": "preonly", "pc_type": "lu"}),
        *((rf.PorousMedium(m), {}) for m in (1.1, 1.5, 2, 3)),
        (rf.Entropy(0.003), {}),
    ],
)
def test_implicit_steps_stride_on_at_a_steady_state(energy, options):
    flow = rf.GradientFlow(rf.Box([(-1, 1)] * 2), energy + rf.Potential("5*r**2"))
    result = rf.solve(
        flow, "max(1 - 8*((x - 0.2)**2 + y**2), 0)", [1000], h=0.1, method="implicit",
        step_tolerance=3e-3, petsc_options=options,
    )  # fmt: skip
    assert result.meshes[0]["steps"] < 300


@pytest.mark.parametrize("options", [{"h": 0.01}, {"h": 0.125, "degree": 4}])
@pytest.mark.parametrize("energy", [rf.Entropy(1), rf.PorousMedium(2)])
def test_an_even_block_beside_a_vacuum_is_not_at_rest(energy, options):
    flow = rf.GradientFlow(rf.Box([(-2, 2)]), energy)
    block = rf.solve(rf.GradientFlow(rf.Box([(-0.5, 0.5)]), energy), 1, [1]).density()
    variance = rf.solve(flow, block, [1e-3, 30], **options).diagnostics["variance"]
    assert variance[1] - variance[0] == pytest.approx(2e-3, rel=0.1)
    assert variance[2] == pytest.approx(4 / 3, rel=1e-3)
