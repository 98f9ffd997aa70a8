"""Unprojected SGD on a square nears the limit PDE as δ shrinks: Figure 4 of arXiv:1901.01375."""

from pathlib import Path
from typing import Any

from common import Comparison, cube, draw_neurons, draw_risks, new_figure, save, solved, summarise

import rhoflow as rf

TARGET = "4.962715 - logaddexp(2.5127*x - 2.4490*y, 0.0596*x + 1.9908*y)"


def main(out: Path, quick: bool = False) -> dict[str, Any]:
    """The risks and W₂ against δ and time."""
    times = [1, 5, 10] if quick else [0.5, 1, 2, 3, 5, 7, 10]
    limit, *pdes = (
        solved(rf.BumpNetwork(cube(2), TARGET, delta=delta, projection=False), times, quick)
        for delta in (0, 1 / 3, 1 / 5, 1 / 10)
    )
    settings = {"neurons": 2000, "step": 1e-5 if quick else 1e-6, "replicas": 1 if quick else 2}
    comparisons = [Comparison.of(pde, **settings) for pde in pdes]

    figure, (density, risks, distances) = new_figure(1, 3)
    limit.plot(density)
    draw_neurons(density, comparisons[-1].runs.particles())
    density.set(title="Limit PDE, and neurons for δ = 1/10, t = 10")
    draw_risks(risks, limit, comparisons)
    risks.set(title="N = 2000")
    for index, each in enumerate(comparisons):
        each.draw_w2(distances, index)
    save(figure, out, "figure_4_risks_in_2d", quick)
    return summarise(limit, comparisons)


if __name__ == "__main__":
    print(main(Path("results")))
