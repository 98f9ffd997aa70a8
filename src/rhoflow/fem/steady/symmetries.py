"""The shifts and turns that move a density without changing its energy."""

import itertools
from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.space.graph import Space
from rhoflow.fem.steady.balance import VACUUM, Balance
from rhoflow.fem.steady.gradients import Gradients
from rhoflow.fem.steady.parts import Parts

_SLACK = 1e-2  # the share of a force, or of a wall's normal, that a mesh may put along a symmetry
NO_CONTACT = 1e-6  # the density on the walls, against that inside, which leaves a state free
UNIFORM = 1e-3  # a density that varies by less than this share is taken as even
_UNMOVED = 1e-3  # the squared share of a density's slope along a motion that leaves it as it is


class Symmetries(NamedTuple):
    """A row for each, with a value at every node."""

    slopes: Array  # of Ψ along the motion
    pins: Array  # functions whose integrals against the density tell where it is


def find_symmetries(state: Balance, gradients: Gradients, density: Array) -> Symmetries:
    """Collective: of a density in the parts and the field of `state`.

    Each part may move by itself. A motion is a symmetry if the local terms are level along it, the
    walls do not stand in its way, and the couplings exert no net force along it on any density.
    """
    law, parts, field = state.law, state.parts, state.field
    space, own = law.space, slice(law.space.owned)
    none = Symmetries(*np.empty((2, 0, space.size)))
    if law.is_convex:
        return none
    shares = space.volumes[own] * density[own] / parts.masses.sum()
    motions, moments, width = _motions(parts, density)

    def along(vectors: Array) -> Array:
        return np.einsum("knd,nd->kn", motions[:, : len(vectors)], vectors)

    def gram(rows: Array, weights: Array) -> Array:
        return space.sum((rows[:, own] * weights) @ rows[:, own].T)

    def mean_square(vectors: Array) -> float:
        return float(space.sum(shares @ (vectors[own] ** 2).sum(axis=1)))

    outer = law.energy.local_potential(np.full(space.size, space.max(density.max(initial=0))))
    push = gradients.at_nodes(outer)
    jumps = ((gradients.in_cells(outer) - push[gradients.nodes]) ** 2).sum(axis=1)
    doubt = space.sum(gradients.weights * density[gradients.nodes] @ jumps) / parts.masses.sum()
    noise = (1e-10 * space.max(np.abs(outer).max(initial=0)) / width) ** 2 + 1e-300
    allowed = min(100 * doubt, _SLACK**2 * mean_square(push)) + noise
    breaking = gram(along(push), shares) / allowed

    areas = np.linalg.norm(gradients.normals, axis=1)
    contacts = density[own] * areas * width / parts.masses.sum()
    allowed = _SLACK**2 * space.sum(contacts.sum()) + NO_CONTACT
    breaking += gram(along(gradients.normals / (areas[:, None] + 1e-300)), contacts) / allowed
    if np.linalg.eigvalsh(breaking)[0] > 1:
        return none

    for trial in _uneven_copies(parts, density, width, len(motions) + 2):
        uneven = density * trial
        pull = gradients.at_nodes(law.energy.nonlocal_potential(uneven) + law.from_others(uneven))
        forces = space.sum(along(pull[own]) @ (shares * trial[own]))
        breaking += np.outer(forces, forces) / (_SLACK**2 * mean_square(pull) + 1e-300)
    values, vectors = np.linalg.eigh(breaking)
    free = vectors[:, values < 1].T

    slope = gradients.at_nodes(outer + field)
    steepness = mean_square(slope)
    temperature = (
        space.integrate(density * law.stiffness(np.maximum(density, VACUUM))) / parts.masses.sum()
    )
    if steepness * width**2 < (UNIFORM * temperature) ** 2:
        return none
    slopes = along(slope)
    values, vectors = np.linalg.eigh(gram(free @ slopes, shares))
    moving = vectors[:, values > _UNMOVED * steepness].T @ free
    pins = [
        -row / steepness**0.5 if g is None else -g / width
        for row, g in zip(slopes, moments, strict=True)
    ]
    return Symmetries(moving @ slopes, moving @ np.array(pins))


def levelled(space: Space, offsets: Array, density: Array) -> Array:
    """Collective: constant from a little beyond the density. A force along such a pin would
    otherwise dig a new well far away."""
    is_held = density > 1e-12 * space.max(density.max(initial=0))
    reach = 1.5 * space.max(np.abs(offsets[is_held]).max(initial=0))
    return offsets.clip(-reach, reach)


def independent(state: Balance, pins: Array) -> Array:
    """Collective: as few functions as tell the same of where the density is."""
    if len(pins) < 2:
        return pins
    products = np.array([[state.product(one, other) for other in pins] for one in pins])
    sizes = np.sqrt(products.diagonal())
    values, vectors = np.linalg.eigh(products / np.outer(sizes, sizes))
    return vectors[:, values > 0.1].T @ (pins / sizes[:, None])


def _motions(parts: Parts, density: Array) -> tuple[Array, list[Array | None], float]:
    """(motions, nodes, d) velocities of mean square 1; for each, what the flow conserves if it is a
    symmetry, or None; and the density's width."""
    space, domain = parts.space, parts.space.plan.domain
    walled = np.flatnonzero(~domain.periodic)
    points = space.extend(space.points[: space.owned])
    masses = parts.integrals(density) + VACUUM
    means = [parts.spread(parts.integrals(density * axis) / masses) for axis in points.T]
    offsets, mass = points - np.transpose(means), parts.masses.sum()
    motions: list[Array] = []
    moments: list[Array | None] = []
    for part in range(parts.count):
        inside = parts.numbers == part
        for axis, unit in enumerate(np.eye(space.dim)):
            motions.append(np.outer(inside, unit))
            moment = levelled(space, inside * offsets[:, axis], inside * density)
            moments.append(moment if axis in walled else None)
        for one, other in itertools.combinations(walled, 2):
            motions.append(np.zeros_like(offsets))
            motions[-1][:, [one, other]] = inside[:, None] * offsets[:, [other, one]] * [-1, 1]
            moments.append(None)
    squares = [
        space.integrate(density * (each**2).sum(axis=1)) / mass for each in [*motions, offsets]
    ]
    sizes = np.sqrt(squares) + 1e-9 * domain.extents.max()
    moments = [g if g is None else g / size for g, size in zip(moments, sizes[:-1], strict=True)]
    return np.array(motions) / sizes[:-1, None, None], moments, float(sizes[-1])


def _uneven_copies(parts: Parts, density: Array, width: float, count: int) -> list[Array]:
    """Smooth positive factors, with none of the density's own symmetry, for each species."""
    space, generator = parts.space, np.random.default_rng(0)
    domain, factors = space.plan.domain, []
    species = len(space.split(density))
    for _ in range(count * species):
        turns = generator.choice([-2, -1, 1, 2], (3, space.dim)) * 2 * np.pi / domain.extents
        waves = np.where(domain.periodic, turns, generator.normal(size=turns.shape) / width)
        angles = space.single.points @ waves.T + generator.uniform(0, 2 * np.pi, 3)
        factors.append(np.exp(np.sin(angles).mean(axis=1) - 1))
    return [space.join(factors[k::count]) for k in range(count)]
