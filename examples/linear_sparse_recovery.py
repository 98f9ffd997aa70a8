"""Sparse recovery with no explicit regulariser: shrink the start of w̃ = u^L − v^L.

From 60 measurements of 200 weights, 5 of them non-zero, the limit tends to the truth. Depth 3
gets there much sooner than depth 2, and a power with p = 1.2 levels off at the least ℓ_p norm.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rhoflow import linear

MODELS = {  # label: (colour, marker, the reparametrisation and start for a size α)
    "power, p = 1.2": ("#009E73", "^", lambda size: (linear.Power(1.2), size)),
    "depth 2": ("#0072B2", "o", lambda size: (linear.SignedHadamard(2, size), 0)),
    "depth 3": ("#D55E00", "s", lambda size: (linear.SignedHadamard(3, size), 0)),
}


def main(out: Path, quick: bool = False) -> dict[str, np.ndarray]:
    """The relative error of each model's limit, for starts from 1 down to 1e-10."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(60, 200)) / np.sqrt(60)
    truth = np.zeros(200)
    truth[:5] = [1.5, -1.2, 0.9, -0.6, 0.3]
    y = A @ truth

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    sizes = np.geomspace(1, 1e-10, 6 if quick else 21)
    errors = {}
    for label, (colour, marker, model) in MODELS.items():
        limits = np.array([linear.limit(A, y, *model(size)) for size in sizes])
        errors[label] = np.linalg.norm(limits - truth, axis=1) / np.linalg.norm(truth)
        left.loglog(sizes, errors[label], marker=marker, markersize=4, color=colour, label=label)
    left.set(xlabel=r"size of the start $\alpha$", ylabel="relative error of the limit")
    left.set_title("The limit as the start shrinks")
    left.invert_xaxis()
    left.legend()

    times = np.geomspace(0.1, 100, 30 if quick else 300)
    linear.flow(A, y, linear.SignedHadamard(2, 1e-10), start=0, save=times).plot(right)
    right.set_title(r"Depth 2, $\alpha = 10^{-10}$: weights enter one by one")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "linear_sparse_recovery.png", dpi=50 if quick else 150)
    return errors


if __name__ == "__main__":
    print(main(Path("results")))
