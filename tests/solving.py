"""Helpers for tests of the PDE solver."""

import subprocess
import sys
import textwrap
from contextlib import suppress

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import xlogy

import rhoflow as rf
from rhoflow.core.journal import Interrupted, Journal
from rhoflow.model.terms import Misfit


def plain_energy(flow, step):
    """F at a step's nodes, summed here from the terms' definitions, and how far a convolution's
    grid may move it. None if that needs a singular or a very large sum."""
    density, points, masses = step.values, step.points, step.volumes * step.values
    total = slack = 0.0
    for term in flow.terms:
        if isinstance(term, rf.Entropy):
            total += term.tau * step.volumes @ xlogy(density, density)
        elif isinstance(term, rf.PorousMedium) and step.nodes_move:
            gaps = np.diff(np.insert(flow.domain.bounds[0], 1, points[:, 0]))
            between = np.convolve(masses, [0.5, 0.5]) / gaps
            total += term.coefficient / (term.exponent - 1) * gaps @ between**term.exponent
        elif isinstance(term, rf.PorousMedium):
            total += term.coefficient / (term.exponent - 1) * step.volumes @ density**term.exponent
        elif isinstance(term, rf.Potential):
            total += masses @ term.potentials[0](points)
            # On a line they read V from a table, and in space a function a hair inside the walls.
            slack += (1e-7 if flow.domain.dim == 1 else 1e-5) * masses.sum() * step.nodes_move
        elif isinstance(term, rf.Interaction) and len(points) <= 400:
            (kernel,) = term.kernels
            if kernel.is_radial and kernel.is_unbounded:
                return None
            pairs = (
                kernel(cdist(points, points)) if kernel.is_radial else kernel.matrix(points, points)
            )
            total += masses @ pairs @ masses / 2
            slack += 0.05 * np.ptp(pairs) * masses.sum() ** 2
        elif isinstance(term, Misfit) and not term.bump:
            target = term.target(points)
            gaps = density - target / (step.volumes @ target)
            total += step.volumes @ gaps**2 / 2 / flow.domain.measure
        else:
            return None
    return total, slack


def solve(problem, *arguments, **options):
    """`rf.solve` on one rank, with the guarantees checked on the nodal values of every accepted
    step. The solver's own F must never rise, and must be `plain_energy` wherever that is known."""
    runs = []

    def watch(step):
        if not runs or step.t <= runs[-1][-1][0] or step.nodes != runs[-1][-1][1]:
            runs.append([])
        runs[-1].append(
            (step.t, step.nodes, step.volumes @ step.values, step.values.min(), step.free_energy)
        )
        if len(runs[-1]) % 8 == 1 and (plain := plain_energy(problem.flow, step)):
            assert step.free_energy == pytest.approx(plain[0], rel=1e-10, abs=plain[1] + 1e-12)

    solution = rf.solve(problem, *arguments, callback=watch, **options)
    for steps in runs:
        _, _, masses, lowest, energies = np.transpose(steps)
        assert np.ptp(masses) <= 1e-12 * masses[0]
        assert lowest.min() >= 0
        assert np.diff(energies).max(initial=0) <= 1e-12 * max(np.abs(energies).max(), 1)
    assert np.isclose(solution.density().mass, solution.density(0).mass, rtol=1e-12, atol=0)
    return solution


def solve_linear(*arguments, **options):
    """With linear elements. A mesh file is then solved on once, unless there is a tolerance."""
    return solve(*arguments, degree=1, **options)


def resumed(every, *arguments, **options):
    """The solution, and its journal, of a solve that is stopped and resumed every so many steps."""

    class Stopping(Journal):
        calls = 0

        def must_stop(self):
            self.calls += 1
            return self.calls % every == 0

    journal = Stopping()
    while True:
        with suppress(Interrupted):
            return rf.solve(*arguments, **options, journal=journal), journal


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
