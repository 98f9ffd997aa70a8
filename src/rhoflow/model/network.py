"""The two-layer network of bumps, and the gradient flow that training it tends to."""

from functools import cached_property
from typing import Any

import numpy as np

from rhoflow.core.checks import Array, number
from rhoflow.domains.box import Box
from rhoflow.domains.domain import Domain
from rhoflow.domains.mesh_domain import as_domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field, as_field
from rhoflow.fields.survey import integrate
from rhoflow.model.flow import GradientFlow, Start
from rhoflow.model.kernels import DEFAULT_BUMP, Bump
from rhoflow.model.measures import Cloud
from rhoflow.model.networks import Network
from rhoflow.model.solution import Solution
from rhoflow.model.terms import Entropy, Misfit
from rhoflow.model.timed import Coefficient


class BumpNetwork(Network):
    """f̂(x) = (1/N) Σ K^δ(x − w_i), fitted to `target` on a convex `domain` at temperature `tau`.

    `network + term` is the network with that term added to its free energy.

    Parameters
    ----------
    domain
        Where the inputs lie. It must be convex if `delta` is above 0.
    target
        The function to fit. It is divided by its integral, `target_scale`. A network that only
        ever meets a data set needs none.
    delta
        The bumps' radius. 0 is the porous-medium limit.
    tau
        The temperature.
    kernel
        The bump's profile for 0 ≤ r ≤ 1, which must vanish at 1.
    projection
        Whether neurons are kept in Ω^δ, in SGD and in the PDE alike.
    birth_death
        The rate α at which badly placed neurons are replaced by copies of well placed ones.

    Examples
    --------
    >>> net = rf.BumpNetwork(rf.Box([(-1, 1)]), "2 - x**2", delta=0.2, tau=0.01)
    >>> net.neuron_domain
    Box([[-0.8, 0.8]])
    """

    def __init__(
        self,
        domain: Domain,
        target: Any = None,
        *,
        delta: float,
        tau: float = 0.0,
        kernel: Any = DEFAULT_BUMP,
        projection: bool = True,
        birth_death: Any = 0.0,
    ) -> None:
        domain = as_domain(domain)
        self.domain, self.projection = domain, bool(projection)
        self.delta = number("delta", delta, at_least=0)
        self.tau = number("tau", tau, at_least=0)
        self.birth_death = Coefficient("birth_death", birth_death, at_least=0)
        self.options = {"birth_death": birth_death} if birth_death else {}
        self.sources = {"target": target, "kernel": kernel}  # as they were given
        self.bump = Bump(kernel, domain.dim, self.delta) if self.delta else None
        self.shrink_factor = self._shrink_factor()
        self.target: Field | None = None
        if target is not None:
            raw = as_field(target, domain, "target")
            total, size, square = integrate(raw, domain, lambda f: np.array([f, np.abs(f), f**2]))
            if total <= 1e-9 * size:
                raise InputError(f"target must have a positive integral, not {total:.3g}")
            self.target = raw.scaled(1 / total)
            self.target_scale, self.target_square = float(total), float(square / total**2)

    def _described(self) -> str:
        return (
            f"BumpNetwork({self.domain!r}, target={self.sources['target']!r}, delta={self.delta}, "
            f"tau={self.tau}, projection={self.projection}"
            + "".join(f", {name}={value!r}" for name, value in self.options.items())
            + ")"
        )

    def stored(self) -> dict[str, Any]:
        settings = {"delta": self.delta, "tau": self.tau, "projection": self.projection}
        return self.sources | settings | self.options

    @property
    def has_pde(self) -> bool:
        return self.target is not None and self.domain.dim <= 3

    def notes_after(self, solution: Solution) -> list[str]:
        return [
            f"The target was divided by its integral, {self.target_scale:.6g}, and the initial "
            "density scaled to mass 1."
        ]

    def with_delta(self, delta: float) -> "BumpNetwork":
        """The same network with bumps of another radius."""
        settings: dict[str, Any] = self.stored() | {"delta": delta}
        return BumpNetwork(self.domain, **settings) + self.added

    def _shrink_factor(self) -> float:
        if not self.delta:
            return 1.0
        if self.domain.periods and not self.domain.is_box:
            raise InputError("delta > 0 is not supported on a periodic mesh; use a periodic Box")
        if not self.domain.is_convex:
            raise InputError(
                "delta > 0 needs a convex domain, since neurons are projected onto a scaled copy "
                "of it; this mesh is not convex. Use delta = 0, or a convex mesh"
            )
        for _, low, high in self.domain.periods.spans:
            if self.delta > (high - low) / 2:
                raise InputError(
                    f"delta = {self.delta:g} is too large for the domain: it must be at most half "
                    f"the period, {(high - low) / 2:.6g}, so that a bump does not overlap itself"
                )
        factor = self.domain.shrink_factor(self.delta)
        if factor <= 1e-9:
            raise InputError(
                f"delta = {self.delta:g} is too large for the domain: it must be below "
                f"{self.delta / (1 - factor):.6g}, the distance from the centroid to the wall"
            )
        return factor

    @cached_property
    def neuron_domain(self) -> Domain:
        """Ω^δ, or Ω + B(0, δ) without projection."""
        if not self.delta:
            return self.domain
        if self.projection:
            return self.domain.scaled(self.shrink_factor)
        if isinstance(self.domain, Box) and not self.temperature:
            return self.domain.padded(self.delta)  # without noise nothing reaches the corners
        return self.domain.dilated(self.delta)

    @cached_property
    def flow(self) -> GradientFlow:
        if self.target is None:
            raise InputError("the PDE needs the network to have a target")
        points, weights = self.domain.quadrature({1: 96, 2: 48}.get(self.domain.dim, 24))
        gap = abs(weights @ self.target(points) ** 2 / self.target_square - 1)
        is_smooth = bool(
            gap < (1e-4 if self.domain.has_own_mesh else 1e-7)
        )  # curved cells add some
        stay_inside = self.projection or bool(self.domain.periodic.all())
        misfit = Misfit(
            self.domain, self.target, self.bump, self.target_square, is_smooth, stay_inside
        )
        return GradientFlow(
            self.neuron_domain, misfit + Entropy(self.tau) + self.added, **self.options
        )

    def start(self, density: Any, mass: float | None = None) -> Start:
        """The density, given on Ω, moved onto Ω^δ. A result of another run stays where it is."""
        self._require_unit_mass(mass)
        if isinstance(density, Cloud):
            return self.flow.start(density, 1.0)
        given = as_field(density, self.domain, "initial density", is_density=True)
        if getattr(density, "is_result", False):
            return Start(given, 1.0, density)
        if not self.delta:
            return Start(given, 1.0)
        center = self.domain.centroid
        factors = np.where(self.domain.periodic, 1, self.shrink_factor)

        def spread(points: Array) -> Array:
            return center + (points - center) / factors

        def moved(points: Array) -> Array:
            sources = spread(points)
            values = given(self.domain.nearest(sources))
            return values if self.projection else values * self.domain.contains(sources)

        spacing, knots = None if given.spacing is None else given.spacing * factors, None
        if given.knots and self.projection:  # or else there is a jump, where Ω ends
            knots = [
                c + (at - c) * f for at, c, f in zip(given.knots, center, factors, strict=True)
            ]
        field = Field(given.name, moved, False, spacing, lambda at: given.unseen(spread(at)), knots)
        return Start(field, 1.0)
