"""Signed spikes on a circle are recovered from their blurred sum, with and without birth and death.

A neuron is a spike: its place, and its signed weight. A neuron that starts far from every true
spike feels almost no pull. Birth and death replace it by a copy of a useful one, so the fit is
sparse much sooner.
"""

from pathlib import Path

import numpy as np
from common import COLOURS, new_figure, save

import rhoflow as rf

PLACES, WEIGHTS = np.array([1.0, 2.6, 4.8]), np.array([0.8, -0.6, 0.5])
SHARPNESS, PENALTY = 16, 2e-3
RATES = {"without birth and death": 0, "with birth and death": 10}


def main(out: Path, quick: bool = False) -> dict[str, np.ndarray]:
    """For each rate: the last free energy, and the share of neurons that are near a true spike."""
    x = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    y = np.exp(SHARPNESS * (np.cos(x[:, None] - PLACES) - 1)) @ WEIGHTS
    cylinder = rf.Box([(0, 2 * np.pi), (-8, 8)], periodic=[True, False])
    unit, penalty = f"w2*exp({SHARPNESS}*(cos(w1 - x1) - 1))", f"{PENALTY}*y**2/2"
    neurons, times = 100 if quick else 400, np.linspace(0, 20 if quick else 100, 21)

    figure, (*clouds, history) = new_figure(1, 3)
    energies, shares = [], []
    for ax, colour, (name, rate) in zip(clouds, COLOURS, RATES.items(), strict=False):
        net = rf.TwoLayerNetwork(cylinder, unit, (x, y), penalty=penalty, birth_death=rate)
        runs = rf.sgd(net, "exp(-y**2/2)", times, neurons=neurons, step=0.02, batch=len(x))
        energy = runs.risk[:, 0] / 2 + PENALTY / 2 * (runs.positions[:, 0, :, 1] ** 2).mean(axis=1)
        places, weights = runs.particles().T
        ax.plot(places, weights, ".", color=colour, label="neurons")
        ax.vlines(PLACES, 0, np.sign(WEIGHTS) * np.abs(WEIGHTS).sum(), "k", label="true spikes")
        ax.set(xlabel="place", ylabel="weight", xlim=(0, 2 * np.pi), title=name.capitalize())
        ax.legend(fontsize="small")
        history.semilogy(times, energy, color=colour, label=name)
        energies.append(energy[-1])
        shares.append((np.abs(places[:, None] - PLACES).min(axis=1) < 0.15).mean())
    history.set(xlabel="t", ylabel="free energy")
    history.legend(fontsize="small")
    save(figure, out, "sparse_deconvolution", quick)
    return {"free_energy": np.array(energies), "near_a_spike": np.array(shares)}


if __name__ == "__main__":
    print(main(Path("results")))
