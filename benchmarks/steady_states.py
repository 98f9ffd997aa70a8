"""How fast steady states, rates and diagrams are found, in CPU seconds on one core.

./run python benchmarks/steady_states.py
"""

import math
import time

import numpy as np
from tabulating import show, table

import rhoflow as rf

PLANE = rf.Box([(-2, 2), (-2, 2)])
WELLS = rf.Entropy(0.1) + rf.Potential("(x**2 - 1)**2 + y**2 + x/10")  # a barrier of about 10 τ
PATIENCE = 15  # seconds, after which `solve` is given up
START = "exp(-4*((x - 1)**2 + y**2))"  # in the shallower well


def timed(call, *arguments, **options):
    began = time.process_time()
    result = call(*arguments, **options)
    return time.process_time() - began, result


def double_well(name, energy):
    """`solve` runs until the slowest mode has fallen to the tolerance."""
    flow = rf.GradientFlow(PLANE, energy)
    with_rates, rest = timed(rf.steady_state, flow, START, mass=1, rates=1)
    alone = timed(rf.steady_state, flow, START, mass=1, rates=0)[0]
    end = math.log(2 / 1e-3) / rest.rates[0]
    deadline = time.process_time() + PATIENCE

    def watch(step):
        if time.process_time() > deadline:
            raise TimeoutError

    try:
        solving, over = timed(rf.solve, flow, START, [end], mass=1, callback=watch)[0], ""
    except TimeoutError:
        solving, over = PATIENCE, "over "
    seconds = f"{over}{solving:.1f}", f"{alone:.2f}", f"{with_rates:.2f}"
    return [name, f"{end:.2g}", *seconds, f"{over}{solving / alone:.0f}×"]


def ten_rates():
    """The attraction stiffens Ornstein and Uhlenbeck's wells by ½, for all modes but the shifts."""
    energy = rf.Entropy(1) + rf.Potential("x**2/2 + 0.65*y**2") + rf.Interaction("r**2/4")
    flow = rf.GradientFlow(rf.Box([(-6, 6)] * 2), energy)
    seconds, rest = timed(rf.steady_state, flow, "exp(-r**2)", mass=1, rates=10, h=0.15, degree=4)
    higher = [1.5 * m + 1.8 * n for m in range(6) for n in range(6) if m + n > 1]
    error = np.abs(rest.rates / sorted([1, 1.3, *higher])[:10] - 1).max()
    return [f"ten rates on {rest.meshes[-1]['nodes']:,} nodes", f"{seconds:.1f}", f"{error:.0e}"]


def desai_zwanzig(tau):
    energy = rf.Entropy(tau) + rf.Potential("x**4/4 - x**2/2") + rf.Interaction("r**2/2")
    return rf.GradientFlow(rf.Box([(-3, 3)]), energy)


def diagram():
    """The critical temperature is (Γ(3/4) / Γ(1/4))² · 4."""
    seconds, found = timed(rf.branch, desai_zwanzig, between=(1, 0.1), mass=1)
    error = abs(found.bifurcations[0] / (2 * math.gamma(0.75) / math.gamma(0.25)) ** 2 - 1)
    states = len(found.table["parameter"])
    return [f"Desai–Zwanzig's diagram, {states} states", f"{seconds:.1f}", f"{error:.0e}"]


if __name__ == "__main__":
    small = rf.GradientFlow(PLANE, rf.Entropy(1) + rf.Interaction("r**2"))
    rf.steady_state(small, START, mass=1), rf.solve(small, START, [1])  # to load compiled code
    wells = [
        double_well("a potential", WELLS),
        double_well("with a repulsion", WELLS + rf.Interaction("0.1*exp(-r**2)")),
    ]
    header = ["wells", "end time", "`solve`", "the state", "with its rate", "gain"]
    show(
        {
            "A double well in 2D": table(header, wells),
            "Rates and diagrams": table(
                ["task", "seconds", "relative error"], [ten_rates(), diagram()]
            ),
        }
    )
