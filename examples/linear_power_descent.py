"""Gradient descent with w̃ = sign(w)|w|^(2/p): Figure 1 of arXiv:2308.04921.

Descent ends at the Bregman projection of its start. That is near the least ℓ_p norm only if
start^(p−1) is small, which holds for p = 1.8 but not for p = 1.2.
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rhoflow import linear

Y = 2.0
PANELS = {"a": (1.2, [[-0.7, 1.0]], 1.1), "b": (1.8, [[-0.7, -1.0]], 2.0)}  # p, A, loss exponent


def draw_panel(ax: Axes, name: str, step: float) -> dict[str, np.ndarray]:
    p, A, q = PANELS[name]
    rho, loss = linear.Power(p), linear.PowerLoss(q)
    start = rho(np.full(2, 1e-4))
    times = np.linspace(0, 5, 501)
    path = linear.gradient_descent(A, Y, rho, start, times, step=step, loss=loss).weights
    limit, minimiser = linear.limit(A, Y, rho, start), linear.lp_minimiser(A, Y, p)

    angles = np.linspace(0, 2 * np.pi, 721)
    circle = np.array([np.cos(angles), np.sin(angles)])
    ball = circle / np.linalg.norm(circle, p, axis=0) * np.linalg.norm(path[-1], p)
    ax.fill(*ball, facecolor="0.93", edgecolor="0.6", label=r"$\ell_p$ ball of the last iterate")
    ax.axline((0, Y / A[0][1]), slope=-A[0][0] / A[0][1], color="k", lw=1, label=r"$A\tilde w=y$")
    ax.plot(*path.T, color="#0072B2", lw=2, label="gradient descent")
    ax.plot(*limit, "o", color="#D55E00", label="Bregman projection")
    ax.plot(*minimiser, "x", color="k", markersize=9, label=r"least $\ell_p$ norm")
    ax.set(xlabel=r"$\tilde w_1$", ylabel=r"$\tilde w_2$", xlim=(-2.3, 2.3), ylim=(-2.3, 2.3))
    ax.set(title=f"({name}) $p = {p}$, loss $|z - y|^{{{q:g}}}$", aspect="equal")
    return {"descent": path[-1], "limit": limit, "lp_minimiser": minimiser}


def main(out: Path, quick: bool = False) -> dict[str, dict[str, np.ndarray]]:
    """For each panel, the last iterate, the Bregman projection and the ℓ_p minimiser."""
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    axes = dict(zip(PANELS, figure.subplots(1, 2), strict=True))
    points = {name: draw_panel(ax, name, 1e-3 if quick else 1e-4) for name, ax in axes.items()}
    figure.legend(*axes["a"].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "linear_power_descent.png", dpi=50 if quick else 150)
    if not quick:
        figure.savefig(out / "linear_power_descent.pdf")
    return points


if __name__ == "__main__":
    print(main(Path("results")))
