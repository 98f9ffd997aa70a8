"""The free energy: a sum of immutable terms that know nothing of meshes."""

from dataclasses import dataclass
from typing import Any

from rhoflow.core.checks import number
from rhoflow.domains.domain import Domain
from rhoflow.fields.field import Field
from rhoflow.model.kernels import Bump


class Energy:
    """A term, or a sum of terms made with `+`."""

    @property
    def terms(self) -> tuple["Energy", ...]:
        return (self,)

    def __add__(self, other: "Energy") -> "Energy":
        return Sum(self.terms + other.terms) if isinstance(other, Energy) else NotImplemented


@dataclass(frozen=True)
class Sum(Energy):
    parts: tuple[Energy, ...]

    @property
    def terms(self) -> tuple[Energy, ...]:
        return self.parts

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


@dataclass(frozen=True)
class Entropy(Energy):
    """τ ∫ρ log ρ."""

    tau: float = 1.0

    def __post_init__(self) -> None:
        number("entropy", self.tau, at_least=0)


@dataclass(frozen=True)
class PorousMedium(Energy):
    """c / (m − 1) ∫ρ^m, with exponent m and coefficient c."""

    exponent: float = 2.0
    coefficient: float = 1.0

    def __post_init__(self) -> None:
        number("porous_medium exponent", self.exponent, above=1)
        number("porous_medium coefficient", self.coefficient, at_least=0)


@dataclass(frozen=True)
class Potential(Energy):
    """∫Vρ, with V a formula, a callable or a table."""

    potential: Any


@dataclass(frozen=True)
class Interaction(Energy):
    """½ ∬U(x, x′) ρ(x) ρ(x′).

    The kernel is a formula in r = |x − x′|, a formula in x, y, z and xp, yp, zp, a function W(r),
    or a function U(x, xp) of two (d, n) arrays.
    """

    kernel: Any


@dataclass(frozen=True)
class Misfit(Energy):
    """Half a network's risk: ∫ (f − K∗ρ)² / 2|Ω| over `domain`. Without a bump, K∗ρ is ρ."""

    domain: Domain
    target: Field
    bump: Bump | None
    target_square: float  # ∫f²
    target_is_smooth: bool
    bumps_stay_inside: bool
