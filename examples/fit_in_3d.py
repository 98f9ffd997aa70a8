"""Noisy projected SGD in a cube, beside its PDE. The paper solves no PDE beyond two dimensions."""

from pathlib import Path

import numpy as np
from common import Comparison, cube, draw_neurons, new_figure, risk, save, solved

import rhoflow as rf


def main(out: Path, quick: bool = False) -> dict[str, np.ndarray]:
    """The two risks, and W₂ from the neurons to the density, against time."""
    network = rf.BumpNetwork(cube(3), "4 - r**2 + x - y*z", delta=1 / 3, tau=0.01)
    times = [1, 4] if quick else [0.5, 1, 2, 4, 7, 10]
    pde = solved(network, times, quick)
    comparison = Comparison.of(pde, neurons=1000 if quick else 4000, step=4e-4 if quick else 1e-4)

    figure, (slices, (fit, risks, distances)) = new_figure(2, 3)
    neurons = comparison.runs.particles()
    for axis, ax in enumerate(slices):
        pde.plot(ax, plane=("xyz"[axis], 0), top=1)
        near = np.delete(neurons[np.abs(neurons[:, axis]) < 0.05], axis, axis=1)
        draw_neurons(ax, near)
    pde.plot(fit, "fit", plane=("z", 0))
    comparison.draw_risk(risks)
    risks.legend(fontsize="small")
    comparison.draw_w2(distances)
    save(figure, out, "fit_in_3d", quick)
    return {"pde": risk(pde), "sgd": comparison.sgd_risk[:, 0], "w2": comparison.w2[:, 0]}


if __name__ == "__main__":
    print(main(Path("results")))
