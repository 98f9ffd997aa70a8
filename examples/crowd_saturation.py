"""A crowd walks towards a corner. It cannot pack tighter than a density of 1, so a jam grows.

At rest its density is 1/(1 + exp((V − C)/τ)), with the constant C that gives the right mass.
"""

from pathlib import Path

import numpy as np
from common import new_figure, save
from scipy.optimize import brentq
from scipy.special import expit

import rhoflow as rf

TAU = 0.05


def main(out: Path, quick: bool = False) -> dict[str, float]:
    """The largest density, and the L¹ distance of the last from the exact state of rest."""
    mixing = rf.InternalEnergy("rho*log(rho) + (1 - rho)*log(1 - rho)")
    energy = TAU * mixing + rf.Potential("r**2/2")
    flow = rf.GradientFlow(rf.Box([(0, 1), (0, 1)]), energy, mobility="rho*(1 - rho)")
    pde = rf.solve(flow, 0.35, save=[0.5, 1.5, 15], tolerance=1e-2 if quick else 1e-3)

    figure, axes = new_figure(2, 2)
    for ax, t in zip(axes.flat, pde.times, strict=True):
        pde.plot(ax, t=t, vmin=0, vmax=1)
    save(figure, out, "crowd_saturation", quick)
    last = pde.density()
    heights, weights = (last.points**2).sum(axis=1) / 2, last.mesh.nodal_volumes
    level = brentq(lambda c: weights @ expit((c - heights) / TAU) - last.mass, -1, 2)
    error = weights @ np.abs(last.values - expit((level - heights) / TAU)) / last.mass
    return {"largest_density": pde.diagnostics["max_density"].max(), "error": error}


if __name__ == "__main__":
    print(main(Path("results")))
