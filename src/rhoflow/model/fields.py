"""Functions of position, from a number, a formula, a Python callable or a table."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rhoflow.errors import InputError
from rhoflow.model.checks import Array
from rhoflow.model.formulas import Formula

if TYPE_CHECKING:
    from rhoflow.model.domain import Domain


@dataclass(frozen=True)
class Field:
    """A function of (n, d) points whose values are checked as they are computed."""

    name: str
    evaluate: Callable[[Array], Any]
    is_density: bool = False

    def __call__(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.asarray(self.evaluate(points), dtype=float)
        if values.ndim == 0:
            values = np.full(len(points), values)
        if values.size != len(points):
            raise InputError(
                f"{self.name} returned shape {values.shape} for {len(points)} points; "
                "it must return one value per point"
            )
        values = values.reshape(-1)
        if not np.isfinite(values).all():
            self._refuse(points, values, np.isfinite(values).argmin(), "finite")
        if self.is_density and len(values) and values.min() < 0:
            # 1 - x**2 - y**2 on the unit circle is negative only by round-off.
            if values.min() < -1e-13 * max(values.max(), 1):
                self._refuse(points, values, values.argmin(), "non-negative")
            values = np.maximum(values, 0)
        return values

    def _refuse(self, points: Array, values: Array, index: np.intp, quality: str) -> None:
        where = ", ".join(f"{coordinate:.6g}" for coordinate in points[index])
        value = "NaN" if np.isnan(values[index]) else f"{values[index]:.6g}"
        raise InputError(f"{self.name} must be {quality}, but is {value} at ({where})")


def coordinate_names(dim: int) -> dict[str, int]:
    """The axis of each name: x, y, z, and x1, x2, ... in any dimension."""
    letters = dict(zip("xyz", range(dim), strict=False))
    return letters | {f"x{axis + 1}": axis for axis in range(dim)}


def required_arguments(function: Callable[..., Any]) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(p.kind in positional and p.default is p.empty for p in parameters)


def as_field(source: Any, domain: "Domain", name: str, *, is_density: bool = False) -> Field:
    """The one way from whatever a user gives as a function of position to a `Field`."""
    return Field(name, _evaluator(source, domain, name), is_density)


def _evaluator(source: Any, domain: "Domain", name: str) -> Callable[[Array], Any]:
    if hasattr(source, "as_evaluator"):  # a density
        return source.as_evaluator(domain, name)
    if isinstance(source, Real):
        return lambda points: source
    if isinstance(source, str):
        return _from_formula(Formula(source, name), domain.dim)
    if callable(source):
        return _from_callable(source, domain.dim, name)
    raise InputError(f"{name} must be a formula, a function or a table, not {source!r}")


def _from_formula(formula: Formula, dim: int) -> Callable[[Array], Array]:
    axes = coordinate_names(dim)
    formula.require_variables([*axes, "r"])

    def evaluate(points: Array) -> Array:
        variables = {name: points[:, axes[name]] for name in formula.variables - {"r"}}
        if "r" in formula.variables:
            variables["r"] = np.linalg.norm(points, axis=1)
        return formula(**variables)

    return evaluate


def _from_callable(function: Callable[..., Any], dim: int, name: str) -> Callable[[Array], Any]:
    """f(x, y) takes an array per axis. f(x) takes x[0], x[1] as in DOLFINx, or x[:, 0], x[:, 1]."""
    count = required_arguments(function)
    if count == 0 or count == dim > 1:
        return lambda points: function(*points.T)
    if count != 1:
        raise InputError(f"{name} takes {count} arguments, but the domain has {dim} dimension(s)")
    probe = np.linspace(0.1, 0.9, dim * (dim + 2)).reshape(dim + 2, dim)
    with np.errstate(all="ignore"):
        try:
            result = np.asarray(function(probe.T))
            if result.size == len(probe) or (result.ndim == 0 and function(probe.T / 2) == result):
                return lambda points: function(points.T)
        except (ValueError, TypeError):
            pass
        try:
            if np.size(function(probe)) == len(probe):
                return function
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(f"{name} must accept NumPy arrays of points: {error}") from error
    raise InputError(f"{name} must take NumPy arrays and return one value per point")
