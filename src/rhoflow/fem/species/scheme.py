"""The species' schemes, joined into one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fem.energy.discrete import Level
from rhoflow.fem.flux.scheme import Scheme, State
from rhoflow.fem.space.graph import Space
from rhoflow.model.couplings import Company, CrossPressure
from rhoflow.model.pointwise import inside

_NONE = np.empty(0)


class StackedSpace(Space):
    """A copy of a space for each species. All the copies' owned nodes come first."""

    def __init__(self, single: Space, count: int) -> None:
        for name in ("plan", "comm", "dim", "degree", "is_parallel", "has_ghosts", "periods"):
            setattr(self, name, getattr(single, name))
        self.node_count, self.cell_size, self.grid = single.node_count, single.cell_size, None
        self.unknowns, self.hanging = single.unknowns, None
        self._single, self.owned, self.size = single, count * single.owned, count * single.size
        parts = np.split(np.arange(self.size), [self.owned])
        self._slots = np.hstack([part.reshape(count, len(part) // count) for part in parts])
        self.volumes = self.join([single.volumes] * count)
        self.points = np.column_stack([self.join([axis] * count) for axis in single.points.T])
        self.tails, self.heads = (self._slots[:, at].ravel() for at in (single.tails, single.heads))
        self.weights = np.tile(single.weights, count)
        elements = single.hanging.anchors[single.elements] if single.hanging else single.elements
        self.elements = self._slots[:, elements].reshape(-1, elements.shape[1])
        labels = single.labels + single.node_count * np.arange(count)[:, None]
        self.labels = self.join(labels).astype(int)
        first = self.comm.exscan(self.owned) or 0
        self.global_nodes = self.extend(first + np.arange(float(self.owned))).astype(int)

    @property
    def single(self) -> Space:
        return self._single

    def split(self, values: Array) -> Array:
        return values[self._slots] if self.has_ghosts else values.reshape(self._slots.shape)

    def join(self, parts: Any) -> Array:
        values = np.empty(self.size)
        values[self._slots] = parts
        return values

    def update_ghosts(self, values: Array) -> None:
        if self.has_ghosts:
            for part in (parts := self.split(values)):
                self._single.update_ghosts(part)
            values[self._slots] = parts


class JointScheme:
    """Collective. It has the methods of `Scheme` that steppers use, and is its own `energy`.

    Its fluxes are those of each species in turn.
    """

    is_plain = is_all_in_entries = contracts = False

    def __init__(self, schemes: dict[str, Scheme], company: Company) -> None:
        self._names, self._schemes, self._company = list(schemes), [*schemes.values()], company
        self.space = StackedSpace(self._schemes[0].space, len(schemes))
        self.energy, self.t = self, 0.0
        self.depends_on_time = any(scheme.depends_on_time for scheme in self._schemes)
        self.has_fronts = any(scheme.has_fronts for scheme in self._schemes)
        self.diffuses = all(scheme.diffuses for scheme in self._schemes)
        ends = np.cumsum([0, *(len(scheme.lengths) for scheme in self._schemes)]).tolist()
        self._spans = list(map(slice, ends, ends[1:]))
        self._shares = np.ones(len(schemes))
        self.convexity = self if self._pressures() else None

    @property
    def evaluations(self) -> int:
        return self._schemes[0].evaluations

    def share(self, density: Array) -> Array:
        """Splits the density, and lets the couplings see its parts."""
        parts = self.space.split(density)
        self._company.densities = dict(zip(self._names, parts, strict=True))
        return parts

    def _each(self, density: Array, *others: Any) -> Any:
        return zip(self._schemes, self.share(density), *others, strict=True)

    def set_time(self, t: float) -> None:
        self.t = t
        for scheme in self._schemes:
            scheme.set_time(t)

    def potential(self, density: Array) -> Array:
        return self.space.join([each.energy.potential(own) for each, own in self._each(density)])

    def nonlocal_potential(self, density: Array) -> Array:
        return self.space.join([each.nonlocal_potential(own) for each, own in self._each(density)])

    def yields(self, density: Array) -> Array:
        return self.space.join([each.yields(own) for each, own in self._each(density)])

    def state(self, density: Array) -> State:
        states = [scheme.state(own) for scheme, own in self._each(density)]
        levels = [state.energy for state in states]
        self._shares = np.array([level.mass for level in levels])
        size, mass = sum(level.size for level in levels), self._shares.sum()
        level = Level([level.total for level in levels], size, mass)
        potential = self.space.join([state.potential for state in states])
        flux = np.concatenate([state.flux for state in states])
        return State(density, potential, flux, level, _NONE, self.t, species=tuple(states))

    def state_after(self, before: State, density: Array, t: float) -> State:
        if not self.depends_on_time:
            return self.state(density)
        self.set_time(t)
        levels = [
            each.energy.potential_and_level(own)[1] for each, own in self._each(before.density)
        ]
        work = sum(level.total for level in levels) - before.energy.total
        return self.state(density)._replace(work=work)

    def central(self, density: Array, potential: Array) -> Array:
        parts = self._each(density, self.space.split(potential))
        return np.concatenate([scheme.central(own, pull) for scheme, own, pull in parts])

    def add_flows(self, density: Array, inflows: Array, transfers: Array, duration: float) -> None:
        gains = self.space.split(inflows)
        for scheme, own, gain, span in self._each(density, gains, self._spans):
            scheme.add_flows(own, gain, transfers[span], duration)
        if self.space.has_ghosts:
            inflows[:] = self.space.join(gains)

    def add_known(self, flux: Array, inflows: Array, transfers: Array, duration: float) -> None:
        gains = self.space.split(inflows)
        for scheme, gain, span in zip(self._schemes, gains, self._spans, strict=True):
            scheme.add_known(flux[span], gain, transfers[span], duration)
        if self.space.has_ghosts:
            inflows[:] = self.space.join(gains)

    @cached_property
    def lengths(self) -> Array:
        """A light species counts as much as a heavy one."""
        weights = self._shares.mean() / self._shares
        return np.concatenate([w * s.lengths for w, s in zip(weights, self._schemes, strict=True)])

    def rates(self, state: State) -> tuple[float, float]:
        """For a convex energy, cross-diffusion is no faster than the sum of the species' own."""
        parts = self._each(state.density, state.species)
        stiffnesses, drifts = zip(*(scheme.rates(own) for scheme, _, own in parts), strict=True)
        return sum(stiffnesses), max(drifts)

    def dissipation(self, state: State) -> float:
        parts = self._each(state.density, state.species)
        return sum(scheme.dissipation(own) for scheme, _, own in parts)

    def mover(self) -> "_JointMover":
        return _JointMover(
            self.space, [scheme.mover().move for scheme in self._schemes], self._spans
        )

    def _pressures(self) -> list[tuple[int, int, CrossPressure]]:
        return [
            (k, self._names.index(term.other), term)
            for k, scheme in enumerate(self._schemes)
            for term in scheme.energy.local_terms
            if isinstance(term, CrossPressure)
        ]

    def linearised(self, density: Array, potential: Array, scale: float) -> "_JointLinearisation":
        parts = self._each(density, self.space.split(potential))
        own = [scheme.linearised(values, pull, scale) for scheme, values, pull in parts]
        densities = self.share(density)
        crossings = [(k, j, term.slopes(densities[k], 0, 1)) for k, j, term in self._pressures()]
        return _JointLinearisation(self, own, crossings)

    def require_at(self, density: Array, t: float) -> None:
        """Refuses densities at which some mixture of the species would diffuse backwards."""
        parts, count = self.share(density), len(self._schemes)
        energies = [scheme.energy for scheme in self._schemes]
        matrices = np.zeros((parts.shape[1], count, count))
        roots = [np.sqrt(each.mobilities(own)) for each, own in zip(energies, parts, strict=True)]
        for k, energy in enumerate(energies):
            matrices[:, k, k] = energy.diffusivities(inside(parts[k], np.inf))
        for k, other, term in self._pressures():
            matrices[:, k, other] += roots[k] * roots[other] * term.slopes(parts[k], 0, 1)
        values = np.linalg.eigvalsh(np.nan_to_num(matrices, nan=-1))
        worst = values[:, 0] + 1e-9 * np.abs(values[:, -1]) + 1e-90
        if self.space.max(-worst.min(initial=0)) > 0:
            found = [(worst.min(), parts[:, worst.argmin()].tolist())] if len(worst) else []
            _, where = min(self.space.comm.allreduce(found))
            pairs = zip(self._names, where, strict=True)
            raise InputError(
                f"the energy is not convex at {', '.join(f'{n} = {v:.4g}' for n, v in pairs)}, "
                f"which the flow has at t = {t:.3g}: it would diffuse backwards, and is ill-posed"
            )


class _JointMover:
    def __init__(self, space: StackedSpace, moves: list[Callable[..., Array]], spans: list[slice]):
        self._space, self._moves, self._spans = space, moves, spans

    def move(self, density: Array, transfers: Array) -> Array:
        parts = zip(self._moves, self._space.split(density), self._spans, strict=True)
        return self._space.join([move(own, transfers[span]) for move, own, span in parts])


class _JointLinearisation:
    """The matrix holds each species' own part, and the couplings are applied as they are."""

    def __init__(self, scheme: JointScheme, own: list[Any], crossings: list[Any]) -> None:
        self._scheme, self._own, self._crossings = scheme, own, crossings
        edges = len(scheme.space.tails) // len(own)
        by_head, against_tail, diagonal = zip(
            *(np.split(each.entries, [edges, 2 * edges]) for each in own), strict=True
        )
        self.entries = np.concatenate([*by_head, *against_tail, scheme.space.join(diagonal)])

    def flux_change(self, change: Array) -> Array:
        scheme = self._scheme
        pushes = np.zeros_like(changes := scheme.space.split(change))
        for k, other, slopes in self._crossings:
            pushes[k] += slopes * changes[other]
        scheme._company.changes = dict(zip(scheme._names, changes, strict=True))
        parts = zip(self._own, changes, pushes, strict=True)
        flux = np.concatenate([own.flux_change(each, push) for own, each, push in parts])
        scheme._company.changes = {}
        return flux
