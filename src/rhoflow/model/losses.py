"""The loss ℓ(z, y) of a network's output z against a label y."""

from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.fields.callables import from_callable
from rhoflow.fields.expressions import Graph, Program, traced
from rhoflow.fields.formulas import Formula

READY = {"squared": "(z - y)**2/2", "logistic": "softplus(-y*z)"}
OUTPUT, LABEL = ("z", 0), ("y", 0)
_NUDGE = 1e-5


class Loss:
    """`source` is a ready loss's name, a formula in z and y, or a function of them.

    `slope_program` gives ∂ℓ/∂z. It is None for a function that cannot be applied to symbols.
    """

    def __init__(self, source: Any, labels: Array) -> None:
        self.source = source
        self.risk_factor = 2.0 if source == "squared" else 1.0  # so that it is the mean square
        self.require_labels("data", labels)
        labels = np.quantile(labels, np.linspace(0, 1, 9), method="nearest")[:, None]
        outputs = np.linspace(-2, 2, 41) * max(np.abs(labels).max(), 1)
        graph = Graph()
        z, y = graph.variable(OUTPUT), graph.variable(LABEL)
        if isinstance(source, str):
            formula = Formula(READY.get(source, source), "loss")
            if formula.variables - {"z", "y"} or "z" not in formula.variables:
                raise InputError(
                    f"loss must be {', '.join(READY)}, or a formula in the output z and the label "
                    f"y, not {source[:70]!r}"
                )
            result = formula.of_symbols({"z": z, "y": y})
        elif callable(source):
            probes = np.column_stack([outputs[18:23] + 0.01, labels[::2]])
            self._function = from_callable(source, probes, "loss(z, y)")
            named = {OUTPUT: probes[:, 0], LABEL: probes[:, 1]}
            result = traced(source, (z, y), named, np.ravel(self._function(probes)))
        else:
            raise InputError(f"loss must be a name, a formula or a function, not {source!r}")
        self.slope_program: Program | None = None
        if result is not None:
            self._value = Program([result := graph.symbol(result)])
            self.slope_program = Program([graph.gradient(result, "z").get(OUTPUT, graph.symbol(0))])
        self._require_convex(*np.broadcast_arrays(outputs, labels))

    def require_labels(self, name: str, labels: Array) -> None:
        if self.source == "logistic" and (wrong := np.abs(labels) != 1).any():
            raise InputError(
                f"the logistic loss needs labels of -1 or +1, but {name} has the label "
                f"{labels[wrong.argmax()]:g}; for labels of 0 and 1, give 2*y - 1"
            )

    def _require_convex(self, outputs: Array, labels: Array) -> None:
        values = self(outputs, labels)
        if not np.isfinite(values).any(axis=1).all():
            label = labels[np.isfinite(values).any(axis=1).argmin(), 0]
            raise InputError(f"loss is not finite for the label {label:g}")
        with np.errstate(all="ignore"):
            is_bent = np.diff(values, 2) < -1e-9 * (np.abs(values[:, 1:-1]) + 1)
        if is_bent.any():
            z, y = (array[:, 1:-1][is_bent][0] for array in (outputs, labels))
            raise InputError(f"loss must be convex in z, but is not at z = {z:.3g}, y = {y:.3g}")

    def __call__(self, outputs: Array, labels: Array) -> Array:
        if self.slope_program:
            return self._value({OUTPUT: outputs, LABEL: labels})[0] + np.zeros(outputs.shape)
        with np.errstate(all="ignore"):
            values = self._function(np.column_stack([outputs.ravel(), labels.ravel()]))
        return np.reshape(values, outputs.shape).astype(float)

    def slope(self, outputs: Array, labels: Array) -> Array:
        if self.slope_program:
            return self.slope_program({OUTPUT: outputs, LABEL: labels})[0] + np.zeros(outputs.shape)
        return _difference(self, outputs, labels)

    def curvature(self, outputs: Array, labels: Array) -> Array:
        return _difference(self.slope, outputs, labels).clip(0)


def _difference(function: Any, outputs: Array, labels: Array) -> Array:
    nudge = _NUDGE * (np.abs(outputs) + (np.abs(labels).max() or 1))
    return (function(outputs + nudge, labels) - function(outputs - nudge, labels)) / (2 * nudge)
