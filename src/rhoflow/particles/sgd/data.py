"""Finite data sets, and the mass that a network needs to fit one."""

import os
from typing import Any, NamedTuple

import numpy as np

from rhoflow.core.checks import Array, as_points, finite_array
from rhoflow.core.logs import READINGS
from rhoflow.core.messages import prefixing_input_errors
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.columns import function_columns
from rhoflow.fields.tables import as_table, has_names, read_table
from rhoflow.particles.sampling.starts import Source


class DataSet(NamedTuple):
    points: Array
    labels: Array


def as_data_set(name: str, data: Any, dim: int) -> DataSet:
    """From a pair (X, y), an array of x…, y rows, or a table with a label in each row."""
    is_path = isinstance(data, str | os.PathLike)
    if is_path or has_names(data):
        with prefixing_input_errors(f"{name}: table {data}" if is_path else name):
            table = read_table(data) if is_path else as_table(data)
            columns = function_columns(table, dim, ["y", "label", "target"])
        if is_path:
            READINGS.info("Read %s as the %s: %s.", data, name, columns)
        data = columns.points, columns.values
    if isinstance(data, tuple | list) and len(data) == 2 and not _are_two_rows(data):
        points = as_points(f"X of {name}", data[0], dim)
        labels = finite_array(f"y of {name}", data[1])
        if labels.shape not in ((len(points),), (len(points), 1)):
            raise InputError(f"{name} has {len(points)} points, but y has shape {labels.shape}")
    else:
        rows = finite_array(name, data)
        if rows.ndim != 2 or rows.shape[1] != dim + 1:
            raise InputError(
                f"{name} must have {dim + 1} columns ({dim} for x, then y) or be a pair (X, y); "
                f"it has shape {rows.shape}"
            )
        points, labels = rows[:, :-1], rows[:, -1]
    if not len(points):
        raise InputError(f"{name} is empty")
    return DataSet(points.copy(order="C"), labels.flatten())


def _are_two_rows(data: tuple | list) -> bool:
    """A tuple is always a pair; a list is one unless it reads as two rows of plain numbers."""
    return isinstance(data, list) and all(
        isinstance(row, list | tuple) and all(isinstance(x, int | float) for x in row)
        for row in data
    )


def require_inside(data: DataSet, domain: Domain) -> None:
    # Rounding in a file may carry a point on the wall just past it.
    outside = domain.depth(data.points) < -1e-3 * domain.extents.min()
    if outside.any():
        raise InputError(
            f"data has {outside.sum():,} point(s) outside the domain, the first at "
            f"{data.points[outside.argmax()].tolist()}; enlarge the domain or rescale the data"
        )


def fitting_mass(data: DataSet, domain: Domain, delta: float, start: Source) -> float:
    """The mass, in the labels' units, with which a network can take the labels' values.

    That is the integral of the labels' function, however the inputs are spread, so each place
    counts with the label nearest to it. Neurons further than `delta` from every input never move
    or contribute, so the integral is over the other places, and their neurons must supply it all.
    """
    from scipy.spatial import KDTree

    points, groups = np.unique(data.points, axis=0, return_inverse=True)
    labels = np.bincount(groups.ravel(), data.labels) / np.bincount(groups.ravel())
    generator, tree = np.random.default_rng(0), KDTree(points)
    count = 2**16 if domain.dim <= 6 else 2**12  # a search slows steeply with the dimension
    near_places, near_neurons = (
        rows[rows < len(points)]
        for probes in (domain.sample(generator, count), start.draw(generator, count))
        for rows in [tree.query(probes, distance_upper_bound=delta)[1]]
    )
    # One more probe of each kind keeps the ratio defined where inputs are too sparse to be met.
    values = np.append(labels[near_places], labels.mean())
    if values.mean() <= 1e-9 * np.abs(values).mean():
        raise InputError(
            f"the labels of data must have a positive mean over the domain, not "
            f"{values.mean():.3g}, since the network has mass 1; add a constant to them"
        )
    return float(domain.measure * values.sum() / (len(near_neurons) + 1))
