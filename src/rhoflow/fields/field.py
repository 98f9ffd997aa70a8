"""Functions of position, from a number, a formula, a Python callable, a table or an image."""

import os
import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.messages import format_point
from rhoflow.errors import InputError
from rhoflow.fields import unseen
from rhoflow.fields.callables import from_callable
from rhoflow.fields.formulas import Formula
from rhoflow.fields.pixels import IMAGE_SUFFIXES
from rhoflow.fields.tables import TABLE_SUFFIXES, has_names
from rhoflow.fields.unseen import Unseen, nothing
from rhoflow.mesh.readers.dolfinx_objects import is_dolfinx

if TYPE_CHECKING:
    from rhoflow.domains.domain import Domain

_FILE_NAME = re.compile(r"[^*+^<>]*\.(?!pi$)[a-z]{2}\w*", re.I)  # np.pi is a formula


@dataclass(frozen=True)
class Field:
    """A function of (n, d) points whose values are checked as they are computed.

    For data, `spacing` is the distance between them along each axis: a pixel, a grid's smallest
    step, or the mean for scattered rows and nodes. Formulas and callables have none. Data on a
    grid also have `knots` along each axis, between which they are linear. A formula can be applied
    to an array of symbols for the coordinates, by `of_symbols`.
    """

    name: str
    evaluate: Callable[[Array], Any]
    is_density: bool = False
    spacing: Array | None = field(default=None, compare=False)
    unseen: Unseen = field(default=nothing, compare=False)
    knots: list[Array] | None = field(default=None, compare=False)
    of_symbols: Callable[[np.ndarray], Any] | None = field(default=None, compare=False)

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

    def scaled(self, factor: float) -> "Field":
        of_symbols = self.of_symbols
        return replace(
            self,
            of_symbols=of_symbols and (lambda x: factor * of_symbols(x)),
            evaluate=lambda points: factor * self(points),
            unseen=lambda points: abs(factor) * self.unseen(points),
        )

    def _refuse(self, points: Array, values: Array, index: np.intp, quality: str) -> None:
        where = format_point(points[index])
        value = "NaN" if np.isnan(values[index]) else f"{values[index]:.6g}"
        raise InputError(f"{self.name} must be {quality}, but is {value} at {where}")


def coordinate_names(dim: int) -> dict[str, int]:
    """The axis of each name: x, y, z, and x1, x2, ... in any dimension."""
    letters = dict(zip("xyz", range(dim), strict=False))
    return letters | {f"x{axis + 1}": axis for axis in range(dim)}


def is_table_path(source: Any) -> bool:
    """Whether `source` names a table or an image, as opposed to being a formula."""
    if isinstance(source, str):
        return source.lower().endswith(TABLE_SUFFIXES + IMAGE_SUFFIXES)
    return isinstance(source, os.PathLike)


def as_field(source: Any, domain: "Domain", name: str, *, is_density: bool = False) -> Field:
    """The one way from whatever a user gives as a function of position to a `Field`.

    For a DOLFINx function, the call is collective.
    """
    given = _as_given(source, domain, name, is_density)
    if not domain.periods:
        return given
    wrap = domain.periods.wrap

    def hidden(points: Array) -> Array:
        middles = points.mean(axis=1, keepdims=True)
        return given.unseen(points + (wrap(middles) - middles))

    return replace(given, evaluate=lambda points: given.evaluate(wrap(points)), unseen=hidden)


def _as_given(source: Any, domain: "Domain", name: str, is_density: bool) -> Field:
    if isinstance(source, Field):
        return replace(source, name=name, evaluate=source, is_density=is_density)
    is_array = isinstance(source, np.ndarray) and source.ndim > 0
    is_data = is_array or is_table_path(source) or has_names(source)
    if is_data or is_dolfinx(source, "fem", "Function"):
        # SciPy's interpolators are slow to load, and formulas do not need them.
        from rhoflow.fields.interpolation import from_data, from_dolfinx_function

        read = from_data if is_data else from_dolfinx_function
        evaluate, *details = read(source, domain, name, is_density)
        return Field(name, evaluate, is_density, *details)  # type: ignore[arg-type]
    if isinstance(source, str | Formula):
        return _from_formula(source, domain, name, is_density)
    evaluate, hidden = _evaluator(source, domain, name)
    return Field(name, evaluate, is_density, unseen=hidden)


def _evaluator(source: Any, domain: "Domain", name: str) -> tuple[Callable[[Array], Any], Unseen]:
    if hasattr(source, "as_evaluator"):  # a density
        return source.as_evaluator(domain, name), source.as_unseen(domain)
    if isinstance(source, Real | np.ndarray):
        return lambda points: source, nothing
    if callable(source):
        probes = domain.sample(np.random.default_rng(0), domain.dim + 3)
        return from_callable(source, probes, name), unseen.in_function(domain.extents)
    raise InputError(
        f"{name} must be a formula, a function, the path of a table or an image, a NumPy array, "
        f"or a data frame with headings, not {reprlib.repr(source)}"
    )


def _from_formula(source: str | Formula, domain: "Domain", name: str, is_density: bool) -> Field:
    if isinstance(source, str) and _FILE_NAME.fullmatch(source):
        raise InputError(
            f"{name}: {source} is not a kind of file that rhoflow reads; save a table as "
            f"{', '.join(TABLE_SUFFIXES)}, or an image as .png or .tif"
        )
    formula = Formula(source, name) if isinstance(source, str) else source
    axes = coordinate_names(domain.dim)
    formula.require_variables([*axes, "r"])

    def evaluate(points: Array) -> Array:
        variables = {name: points[:, axes[name]] for name in formula.variables - {"r"}}
        if "r" in formula.variables:
            variables["r"] = np.linalg.norm(points, axis=1)
        return formula(**variables)

    def of_symbols(x: np.ndarray) -> Any:
        return formula.of_symbols({name: x[k] for name, k in axes.items()} | {"r": np.sqrt(x @ x)})

    hidden = unseen.in_formula(formula, axes, domain.bounds)
    return Field(name, evaluate, is_density, unseen=hidden, of_symbols=of_symbols)
