"""The result of `langevin`, as plain arrays, so that storage can rebuild it."""

from dataclasses import dataclass

from rhoflow.core.checks import Array
from rhoflow.particles.ensemble.runs import Runs


@dataclass(frozen=True, eq=False, repr=False)
class LangevinRuns(Runs):
    """With (M/N) Σ V(X_i), and ½ (M/N)² Σ U(X_i, X_j) over i ≠ j, by time and replica."""

    potential_energy: Array
    interaction_energy: Array

    @property
    def curves(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("potential_energy", "interaction_energy")}
