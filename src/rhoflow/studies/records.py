"""What a study measures. Every array has a row for each time, and some a column per replica."""

from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.studies.statistics import Rate, fit_rate, mean_with_band

PARAMETERS = ("neurons", "step", "delta")
QUANTITIES = ("w2", "risk_gap")


def ensemble_label(delta: float, neurons: int, step: float) -> str:
    """δ is 0 for units that are not bumps."""
    return f"delta = {delta:g}, " * bool(delta) + f"{neurons:,} neurons, step {step:g}"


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
        return ensemble_label(self.delta, self.neurons, self.step)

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


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """All that a study measured."""

    times: Array
    comparisons: list[Comparison]
    limits: list[LimitComparison]
    paired: bool

    def sweeps(self, against: str, delta: float | None = None) -> list[Sweep]:
        """Those along that parameter, the closest to the limits last."""
        if against == "delta":
            return [Sweep(against, {}, self.limits)] * (len(self.limits) > 1)
        if against == "step" and self.paired:  # it would be the sweep of neurons again
            return []
        fixed = ["delta"] + [{"neurons": "step"}.get(against, "neurons")] * (not self.paired)
        groups: dict[tuple[float, ...], list[Comparison]] = {}
        for point in self.comparisons:
            if delta in (None, point.delta):
                groups.setdefault(tuple(getattr(point, name) for name in fixed), []).append(point)
        return [
            Sweep(against, dict(zip(fixed, key, strict=True)), points)
            for key, points in groups.items()
            if len(points) > 1
        ]

    def chosen_sweeps(self, quantity: str, against: str, delta: float | None) -> list[Sweep]:
        """For one δ, by default the smallest."""
        if against not in PARAMETERS:
            raise InputError(f"against must be one of {', '.join(PARAMETERS)}, not {against!r}")
        sweeps = self.sweeps(against, delta)
        if against == "step" and self.paired:
            raise InputError("the step of a paired study follows its neurons: use those")
        if not sweeps:
            where = "" if delta is None else f" at delta = {delta}"
            raise InputError(f"this study did not try two values of {against}{where}")
        if quantity not in (known := sweeps[0].quantities):
            raise InputError(f"the quantity must be one of {', '.join(known)}, not {quantity!r}")
        return self.sweeps(against, sweeps[-1].fixed.get("delta"))
