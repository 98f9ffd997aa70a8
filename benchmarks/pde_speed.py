"""Time rf.solve beside the scripts in baselines/ at an equal error in the risk.

    ./run python benchmarks/pde_speed.py [--quick]

Times are CPU times on one core, without imports and compilation. rhoflow's include building the
network and the meshes, and estimating the error. An error is the worst relative error of the risk.
The scripts run at the cheapest settings that a search against the reference found. py-pde and FiPy
are skipped if they are not installed; --quick skips all that is slow.
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from contenders import (
    Run,
    Script,
    ours,
    solve,
    theirs,
    theirs_extrapolated,
)
from references import REFERENCES
from tabulating import show, table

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
    is_slow: bool = False


RACES = {
    ("limit-2d", 1e-4): [
        Entry(NUMBA, (200, 500), (44, 70)),
        Entry(PYPDE, (192, 3e-7), is_slow=True),
        Entry(FIPY, (160, 220), (16, 56), is_slow=True),
        Entry(NUMPY, (140,), (14,)),
        Entry(DOLFINX, (30, 400, True), is_slow=True),
    ],
    ("limit-2d-viscous", 1e-4): [
        Entry(DOLFINX, (20, 220), (10, 20)),
        Entry(SPECTRAL, (12, 180)),
        Entry(NUMPY, (148,), (15,), is_slow=True),
    ],
    ("nonlocal-2d-viscous", 1e-3): [
        Entry(FFT, (320, 60), (40, 14)),
        Entry(KERNEL_MATRIX, (50, 50), is_slow=True),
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
        yield [f"{case}, {error:.0e}", *comparison("**rhoflow**", own, own), lowest(own)]
        for entry in entrants(case, error, quick):
            runs = {entry.script.name: theirs(entry.script, case, entry.settings)}
            if entry.two_meshes:
                run = theirs_extrapolated(entry.script, case, entry.two_meshes)
                runs[f"{entry.script.name}, extrapolated"] = run
            for name, run in runs.items():
                yield ["", *comparison(name, run, own), lowest(run)]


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
    speed = table([*columns, "lowest density"], speed_rows(quick))
    for script in (PYPDE, FIPY):
        if not script.is_installed:
            speed += f"\n\n{script.name} is not installed, and was skipped."
    return {
        "At an equal error in the risk": speed,
        "The reference cases at default settings": table(
            ["case", "finest mesh", "error", "seconds"], default_rows()
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    show(tables(quick))


if __name__ == "__main__":
    main()
