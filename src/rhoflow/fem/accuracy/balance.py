"""A check that does not rely on meshes agreeing: whether the mass moves as the forces on it say.

For a smooth field u, the flow has ∫u·J = −∫ρ u·∇Ψ − ∫u·∇P, where J is the flux, P the pressure and
Ψ the rest of δF/δρ. The right side needs no upwinding or limiting, so nothing can pin it. What the
scheme's own J leaves of this balance is a force that the run has ignored.
"""

from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.journal import State
from rhoflow.core.parallel import together
from rhoflow.fem.accuracy.clusters import Motion, rigid_motions
from rhoflow.fem.accuracy.estimates import Estimate
from rhoflow.fem.energy.discrete import MeshNodes
from rhoflow.fem.run.evolution import Evolution, Observer
from rhoflow.fem.space.edge_blocks import net_inflows
from rhoflow.model.terms import Entropy, Interaction, PorousMedium, Potential

_BETWEEN_LOOKS = 3.0  # the least ratio of two times at which the forces are weighed
_SHARPNESS = 8.0  # of the field that parts the density in two, against its standard deviation
_PROBED, _DIRECTIONS = 50, 4000
_ROUND_OFF = 1e-11  # of the gross forces
_SELF_FORCE = 1e-4  # likewise: what a convolution may wrongly exert on a whole cluster


class Balance(Observer):
    """`lags` has, for each saved time, how far the ignored forces would have moved each mean; the
    variance, by stretching the density and by parting its halves; and the density, in L¹."""

    def __init__(self, run: Evolution, step_tolerance: float) -> None:
        self._width, self._negligible = run.job.flow.domain.dim + 3, step_tolerance / 10
        self.lags: list[Array] = []
        self._looked_at, self._modes = 0.0, np.empty(0)

    def after_saving(self, run: Evolution) -> None:
        if run.nodes_move or not run.t:
            self.lags.append(np.zeros(self._width))
            return
        if run.t >= _BETWEEN_LOOKS * self._looked_at:
            self._looked_at, forces = run.t, _Forces(run)
            spread = np.sqrt(run.rows[-1][run.names.index("variance")])
            is_negligible = _BETWEEN_LOOKS * run.t * forces.speed() < self._negligible * spread
            self._modes = np.empty((0, self._width + 2)) if is_negligible else forces.modes()
        speeds, rates, effects = self._modes[:, 0], self._modes[:, 1] + 1e-300, self._modes[:, 2:]
        self.lags.append(speeds * (-np.expm1(-rates * run.t) / rates) @ effects)

    def memory(self) -> State:
        return {"lags": np.array(self.lags), "modes": self._modes, "weighed": self._looked_at}

    def restore(self, memory: State) -> None:
        none = np.zeros((len(memory.get("rows", ())), self._width))  # as in format 1
        self.lags, self._modes = list(memory.get("lags", none)), memory.get("modes", self._modes)
        self._looked_at = float(memory.get("weighed", 0))


