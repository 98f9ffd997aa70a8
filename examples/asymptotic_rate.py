"""How fast a bump network finally converges, against the bumps' radius δ and the temperature τ.

The free energy falls at twice the slowest rate of the steady state. For δ = τ = 0 the paper bounds
that by 2ν₀α, which a parabola attains. SGD's own rate is read from how its neurons' mean returns to
the middle, since its risk soon meets a floor of noise.
"""

from pathlib import Path
from typing import Any

import numpy as np
from common import COLOURS, cube, late_rate, new_figure, save

import rhoflow as rf

TARGET, CURVATURE = "1 - x**2", 2
START = "exp(-4.5*(x - 0.3)**2)"
DELTA, TAU = 0.15, 0.02  # each one's value while the other varies


def rates(delta: float, tau: float, quick: bool) -> tuple[float, float, float]:
    """Twice the PDE's slowest rate, twice SGD's, and the standard error of that."""
    network = rf.BumpNetwork(cube(1), TARGET, delta=delta, tau=tau)
    rest = rf.steady_state(network, rates=1)
    runs = rf.sgd(
        network, START, save=np.linspace(0.25, 2, 8), neurons=500 if quick else 2000,
        step=2e-4 if quick else 5e-5, replicas=8, seed=0,
    )  # fmt: skip
    means = runs.positions[..., 0].mean(axis=2)  # (times, replicas)
    # The jackknife: each fit leaves one replica out.
    fits = [2 * late_rate(runs.times, (means.sum(axis=1) - each)) for each in means.T]
    return 2 * rest.rates[0], float(np.mean(fits)), float(np.std(fits) * (len(fits) - 1) ** 0.5)


def main(out: Path, quick: bool = False) -> dict[str, Any]:
    """The bound, and for each sweep a row of `rates` for each value."""
    limit = rf.BumpNetwork(cube(1), TARGET, delta=0)
    bound = 2 * CURVATURE / limit.target_scale / limit.domain.measure
    sweeps = {"δ": [0.3, 0.2, 0.15, 0.1, 0.05], "τ": [0.003, 0.01, 0.03, 0.06, 0.1]}
    figure, axes = new_figure(1, 2, sharey=True)
    numbers = {"bound": bound, "limit": 2 * rf.steady_state(limit, rates=1).rates[0]}
    for ax, (name, values) in zip(axes, sweeps.items(), strict=True):
        values = values[1:2] if quick else values
        pairs = [(value, TAU) if name == "δ" else (DELTA, value) for value in values]
        numbers[name] = found = np.array([rates(*pair, quick) for pair in pairs])
        ax.plot(values, found[:, 0], "o-", color=COLOURS[0], label="steady state: 2λ₁")
        ax.errorbar(values, found[:, 1], 2 * found[:, 2], fmt="s", color=COLOURS[1], label="SGD")
        ax.axhline(bound, color="k", linestyle="--", label="2ν₀α")
        ax.set(xlabel=name, title=f"τ = {TAU}" if name == "δ" else f"δ = {DELTA}")
    axes[0].set_ylabel("rate of the free energy")
    axes[0].legend(fontsize="small")
    save(figure, out, "asymptotic_rate", quick)
    return numbers


if __name__ == "__main__":
    print(main(Path("results")))
