"""The porous-medium equation ∂ρ/∂t = (ρ²)″ moves a sharp front, as Barenblatt's solution does."""

from pathlib import Path

import numpy as np
from common import COLOURS, new_figure, save

import rhoflow as rf

AGE = 0.01  # of the exact solution, at the start


def exact(x: np.ndarray, t: float) -> np.ndarray:
    width = (AGE + t) ** (1 / 3)
    return np.maximum(1 - (x / width) ** 2, 0) / (12 * width)


def main(out: Path, quick: bool = False) -> dict[str, np.ndarray]:
    """The cell sizes, and the relative L¹ error of each at t = 1."""
    flow = rf.GradientFlow(rf.Box([(-1.25, 1.25)]), rf.PorousMedium(exponent=2, coefficient=1))
    sizes = 0.04 / 2 ** np.arange(3 if quick else 5)
    runs = [rf.solve(flow, lambda x: exact(x[0], 0), save=[0.1, 1], h=h) for h in sizes]
    x = np.linspace(-1.25, 1.25, 5001)
    errors = np.array([np.abs(run.density()(x[:, None]) - exact(x, 1)).sum() for run in runs])
    errors /= exact(x, 1).sum()

    figure, (profiles, convergence) = new_figure(1, 2)
    for t, colour in zip(runs[-1].times, COLOURS, strict=False):
        runs[-1].plot(profiles, t=t, color=colour, lw=2.5)
        profiles.plot(x, exact(x, t), "k--", lw=0.8, label="exact" if t == 1 else None)
    profiles.set(title="The front spreads as the cube root of time")
    profiles.legend()
    convergence.loglog(sizes, errors, "o-", color=COLOURS[0])
    convergence.set(xlabel="cell size h", ylabel="relative L¹ error at t = 1")
    save(figure, out, "barenblatt_front", quick)
    return {"h": sizes, "error": errors}


if __name__ == "__main__":
    print(main(Path("results")))
