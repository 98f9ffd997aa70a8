"""The limit PDE's risk decays at least as fast as exp(−2ν₀αt), for an α-strongly concave target.

Here ν₀ = 1/|Ω|. The bound is loose for the paper's target. A parabola that vanishes at the walls
attains it from a start off the centre, so the factor ν₀ cannot be dropped.
"""

from pathlib import Path
from typing import Any

import numpy as np
from common import (
    COLOURS,
    CONCAVE_1D,
    RISK_LABEL,
    START,
    cube,
    late_rate,
    new_figure,
    risk,
    save,
    solved,
)

import rhoflow as rf

CASES = {  # name: the dimension, the target, its least curvature before scaling, and the start
    "paper": (1, CONCAVE_1D, np.exp(-2), START),
    "parabola": (1, "1 - x**2", 2, "exp(-4.5*(x - 0.3)**2)"),
    "paraboloid": (2, "2 - r**2", 2, START),
}


def main(out: Path, quick: bool = False) -> dict[str, dict[str, Any]]:
    """For each case: the late rate, its bound, and the most that the risk is of its bound."""
    figure, axes = new_figure(1, len(CASES))
    numbers = {}
    for ax, (name, (dim, target, curvature, start)) in zip(axes, CASES.items(), strict=True):
        network = rf.BumpNetwork(cube(dim), target, delta=0)
        pde = solved(network, np.arange(1, 33) / 4, quick, start)
        bound = 2 * curvature / network.target_scale / network.domain.measure
        times, risks = pde.times, risk(pde)
        ceiling, rate = risks[0] * np.exp(-bound * times), late_rate(times, risks)
        numbers[name] = {"rate": rate, "bound": bound, "share": (risks / ceiling)[1:].max()}

        ax.semilogy(times, risks, color=COLOURS[0], label=f"limit PDE: rate {rate:.3g}")
        ax.semilogy(times, ceiling, "k--", label=f"bound: 2ν₀α = {bound:.3g}")
        ax.set(xlabel="t", ylabel=RISK_LABEL, title=f"f ∝ {target} in {dim}D")
        ax.legend(fontsize="small")
    save(figure, out, "decay_rate", quick)
    return numbers


if __name__ == "__main__":
    print(main(Path("results")))
