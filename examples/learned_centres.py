"""Centres learned by SGD against random ones, in 4D: Figure 5 of arXiv:1901.01375.

Each kind of centre gets a ridge fit of the outer weights. A hold-out set chooses the penalty and
when SGD stops. The paper's δ is not known to us, so the top row fixes it and the bottom row lets
the hold-out set choose. SGD is run both projected, as in the paper, and unprojected.
"""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from common import COLOURS, MARKERS, START, cube, new_figure, on_all_cores, save

import rhoflow as rf

Q = np.array([[-0.3832, 0.3074, -0.3198, 0.4792], [0.3502, -0.1471, 0.1685, 0.0546]])
STEP, STOPS = 5e-4, np.array([5e3, 15e3, 5e4, 15e4, 5e5, 15e5])
DELTAS = (0.6, 0.9)  # at δ = 1 the projection leaves the neurons only one point
METHODS = ("random", "at data points", "SGD, projected", "SGD, unprojected")
SAMPLES, NEURONS = (200, 600, 2000), (50, 200, 600)
BY_SAMPLES, BY_NEURONS = [(n, 200) for n in SAMPLES], [(2000, count) for count in NEURONS]


def labelled(generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The target is 0 in its lowest corner. Its scale cancels in the normalised error."""
    points, corners = cube(4).sample(generator, count), np.array([*product((-1, 1), repeat=4)])
    return points, np.logaddexp(*Q @ corners.T).max() - np.logaddexp(*Q @ points.T)


def trial(job: tuple[int, int, int]) -> np.ndarray:
    """Each method's normalised test error: a row at the first δ, and one at the δ it chooses."""
    samples, neurons, seed = job
    generator = np.random.default_rng(job)
    data, holdout, test = (
        labelled(generator, n) for n in (samples, max(samples // 10, 40), 10_000)
    )
    fixed = [cube(4).sample(generator, neurons), generator.permutation(data[0])[:neurons]]

    def fits_at(delta: float) -> list[Any]:
        networks = [rf.BumpNetwork(cube(4), delta=delta, projection=p) for p in (True, False)]
        candidates = [(networks[0], centres) for centres in fixed] + [
            rf.sgd(net, START, data=data, save=STEP * STOPS, neurons=neurons, step=STEP, seed=seed)
            for net in networks
        ]
        return [rf.ridge(candidate, data, holdout=holdout) for candidate in candidates]

    fits = [fits_at(delta) for delta in DELTAS]
    chosen = [min(each, key=lambda fit: fit.holdout_error) for each in zip(*fits, strict=True)]
    errors = [[fit.predict(test[0]) - test[1] for fit in row] for row in (fits[0], chosen)]
    return np.square(errors).mean(axis=-1) / np.mean(test[1] ** 2)


def main(out: Path, quick: bool = False) -> dict[str, dict[tuple[int, int], np.ndarray]]:
    """For a fixed and a chosen δ, and each (n, N), the mean error of each of METHODS."""
    sweeps = [BY_SAMPLES[::2], BY_NEURONS[:2]] if quick else [BY_SAMPLES, BY_NEURONS]
    sizes, trials = sorted({*sweeps[0], *sweeps[1]}), 1 if quick else 20
    results = on_all_cores(
        trial, [(*size, seed) for size in sizes for seed in range(trials)], quick
    )
    errors = dict(zip(sizes, np.reshape(results, (len(sizes), trials, 2, -1)), strict=True))

    figure, axes = new_figure(2, 2, sharey="row")
    rows = f"δ = {DELTAS[0]}", f"δ chosen from {DELTAS}"
    columns = ("samples n", "N = 200"), ("neurons N", "n = 2000")
    for (row, column), ax in np.ndenumerate(axes):
        counts = [size[column] for size in sweeps[column]]
        values = np.array([errors[size][:, row] for size in sweeps[column]])
        for k, method in enumerate(METHODS):
            mean, deviation = values[..., k].mean(axis=1), values[..., k].std(axis=1)
            style = {"color": COLOURS[k], "marker": MARKERS[k], "ms": 4, "capsize": 3}
            ax.errorbar(counts, mean, deviation, label=method, **style)
        ax.set(xscale="log", yscale="log", ylabel="test error / mean of f²")
        ax.set(xlabel=columns[column][0], title=f"{columns[column][1]}, {rows[row]}")
        ax.set_xticks(counts, map(str, counts))
        ax.set_xticks([], minor=True)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    save(figure, out, "figure_5_learned_centres", quick)
    return {
        name: {size: errors[size][:, row].mean(axis=0) for size in sizes}
        for row, name in enumerate(("fixed", "chosen"))
    }


if __name__ == "__main__":
    print(METHODS, main(Path("results")))
