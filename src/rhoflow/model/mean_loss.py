"""The loss of a two-layer network, as a term of the free energy."""

from collections.abc import Iterator

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.limits import machine_memory
from rhoflow.errors import InputError
from rhoflow.model.energies import Nodes, Particles, Term
from rhoflow.model.examples import Examples
from rhoflow.model.losses import Loss
from rhoflow.model.units import Unit, tiles

_SHARE_OF_MEMORY = 0.2  # that all ranks may fill with the unit's values


class MeanLoss(Term):
    """Σ_j p_j ℓ(f̂(x_j), y_j), with f̂(x) = ∫φ(w, x) ρ(w) dw."""

    is_checked = True

    def __init__(self, unit: Unit, examples: Examples, loss: Loss) -> None:
        self.unit, self.examples, self.loss = unit, examples, loss
        untrained = loss(np.zeros(len(examples.labels)), examples.labels)
        size = np.nan_to_num(examples.weights @ np.abs(untrained), posinf=0)
        self.risk_factor, self.risk_size = loss.risk_factor, float(loss.risk_factor * size or 1)

    def scaled(self, factor: float) -> Term:
        raise InputError("a network's energy cannot be scaled; scale its times instead")

    def on(self, nodes: Nodes) -> Term:
        return _OnNodes(self, nodes)

    def act_on(self, particles: Particles) -> None:
        raise InputError("langevin needs a GradientFlow; a network's particles come from sgd")


class _OnNodes(Term):
    """Each rank has the unit's values at its own nodes. Where they do not fit in memory, it works
    them out again for each product."""

    is_checked = True

    def __init__(self, term: MeanLoss, nodes: Nodes) -> None:
        self._term, self._points, self._examples = term, nodes.points, term.examples
        self._matrix: Array | None = None
        shape = len(self._examples.labels), len(self._points)
        fits = 8 * shape[0] * nodes.total(np.array(shape[1])) < _SHARE_OF_MEMORY * machine_memory()
        matrix = np.empty(shape) if fits else None
        with nodes.together():
            for rows, columns, values in self._parts():
                if matrix is not None:
                    matrix[rows, columns] = values
        self._matrix, self._seen = matrix, (np.empty(0), np.empty(0))

    def _parts(self) -> Iterator[tuple[slice, slice, Array]]:
        if self._matrix is not None:
            yield slice(None), slice(None), self._matrix
            return
        inputs, values = self._examples.points, self._term.unit.finite_values
        for rows, columns in tiles(len(inputs), len(self._points)):
            yield rows, columns, values(self._points[columns], inputs[rows])

    def _outputs(self, density: Array, nodes: Nodes) -> Array:
        masses, outputs = nodes.weights * density, np.zeros(len(self._examples.labels))
        for rows, columns, values in self._parts():
            outputs[rows] += values @ masses[columns]
        return nodes.total(outputs)

    def _weighed(self, factors: Array) -> Array:
        """Σ_j p_j c_j φ(w, x_j) at each node."""
        factors, sums = self._examples.weights * factors, np.zeros(len(self._points))
        for rows, columns, values in self._parts():
            sums[columns] += factors[rows] @ values
        return sums

    def _current(self, density: Array, nodes: Nodes) -> Array:
        """The outputs, which the solver often wants for one density several times running."""
        if nodes.total(np.array(float(not np.array_equal(density, self._seen[0])))):
            self._seen = density.copy(), self._outputs(density, nodes)
        return self._seen[1]

    def value(self, density: Array, nodes: Nodes) -> float:
        losses = self._term.loss(self._current(density, nodes), self._examples.labels)
        return float(self._examples.weights @ losses)

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        outputs = self._current(density, nodes)
        return self._weighed(self._term.loss.slope(outputs, self._examples.labels))

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        curvatures = self._term.loss.curvature(self._current(density, nodes), self._examples.labels)
        return self._weighed(curvatures * self._outputs(change, nodes))
