"""Any two-layer network, and the gradient flow that training it tends to."""

from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Self

import numpy as np

from rhoflow.core.checks import Array, as_points, number, whole_number
from rhoflow.domains.box import Box
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import as_domain
from rhoflow.errors import InputError
from rhoflow.fields.data_sets import as_data_set, as_weighted_data_set
from rhoflow.fields.expressions import Program, with_gradient
from rhoflow.fields.field import Field, as_field, is_table_path
from rhoflow.mesh.meshes import CellMesh
from rhoflow.model.energies import Sum, Term
from rhoflow.model.examples import Examples, Inputs, Teacher
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.losses import Loss
from rhoflow.model.mean_loss import MeanLoss
from rhoflow.model.measures import Cloud, Density
from rhoflow.model.networks import Network
from rhoflow.model.solution import Solution
from rhoflow.model.terms import Entropy, Potential
from rhoflow.model.timed import Coefficient
from rhoflow.model.units import Unit

_PROBED_ROWS = 2000
_WALL_LAYER, _MASS_AT_WALL = 0.01, 1e-4  # shares of the domain's width, and of the mass


class TwoLayerNetwork(Network):
    """f̂(x) = (1/N) Σ φ(w_i, x), fitted to a data set or to a teacher. Nothing is rescaled.

    `sgd` trains it in any dimension, and `solve` follows its mean-field PDE for up to three
    parameters a unit. `network + term` is the network with that term added to its free energy.

    Parameters
    ----------
    domain
        Where the parameters w lie: it has an axis for each.
    unit
        φ, as a formula in the parameters w1, w2, … and the inputs x1, x2, …, or as a function
        `unit(w, x)` of w[0], w[1], … and x[0], x[1], …. The names "relu", "tanh" and "sigmoid" give
        w1 σ(w2 x1 + w3 x2 + …), with a bias if the domain has one axis more.
    data
        A pair (X, y), an array of x…, y rows, or the path of a table.
    weights
        A weight for each row of `data`, or the name of the table's column that holds them.
    teacher
        In place of `data`: a formula or a function of the inputs, or a `Cloud` of the parameters
        of another network with the same unit.
    inputs
        The law of a teacher's inputs: a `Gaussian`, a `Sphere`, or a domain.
    quadrature
        About how many inputs stand for that law in the risk. `solve` takes more if its
        tolerance needs them.
    loss
        "squared", "logistic", or a formula or a function of the output z and the label y that is
        convex in z.
    tau
        The temperature.
    penalty
        V, as a function of position in the domain, such as "0.01*r**2".
    birth_death
        The rate α at which badly placed neurons are replaced by copies of well placed ones.

    Examples
    --------
    >>> data = [-1, -0.5, 0.5, 1], [-1, -1, 1, 1]
    >>> net = rf.TwoLayerNetwork(rf.Box([(-3, 3)] * 2), "w1*tanh(w2*x1)", data, loss="logistic")
    >>> runs = rf.sgd(net, rf.Gaussian(0, 0.5), save=[5], neurons=100, step=0.01, batch=2)
    >>> (runs.predict([-0.7, 0.7]) > 0).tolist()
    [False, True]
    """

    def __init__(
        self,
        domain: Domain,
        unit: Any,
        data: Any = None,
        *,
        weights: Any = None,
        teacher: Any = None,
        inputs: Any = None,
        quadrature: int | None = None,
        loss: Any = "squared",
        tau: float = 0.0,
        penalty: Any = 0,
        birth_death: Any = 0.0,
    ) -> None:
        self.domain, self.tau = as_domain(domain), number("tau", tau, at_least=0)
        if (data is None) == (teacher is None):
            raise InputError("a TwoLayerNetwork needs either data, or a teacher and its inputs")
        if isinstance(penalty, Real):
            if penalty:
                raise InputError(
                    f"penalty = {penalty} is a constant, which moves nothing; for weight decay, "
                    f'write "{penalty}*r**2/2"'
                )
            penalty = None
        self.birth_death = Coefficient("birth_death", birth_death, at_least=0)
        self.options = {"birth_death": birth_death} if birth_death else {}
        self.sources = {
            "unit": unit, "data": data, "weights": weights, "teacher": teacher, "inputs": inputs,
            "quadrature": quadrature, "loss": loss, "penalty": penalty,
        }  # fmt: skip
        if data is None:
            if weights is not None:
                raise InputError("weights go with data, not with a teacher")
            law = Inputs(inputs)
            count = law.usual_count if quadrature is None else quadrature
            self.quadrature = whole_number("quadrature", count, at_least=1)
            points, _ = law.rule(self.quadrature)
            self.unit = self._checked_unit(unit, points)
            self.examples = Teacher(self._teacher(teacher, points), law).examples(self.quadrature)
        else:
            if inputs is not None or quadrature is not None:
                raise InputError("inputs and quadrature go with a teacher, not with data")
            self.examples = Examples(*as_weighted_data_set("data", data, weights))
            self.unit = self._checked_unit(unit, self.examples.points)
        self.loss = Loss(loss, self.examples.labels)
        self._penalty = [] if penalty is None else [as_field(penalty, self.domain, "penalty")]
        for field in self._penalty:
            field(self._probes)

    @cached_property
    def _probes(self) -> Array:
        return self.domain.sample(np.random.default_rng(0), 64)

    def _checked_unit(self, source: Any, points: Array) -> Unit:
        generator, count = np.random.default_rng(0), self.domain.dim + points.shape[1] + 3
        unit = Unit(source, self.domain.sample(generator, count), generator.choice(points, count))
        # Random points miss poles, which mostly lie where a parameter is 0, or on a wall.
        special = self._probes.copy()
        rows, axes = np.arange(len(special)), generator.integers(self.domain.dim, size=len(special))
        special[rows, axes] = np.c_[self.domain.bounds, np.zeros(self.domain.dim)][axes, rows % 3]
        special, inputs = (
            special[self.domain.contains(special)],
            points[:: 1 + len(points) // _PROBED_ROWS],
        )
        has_pole = np.isinf(unit.values(special, inputs)).any(axis=0)  # a lone 0/0 does no harm
        unit.finite_values(np.concatenate([self._probes, special[has_pole]]), inputs)
        return unit

    def _teacher(self, source: Any, points: Array) -> Field:
        if isinstance(source, Cloud):
            self._require_parameters("the teacher", source.dim)
            return Field("teacher", lambda at: self.unit.outputs(source.points, source.weights, at))
        bounds = np.column_stack([points.min(axis=0), points.max(axis=0)])
        return as_field(source, Box(bounds + 1e-9 * np.array([-1, 1])), "teacher")

    def _require_parameters(self, name: str, count: int) -> None:
        if count != self.domain.dim:
            raise InputError(f"{name} has {count} parameter(s) a unit, not {self.domain.dim}")

    def with_quadrature(self, count: int) -> Self:
        if not self.examples.teacher:
            return self
        network = self + Sum(())  # a copy, without what was worked out from the old rule
        network.quadrature, network.examples = count, self.examples.teacher.examples(count)
        network.sources = self.sources | {"quadrature": count}
        return network

    def _described(self) -> str:
        rows = "a teacher" if self.examples.teacher else f"{len(self.examples.labels):,} rows"
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return (
            f"TwoLayerNetwork({self.domain!r}, unit={self.unit.source!r}, {rows}, "
            f"loss={self.loss.source!r}, tau={self.tau}{options})"
        )

    def stored(self) -> dict[str, Any]:
        given = {name: source for name, source in self.sources.items() if source is not None}
        if self.examples.teacher is None and not is_table_path(given["data"]):
            given["data"] = np.column_stack([self.examples.points, self.examples.labels])
        if "weights" in given and not (
            isinstance(given["weights"], str) and is_table_path(given["data"])
        ):
            given["weights"] = self.examples.weights.tolist()
        return given | {"tau": self.tau} | self.options

    @cached_property
    def added_terms(self) -> list[Term]:
        return [term.in_domain(self.domain) for term in self.added.terms]

    @property
    def potentials(self) -> list[Field]:
        return self._penalty + [field for term in self.added_terms for field in term.potentials]

    @cached_property
    def penalty_gradient(self) -> Program | None:
        """∇V by axis, if V is one formula."""
        of_symbols = self._penalty[0].of_symbols if self._penalty else None
        if not of_symbols or self.added.terms:
            return None
        return Program(with_gradient(of_symbols, self.domain.dim)[1:])

    @property
    def has_pde(self) -> bool:
        return self.domain.dim <= 3

    @cached_property
    def flow(self) -> GradientFlow:
        if not self.has_pde:
            raise InputError(
                f"the PDE is for up to 3 parameters a unit, and this unit has {self.domain.dim}; "
                "use sgd"
            )
        energy = MeanLoss(self.unit, self.examples, self.loss, self.domain) + Entropy(self.tau)
        return GradientFlow(
            self.domain, sum(map(Potential, self._penalty), energy) + self.added, **self.options
        )

    def start(self, density: Any, mass: float | None = None) -> Start:
        self._require_unit_mass(mass)
        return GradientFlow(self.domain, Entropy(self.tau) + self.added).start(density, 1.0)

    def predict(self, points: Any, neurons: Any) -> Array:
        """The output at (n, d) inputs, for an array of neurons, a `Cloud` or a `Density`."""
        if isinstance(neurons, Density):
            neurons = Cloud(neurons.points, neurons.mesh.nodal_volumes * neurons.values)
        elif not isinstance(neurons, Cloud):
            neurons = Cloud(as_points("neurons", neurons, self.domain.dim))
        self._require_parameters("neurons", neurons.dim)
        points = as_points("points", points, self.unit.input_size)
        return self.unit.outputs(neurons.points, neurons.weights, points)

    def risk(self, neurons: Any, data: Any = None) -> float:
        """The mean loss or, for the squared loss, the mean square error, which is twice that.

        `neurons` are as for `predict`. It is taken over `data`, by default the training data.
        """
        points, labels, weights = self.examples.points, self.examples.labels, None
        if data is None:
            weights = self.examples.weights
        else:
            points, labels = as_data_set("data", data, self.unit.input_size)
            self.loss.require_labels("data", labels)
        losses = self.loss(self.predict(points, neurons), labels)
        return float(self.loss.risk_factor * np.average(losses, weights=weights))

    def fingerprints(self) -> dict[str, Array]:
        """Numbers that change with each part of the network."""
        examples = self.examples
        outputs = np.linspace(-1, 1, len(examples.labels))
        return {
            "teacher" if examples.teacher else "data": np.column_stack(
                [examples.points, examples.labels, examples.weights]
            ),
            "unit": self.unit.values(self._probes, examples.points[:64]),
            "loss": np.nan_to_num(self.loss(outputs, examples.labels)),
            "penalty": np.array([field(self._probes) for field in self.potentials]),
        }

    def notes_after(self, solution: Solution) -> list[str]:
        notes: list[str] = []
        if not self.domain.is_convex:
            return notes

        @lru_cache(maxsize=1)
        def volumes(mesh: CellMesh) -> Array:
            depths = self.domain.depth(mesh.points) / self.domain.extents.min()
            return mesh.nodal_volumes * (depths <= _WALL_LAYER)

        densities = map(solution.density, solution.times)
        shares = np.array([volumes(each.mesh) @ each.values for each in densities])
        if (is_there := shares > _MASS_AT_WALL).any():
            notes.append(
                f"Mass has reached the domain's wall by t = {solution.times[is_there.argmax()]:g}: "
                f"up to {100 * shares.max():.2g}% lies beside it. If the domain stands for the "
                "whole space, enlarge it."
            )
        return notes