class _Forces:
    """Collective: the two sides of the balance at one moment, on the edges."""

    def __init__(self, run: Evolution) -> None:
        space, state = run.space, run.state
        self._run, self._space, self._state, self._high = run, space, state, run.scheme.high
        self._flow = flow = run.job.flow.at(run.t)
        self._tails, self._heads = space.tails.astype(np.intp), space.heads.astype(np.intp)
        density, self._nodes, self._ones = state.density, MeshNodes(space), np.ones(space.size)
        self._rest, self._pressure = state.potential, flow.tau * density
        for term in (term.at(run.t) for term in flow.terms):
            if isinstance(term, PorousMedium) and term.exponent > 1:
                part = term.derivative(density, self._nodes)
                self._rest = self._rest - part
                self._pressure = self._pressure + (1 - 1 / term.exponent) * density * part
        ease = flow.mobility(density + 1e-100) / (density + 1e-100) if flow.mobility else self._ones
        drift, spreading = self._flux(ease * density, self._rest), self._flux(ease, self._pressure)
        self._ignored = space.edge_shares * (drift + spreading - state.flux[: len(drift)])
        self._gross = space.edge_shares * (np.abs(drift) + np.abs(spreading))

    def _flux(self, a: Array, b: Array) -> Array:
        """−a∇b, as the elements' weak form gives it."""
        tails, heads, high = self._tails, self._heads, self._high
        if not high:
            return self._space.weights * (a[tails] + a[heads]) / 2 * (b[tails] - b[heads])
        out = np.zeros(len(tails))
        high.add_bilinear(a, np.ascontiguousarray(b), np.ones_like(high.smooth), out, 1.0)
        return out

    def speed(self) -> float:
        """A bound on what the ignored forces would add to the mean speed."""
        doubtful = np.abs(self._ignored) + _SELF_FORCE * bool(self._flow.kernels) * self._gross
        transport = self._space.sum(doubtful @ self._space.edge_lengths)
        return float(transport / self._state.energy.mass)

    def modes(self) -> Array:
        """A row for each of three ways to move along each principal axis, and for each rigid
        motion of a cluster: the speed that the ignored force would give it, the rate at which other
        forces would resist, and its effect on each lag.

        Without that resistance, the least error would grow for ever at a steady state."""
        space, flow, state, dim = self._space, self._flow, self._state, self._space.dim
        tails, heads, mass = self._tails, self._heads, state.energy.mass
        is_wall = self._walls()
        # A wall pushes back on what lies against it, with a force that no energy shows.
        ignored = self._ignored * ~(is_wall[tails] | is_wall[heads])
        shares = space.volumes * state.density / mass * (np.arange(space.size) < space.owned)
        offsets = space.points - space.sum(shares @ space.points)
        binding, holding = self._energies()
        external = sum(map(self._nodes.sample, flow.potentials), 0 * self._ones)
        rows = []
        for axis, variance, is_open in self._axes(shares, offsets):
            places, width = offsets @ axis, np.sqrt(variance)
            steps = places[heads] - places[tails]
            virial = (space.edge_shares * steps) @ self._flux(state.density * places, external)
            rate = (abs(space.sum(virial)) / mass + holding) / variance
            rate += self._wall_stiffness(is_wall, steps, width) / mass
            parting = np.tanh(_SHARPNESS * places / width)
            fields = [  # each with its slope
                (self._ones, 0 * self._ones),
                (places / width, self._ones / width),
                (parting, _SHARPNESS / width * (1 - parting**2)),
            ]
            for kind, (u, slopes) in enumerate(fields if is_open else fields[:1]):
                moves = (u[tails] + u[heads]) / 2 * steps
                sums = [moves @ ignored / mass, np.abs(moves) @ self._gross / mass]
                sums += [shares @ each for each in (u**2, slopes**2, u * places)]
                force, gross, inertia, strain, reach = space.sum(np.array(sums))
                force -= np.clip(force, -_ROUND_OFF * gross, _ROUND_OFF * gross)
                effects = np.r_[axis * (kind == 0), 2 * reach * (kind == np.array([1, 2])), 0]
                inertia += 1e-6
                rows.append([force / inertia, rate + binding * strain / inertia, *effects])
        if flow.kernels and flow.diffuses and not (holding or flow.options):
            # What a faint tail leans on holds it back, with about this force.
            leaning = 4 * is_wall * self._pressure / space.volumes ** (1 / dim)
            motions = rigid_motions(self._run, self._rest, is_wall)
            rows += (self._rigid_mode(motion, leaning) for motion in motions)
        return np.reshape(rows, (-1, dim + 5))

    def _rigid_mode(self, motion: Motion, leaning: Array) -> list[float]:
        space, tails, heads, own = self._space, self._tails, self._heads, slice(self._space.owned)
        density, u, outer_slopes = motion
        moves = ((u[tails] + u[heads]) * (space.points[heads] - space.points[tails])).sum(1) / 2
        flux = sum(map(self._flux, density * u.T, space.points.T))
        gains = net_inflows(space.graph, np.asarray(flux), space.size)[own]
        moved = (space.edge_shares * moves) @ self._state.flux[: len(moves)]
        sums = [moved, np.abs(moves) @ self._gross, gains @ outer_slopes[own], np.abs(gains).sum()]
        moved, gross, resistance, change = space.sum(np.array(sums))
        force = moved + space.integrate(density * outer_slopes)
        inertia = space.integrate(density * (u**2).sum(axis=1)) + 1e-300
        slack = _ROUND_OFF / 100 * gross + space.integrate(leaning * np.abs(u).sum(axis=1))
        speed = max(abs(force) - slack, 0) / inertia
        effects = [0.0] * (space.dim + 2) + [change / self._state.energy.mass]
        return [speed, abs(resistance) / inertia, *effects]

    def _axes(self, shares: Array, offsets: Array) -> list[tuple[Array, float, bool]]:
        """The density's principal axes with their variances, and then the periodic axes."""
        space, unit = self._space, np.eye(self._space.dim)
        lengths = space.periods.lengths(space.dim)
        open_axes = unit[lengths == 0]
        moments = open_axes @ space.sum((shares * offsets.T) @ offsets) @ open_axes.T
        variances, axes = np.linalg.eigh(moments)
        variances = variances.clip(0) + 1e-3 * space.sum(shares @ space.volumes ** (2 / space.dim))
        found = [(axis, v, True) for axis, v in zip(axes.T @ open_axes, variances, strict=True)]
        return found + [(unit[k], lengths[k] ** 2 / 12, False) for k in np.flatnonzero(lengths)]

    def _energies(self) -> tuple[float, float]:
        """Per unit mass: what resists a change of shape, and what may also resist a shift."""
        flow, level = self._flow, self._state.energy
        pairs = zip(flow.terms, level.parts, strict=True)
        binding = sum(abs(part) for term, part in pairs if isinstance(term, Interaction))
        binding += self._space.integrate(self._pressure)
        known = Entropy | PorousMedium | Potential | Interaction
        is_free = all(isinstance(term, known) for term in flow.terms)
        is_free &= all(kernel.is_radial for kernel in flow.kernels)
        return binding / level.mass, 0 if is_free else level.size / level.mass

    def _walls(self) -> np.ndarray:
        """The nodes at which a uniform flux does not balance."""
        space = self._space
        fluxes = np.array([self._flux(self._ones, axis) for axis in space.points.T])
        gross = np.abs(fluxes).sum(axis=0)
        sizes = sum(np.bincount(ends, gross, space.size) for ends in (self._tails, self._heads))
        gains = sum(np.abs(net_inflows(space.graph, flux, space.size)) for flux in fluxes)
        return space.extend(np.subtract(10 * gains, sizes)[: space.owned]) > 0

    def _wall_stiffness(self, is_wall: np.ndarray, steps: Array, width: float) -> float:
        """How fast the walls' push grows with a shift along the axis of these steps."""
        space = self._space
        (edges,) = np.nonzero(is_wall[self._tails] != is_wall[self._heads])
        tails, heads, lengths = self._tails[edges], self._heads[edges], space.edge_lengths[edges]
        nodes, drops = np.where(is_wall[tails], tails, heads), self._rest[tails] - self._rest[heads]
        pushes = self._pressure[nodes] * lengths / width + self._state.density[nodes] * abs(drops)
        weights = np.abs(space.weights[edges]) * space.edge_shares[edges]
        return float(space.sum(weights * pushes @ (steps[edges] / lengths) ** 2))


