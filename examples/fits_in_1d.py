"""Unprojected SGD on an interval: Figures 1, 2 and 6 to 9 of arXiv:1901.01375.

With 200 neurons, narrower bumps fit a concave target better, and a bimodal one too. With 20 they
leave gaps, and fit worse. Beside each SGD curve is the PDE for its own δ, also unprojected.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    COLOURS,
    CONCAVE_1D,
    Comparison,
    cube,
    draw_risks,
    new_figure,
    save,
    solved,
    summarise,
)
from matplotlib.axes import Axes

import rhoflow as rf

DELTAS = (1 / 5, 1 / 10, 1 / 20)
TIMES = np.r_[0.1, 0.25, np.arange(1, 21) / 2]
SHOWN = (0.1, 0.5, 2, 10)
EXPERIMENTS = {  # name: the target, N, and the paper's numbers for the two figures
    "concave": (CONCAVE_1D, 200, (1, 2)),
    "bimodal": ("x + sin(5*x - pi/2) + 1.283663", 200, (6, 7)),
    "few_neurons": (CONCAVE_1D, 20, (8, 9)),
}
X = np.linspace(-1, 1, 601)


@cache
def solve(target: str, delta: float, quick: bool) -> Any:
    network = rf.BumpNetwork(cube(1), target, delta=delta, projection=False)
    return solved(network, TIMES, quick)


def draw_curves(ax: Axes, network: rf.BumpNetwork, curves: list[np.ndarray]) -> None:
    ax.plot(X, network.target(X[:, None]), "k", lw=2, label="target")
    for t, curve, colour, dashes in zip(
        SHOWN, curves, COLOURS, (":", "-.", "--", "-"), strict=True
    ):
        ax.plot(X, curve, dashes, color=colour, lw=1.2, label=f"t = {t:g}")
    ax.set(xlabel="x")
    ax.legend(fontsize="x-small")


def experiment(name: str, out: Path, quick: bool) -> dict[str, Any]:
    target, neurons, (first, second) = EXPERIMENTS[name]
    limit = solve(target, 0, quick)
    settings = {"neurons": neurons, "step": 1e-5 if quick else 1e-6, "replicas": 2 if quick else 4}
    comparisons = [Comparison.of(solve(target, delta, quick), **settings) for delta in DELTAS]

    figure, axes = new_figure(3, 2)
    for index, (each, (left, right)) in enumerate(zip(comparisons, axes, strict=True)):
        fits = [each.runs.predict(X[:, None], t) / each.runs.scale for t in SHOWN]
        draw_curves(left, each.network, fits)
        left.set(ylabel="network", title=f"N = {neurons}, {each.label}")
        draw_risks(right, limit, [each], index)
    save(figure, out, f"figure_{first}_{name}_fits", quick)

    figure, (densities, risks, distances) = new_figure(1, 3)
    draw_curves(densities, limit.problem, [limit.density(t)(X[:, None]) for t in SHOWN])
    densities.set(ylabel="density", title="The limit PDE")
    draw_risks(risks, limit, comparisons)
    risks.set(title=f"N = {neurons}")
    for index, each in enumerate(comparisons):
        each.draw_w2(distances, index)
    save(figure, out, f"figure_{second}_{name}_risks", quick)
    return summarise(limit, comparisons)


def main(out: Path, quick: bool = False) -> dict[str, dict[str, Any]]:
    """For each experiment, the risks and W₂ against δ and time."""
    return {name: experiment(name, out, quick) for name in EXPERIMENTS}


if __name__ == "__main__":
    for name, numbers in main(Path("results")).items():
        print(f"{name}: final risk {numbers['sgd'][:, -1]} for δ = {DELTAS}")
