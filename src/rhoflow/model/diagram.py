"""Steady states along a parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, whole_number
from rhoflow.errors import InputError

_LABELS = ("branch", "parameter", "kind", "stable", "unstable_modes")


@dataclass(repr=False, eq=False)
class Diagram:
    """`table` maps each column of branches.csv to its values, with a row for each steady state."""

    problem: Any  # at the first value; None once stored
    table: dict[str, Array]
    name: str  # of the parameter
    nodes: int
    reached: float | None  # the tolerance that the error estimates meet, if there are any
    notes: list[str]
    _density: Callable[[int], Any]
    comm: Any = None  # the ranks that computed it

    def _met(self, kind: str) -> list[int]:
        """The rows of that kind, but only the first of any at the same value."""
        values = self.table["parameter"]
        rows: list[int] = []
        slack = np.fmax(self.table["parameter_error"], 1e-5 * np.ptp(values))
        for row in np.flatnonzero(self.table["kind"] == kind).tolist():
            if (np.abs(values[rows] - values[row]) > slack[row]).all():
                rows.append(row)
        return rows

    @property
    def bifurcations(self) -> list[float]:
        """The parameter's values at which branches meet, in the order in which they were found."""
        return self.table["parameter"][self._met("bifurcation")].tolist()

    @property
    def bifurcation_errors(self) -> list[float]:
        return self.table["parameter_error"][self._met("bifurcation")].tolist()

    @property
    def folds(self) -> list[float]:
        """The parameter's values at which a branch turns back."""
        return self.table["parameter"][self._met("fold")].tolist()

    @property
    def fold_errors(self) -> list[float]:
        return self.table["parameter_error"][self._met("fold")].tolist()

    def density(self, row: int) -> Any:
        """The `Density` of a row of the table, or a dict of them for a system. Collective."""
        if whole_number("row", row) >= len(self.table["parameter"]):
            raise InputError(f"there is no row {row}: the table has {len(self.table['parameter'])}")
        return self._density(int(row))

    @property
    def quantities(self) -> list[str]:
        """The columns worth drawing, those that tell branches apart first."""
        species = [
            name.removesuffix("variance") for name in self.table if name.endswith("variance")
        ]
        each = zip_longest(*map(self._quantities, species))
        return [name for names in each for name in names if name]

    def _quantities(self, prefix: str) -> list[str]:
        table = {name.removeprefix(prefix): column for name, column in self.table.items()}
        spread = np.sqrt(table["variance"].max())
        orders = [name for name in table if name[:-1] == "order_"]
        means = [f"mean_{axis}" for axis in "xyz" if f"order_{axis}" not in table]
        means = [name for name in means if name in table and np.ptp(table[name]) > 1e-2 * spread]
        names = [*orders, *means, *["risk"] * ("risk" in table), "variance", "free_energy"]
        return [prefix + name for name in names]

    def plot(self, ax: Any = None, show: str | None = None) -> Any:
        """Draw a column against the parameter: solid where stable, and dashed where not."""
        from rhoflow.plotting.steady import plot_diagram

        choices = [
            name for name in self.table if name not in _LABELS and not name.endswith("_error")
        ]
        if show is not None and show not in choices:
            raise InputError(f"show must be one of {', '.join(choices)}, not {show!r}")
        kinds = self.table["kind"]
        marks = {kind: np.flatnonzero(kinds == kind).tolist() for kind in ("bifurcation", "fold")}
        return plot_diagram(self.table, show or self.quantities[0], self.name, marks, ax)

    def __repr__(self) -> str:
        found = [
            f"{kind} at {self.name} = {', '.join(f'{value:.6g}' for value in values)}"
            for kind, values in (("bifurcations", self.bifurcations), ("folds", self.folds))
            if values
        ]
        count = int(self.table["branch"].max()) + 1
        return (
            f"<Diagram of {len(self.table['branch']):,} states on {count} "
            f"branch{'es' * (count > 1)}: {'; '.join(found) or 'no bifurcation or fold'}>"
        )
