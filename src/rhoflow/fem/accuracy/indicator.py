"""The local error indicator: the mass that each element fails to resolve along each of its axes."""

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import compiled_sums
from rhoflow.fem.flux.high_order import SMOOTH, tables
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.patches import cube_lines
from rhoflow.fem.space.plan import SpectralPlan
from rhoflow.mesh import lobatto

_NONE = np.empty(0)


class Indicator:
    """It gives (3, elements, d) *shortfalls*, for the elements that this rank counts.

    Row 0 is the mass. It has two parts: the Legendre modes beyond the degree, continued from the
    last that are there; and where the density is rough, so that the flux is of second order, its
    distance from straight lines between the nodes. Row 1 is that mass times the side, from −1 to 1,
    that it lies towards. Row 2 is the rough part.
    """

    def __init__(self, space: Space) -> None:
        assert isinstance(space.plan, SpectralPlan)
        self._space, degree, own, forest = (
            space,
            space.degree,
            space.own_elements,
            space.plan.forest,
        )
        self._elements, self._volumes = (
            space.elements[own].astype(np.int64),
            space.element_volumes[own],
        )
        self._leaves, self._counts = (
            space.element_numbers[own],
            (len(forest.leaves), len(forest.cuts) - 1),
        )
        self._intervals = forest.intervals(forest.leaves[self._leaves])
        owners, lows, highs = forest.boxes.take(self._leaves)
        self.spacings = (
            (highs - lows) * forest.blocks.lengths[forest.blocks.families[owners]] / degree
        )
        modes = degree - np.arange(4 if degree > 3 else 2)
        # A Legendre polynomial's mean size is about that of the root of its mean square.
        to_modes = lobatto.to_modes(degree)[modes] / np.sqrt(2 * modes + 1)[:, None]
        places, weights = lobatto.lobatto_rule(degree)
        across, influences = lobatto.tensor(weights, space.dim - 1), tables(degree)[2].copy()
        self._tables = cube_lines(degree, space.dim), to_modes, influences, places, weights, across

    def shortfalls(self, values: Array, mobilities: Array = _NONE) -> Array:
        """Of any nodal values. Roughness is that of the `mobilities`."""
        found, space = np.empty((3, *self.spacings.shape)), self._space
        mobilities = space.completed(mobilities) if len(mobilities) else _NONE
        _shortfalls(self._elements, *self._tables, space.completed(values), mobilities, found)
        return found * self._volumes[:, None]

    def leverages(self, density: Array, least_variance: float) -> Array:
        """Collective. Far from the mean, mass counts for more in the variance than in L¹."""
        space = self._space
        shares = (space.volumes * density)[: space.owned] / space.integrate(density)
        centre = space.centre(shares)[0]
        squares = (space.periods.chords(space.points - centre) ** 2).sum(axis=1)
        variance = max(space.sum(shares @ squares[: space.owned]), least_variance, 1e-200)
        return self.means(squares, density).clip(variance) / variance

    def means(self, values: Array, weights: Array) -> Array:
        """Over each element's nodes."""
        values, weights = (self._on_elements(each).clip(0) for each in (values, weights))
        return np.einsum("en,en->e", values, weights) / (weights.sum(axis=1) + 1e-300)

    def _on_elements(self, values: Array) -> Array:
        return self._space.completed(values)[self._elements]

    def by_interval(self, shortfalls: Array) -> Array:
        """Collective: (3, intervals of the cuts)."""
        at, count = self._intervals.ravel(), self._counts[1]
        return self._space.sum(
            np.array([np.bincount(at, row.ravel(), count) for row in shortfalls])
        )

    def by_leaf(self, rows: Array) -> Array:
        """Collective: a column for every element of the mesh, from those for this rank's."""
        whole = np.zeros((len(rows), self._counts[0]))
        whole[:, self._leaves] = rows
        return self._space.sum(whole)

    def velocities(self, density: Array, chemical: Array) -> Array:
        """(elements, d): roughly, the widths of each element that its mass crosses in unit time."""
        space, weights = self._space, lobatto.tensor(self._tables[4], self._space.dim)
        masses = weights * self._on_elements(density).clip(0)
        slopes = lobatto.slopes(space.degree, space.dim, self._on_elements(chemical))
        means = np.einsum("en,end->ed", masses, slopes) / (
            masses.sum(axis=1, keepdims=True) + 1e-300
        )
        return -means / (space.degree * self.spacings) ** 2


@compiled_sums
def _shortfalls(
    elements: Indices, lines: Indices, to_modes: Array, influences: Array, places: Array,
    weights: Array, across: Array, values: Array, mobilities: Array, out: Array,
) -> None:  # fmt: skip
    size, pair = lines.shape[2], len(to_modes) // 2
    own, ease, modes = np.empty(size), np.empty(size), np.empty(len(to_modes))
    sums = np.empty((4, len(lines)))
    for element in range(len(elements)):
        for axis in range(len(lines)):
            high = low = sided = rough = 0.0
            for line in range(lines.shape[1]):
                least, most, size_of_values = 1e300, 0.0, 0.0
                for j in range(size):
                    node = elements[element, lines[axis, line, j]]
                    own[j], ease[j] = values[node], mobilities[node] if len(mobilities) else 1.0
                    least, most = min(least, ease[j]), max(most, ease[j])
                    size_of_values += abs(own[j])
                if size_of_values < 1e-100:
                    continue
                for k in range(len(modes)):
                    total = 0.0
                    for j in range(size):
                        total += to_modes[k, j] * own[j]
                    modes[k] = across[line] * total
                top = 0.0
                for k in range(pair):
                    top, low = top + abs(modes[k]), low + abs(modes[pair + k])
                # The two last modes add up at the end that a layer lies on. In a symmetric element
                # one of them is round-off, whose sign must not count.
                agreement = 1e3 * modes[0] * modes[1] / (modes[0] ** 2 + modes[1] ** 2 + 1e-300)
                high, sided = high + top, sided + top * min(max(agreement, -1.0), 1.0)
                if most < SMOOTH * least:
                    continue
                evenness, bends = 1.0, 0.0
                for j in range(size):
                    around = 1e-280
                    for q in range(size):
                        around += influences[j, q] * max(ease[q], 0.0)
                    evenness = min(evenness, SMOOTH * max(ease[j], 0.0) / around)
                for j in range(1, size - 1):
                    share = (places[j] - places[j - 1]) / (places[j + 1] - places[j - 1])
                    bends += weights[j] * abs(
                        own[j - 1] + share * (own[j + 1] - own[j - 1]) - own[j]
                    )
                rough += across[line] * bends / 6 * (1 - evenness**2 * (3 - 2 * evenness))
            sums[0, axis], sums[1, axis], sums[2, axis], sums[3, axis] = high, low, sided, rough
        for axis in range(len(lines)):
            high, low, sided, rough = sums[:, axis]
            # A single low mode vanishes at every crest, but seldom along all axes at once.
            decay = min(high / ((low if pair > 1 else sums[1].max()) + 1e-300), 1.0)
            decay = np.sqrt(decay) if pair > 1 else decay
            out[0, element, axis], out[2, element, axis] = high * decay + rough, rough
            side = sided / (high + 1e-300) * min(2 * decay, 1.0) ** 2
            out[1, element, axis] = side * out[0, element, axis]
