"""Moving a density to other elements of the same blocks, keeping its mass and its sign."""

from collections.abc import Callable
from functools import cache

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.quadrature import interval_rule
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.plan import SpectralPlan
from rhoflow.fem.space.rules import Elements
from rhoflow.fields.survey import along_each
from rhoflow.mesh import lobatto

_NUMBERS_AT_ONCE = 1_000_000


def transferred(old: Space, density: Array, new: Space) -> Array:
    """Collective. Each new element gets the mass that lay in it, and the polynomial nearest to the
    old density. That is taken as linear between the nodes wherever its own would leave its bounds.
    """
    assert isinstance(old.plan, SpectralPlan)
    assert isinstance(new.plan, SpectralPlan)
    own, ceiling, degree, dim = old.own_elements, new.plan.ceiling, new.degree, new.dim
    values = old.on_elements(density)[own].clip(0, ceiling)
    overshoots = lobatto.lower_bounds(degree, dim, values) < 0
    if ceiling < np.inf:
        overshoots |= lobatto.lower_bounds(degree, dim, ceiling - values) < 0
    count, held = len(old.plan.forest.leaves), Elements(old).nodal_weights(own) * values
    masses, is_rough = np.empty((count, held.shape[1])), np.empty(count, bool)
    for numbers, *parts in old.comm.allgather((old.element_numbers[own], held, overshoots)):
        masses[numbers], is_rough[numbers] = parts
    places, weights = lobatto.lobatto_rule(degree)
    linear = masses @ lobatto.tensor(np.convolve(np.diff(places), [0.5, 0.5]) / weights, dim)
    scales = np.where(is_rough, masses.sum(axis=1) / (linear + 1e-300), 1)

    pairs = old.plan.forest.overlaps(new.plan.forest.boxes.take(new.element_numbers))
    moved, spans = np.zeros(new.elements.shape), np.dstack([pairs.in_boxes, pairs.in_leaves])
    is_same = (np.abs(spans - [0, 1, 0, 1]) < 1e-9).all(axis=(1, 2))
    moved[pairs.boxes[is_same]] = masses[pairs.leaves[is_same]]

    def add(
        total: Array, chosen: np.ndarray, matrices: Callable[[Indices], Array], old: Array
    ) -> None:
        (rows,), step = np.nonzero(chosen), 1 + _NUMBERS_AT_ONCE // old.shape[1]
        for part in (rows[first : first + step] for first in range(0, len(rows), step)):
            boxes, firsts = np.unique(pairs.boxes[part], return_index=True)
            shares = along_each(list(matrices(part).swapaxes(0, 1)), old[pairs.leaves[part]])
            total[boxes] += np.add.reduceat(shares, firsts)

    def projections(part: Indices) -> Array:
        return _projections(degree, spans[part], is_rough[pairs.leaves[part]])

    add(moved, ~is_same, projections, scales[:, None] * masses)
    # A steep tail is no polynomial, but its logarithm nearly is.
    has_vacuum = np.bincount(pairs.boxes, masses.min(axis=1)[pairs.leaves] == 0, len(moved)) > 0
    is_tail, nodal = (moved.min(axis=1) <= 0) & ~has_vacuum, lobatto.tensor(weights, dim)
    logarithms, kept = np.zeros_like(moved), moved.clip(0)
    samples = np.log(masses.clip(1e-300) / nodal)
    add(logarithms, is_tail[pairs.boxes], lambda part: _samplings(degree, spans[part]), samples)
    kept[is_tail] = nodal * np.exp(logarithms - logarithms.max(axis=1, keepdims=True))[is_tail]
    kept *= (moved.sum(axis=1).clip(0) / (kept.sum(axis=1) + 1e-300))[:, None]
    values = new.from_masses(kept)
    # Hanging nodes cannot keep all that they were given, and leave over a little.
    return values * (old.integrate(density) / new.integrate(values))


def _projections(degree: int, spans: Array, is_linear: np.ndarray) -> Array:
    """(pairs, d, new, old): what an old nodal mass gives the new nodes. Many pairs are alike."""
    rows = np.dstack([spans, np.broadcast_to(is_linear[:, None], spans.shape[:2])]).reshape(-1, 5)
    _, examples, which = np.unique(
        rows.round(11) @ np.sqrt([2, 3, 5, 7, 11]), return_index=True, return_inverse=True
    )
    new_low, new_high, low, high, is_linear = rows[examples].T[..., None]
    nodes, count = lobatto.lobatto_rule(degree)[0], degree + 1
    shares, weights = interval_rule(0, 1, count, order=count)
    widths = np.diff(fences := nodes.clip(low, high))[..., None]
    places, weights = (
        (fences[:, :-1, None] + widths * shares).reshape(len(low), -1),
        widths * weights,
    )
    old = np.where(
        is_linear[..., None], lobatto.hats(degree, places), lobatto.basis(degree, places)
    )
    new = lobatto.basis(degree, new_low + (new_high - new_low) * (places - low) / (high - low))
    loads = new.mT @ (old * weights.reshape(len(low), -1, 1))
    matrices = _from_loads(degree) @ loads / lobatto.lobatto_rule(degree)[1]
    return matrices[which.reshape(spans.shape[:2])]


def _samplings(degree: int, spans: Array) -> Array:
    """(pairs, d, new, old): linear interpolation, at the new nodes that each pair holds."""
    new_low, new_high, low, high = np.moveaxis(spans, 2, 0)[..., None]
    nodes = lobatto.lobatto_rule(degree)[0].clip(1e-8, 1 - 1e-8) + 1e-9  # on no border of two
    shares = (nodes - new_low) / (new_high - new_low)
    is_held = (shares >= 0) & (shares < 1)
    return is_held[..., None] * lobatto.hats(degree, low + (high - low) * shares)


@cache
def _from_loads(degree: int) -> Array:
    """Nodal masses from the integrals against the nodes' polynomials."""
    places, weights = interval_rule(0, 1, degree + 1, order=degree + 1)
    basis = lobatto.basis(degree, places)
    return lobatto.lobatto_rule(degree)[1][:, None] * np.linalg.inv(basis.T * weights @ basis)
