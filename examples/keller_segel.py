"""Keller–Segel on a plate with holes: cells diffuse, and follow a scent that they give off.

The scent goes round the holes too. Away from walls, the cells collapse if their mass is above 8π.
Here 4π drifts to the nearest wall, and 16π blows up.
"""

from pathlib import Path

import numpy as np
from common import new_figure, save

import rhoflow as rf

MESH = Path(__file__).parents[1] / "meshes" / "plate_with_holes.msh"
START = "exp(-4*(x**2 + (y - 0.2)**2))"


def main(out: Path, quick: bool = False) -> dict[str, float]:
    """The light run's mass and peak, and the time at which the heavy one stopped."""
    plate = rf.Mesh(MESH, refine=1 if quick else 2)
    flow = rf.GradientFlow(plate, rf.Entropy(1) + rf.Poisson(strength=-1))
    light = rf.solve(flow, START, save=[0.05, 0.5], mass=4 * np.pi, degree=1)
    try:
        heavy = rf.solve(flow, START, save=np.arange(1, 51) / 100, mass=16 * np.pi, degree=1)
    except rf.BlowUp as blow_up:
        print(blow_up)
        heavy = blow_up.solution

    figure, axes = new_figure(2, 2)
    for ax, t in zip(axes.flat, light.times, strict=False):
        light.plot(ax, t=t)
        ax.set(title=f"Mass 4π, t = {t:g}")
    heavy.plot(axes[1, 1], norm="log", vmin=0.1)
    axes[1, 1].set(title=f"Mass 16π, t = {heavy.times[-1]:g}")
    save(figure, out, "keller_segel", quick)
    return {
        "light_mass": light.diagnostics["mass"][-1],
        "light_peak_growth": light.density().values.max() / light.density(0).values.max(),
        "heavy_peak_growth": heavy.density().values.max() / heavy.density(0).values.max(),
        "heavy_last_time": heavy.times[-1],
    }


if __name__ == "__main__":
    print(main(Path("results")))
