"""Two kinds of cell start mixed. All stick together, and the stickier kind ends in the middle.

Crowding is the pressure of their total density, which makes each kind diffuse down the other's.
"""

from pathlib import Path

from common import new_figure, save

import rhoflow as rf


def main(out: Path, quick: bool = False) -> dict[str, float]:
    """The last density of each kind at the centre, and the outer kind's largest."""
    own, adhesion = rf.Entropy(0.02) + rf.PorousMedium(2, 0.1), rf.Interaction("-exp(-2*r**2)")
    cells = rf.System(
        rf.Box([(-1.5, 1.5), (-1.5, 1.5)]),
        {"inner": own + 0.7 * adhesion, "outer": own + 0.3 * adhesion},
        couplings={("inner", "outer"): rf.InternalEnergy("0.2*inner*outer") + 0.4 * adhesion},
    )
    accuracy = {"h": 0.5, "degree": 4, "step_tolerance": 1e-2} if quick else {"tolerance": 3e-3}
    pde = rf.solve(cells, "exp(-x**2 - 2*y**2)", save=[1, 6], mass=1, **accuracy)

    figure, axes = new_figure(2, 3)
    for row, (name, part) in zip(axes, pde.items(), strict=True):
        for ax, t in zip(row, pde.times, strict=True):
            part.plot(ax, t=t)
            ax.set(title=f"{name} cells, t = {t:g}")
    save(figure, out, "cell_sorting", quick)
    centres = {name: float(part.density()([0, 0])[0]) for name, part in pde.items()}
    return centres | {"outer_peak": pde["outer"].diagnostics["max_density"][-1]}


if __name__ == "__main__":
    print(main(Path("results")))
