"""A student of ReLU units learns from a teacher with three, and gathers on the teacher's lines.

Either end of a line will do, since relu(z) and relu(−z) have the same kink. The inputs are uniform
on the circle. SGD's neurons follow the PDE's density, the more closely the more of them there are.
"""

from pathlib import Path

import numpy as np
from common import COLOURS, new_figure, save

import rhoflow as rf

ANGLES = np.array([0.3, 2.0, 4.4])
TEACHER = 1.5 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def main(out: Path, quick: bool = False) -> dict[str, np.ndarray]:
    """The PDE's risk and SGD's at each time, and the last W₂ for each count of neurons."""
    net = rf.TwoLayerNetwork(
        rf.Box([(-4, 4)] * 2),
        "relu(w1*x1 + w2*x2)",
        teacher=rf.Cloud(TEACHER),
        inputs=rf.Sphere(dim=2),
        tau=2e-4,
    )
    start, times = rf.Gaussian(0, 0.4), np.linspace(0, 30 if quick else 60, 7)
    accuracy = {"h": 0.8, "degree": 4} if quick else {"tolerance": 1e-2, "density_tolerance": 0.1}
    pde = rf.solve(net, start, times, **accuracy)
    counts = [30, 300] if quick else [30, 100, 300, 1000, 3000]
    runs = [rf.sgd(net, start, times, neurons=n, step=0.05, batch=32, replicas=4) for n in counts]
    last = pde.density()
    w2 = [np.mean([rf.w2(last, w, tolerance=0.05) for w in each.positions[-1]]) for each in runs]

    figure, (neurons, risk, distance) = new_figure(1, 3)
    pde.plot(neurons)
    runs[1].plot(neurons)
    for direction in TEACHER:
        neurons.plot(*np.outer(direction, [-2, 2]), ":", color=COLOURS[1])
    neurons.set(xlabel="w1", ylabel="w2", title="Student, and the teacher's lines")
    pde.plot(risk, "risk")
    runs[-1].plot(risk, "risk")
    distance.loglog(counts, w2, "o-", color=COLOURS[0])
    distance.set(xlabel="neurons", ylabel="W₂", title="From SGD to the PDE, at the end")
    save(figure, out, "relu_teacher", quick)
    return {"pde": pde.diagnostics["risk"], "sgd": runs[-1].risk.mean(axis=1), "w2": np.array(w2)}


if __name__ == "__main__":
    print(main(Path("results")))
