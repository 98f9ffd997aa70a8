"""A different reparametrisation for each weight."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from rhoflow.errors import InputError
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array


class PerCoordinate(Reparametrisation):
    """A different reparametrisation for each weight.

    Parameters
    ----------
    parts
        One reparametrisation for each column of A.

    Examples
    --------
    >>> rf.linear.PerCoordinate([rf.linear.Identity(), rf.linear.Hadamard(2)])([3, 3])
    array([3., 9.])
    """

    def __init__(self, parts: Iterable[Reparametrisation]) -> None:
        listed = list(parts) if isinstance(parts, Iterable) else []
        if not listed or not all(
            isinstance(part, Reparametrisation) and not isinstance(part, PerCoordinate)
            for part in listed
        ):
            raise InputError(
                "PerCoordinate needs a flat list of reparametrisations, one per weight"
            )
        columns = defaultdict(list)
        for column, part in enumerate(listed):
            columns[part].append(column)
        self._groups = [(part, np.array(indices)) for part, indices in columns.items()]
        self._bounds = np.array([part.bounds for part in listed]).T
        self._size = len(listed)
        self.factors = max(part.factors for part in columns)

    def __repr__(self) -> str:
        counts = [f"{len(columns)} × {part}" for part, columns in self._groups[:4]]
        return f"PerCoordinate({', '.join(counts)}{', …' * (len(self._groups) > 4)})"

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self._bounds[0], self._bounds[1]

    def __call__(self, parameters: Array) -> Array:
        return self._apply("__call__", parameters, takes=self.factors)

    def derivative(self, parameters: Array) -> Array:
        return self._apply("derivative", parameters, takes=self.factors, gives=self.factors)

    def inverse(self, weights: Array) -> Array:
        return self._apply("inverse", weights, gives=self.factors)

    def mobility(self, weights: Array) -> Array:
        return self._apply("mobility", weights)

    def h(self, weights: Array) -> Array:
        return self._apply("h", weights)

    def h_inverse(self, dual: Array) -> Array:
        return self._apply("h_inverse", dual)

    def H(self, weights: Array) -> Array:
        return self._apply("H", weights)

    def _apply(self, method: str, values: Array, takes: int = 1, gives: int = 1) -> Array:
        """Among parts with two parameters per weight, a part with one repeats it in both rows."""
        values = values + np.zeros(self._size)
        shape = values.shape[takes > 1 :]
        result = np.empty((gives, *shape) if gives > 1 else shape)
        for part, columns in self._groups:
            own = values[0] if part.factors < takes else values
            result[..., columns] = getattr(part, method)(own[..., columns])
        return result
