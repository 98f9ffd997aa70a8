"""A swarm that attracts from afar and repels up close, W = r²/2 − log r, fills the unit disc.

Its variance is exactly 1/2 + (v₀ − 1/2) exp(−2t), and its free energy tends to 3/8.
"""

from pathlib import Path

import numpy as np
from common import COLOURS, new_figure, save

import rhoflow as rf

START = "exp(-12*((x - 0.4)**2 + y**2)) + exp(-12*((x + 0.4)**2 + y**2))"


def main(out: Path, quick: bool = False) -> dict[str, float]:
    """The variance's worst error, the last free energy, and W₂ from the particles to the disc."""
    flow = rf.GradientFlow(rf.Box([(-1.5, 1.5)] * 2), rf.Interaction("r**2/2 - log(r)"))
    times = np.arange(1, 17) / 4
    pde = rf.solve(flow, START, save=times, mass=1, h=0.06 if quick else 0.02)
    swarm = rf.langevin(flow, START, save=times, mass=1, particles=400, step=0.01)
    variance = pde.diagnostics["variance"]
    exact = 0.5 + (variance[0] - 0.5) * np.exp(-2 * pde.times)

    figure, (first, last, spread) = new_figure(1, 3)
    for ax, t in ((first, 0), (last, 4)):
        pde.plot(ax, t=t)
        swarm.plot(ax, t=t)
    spread.plot(pde.times, exact, "k", label="exact")
    spread.plot(pde.times, variance, "o", color=COLOURS[0], label="PDE")
    spread.set(xlabel="t", ylabel="variance")
    spread.legend()
    save(figure, out, "swarming_to_a_disc", quick)
    disc = rf.Density(rf.Ball([0, 0], 1), 1, h=0.05)
    return {
        "variance_error": np.abs(variance - exact).max(),
        "free_energy": pde.diagnostics["free_energy"][-1],
        "w2_to_disc": float(rf.w2(swarm.particles() - swarm.particles().mean(axis=0), disc)),
    }


if __name__ == "__main__":
    print(main(Path("results")))
