"""Functions of position, from a number, a formula, a Python callable or a table."""

import os
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.messages import format_point
from rhoflow.errors import InputError
from rhoflow.fields.callables import from_callable
from rhoflow.fields.formulas import Formula
from rhoflow.fields.tables import TABLE_SUFFIXES
from rhoflow.mesh.readers.dolfinx_objects import is_dolfinx

if TYPE_CHECKING:
    from rhoflow.domains.domain import Domain


@dataclass(frozen=True)
class Field:
    """A function of (n, d) points whose values are checked as they are computed."""

    name: str
    evaluate: Callable[[Array], Any]
    is_density: bool = False

    def __call__(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.asarray(self.evaluate(points))
        if values.dtype.kind == "c":
            raise InputError(f"{self.name} must be real, but returned complex numbers")
        values = values.astype(float)  # a copy, since the formula "x" returns a view of the points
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
        where = format_point(points[index])
        value = "NaN" if np.isnan(values[index]) else f"{values[index]:.6g}"
        raise InputError(f"{self.name} must be {quality}, but is {value} at {where}")


def coordinate_names(dim: int) -> dict[str, int]:
    """The axis of each name: x, y, z, and x1, x2, ... in any dimension."""
    letters = dict(zip("xyz", range(dim), strict=False))
    return letters | {f"x{axis + 1}": axis for axis in range(dim)}


def is_table_path(source: Any) -> bool:
    """Whether `source` names a file of data, as opposed to being a formula."""
    if isinstance(source, str):
        return source.lower().endswith(TABLE_SUFFIXES)
    return isinstance(source, os.PathLike)


def as_field(source: Any, domain: "Domain", name: str, *, is_density: bool = False) -> Field:
    """The one way from whatever a user gives as a function of position to a `Field`.

    For a DOLFINx function, the call is collective.
    """
    return Field(name, _evaluator(source, domain, name, is_density), is_density)


def _evaluator(
    source: Any, domain: "Domain", name: str, is_density: bool
) -> Callable[[Array], Any]:
    if hasattr(source, "as_evaluator"):  # a density
        return source.as_evaluator(domain, name)
    if isinstance(source, Field):
        return source
    if isinstance(source, Real) or (isinstance(source, np.ndarray) and source.ndim == 0):
        return lambda points: source
    if is_table_path(source) or isinstance(source, np.ndarray):
        from rhoflow.fields.table_fields import from_table

        return from_table(source, domain, name, is_density)
    if is_dolfinx(source, "fem", "Function"):
        from rhoflow.fields.table_fields import from_dolfinx_function

        return from_dolfinx_function(source, domain, name, is_density)
    if isinstance(source, str):
        return _from_formula(Formula(source, name), domain.dim)
    if callable(source):
        return from_callable(source, domain.sample(np.random.default_rng(0), domain.dim + 3), name)
    raise InputError(
        f"{name} must be a formula, a function, a table's path or a NumPy array, "
        f"not {reprlib.repr(source)}"
    )


def _from_formula(formula: Formula, dim: int) -> Callable[[Array], Array]:
    axes = coordinate_names(dim)
    formula.require_variables([*axes, "r"])

    def evaluate(points: Array) -> Array:
        variables = {name: points[:, axes[name]] for name in formula.variables - {"r"}}
        if "r" in formula.variables:
            variables["r"] = np.linalg.norm(points, axis=1)
        return formula(**variables)

    return evaluate
