"""Helpers for tests of the PDE solver."""

import subprocess
import sys
import textwrap

import numpy as np

import rhoflow as rf


def solve(*arguments, **options):
    """`rf.solve`, with the guarantees checked independently at every accepted step."""
    seen = {}

    def watch(step):
        seen.setdefault(step.nodes, []).append((step.mass, step.values.min(), step.free_energy))

    solution = rf.solve(*arguments, callback=watch, **options)
    for steps in seen.values():
        masses, lowest, energies = np.transpose(steps)
        assert np.ptp(masses) <= 1e-12 * masses[0]
        assert lowest.min() >= 0
        assert np.diff(energies).max(initial=0) <= 1e-12 * max(np.abs(energies).max(), 1)
    assert np.isclose(solution.density().mass, solution.density(0).mass, rtol=1e-12, atol=0)
    return solution


def l1_error(density, exact):
    return density.mesh.nodal_volumes @ np.abs(density.values - exact(density.points))


def order(errors):
    """Of the last halving of the mesh or the step."""
    return np.log2(abs(errors[-2] / errors[-1]))


def radius(points):
    return np.linalg.norm(points, axis=1)


def run_script(tmp_path, ranks, script, *arguments):
    path = tmp_path / "script.py"
    path.write_text(textwrap.dedent(script))
    command = ["mpirun", "-n", str(ranks), sys.executable, str(path), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
