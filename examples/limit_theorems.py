"""Both limit theorems of Javanmard, Mondelli and Montanari, measured on their 1D problem.

SGD tends to the δ-PDE as N grows and the step shrinks. The δ-PDE tends to the porous-medium
equation as δ shrinks.
"""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import rhoflow as rf

START = "exp(-4.5*x**2)"


def main(out: Path, quick: bool = False) -> dict[str, Any]:
    """Each study's table at the last time, and its fitted rates."""
    network = rf.BumpNetwork(rf.Box([(-1, 1)]), target="1 - exp(x - 1)", delta=0.2, tau=0.01)
    time, count = (1, 3) if quick else (2, 4)
    neurons = [25, 100, 400, 1600][:count]
    steps = [0.04 / n for n in neurons]  # the samples' noise then falls as fast as the start's
    studies = {
        "neurons": rf.study(
            network, START, save=time, neurons=neurons, step=steps, paired=True,
            replicas=8 if quick else 24,
        ),
        "delta": rf.study(network, START, save=time, delta=[0.2, 0.1, 0.05, 0.025][:count]),
    }  # fmt: skip

    figure, numbers = Figure(figsize=(9, 7), layout="constrained"), {}
    for (against, study), row in zip(studies.items(), figure.subplots(2, 2), strict=True):
        table = study.sgd or study.limit
        numbers[against] = {name: values[table["t"] == time] for name, values in table.items()}
        for quantity, ax in zip(("w2", "risk_gap"), row, strict=True):
            study.plot(ax, quantity, against)
            numbers[against][f"{quantity}_rate"] = study.rate(quantity, against)
        print(study, end="\n\n")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "limit_theorems.png", dpi=150)
    return numbers


if __name__ == "__main__":
    main(Path("results"))
