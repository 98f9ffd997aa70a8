"""Fit a table of x, y, value rows: SGD places the bumps, and ridge regression weighs them.

    ./run python examples/fit_a_csv.py [FILE.csv]

The file has one header line, and values with a positive mean. The default, synthetic_hills.csv, is
made up: two Gaussian hills, plus noise of deviation 2.
"""

import sys
from pathlib import Path

import numpy as np
from common import COLOURS, cube, new_figure, save

import rhoflow as rf

SYNTHETIC = Path(__file__).with_name("synthetic_hills.csv")


def main(out: Path, quick: bool = False, table: Path = SYNTHETIC) -> dict[str, float]:
    """Root-mean-square errors, in the table's units, on rows that the fit never saw."""
    rows = np.random.default_rng(0).permutation(np.loadtxt(table, delimiter=",", skiprows=1))
    low, span = rows[:, :2].min(axis=0), np.ptp(rows[:, :2], axis=0)
    rows[:, :2] = 2 * (rows[:, :2] - low) / span - 1  # so that δ and the step suit any units
    test, holdout, train = np.split(rows, [len(rows) // 5, len(rows) // 3])

    networks = [rf.BumpNetwork(cube(2), delta=d, projection=False) for d in (0.3, 0.5, 0.8)]
    times = [1, 5] if quick else [1, 5, 25, 100]
    runs = [rf.sgd(net, 1, data=train, save=times, neurons=60, step=5e-4) for net in networks]
    fit = rf.ridge(runs, train, holdout=holdout)  # chooses δ, the stopping time and the penalty
    predicted = fit.predict(test[:, :2])

    figure, (surface, parity) = new_figure(1, 2)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 100)] * 2), axis=-1).reshape(-1, 2)
    extent = np.column_stack([low, low + span]).ravel()
    heights = fit.predict(grid).reshape(100, 100)
    image = surface.imshow(heights, origin="lower", extent=extent, aspect="auto")
    figure.colorbar(image, label="fitted value")
    surface.plot(*(low + span * (fit.centres + 1) / 2).T, "o", color="white", mec="black", ms=4)
    surface.set(xlabel="x", ylabel="y", title=f"The fit and its centres, δ = {fit.delta:g}")
    parity.plot(test[:, 2], predicted, ".", color=COLOURS[0])
    parity.axline((predicted.mean(),) * 2, slope=1, color="black", lw=1)
    parity.set(xlabel="value", ylabel="prediction", title=f"Test rows of {table.name}")
    save(figure, out, "fit_a_csv", quick)
    return {
        "error": float(np.sqrt(np.mean((predicted - test[:, 2]) ** 2))),
        "error_of_the_mean": float(np.sqrt(np.mean((train[:, 2].mean() - test[:, 2]) ** 2))),
    }


if __name__ == "__main__":
    print(main(Path("results"), table=Path(sys.argv[1]) if sys.argv[1:] else SYNTHETIC))
