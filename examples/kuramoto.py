"""Noisy oscillators on a circle, coupled by W = −cos r, fall into step below τ = 1/2.

Their order parameter q then solves q = I₁(q/τ) / I₀(q/τ).
"""

from pathlib import Path

import numpy as np
from common import COLOURS, new_figure, save
from scipy.optimize import brentq
from scipy.special import i0e, i1e

import rhoflow as rf

START = "1 + cos(x - 0.5)/2"


def exact_order(tau: float) -> float:
    return brentq(lambda q: i1e(q / tau) / i0e(q / tau) - q, 1e-9, 1) if tau < 0.5 else 0.0


def main(out: Path, quick: bool = False) -> dict[str, float]:
    """The worst error in the order parameter."""
    circle = rf.Box([(0, 2 * np.pi)], periodic=True)
    taus = [0.2, 0.4, 0.6] if quick else [0.1, 0.2, 0.3, 0.4, 0.45, 0.55, 0.6, 0.7]
    flows = [rf.GradientFlow(circle, rf.Entropy(tau) + rf.Interaction("-cos(r)")) for tau in taus]
    ends = [rf.solve(flow, START, save=[200], mass=1) for flow in flows]
    orders = np.array([pde.diagnostics["order_x"][-1] for pde in ends])

    figure, (states, transition) = new_figure(1, 2)
    phases, dense = np.linspace(0, 2 * np.pi, 300), np.linspace(0.05, 0.75, 281)
    for tau, pde, colour in zip(taus[1:6:2], ends[1:6:2], COLOURS, strict=False):
        states.plot(phases, pde.density()(phases), color=colour, label=f"τ = {tau}")
    states.set(xlabel="phase", ylabel="density")
    states.legend()
    transition.plot(dense, [*map(exact_order, dense)], "k", label="exact")
    transition.plot(taus, orders, "o", color=COLOURS[0], label="PDE")
    transition.set(xlabel="τ", ylabel="order parameter")
    transition.legend()
    save(figure, out, "kuramoto", quick)
    return {"order_error": float(np.abs(orders - [*map(exact_order, taus)]).max())}


if __name__ == "__main__":
    print(main(Path("results")))
