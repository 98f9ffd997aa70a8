"""The regulariser that w̃ = sinh w induces, beside Huber's: Figure 2 of arXiv:2308.04921.

Both are z²/2 near zero, and grow with slope π/2 far from it.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import huber

from rhoflow import linear


def both(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return linear.g_sinh(z[:, None]), huber(np.pi / 2, z)


def main(out: Path, quick: bool = False) -> dict[str, float]:
    """The ratio of g_sinh to Huber's function near zero, at its least, and far away."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    z = np.linspace(-6, 6, 401)
    sinh_values, huber_values = both(z)
    left.plot(z, sinh_values, color="#0072B2", label=r"$g_{\sinh}$")
    left.plot(z, huber_values, "--", color="#D55E00", label=r"Huber, parameter $\pi/2$")
    left.set(xlabel="$z$", ylabel="regulariser")
    left.legend()

    z = np.geomspace(1e-2, 1e4, 301)
    ratio = np.divide(*both(z))
    right.semilogx(z, ratio, color="#0072B2")
    right.set(xlabel="$z$", ylabel=r"$g_{\sinh}$ / Huber", ylim=(0, 1.05))
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "linear_sinh_huber.png", dpi=50 if quick else 150)
    if not quick:
        figure.savefig(out / "linear_sinh_huber.pdf")
    return {"near_zero": ratio[0], "least": ratio.min(), "far_away": ratio[-1]}


if __name__ == "__main__":
    print(main(Path("results")))
