"""What the examples share: the paper's start, SGD beside its PDEs, and saving figures."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import rhoflow as rf

START = "exp(-4.5*r**2)"  # a Gaussian with σ = 1/3
CONCAVE_1D = "1 - exp(x - 1)"
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")  # from Okabe and Ito's palette
MARKERS = "os^D"
RISK_LABEL = "risk / ‖f‖²"


def cube(dim: int) -> rf.Box:
    return rf.Box([(-1, 1)] * dim)


def new_figure(rows: int, columns: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.2 * columns, 3.3 * rows + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def save(figure: Figure, out: Path, name: str, quick: bool) -> None:
    if quick:
        figure.set_layout_engine("none")  # laying out takes longer than the quick runs
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / f"{name}.png", dpi=40 if quick else 120)
    if not quick:
        figure.savefig(out / f"{name}.pdf", dpi=300)


def solved(network: rf.BumpNetwork, times: Any, quick: bool, start: str = START) -> Any:
    """Above 1D, the piles that noiseless bumps leave on the walls make a hundredth costly."""
    tolerance = 0.01 if network.flow.diffuses or network.domain.dim == 1 else 0.05
    return rf.solve(network, start, save=times, tolerance=tolerance * (4 if quick else 1))


def draw_neurons(ax: Axes, points: np.ndarray) -> None:
    """All of them, in dots so small that the density beneath still shows."""
    ax.plot(*points.T, "o", color="white", mec="black", mew=0.2, ms=min(75 / len(points) ** 0.5, 3))


def on_all_cores(function: Callable[[Any], Any], jobs: Iterable[Any], quick: bool) -> list[Any]:
    """Quick jobs are not worth starting processes for."""
    if quick:
        return [function(job) for job in jobs]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:  # MPI forbids forking
        return list(pool.map(function, jobs))


@dataclass
class Comparison:
    """SGD beside the PDE of the same network, which is projected only if SGD is."""

    network: rf.BumpNetwork
    pde: Any
    runs: rf.SGDRuns
    w2: np.ndarray  # from the neurons to the density: (times, replicas)
    first_w2: list[Any]  # the first replica's, with their errors

    @classmethod
    def of(cls, pde: Any, **settings: Any) -> "Comparison":
        runs = rf.sgd(pde.problem, START, save=pde.times[1:], **settings)
        densities = map(pde.density, pde.times)
        w2 = [
            [rf.w2(density, neurons, tolerance=0.02) for neurons in replicas]
            for density, replicas in zip(densities, runs.positions, strict=True)
        ]
        return cls(pde.problem, pde, runs, np.array(w2), [row[0] for row in w2])

    @property
    def label(self) -> str:
        return f"δ = 1/{1 / self.network.delta:g}"

    @property
    def sgd_risk(self) -> np.ndarray:
        return self.runs.risk / self.network.target_square

    def draw_risk(self, ax: Axes, index: int = 0) -> None:
        times = self.pde.times
        ax.semilogy(times, risk(self.pde), color=COLOURS[index], lw=1, label=f"PDE, {self.label}")
        draw_replicas(ax, times, self.sgd_risk, index, f"SGD, {self.label}")
        ax.set(xlabel="t", ylabel=RISK_LABEL)

    def draw_w2(self, ax: Axes, index: int = 0) -> None:
        """Bars from the least replica to the greatest. Each δ's are shifted a little in t, since
        their ranges overlap."""
        times, mean = self.pde.times, self.w2.mean(axis=1)
        reach = mean - self.w2.min(axis=1), self.w2.max(axis=1) - mean
        ax.errorbar(
            times + 0.012 * index * times[-1], mean, np.clip(reach, 0, None), label=self.label,
            color=COLOURS[index], marker=MARKERS[index], ms=3, lw=1, elinewidth=0.6,
        )  # fmt: skip
        ax.set(xlabel="t", ylabel="W₂", title="From the neurons to their δ-PDE")
        ax.update_datalim([(0, 0)])
        ax.legend(fontsize="small")


def risk(pde: Any) -> np.ndarray:
    """The paper's normalised risk."""
    return pde.diagnostics["risk"] / pde.problem.target_square


def draw_replicas(ax: Axes, times: np.ndarray, values: np.ndarray, index: int, label: str) -> None:
    """The mean of the replicas, in a band from the least to the greatest."""
    colour = COLOURS[index]
    ax.plot(times, values.mean(axis=1), ":", marker=MARKERS[index], ms=3, color=colour, label=label)
    ax.fill_between(times, values.min(axis=1), values.max(axis=1), color=colour, alpha=0.2, lw=0)


def draw_risks(ax: Axes, limit: Any, comparisons: Sequence[Comparison], first: int = 0) -> None:
    ax.semilogy(limit.times, risk(limit), "k--", label="limit PDE, δ = 0")
    for index, comparison in enumerate(comparisons, first):
        comparison.draw_risk(ax, index)
    ax.legend(fontsize="x-small")


def late_rate(times: np.ndarray, values: np.ndarray) -> float:
    """The exponential rate of decay over the later half of the run."""
    late = times >= times[-1] / 2
    return float(-np.polyfit(times[late], np.log(values[late]), 1)[0])


def summarise(limit: Any, comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Risks, averaged over replicas, and W₂ are (δ, time) arrays; the limit's risk has no δ.

    For each δ, "w2_error" is the largest share of W₂ that the PDE's own error may account for.
    """
    return {
        "t": limit.times,
        "limit": risk(limit),
        "pde": np.array([risk(each.pde) for each in comparisons]),
        "sgd": np.array([each.sgd_risk.mean(axis=1) for each in comparisons]),
        "w2": np.array([each.w2.mean(axis=1) for each in comparisons]),
        "w2_error": np.array([max(d.error / d for d in each.first_w2) for each in comparisons]),
    }
