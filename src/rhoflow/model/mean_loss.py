"""The loss of a two-layer network, as a term of the free energy."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.limits import machine_memory
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.model.energies import Nodes, Particles, Term
from rhoflow.model.examples import Examples
from rhoflow.model.losses import Loss
from rhoflow.model.units import Unit, tiles

_SHARE_OF_MEMORY = 0.2  # that all ranks may fill with the unit's values
_SKETCH, _MOST_RANK, _RANK_ERROR = 32, 256, 1e-11


class MeanLoss(Term):
    """Σ_j p_j ℓ(f̂(x_j), y_j), with f̂(x) = ∫φ(w, x) ρ(w) dw."""

    is_checked = True

    def __init__(self, unit: Unit, examples: Examples, loss: Loss, domain: Domain) -> None:
        self.nudges = 1e-3 * domain.extents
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
    """Each rank has the unit's values at its own nodes, as a product of two thin matrices if
    they have a low rank. Where they do not fit in memory, it works them out again for each use."""

    is_checked = True

    def __init__(self, term: MeanLoss, nodes: Nodes) -> None:
        self._term, self._nodes, self._examples = term, nodes, term.examples
        self._seen = np.empty(0), np.empty(0)
        self._factors: list[Array] = []
        shape = len(self._examples.labels), len(nodes.points)
        fits = 8 * shape[0] * nodes.total(np.array(shape[1])) < _SHARE_OF_MEMORY * machine_memory()
        matrix, self._steepness = np.empty(shape if fits else 0), np.zeros(shape[1])
        with nodes.together():
            for rows, columns in tiles(*shape):
                values = term.unit.finite_values(nodes.points[columns], term.examples.points[rows])
                self._steepness[columns] += self._squared_slopes(rows, columns, values)
                if fits:
                    matrix[rows, columns] = values
        self._factors = _factors(matrix) if fits else []

    def _squared_slopes(self, rows: slice, columns: slice, values: Array) -> Array:
        """Σ_j p_j |∇φ(w, x_j)|², by differences that are wide enough to notice a jump."""
        points, inputs = self._nodes.points[columns], self._examples.points[rows]
        squares = np.zeros(len(points))
        for nudge in np.diag(self._term.nudges):
            rises = self._term.unit.values(points + nudge, inputs) - values
            squares += self._examples.weights[rows] @ (rises * rises) / (nudge @ nudge)
        return np.nan_to_num(squares, posinf=0)  # beyond a wall, the unit need not be defined

    def _outputs(self, density: Array, nodes: Nodes) -> Array:
        masses = nodes.weights * density
        if self._factors:
            return nodes.total(np.linalg.multi_dot([*self._factors, masses]))
        return nodes.total(self._term.unit.outputs(nodes.points, masses, self._examples.points))

    def _weighed(self, factors: Array) -> Array:
        """Σ_j p_j c_j φ(w, x_j) at each node."""
        factors = self._examples.weights * factors
        if self._factors:
            sums = np.linalg.multi_dot([factors, *self._factors])
        else:
            sums = self._term.unit.sums(self._nodes.points, self._examples.points, factors)
        self._nodes.complete(sums)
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

    def stiffness(self, mass: float) -> float | None:
        """The sum of all the rates, at the density that was last met."""
        density, outputs = self._seen
        if not len(outputs):
            return None
        curvature = self._term.loss.curvature(outputs, self._examples.labels).max()
        return 2 * float(curvature) * self._nodes.integrate(self._steepness * density)


def _factors(matrix: Array) -> list[Array]:
    """Two thin matrices whose product it is, found by random sketches, or else itself."""
    generator, basis = np.random.default_rng(0), np.empty((len(matrix), 0))
    while basis.shape[1] + _SKETCH <= min(min(matrix.shape) / 3, _MOST_RANK):
        sketch = matrix @ generator.standard_normal((matrix.shape[1], _SKETCH))
        if np.abs(sketch - basis @ (basis.T @ sketch)).max() <= _RANK_ERROR * np.abs(sketch).max():
            return [basis, basis.T @ matrix]
        basis = np.linalg.qr(np.hstack([basis, sketch]))[0]
    return [matrix]
