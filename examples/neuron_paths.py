"""Projected SGD spreads the neurons out like the target: Figure 3 of arXiv:1901.01375."""

from pathlib import Path

from common import COLOURS, CONCAVE_1D, START, cube, new_figure, save, solved

import rhoflow as rf


def main(out: Path, quick: bool = False) -> dict[str, float]:
    """W₂ from the neurons to the target at t = 0 and 5, and to the projected PDE at t = 5."""
    network = rf.BumpNetwork(cube(1), CONCAVE_1D, delta=1 / 20)
    step = 1e-5 if quick else 1e-6
    runs = rf.sgd(network, START, save=5, neurons=200, step=step, paths=200, path_points=500)
    pde = solved(network, 5, quick)

    figure, (left, right) = new_figure(1, 2)
    runs.plot(left, "paths", linewidth=0.25)
    left.set(title="All 200 neurons")
    pde.plot(right, "target", color="black")
    pde.plot(right, "fit", color=COLOURS[0], lw=1, label="fit of the δ-PDE")
    runs.plot(right, label="neurons")
    right.set(title="t = 5, δ = 1/20")
    right.legend(fontsize="small")
    save(figure, out, "figure_3_neuron_paths", quick)

    target = rf.Density(cube(1), CONCAVE_1D, h=0.002)
    return {
        "start_to_target": float(rf.w2(runs.particles(t=0), target)),
        "end_to_target": float(rf.w2(runs.particles(), target)),
        "end_to_pde": float(rf.w2(runs.particles(), pde.density())),
    }


if __name__ == "__main__":
    print(main(Path("results")))
