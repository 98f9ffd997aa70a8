"""What a study measures. Every array has a row for each time, and some a column per replica."""

from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.studies.statistics import Rate, fit_rate, mean_with_band

QUANTITIES = ("w2", "risk_gap")


@dataclass(frozen=True)
class Comparison:
    """One ensemble beside its δ-PDE. The floor is what N independent draws from the PDE reach."""

    delta: float
    neurons: int
    step: float
    w2: Array
    risk: Array
    w2_floor: Array
    risk_floor: Array
    pde_risk: Array
    w2_error: Array  # this and the next are the PDE's own
    risk_gap_error: Array

    @property
    def risk_gap(self) -> Array:
        return np.abs(self.risk - self.pde_risk[:, None])

    @property
    def risk_gap_floor(self) -> Array:
        return np.abs(self.risk_floor - self.pde_risk[:, None])

    @property
    def label(self) -> str:
        return f"delta = {self.delta:g}, {self.neurons:,} neurons, step {self.step:g}"

    def summary(self, times: Array) -> dict[str, object]:
        columns: dict[str, object] = {**self._keys(), "t": times}
        for quantity in QUANTITIES:
            for name in quantity, f"{quantity}_floor":
                names = name, f"{name}_low", f"{name}_high"
                columns |= zip(names, mean_with_band(getattr(self, name)), strict=True)
            columns[f"{quantity}_pde_error"] = getattr(self, f"{quantity}_error")
        return columns | {"risk": self.risk.mean(axis=1), "pde_risk": self.pde_risk}

    def by_replica(self, times: Array) -> dict[str, object]:
        return {
            **self._keys(),
            "t": times[:, None],
            "replica": np.arange(self.w2.shape[1]),
            **{name: getattr(self, name) for name in ("w2", "risk", "w2_floor", "risk_floor")},
        }

    def _keys(self) -> dict[str, object]:
        return {"delta": self.delta, "neurons": self.neurons, "step": self.step}


@dataclass(frozen=True)
class LimitComparison:
    """One δ-PDE beside the limit δ = 0."""

    delta: float
    distance: Array
    w2_error: Array
    risk: Array
    limit_risk: Array
    risk_gap_error: Array

    @property
    def w2(self) -> Array:
        return self.distance[:, None]

    @property
    def risk_gap(self) -> Array:
        return np.abs(self.risk - self.limit_risk)[:, None]

    @property
    def label(self) -> str:
        return f"delta = {self.delta:g} against the limit"

    def summary(self, times: Array) -> dict[str, object]:
        columns: dict[str, object] = {"delta": self.delta, "t": times}
        for name in QUANTITIES:
            columns[name] = getattr(self, name)[:, 0]
            columns[f"{name}_error"] = getattr(self, f"{name}_error")
        return columns | {"risk": self.risk, "limit_risk": self.limit_risk}


@dataclass(frozen=True)
class Sweep:
    """Comparisons along one parameter, which is named by `against`."""

    against: str
    fixed: dict[str, float]
    points: list[Comparison] | list[LimitComparison]

    @property
    def parameters(self) -> Array:
        return np.array([getattr(point, self.against) for point in self.points])

    @property
    def quantities(self) -> list[str]:
        floors = [f"{name}_floor" for name in QUANTITIES] * (self.against == "neurons")
        return [*QUANTITIES, *floors]

    def at(self, name: str, index: int) -> Array:
        return np.array([getattr(point, name)[index] for point in self.points])

    def rate(self, quantity: str, index: int) -> Rate:
        errors = self.at(f"{quantity.removesuffix('_floor')}_error", index)
        return fit_rate(self.parameters, self.at(quantity, index), errors)
