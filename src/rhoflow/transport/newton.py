"""Damped Newton steps on the potentials, until each Laguerre cell holds its site's mass.

A little uniform density, which vanishes with the error, keeps cells in a vacuum coupled to the
rest. It only steers the search: the integrals handed back are those of the true density.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhoflow.model.checks import Array
from rhoflow.transport.laguerre import Cells, Integrals, find_cells
from rhoflow.transport.laplacian import solve_laplacian
from rhoflow.transport.measures import Atoms, Pieces, squared_norms
from rhoflow.transport.starts import discrete_start, marginal_start
from rhoflow.transport.tree import cheapest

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
    def residual(self) -> Array:
        return self.wanted - self.blend.masses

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
        i, j = np.repeat(np.arange(count), np.diff(cells.starts)), cells.neighbours
        (once,) = np.nonzero(i < j)
        i, j = i[once], j[once]
        gaps = np.sqrt(squared_norms(cells.sites.take(i, axis=0) - cells.sites.take(j, axis=0)))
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
    for points_per_site, mixed, patience in ((4, 1e-6, 100), (16, 1e-4, 5000)):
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
    cells = find_cells(atoms.points, potentials, density.box)
    state, step = _State(cells, cells.integrate(density.table), atoms.masses, floor), 1.0
    yield state.cells, state.held
    allowance = float(patience)
    while allowance > 0:
        state = state.with_lower_floor()
        direction, step = state.newton_direction(), min(1, 2 * step)
        while not (advanced := _try_step(density, state, direction, step)):
            step /= 2
            if step < 2 ** -min(allowance, 40) or state.error < _ROUND_OFF_ERROR * step:
                return state.error
        state, step = advanced
        yield state.cells, state.held
        allowance -= max(-np.log2(step) - 1, 0) + 0.15
    return state.error


def _try_step(
    density: Pieces, state: _State, direction: Array, step: float
) -> tuple[_State, float] | None:
    """The state after a step of this length, or half of a full one, if it is an improvement."""
    before, box = state.cells, density.box
    cells = find_cells(before.sites, before.potentials + min(1, 2 * step) * direction, box, before)
    hidden = cells.is_empty
    if step < 1 or hidden.any():
        # Raise the potentials of the cells that a step twice as long would close, until they are
        # about to open; then go half-way. Each cell keeps at least a half-size copy of itself, so
        # a few small cells do not hold back all the others.
        target, step = cells.potentials.copy(), min(step, 0.5)
        if hidden.any():
            raised = cheapest(cells.sites[hidden], cells.vertices, cells.lowest, 1)[1]
            target[hidden] = raised[:, 0]
        cells = find_cells(before.sites, (before.potentials + target) / 2, box, before)
    trial = _State(cells, cells.integrate(density.table), state.wanted, state.floor)
    least = 0.1 * np.minimum(state.blend.masses, state.wanted) - 1e-6 * state.error / len(hidden)
    if (trial.blend.masses < least).any():
        return None
    promised = step * (direction @ state.residual)
    if promised > 1e-12:
        improved = trial.dual - state.dual > 0.1 * promised
    else:  # too little for the dual value to show
        improved = trial.error < (1 - step / 4) * state.error
    return (trial, step) if improved else None
