"""Time rf.solve beside the scripts in baselines/, and draw work against precision.

    ./run python benchmarks/pde_speed.py [--quick]

Times are CPU times on one core, without imports and compilation. rhoflow's include building the
network and the meshes, and estimating the error. An error is the worst relative error of the risk.
The scripts run at the cheapest settings that a search against the reference found. py-pde and FiPy
are skipped if they are not installed; --quick skips all that is slow, and the picture.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from contenders import (
    Run,
    Script,
    ours,
    ours_on_single_meshes,
    solve,
    theirs,
    theirs_extrapolated,
)
from matplotlib.figure import Figure
from references import REFERENCES
from tabulating import show, table

from rhoflow.plotting.style import GREY, line_style

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "work_precision.png"

NUMBA = Script("numba, upwind", "limit_numba")
NUMPY = Script("NumPy, central", "limit_numpy")
SPECTRAL = Script("NumPy, spectral", "limit_spectral")
DOLFINX = Script("DOLFINx Q2", "limit_dolfinx")
PYPDE = Script("py-pde", "limit_pypde", "pde")
FIPY = Script("FiPy", "limit_fipy", "fipy")
FFT = Script("NumPy, FFT", "nonlocal_fft")
KERNEL_MATRIX = Script("DOLFINx Q2, kernel matrix", "nonlocal_dolfinx")


class Entry(NamedTuple):
    script: Script
    settings: tuple[float, ...]
    two_meshes: tuple[int, ...] = ()  # the coarser one's settings
    coarser: tuple[tuple[float, ...], ...] = ()  # for the picture
    target: int | None = None  # of the speed-up
    is_slow: bool = False


RACES = {
    ("limit-2d", 1e-4): [
        Entry(NUMBA, (200, 500), (44, 70), ((24, 60), (64, 130), (120, 280)), target=2),
        Entry(PYPDE, (192, 3e-7), (), ((64, 1e-5),), target=20, is_slow=True),
        Entry(FIPY, (160, 220), (16, 56), ((20, 25), (56, 70)), target=20, is_slow=True),
        Entry(NUMPY, (140,), (14,), ((16,), (45,), (80,))),
        Entry(DOLFINX, (30, 400, True), (), ((10, 100), (18, 200, True)), is_slow=True),
    ],
    ("limit-2d-viscous", 1e-4): [
        Entry(DOLFINX, (20, 220), (10, 20), ((8, 30), (12, 80)), target=2),
        Entry(SPECTRAL, (12, 180), (), ((8, 30), (10, 80))),
        Entry(NUMPY, (148,), (15,), ((16,), (40,), (80,)), is_slow=True),
    ],
    ("nonlocal-2d-viscous", 1e-3): [
        Entry(FFT, (320, 60), (40, 14), ((80, 20), (160, 35)), target=3),
        Entry(KERNEL_MATRIX, (50, 50), (), ((20, 25), (30, 35)), target=30, is_slow=True),
    ],
    ("limit-2d", 1e-3): [
        Entry(PYPDE, (64, 1e-5), target=2, is_slow=True),
        Entry(NUMBA, (64, 130), (18, 25)),
        Entry(NUMPY, (45,), (7,)),
        Entry(DOLFINX, (10, 100)),
        Entry(FIPY, (56, 70), (10, 20), is_slow=True),
    ],
}


def entrants(case: str, error: float, quick: bool) -> list[Entry]:
    entries = RACES[case, error]
    return [e for e in entries if e.script.is_installed and not (quick and e.is_slow)]


def comparison(name: str, run: Run, reference: Run) -> list[str]:
    ratio = "" if run is reference else f"{run.seconds / reference.seconds:.3g}×"
    return [name, run.mesh, f"{run.error:.2e}", f"{run.seconds:.3g}", ratio]


def lowest(run: Run) -> str:
    return "≥ 0" if run.lowest_density >= 0 else f"{run.lowest_density:.0e}"


def speed_rows(quick: bool) -> Iterator[list[str]]:
    for case, error in RACES:
        own = ours(case, tolerance=error)
        yield [f"{case}, {error:.0e}", *comparison("**rhoflow**", own, own), "", lowest(own)]
        for entry in entrants(case, error, quick):
            run, verdict = theirs(entry.script, case, entry.settings), ""
            if entry.target:
                is_met = own.error <= error and run.seconds >= entry.target * own.seconds
                verdict = f"{entry.target}×, {'met' if is_met else 'missed'}"
            yield ["", *comparison(entry.script.name, run, own), verdict, lowest(run)]


def method_rows(quick: bool) -> Iterator[list[str]]:
    for case, error in RACES:
        own = ours(case, tolerance=error)
        yield [f"{case}, {error:.0e}", *comparison("**rhoflow**", own, own)]
        if not quick:
            single = ours_on_single_meshes(case, error)[-1]
            yield ["", *comparison("rhoflow, one mesh", single, own)]
            single = ours_on_single_meshes(case, error, step_tolerance=error / 2)[-1]
            yield ["", *comparison("rhoflow, one mesh, steps set for the error", single, own)]
        for entry in entrants(case, error, quick):
            if entry.two_meshes:
                run = theirs_extrapolated(entry.script, case, entry.two_meshes)
                yield ["", *comparison(f"{entry.script.name}, two meshes", run, own)]


def default_rows() -> Iterator[list[str]]:
    for case in REFERENCES:
        run = ours(case)
        yield [case, run.mesh, f"{run.error:.1e}", f"{run.seconds:.3g}"]


def warm_up() -> None:
    np.empty(30_000_000, np.uint8)  # glibc now reuses large arrays: no page faults for anyone
    for case in REFERENCES:
        for method in ("explicit", "implicit"):
            solve(case, h=0.1, method=method, step_tolerance=0.01)


def tables(quick: bool = False) -> dict[str, str]:
    """Markdown, by title."""
    warm_up()
    columns = ["case, error sought", "solver", "finest mesh", "error", "seconds", "÷ rhoflow's"]
    speed = table([*columns, "target", "lowest density"], speed_rows(quick))
    for script in (PYPDE, FIPY):
        if not script.is_installed:
            speed += f"\n\n{script.name} is not installed, and was skipped."
    return {
        "Speed at equal error": speed,
        "With and without extrapolation": table(columns, method_rows(quick)),
        "The reference cases at default settings": table(
            ["case", "finest mesh", "error", "seconds"], default_rows()
        ),
    }


def curves(case: str, error: float) -> Iterator[tuple[str, list[Run], dict[str, object]]]:
    tolerances = [1e-2, 3e-3, 1e-3, 3e-4, 1e-4]
    bold = {"color": "black", "marker": "*", "markersize": 9, "linewidth": 2}
    yield "rhoflow", [ours(case, tolerance=tolerance) for tolerance in tolerances], bold
    dashed = {"color": GREY, "marker": ".", "linestyle": "--"}
    yield "rhoflow, one mesh", ours_on_single_meshes(case, error), dashed
    for index, entry in enumerate(entrants(case, error, quick=False)):
        runs = [theirs(entry.script, case, one) for one in (*entry.coarser, entry.settings)]
        yield entry.script.name, runs, line_style(index)
        if entry.two_meshes:
            run = theirs_extrapolated(entry.script, case, entry.two_meshes)
            yield "", [run], {**line_style(index), "markerfacecolor": "none", "markersize": 8}


def draw_work_precision(path: Path = PICTURE) -> None:
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    for ax, (case, error) in zip(figure.subplots(1, 3, sharey=True), list(RACES)[:3], strict=True):
        for name, runs, style in curves(case, error):
            errors, seconds = [run.error for run in runs], [run.seconds for run in runs]
            ax.loglog(errors, seconds, label=name, **style)
        ax.set(title=case, xlabel="worst relative error of the risk")
        ax.invert_xaxis()
        ax.grid(alpha=0.3)
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, fontsize="small")
    figure.axes[0].set_ylabel("CPU seconds")
    figure.suptitle("Lower is faster. Hollow markers: a script that extrapolates from two meshes.")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    show(tables(quick))
    if not quick:
        draw_work_precision()


if __name__ == "__main__":
    main()
