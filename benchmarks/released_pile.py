"""nonlocal-1d by the method of characteristics, with the pile on its right wall given a width.

Particles that reach the wall stop at slightly different places. No code is the solver's.
"""

import numpy as np
from references import REFERENCES
from scipy.signal import fftconvolve
from scipy.special import erf, erfinv
from tabulating import show, table

CASE = REFERENCES["nonlocal-1d"]
PARTICLES, CELLS, STEP = 8000, 8000, 1e-3
GRID, SPACING = np.linspace(-1, 1, CELLS + 1, retstep=True)
WEIGHTS = np.r_[0.5, np.ones(CELLS - 1), 0.5] * SPACING
TARGET = (1 - np.exp(GRID - 1)) / (1 + np.exp(-2))
RADII = np.abs(np.linspace(-1, 1, 2 * round(CASE.delta / SPACING) + 1))
BUMP = 1 - RADII**2 - 2 * RADII**3 + 2 * RADII**4
BUMP /= BUMP.sum() * SPACING


def residual(positions):
    cells, shares = np.divmod((positions + 1) / SPACING, 1)
    cells = cells.astype(int)
    masses = np.bincount(cells, 1 - shares, CELLS + 1) + np.bincount(cells + 1, shares, CELLS + 1)
    return fftconvolve(masses / PARTICLES, BUMP, "same") - TARGET


def velocities(positions):
    potential = fftconvolve(residual(positions) * WEIGHTS, BUMP, "same") / 2
    return -np.interp(positions, GRID, np.gradient(potential, SPACING))


def risks(width):
    wall, levels = 1 - CASE.delta, (np.arange(PARTICLES) + 0.5) / PARTICLES
    positions = wall * erfinv(erf(4.5**0.5) * (2 * levels - 1)) / 4.5**0.5
    stops = wall - width * np.minimum(50 * (1 - levels), 1)
    for duration in np.diff([0, *CASE.risks]):
        for _ in range(round(duration / STEP)):
            middle = (positions + STEP / 2 * velocities(positions)).clip(-wall, stops)
            positions = (positions + STEP * velocities(middle)).clip(-wall, stops)
        yield WEIGHTS @ residual(positions) ** 2 / 2


if __name__ == "__main__":
    rows = []
    for width in (0, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3):
        gaps = np.divide([*risks(width)], [*CASE.risks.values()]) - 1
        rows.append([f"{width:g}", *(f"{gap:.1e}" for gap in gaps[-2:])])
    header = ["the pile's width", "t = 2", "t = 5"]
    show({"Risk by characteristics, relative to the reference": table(header, rows)})