def lies_in_wells(run: Evolution, reach: float) -> bool:
    """Collective: whether the potential rises, this far away in every direction, from nine tenths
    of the mass. A node beside the tip of a kinked well feels a force that could not move it far."""
    space, domain, fields = run.space, run.job.flow.domain, run.job.flow.at(run.t).potentials
    masses = (space.volumes * run.state.density)[: space.owned]
    levels = (np.arange(_PROBED) + 0.5) / _PROBED * masses.sum()
    steps = np.random.default_rng(0).standard_normal((_DIRECTIONS, space.dim))
    steps, held = reach * steps / np.linalg.norm(steps, axis=1, keepdims=True), 0.0
    with together(space.comm):
        for site in space.sites[masses.cumsum().searchsorted(levels)] if masses.any() else ():
            points = np.vstack([site, (site + steps)[domain.contains(site + steps)]])
            values = sum((field(points) for field in fields), np.zeros(len(points)))
            held += masses.sum() / _PROBED * (values[1:] > values[0]).all()
    return bool(space.sum(held) > 0.9 * run.state.energy.mass)


def with_floors(found: Estimate, meshes: list[dict[str, Any]]) -> Estimate:
    """Put floors under the errors of the means, the variance and the density, from two runs' lags.

    A lag that refining removes is an error of the check as much as of the run. So it counts as far
    as it persists, or as far as the diagnostic changed with it and extrapolation has not made up
    for it.
    """
    if not found.relative:
        return found
    count = len(found.diagnostics["t"])
    old, new = (np.array(mesh["lags"])[:count].T for mesh in meshes[-2:])
    names = [f"mean_{axis}" for axis in "xyz"[: len(new) - 3]] + ["variance", "variance", "density"]
    for name, before, lags in zip(names, old, new, strict=True):
        change, size = np.abs(lags - before) + 1e-300, np.abs(lags)
        floors = size - 2 * change
        if name == "density":
            floors = floors.clip(max=2)
        else:
            coarse, fine = (np.array(mesh["diagnostics"][name][:count]) for mesh in meshes[-2:])
            mended = np.sign(lags) * (found.diagnostics[name] - fine)
            passing = size * np.minimum(np.abs(fine - coarse), change) / change - mended.clip(0)
            floors = np.maximum(floors, passing)
        errors = found.diagnostics[f"{name}_error"]
        factors = np.fmax(floors / (errors + 1e-300), 1)
        found.diagnostics[f"{name}_error"], found.relative[name] = (
            errors * factors,
            found.relative[name] * factors,
        )
        found.held |= {name} if (factors > 1)[found.relative[name].argmax()] else set()
    return found
