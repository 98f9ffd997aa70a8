"""From the kernel regime to the rich one, in the diagonal linear network w̃ = u² − v².

From a large start u and v hardly move, the network acts like its linearisation, and it ends at the
least ℓ₂ norm. From a small start it ends at the least ℓ₁ norm, which finds a sparse truth. With the
logistic loss, time plays the same part: the widest ℓ₂ margin comes first, and the ℓ₁ one later.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rhoflow import linear

KERNEL, RICH = "#0072B2", "#D55E00"


def distances(rows: np.ndarray, goal: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows - goal, axis=1) / np.linalg.norm(goal)


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def main(out: Path, quick: bool = False) -> dict[str, np.ndarray]:
    """The relative distances to each regime's solution."""
    A = np.random.default_rng(0).normal(size=(30, 80))
    truth = np.r_[1.5, -1.0, 0.5, np.zeros(77)]
    y, labels = A @ truth, np.sign(A @ truth)

    scales = np.geomspace(1e2, 1e-10, 7 if quick else 49)
    limits = np.array([linear.limit(A, y, linear.SignedHadamard(2, s), 0) for s in scales])
    times = np.geomspace(1e-3, 1e250, 30 if quick else 500)
    network = linear.SignedHadamard(2, 1.0)
    path = linear.flow(A, labels, network, 0, times, loss=linear.LogisticLoss())
    directions = unit(path.weights[1:])
    found = {
        "least ℓ₂ norm": distances(limits, np.linalg.pinv(A) @ y),
        "sparse truth": distances(limits, truth),
        "widest ℓ₂ margin": distances(directions, linear.max_margin(A, labels, 2)),
        "widest ℓ₁ margin": distances(directions, unit(linear.max_margin(A, labels, 1))),
    }

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    panels = [(left, scales)] * 2 + [(right, np.log1p(1e3 * times))] * 2
    for (ax, x), label, colour in zip(panels, found, [KERNEL, RICH] * 2, strict=True):
        ax.semilogx(x, found[label], color=colour, label=f"to the {label}")
        ax.legend()
    left.set(
        xlabel="start $u^2 = v^2$", ylabel="relative distance", title="Squared loss: the limit"
    )
    left.invert_xaxis()
    right.set(xlabel=r"$\log(1 + 1000\,t)$", title="Logistic loss: the direction")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "linear_kernel_to_rich.png", dpi=50 if quick else 150)
    return found


if __name__ == "__main__":
    for name, values in main(Path("results")).items():
        print(f"distance to the {name}: from {values[0]:.2g} to {values[-1]:.2g}")
