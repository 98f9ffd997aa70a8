"""The initial density on a mesh."""

from collections.abc import Callable
from functools import cache

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.parallel import together
from rhoflow.core.quadrature import interval_rule, product_rule, simplex_rule
from rhoflow.errors import InputError
from rhoflow.fem.energy import DiscreteEnergy, Level
from rhoflow.fem.exchange import Exchange
from rhoflow.fem.space import Space
from rhoflow.fields.field import Field
from rhoflow.model.flow import Start
from rhoflow.model.measures import Density
from rhoflow.model.transfer import transfer

_POINTS_AT_ONCE = 65_000
_POINTS_ACROSS_JUMP = {1: 2048, 2: 40, 3: 8}  # per axis, in a cell that a jump crosses


class InitialDensity:
    """Collective. `values` are nodal, which keeps a Gibbs state exact, scaled to the true mass.

    Nodal values would misplace a jump by half a cell, so a density with one is averaged instead.
    """

    def __init__(self, start: Start, space: Space) -> None:
        self._density, self._space = start.density, space
        self._is_cut, self._is_averaged = np.zeros(len(space.cells), bool), False
        values, integral = self._transferred(start.result) if start.result else self._sampled()
        nodal = space.sum(space.volumes[: space.owned] @ values[: space.owned])
        if not nodal > 0:
            raise InputError("initial density has zero mass: it vanishes all over the mesh")
        self._scale = (start.mass or integral or nodal) / nodal
        self.values = self._scale * values

    def _transferred(self, result: Density) -> tuple[Array, float]:
        space, values, mass = self._space, np.empty(0), 0.0
        with together(space.comm):
            if space.comm.rank == 0:
                mesh = space.plan.build()
                values, mass = transfer(result, mesh, self._density(mesh.points)), result.mass
        dealt = Exchange(space.comm, len(values), space.labels)
        return dealt.pull(np.ascontiguousarray(values)), space.sum(mass)

    def _sampled(self) -> tuple[Array, float]:
        space, density = self._space, self._density
        with together(space.comm):
            values, at_corners = density(space.points), density(space.cell_points)
            for chunk in space.cell_chunks(_POINTS_AT_ONCE // 2):
                cells = space.cells[chunk]
                self._is_cut[chunk] = _find_jumps(
                    density, space.cell_points[cells], at_corners[cells]
                )
        masses = self._loads(lambda values: values)
        has_jump, has_mass = space.sum(np.array([self._is_cut.sum(), values.sum()]))
        self._is_averaged = bool(has_jump or not has_mass)
        if self._is_averaged:
            values = space.extend(masses / space.volumes[: space.owned])
        return values, space.sum(masses.sum())

    def level(self, energy: DiscreteEnergy) -> Level:
        """The free energy of the density as it was given."""
        level = energy.level(self.values, energy.potential(self.values))
        entropy, pressure = map(
            self._averaging_loss, (energy.entropy_integrand, energy.pressure_integrand)
        )
        return level._replace(
            total=level.total + entropy + pressure, entropy=level.entropy + entropy
        )

    def _averaging_loss(self, integrand: Callable[[Array], Array]) -> float:
        """What averaging over a jump took from ∫ integrand(ρ). It is of first order in h."""
        if not self._is_averaged:
            return 0.0
        space = self._space
        exact = self._loads(lambda density: integrand(self._scale * density))
        return space.sum((exact - (space.volumes * integrand(self.values))[: space.owned]).sum())

    def _loads(self, integrand: Callable[[Array], Array]) -> Array:
        """∫ integrand(density) φ_i for each owned node."""
        space, dim = self._space, self._space.dim
        loads = np.empty(space.cells.shape)
        with together(space.comm):
            for is_chosen, count in ((~self._is_cut, 2), (self._is_cut, _POINTS_ACROSS_JUMP[dim])):
                if not is_chosen.any():
                    continue
                basis, weights = _cell_rule(dim, space.cells.shape[1], count)
                (chosen,) = np.nonzero(is_chosen)
                for part in np.array_split(
                    chosen, 1 + len(chosen) * len(weights) // _POINTS_AT_ONCE
                ):
                    points = (
                        (space.cell_points.T[:, space.cells[part]] @ basis.T).reshape(dim, -1).T
                    )
                    values = integrand(self._density(points)).reshape(-1, len(weights))
                    loads[part] = values @ (weights[:, None] * basis)
        return space.assemble(loads * space.cell_volumes[:, None])


@cache
def _cell_rule(dim: int, corners: int, count: int) -> tuple[Array, Array]:
    """The basis functions at a cell's quadrature points, and weights that sum to 1."""
    if corners < 2**dim:
        return simplex_rule(dim, count)
    points, weights = product_rule([interval_rule(0, 1, count, order=2)] * dim)
    is_far = (np.arange(corners)[:, None] >> np.arange(dim)) & 1
    return np.where(is_far, points[:, None], 1 - points[:, None]).prod(axis=2), weights


def _find_jumps(density: Field, vertices: Array, values: Array) -> np.ndarray:
    """Whether a rise between each cell's lowest and highest corners survives bisection."""
    cells = np.arange(len(values))
    lowest, highest = values.argmin(axis=1), values.argmax(axis=1)
    low, high = vertices[cells, lowest], vertices[cells, highest]
    bottom, top = values[cells, lowest], values[cells, highest]
    for _ in range(24):
        middle = (low + high) / 2
        value, rise = density(middle), top - bottom
        is_below = value - bottom > top - value
        low, high = np.where(is_below[:, None], [low, middle], [middle, high])
        bottom, top = np.where(is_below, [bottom, value], [value, top])
        kept = (top - bottom > 0.75 * rise) & (rise > 1e-6 * top) & (top > 1e-200)
        cells, low, high, bottom, top = (each[kept] for each in (cells, low, high, bottom, top))
        if not len(cells):
            break
    return np.isin(np.arange(len(values)), cells)
