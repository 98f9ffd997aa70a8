"""Damped Newton steps on the potentials, until each Laguerre cell holds its site's mass.

A little uniform density and a little equal weight, which vanish with the error, keep cells in a
vacuum coupled to the rest and light sites' cells open. They only steer the search: the integrals
handed back are those of the true density.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.transport.images import cells_over
from rhoflow.transport.laguerre import Cells, Integrals
from rhoflow.transport.laplacian import solve_laplacian
from rhoflow.transport.measures import Atoms, Pieces
from rhoflow.transport.starts import discrete_start, marginal_start

_ROUND_OFF_ERROR = 1e-7  # a search that stalls below this total error in mass has met round-off


@dataclass
class _State:
    cells: Cells
    held: Integrals
    wanted: Array
    floor: float  # the uniform density's share of the mass

    @cached_property
    def blend(self) -> Integrals:
        uniform = self.cells.uniform
        level = self.floor / uniform.masses.sum()
        return Integrals(
            (1 - self.floor) * self.held.moments + level * uniform.moments,
            (1 - self.floor) * self.held.faces + level * uniform.faces,
        )

    @cached_property
    def aim(self) -> Array:
        return (1 - self.floor) * self.wanted + self.floor / len(self.wanted)

    @cached_property
    def residual(self) -> Array:
        return self.aim - self.blend.masses

    @cached_property
    def error(self) -> float:
        return float(np.abs(self.residual).sum())

    @property
    def dual(self) -> float:
        return float(self.blend.costs.sum() + self.cells.potentials @ self.residual)

    def with_lower_floor(self) -> "_State":
        is_needed = (self.held.masses < 0.1 * self.wanted).any()
        floor = 0.1 * self.error if is_needed else 1e-3 * self.error**2
        return _State(self.cells, self.held, self.wanted, min(self.floor, max(floor, 1e-15)))

    def newton_direction(self) -> Array:
        cells, count = self.cells, len(self.wanted)
        once, i, j, gaps = cells.links()
        load = np.where(cells.is_empty, 0, self.residual)
        load -= self.blend.masses * load.sum()
        accuracy = float(np.clip(0.1 * self.error, 1e-4, 1e-2))
        weights = self.blend.faces[once] / (2 * gaps)
        direction = solve_laplacian(count, (i, j), weights, load, accuracy)
        return direction - self.wanted @ direction


def iterates(density: Pieces, atoms: Atoms) -> Iterator[tuple[Cells, Integrals]]:
    """Ever better cells, for atoms in spatial order. It ends only if it can do no better."""
    cheap = marginal_start(density, atoms)
    error = yield from _search(density, atoms, cheap, floor=0.1, patience=6)
    # Thin layers and isolated peaks can stall the search. It then starts again from much nearer.
    for points_per_site, mixed, patience in ((4, 1e-6, 100), (16, 1e-3, 2000)):
        if error < _ROUND_OFF_ERROR:
            return
        start = discrete_start(density, atoms, points_per_site)
        start += mixed * (cheap - start)  # which opens the cells that are only a point
        floor = 0.1 / len(atoms.masses)
        error = yield from _search(density, atoms, start, floor, patience)


def _search(
    density: Pieces, atoms: Atoms, potentials: Array, floor: float, patience: int
) -> Generator[tuple[Cells, Integrals], None, float]:
    """Step until the damping, counted in halvings, has used up `patience`. Returns the error."""
    cells = cells_over(density, atoms.points, potentials)
    state, step = _State(cells, cells.integrate(density), atoms.masses, floor), 1.0
    yield state.cells, state.held
    allowance, stride = float(patience), 0.0
    while allowance > 0:
        state = state.with_lower_floor()
        direction = state.newton_direction()
        # Across a vacuum the direction is far too long, and that says nothing of the next one.
        length = np.abs(direction).max() + 1e-300
        step = first = min(
            1,
            max(2 * step, stride / length),
            (density.reach + np.abs(atoms.points).max()) ** 2 / length,
        )
        while not (advanced := _try_step(density, state, direction, step)):
            step /= 2
            if step < first * 2 ** -min(allowance, 30) or (
                state.error < _ROUND_OFF_ERROR and step < first / 8
            ):
                return state.error
        state, step = advanced
        stride = step * length
        yield state.cells, state.held
        allowance -= np.clip(-np.log2(step) - 1, 0, 3) + 0.15
    return state.error


def _try_step(
    density: Pieces, state: _State, direction: Array, step: float
) -> tuple[_State, float] | None:
    """The state after a step of this length, or half of a full one, if it is an improvement."""
    before = state.cells
    cells = cells_over(
        density, before.sites, before.potentials + min(1, 2 * step) * direction, before
    )
    if step < 1 or cells.is_empty.any():
        # Go half-way to a step twice as long, in which no cell is closed by more than a point. Each
        # cell keeps a half-size copy of itself, so a few small cells do not hold back the others.
        middle, step = (before.potentials + cells.opened_potentials()) / 2, min(step, 0.5)
        cells = cells_over(density, before.sites, middle, before)
    trial = _State(cells, cells.integrate(density), state.wanted, state.floor)
    least = 0.1 * np.minimum(state.blend.masses, state.aim) - 1e-6 * state.error / len(direction)
    if (trial.blend.masses < least).any() or (cells.is_empty > before.is_empty).any():
        return None
    promised = step * float(direction @ state.residual)
    if promised > 1e-12:
        improved = trial.dual - state.dual > 0.1 * promised
    else:  # too little for the dual value to show
        improved = trial.error < (1 - step / 4) * state.error
    return (trial, step) if improved else None
