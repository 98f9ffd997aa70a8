"""The slowest rates of a steady state, and their modes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, whole_number
from rhoflow.errors import InputError
from rhoflow.model.solution import Solution


@dataclass(frozen=True, eq=False)
class Spectrum:
    rates: Array
    errors: Array
    is_symmetry: np.ndarray
    unstable_modes: int
    mode: Callable[[int], Array]  # the values of one at the mesh's nodes


class HasRates:
    spectrum: Spectrum

    @property
    def rates(self) -> Array:
        """The slowest λ, ascending, for which a small change goes as exp(−λt)."""
        return self.spectrum.rates

    @property
    def rate_errors(self) -> Array:
        return self.spectrum.errors

    @property
    def is_symmetry(self) -> np.ndarray:
        """For each rate, whether it is 0 because its mode only shifts or turns the state."""
        return self.spectrum.is_symmetry

    @property
    def is_stable(self) -> bool:
        return not self.spectrum.unstable_modes

    def mode(self, index: int = 0) -> Array:
        """The change in the density that goes with `rates[index]`, at the nodes of `mesh`.

        The integral of its size is the state's mass. Collective after a solve.
        """
        if whole_number("index", index, at_least=0) >= len(self.rates):
            raise InputError(f"there is no mode {index}: only {len(self.rates)} rates were found")
        return self.spectrum.mode(index)


class AtRest(HasRates, Solution):
    """A solution that does not change. Its diagnostics have a single row, at t = 0."""

    def plot_mode(self, index: int = 0, ax: Any = None, *, plane: Any = "z") -> Any:
        """Draw a mode on Matplotlib axes, new ones by default, and return them."""
        from rhoflow.plotting.steady import plot_mode

        values, title = self.mode(index), f"Mode {index}, rate {self.rates[index]:.4g}"
        return plot_mode(self.density(), values, title, ax, plane)

    def __repr__(self) -> str:
        error = "not estimated" if self.reached is None else f"below {self.reached:.1e}"
        slowest = "".join(
            f", slowest rate {rate:.4g}" for rate in self.rates[~self.is_symmetry][:1]
        )
        return (
            f"<SteadyState on {self.meshes[-1]['nodes']:,} nodes: "
            f"{'stable' if self.is_stable else 'unstable'}{slowest}, "
            f"free_energy {self.diagnostics['free_energy'][0]:.6g}, relative error {error}>"
        )
