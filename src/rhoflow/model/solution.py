"""The result of solving a gradient flow."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rhoflow.core.checks import Array, time_index
from rhoflow.mesh.meshes import CellMesh
from rhoflow.model.measures import Density

MAX_DEGREE = 12  # of the elements
METHODS = ("auto", "explicit", "implicit")  # of time stepping
_INHERITED = [f"{name}_error" for name in ("density", "variance", "mean_x", "mean_y", "mean_z")]


@dataclass(repr=False, eq=False)
class Solution(ABC):
    """A solved flow, as `solve` returns it and as `load` gives it under the name `pde`.

    Parameters
    ----------
    problem : GradientFlow or network
        What was solved.
    diagnostics : dict
        For each column of diagnostics.csv, its values at t = 0 and at the saved times.
    meshes : list of dict
        A record for each time that the flow was solved, the last being that of the densities: the
        mesh's size and degree, counts of steps, the worst of the checks on any step, and the
        diagnostics.
    extrapolated : dict
        For each column, which of its values are Richardson's limits over the meshes.
    reached : float or None
        The tolerance that the error estimates meet, if there are any.
    notes : list of str
        What you should know about the result, in sentences.

    Examples
    --------
    >>> pde = rf.solve(rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(1)), "1 + x", save=[0.5])
    >>> pde.times.tolist(), round(pde.density(t=0.5).mass, 6), pde.reached < 1e-3
    ([0.0, 0.5], 1.5, True)
    """

    problem: Any
    diagnostics: dict[str, Array]
    meshes: list[dict[str, Any]]
    extrapolated: dict[str, list[bool]]
    reached: float | None
    notes: list[str]

    @property
    def times(self) -> Array:
        return self.diagnostics["t"]

    @property
    def mesh(self) -> CellMesh:
        """That of the last saved time."""
        return self.mesh_at()

    def mesh_at(self, t: float | None = None) -> CellMesh:
        """The mesh of `density(t)`. Each saved time may have its own. Not collective."""
        return self._mesh(time_index(self.times, t))

    @abstractmethod
    def _mesh(self, index: int) -> CellMesh: ...

    @abstractmethod
    def _values(self, index: int) -> Array: ...

    @abstractmethod
    def _coarser_density(self, index: int) -> Callable[[], Density] | None:
        """What gives the density of the mesh before, on any one rank and at any later moment."""

    def density(self, t: float | None = None) -> Density:
        """The whole density at a saved time, the last by default. Collective after a solve."""
        index = time_index(self.times, t)
        known = {name: row[index] for name, row in self.diagnostics.items() if name in _INHERITED}
        errors = {name: float(error) for name, error in known.items() if error >= 0}
        factor = self.meshes[-1].get("error_per_gap")
        coarser = self._coarser_density(index) if factor else None
        density = Density.on_mesh(
            self._mesh(index), self._values(index), errors, coarser, coarser and factor
        )
        density.inherited_error = self.meshes[-1].get("inherited_w2_error", 0.0)
        return density

    def plot(
        self,
        ax: Any = None,
        show: str = "density",
        *,
        t: float | None = None,
        plane: Any = "z",
        **style: Any,
    ) -> Any:
        """Draw the "density", "fit" or "target" at `t`, or a diagnostic against time.

        The rest is as in `Density.plot`. Collective after a solve.
        """
        from rhoflow.plotting.densities import plot_solution

        return plot_solution(self, ax, show, t, plane, style)

    def __repr__(self) -> str:
        last = self.meshes[-1]
        error = "not estimated" if self.reached is None else f"below {self.reached:.1e}"
        name = "risk" if "risk" in self.diagnostics else "free_energy"
        first, final = self.diagnostics[name][[0, -1]]
        return (
            f"<Solution to t = {self.times[-1]:g} on {last['nodes']:,} nodes: "
            f"{name} {first:.6g} → {final:.6g}, relative error {error}>"
        )
