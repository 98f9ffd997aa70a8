"""The free energy: a sum of terms, each of which knows its own mathematics and no mesh."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Real
from types import SimpleNamespace
from typing import Any, Protocol, cast

import numpy as np

from rhoflow.core.checks import Array, number
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field
from rhoflow.model.kernels import Kernel, RadialKernel
from rhoflow.model.pointwise import VACUUM, inside, is_steep

_OPEN_NAMES = {"value", "derivative", "hessian", "force", "stored", "is_local"}


class Nodes(Protocol):
    """What a term sees of a mesh."""

    points: Array  # (n, d): this rank's nodes

    @property
    def weights(self) -> Array:
        """Their shares in an integral: 0 for copies of another rank's nodes."""

    def total(self, values: Array) -> Array:
        """Collective: the sum of the ranks' arrays."""

    def complete(self, values: Array) -> None:
        """Collective: give the copies of other ranks' nodes their owners' values, to the bit."""

    def together(self) -> AbstractContextManager[None]:
        """Collective: bad input that one rank meets in the block is raised on all."""

    def integrate(self, values: Array) -> float:
        """Collective: the integral over the domain of the function with these nodal values."""

    def sample(self, field: Field) -> Array:
        """Collective: the field's values at `points`."""

    def interaction(self, kernel: Kernel) -> "Term":
        """Collective: ½ ∬U ρ ρ on these nodes."""

    def poisson(self, strength: float, screening: float) -> "Term":
        """Collective: (s/2) ∫ρφ on these nodes."""

    def smoothed(self, misfit: Any) -> "Term":
        """Collective: the misfit of a network with bumps, on these nodes."""


class Particles(Protocol):
    """What a term sees of a particle system."""

    def add_potential(self, field: Field) -> None: ...

    def add_kernel(self, kernel: Kernel) -> None: ...

    def add_timed(self, term: "Term", coefficient: Callable[[float], float]) -> None: ...

    def add_moving(self, potential: Callable[[float], Field]) -> None: ...

    def add_force(self, force: Callable[[Array, float], Array]) -> None: ...


class Energy:
    """A term, or a sum of terms. Energies can be added, subtracted and multiplied by numbers."""

    @property
    def terms(self) -> tuple["Term", ...]:
        raise InputError(f"{type(self).__name__} must derive from rhoflow.Term")

    def __add__(self, other: "Energy") -> "Energy":
        return Sum(self.terms + other.terms) if isinstance(other, Energy) else NotImplemented

    def __radd__(self, other: int) -> "Energy":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for `sum`

    def __mul__(self, factor: float) -> "Energy":
        if not isinstance(factor, Real):
            return NotImplemented
        factor = number("an energy's factor", factor)
        return Sum(tuple(term.scaled(factor) for term in self.terms))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Energy":
        return self * (1 / divisor)

    def __neg__(self) -> "Energy":
        return self * -1

    def __sub__(self, other: "Energy") -> "Energy":
        return self + -other if isinstance(other, Energy) else NotImplemented


@dataclass(frozen=True)
class Sum(Energy):
    parts: tuple["Term", ...]

    @property
    def terms(self) -> tuple["Term", ...]:
        return self.parts

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Term(Energy):
    """One term of a free energy. Derive from it to add a term of your own.

    A subclass defines `value` and `derivative`, and may define `hessian`, `force` and `stored`.
    It sets `is_local = True` if it is ∫H(ρ(x), x) dx with H convex in ρ, as a pressure is. The
    methods get the density at `nodes.points`, and `nodes.integrate(values)` gives an integral
    over the whole domain, on any number of ranks. The other names of this class, such as `tau`
    and `width`, are the solver's, and a subclass that uses one is refused.

    Examples
    --------
    >>> class Quartic(rf.Term):
    ...     is_local = True
    ...     def value(self, density, nodes):
    ...         return nodes.integrate(density**4)
    ...     def derivative(self, density, nodes):
    ...         return 4 * density**3
    >>> flow = rf.GradientFlow(rf.Box([(0, 1)]), rf.Entropy(0.1) + Quartic())
    >>> round(rf.free_energy(flow, 2), 4)
    16.1386
    """

    is_local = False
    tau = 0.0  # if not 0, the term is τ∫ρ log ρ, which fluxes and particles treat as noise
    potentials: tuple[Field, ...] = ()  # the V of any part that is ∫Vρ
    kernels: tuple[Kernel, ...] = ()  # the U of any part that is ½ ∬U ρ ρ
    cores: tuple[RadialKernel, ...] = ()  # how any other nonlocal part pulls at short range
    is_convex = False  # if it is local: whether that is known, at every density
    is_singular = False  # if it is local: whether its derivative may be unbounded, as log ρ is
    ceiling = np.inf  # the density above which it has no value
    depends_on_time = False  # if so, only `at(t)` has a value
    noise: str | None = None  # τ as a formula in t, if the term is τ(t) ∫ρ log ρ
    fields: tuple[Field, ...] = ()  # data whose peaks a mesh must not miss
    width = np.inf  # a length that a mesh must resolve
    is_convolved = False
    is_checked = False  # else each run tests `derivative` against `value`
    risk_size = 0.0  # if not 0, the term is a network's loss, and this is its risk for no fit
    risk_factor = 2.0  # the risk over the term

    @property
    def terms(self) -> tuple["Term", ...]:
        if not type(self).__module__.startswith("rhoflow."):
            for name in sorted(vars(Term).keys() - _OPEN_NAMES - {"terms"}):
                own = getattr(self, "__dict__", {}).get(name, getattr(type(self), name, None))
                if not name.startswith("_") and own is not getattr(Term, name):
                    raise InputError(
                        f"the term {self!r} must rename its `{name}`: the solver uses that name"
                    )
        return (self,)

    @property
    def is_pointwise(self) -> bool:
        """Whether it is the integral of a function of x and ρ(x)."""
        return bool(self.is_local or self.tau or (self.potentials and not self.kernels))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def value(self, density: Array, nodes: Nodes) -> float:
        """The term's part of F."""
        raise InputError(f"the term {self!r} must define value(self, density, nodes)")

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        """δF/δρ at each node."""
        raise InputError(f"the term {self!r} must define derivative(self, density, nodes)")

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        """The change in `derivative` that a small `change` in the density makes, to first order.

        By default it is a difference quotient.
        """
        if self.is_local:
            nudge = 1e-7 * (np.abs(density) + VACUUM)
            rise = self.derivative(density + nudge, nodes) - self.derivative(density, nodes)
            return rise / nudge * change
        step = 1e-7 * nodes.integrate(np.abs(density)) / (nodes.integrate(np.abs(change)) or 1)
        ahead = self.derivative(density + step * change, nodes)
        return (ahead - self.derivative(density, nodes)) / step

    def force(self, positions: Array, mass: float) -> Array:
        """−∇ δF/δρ at (N, d) particles that share `mass` equally."""
        raise InputError(
            f"the term {self!r} has no force on particles: define force(self, positions, mass)"
        )

    def stored(self) -> dict[str, Any]:
        """The keys of a case's [energy] table that give this term, for `save` to record.

        By default only its name is recorded, and a loaded result cannot rebuild its problem.
        """
        return {"term": self}

    # The built-in terms override what follows, to check their input and to work faster.

    def scaled(self, factor: float) -> "Term":
        return Scaled(self, factor)

    def in_domain(self, domain: Domain) -> "Term":
        """The term with its formulas and files read for this domain."""
        if not self.is_local or self.is_checked:
            return self
        points = domain.sample(np.random.default_rng(0), 16)
        nodes = cast(Nodes, SimpleNamespace(points=points, integrate=self._refuse_integral))
        steep = is_steep(lambda each: self.checked_derivative(np.full(len(points), each), nodes))
        return _Steep(self) if steep else self

    def _refuse_integral(self, values: Array) -> float:
        raise InputError(f"the derivative of {self!r} has an integral, so is_local must be False")

    def checked_derivative(self, density: Array, nodes: Nodes) -> Array:
        found = self.derivative(density, nodes)
        if not isinstance(found, np.ndarray) or found.shape != density.shape:
            raise InputError(f"the derivative of {self!r} must be an array with a number per node")
        return found

    def on(self, nodes: Nodes) -> "Term":
        """Collective: the term with all worked out that is the same at every step."""
        return self

    def at(self, t: float) -> "Term":
        """The term as it is at one time."""
        return self

    def signals(self, times: Array) -> Array:
        """(any, times): samples of whatever in it depends on t."""
        return np.zeros((1, len(times)))

    def affine_derivative(self) -> tuple[Array | float, float] | None:
        """a and b, if the derivative is a + bρ."""
        return None

    def value_given(self, density: Array, derivative: Array, nodes: Nodes) -> float:
        return self.value(density, nodes)

    def stiffness(self, mass: float) -> float | None:
        """Collective: the fastest rate that a nonlocal term gives the flow, if it is known."""
        return None

    def damping(self, wavenumbers: Array) -> Array | None:
        """If a nonlocal term damps all waves: at what share of its `stiffness` it damps these."""
        return None

    def act_on(self, particles: Particles) -> None:
        particles.add_force(self.force)


class _Steep(Term):
    """A local term that is kept from a vacuum, where its derivative may have no value."""

    is_local = is_singular = True

    def __init__(self, term: Term) -> None:
        self._term = term

    def __repr__(self) -> str:
        return repr(self._term)

    def value(self, density: Array, nodes: Nodes) -> float:
        return self._term.value(inside(density, np.inf), nodes)

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        return self._term.derivative(inside(density, np.inf), nodes)

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        return self._term.hessian(inside(density, np.inf), change, nodes)

    def force(self, positions: Array, mass: float) -> Array:
        return self._term.force(positions, mass)

    def stored(self) -> dict[str, Any]:
        return self._term.stored()


class Scaled(Term):
    def __init__(self, term: Term, factor: float) -> None:
        self._term, self._factor, self.is_local = term, factor, term.is_local
        self.tau, self.is_checked = factor * term.tau, term.is_checked
        self.is_singular = bool(factor) and term.is_singular
        self.cores = tuple(core.scaled(factor) for core in term.cores)
        self.kernels = tuple(
            kernel.scaled(factor) if isinstance(kernel, RadialKernel) else kernel
            for kernel in term.kernels
        )

    def __repr__(self) -> str:
        return f"{self._factor!r} * {self._term!r}"

    def in_domain(self, domain: Domain) -> Term:
        return Scaled(self._term.in_domain(domain), self._factor)

    def value(self, density: Array, nodes: Nodes) -> float:
        return self._factor * self._term.value(density, nodes)

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        return self._factor * self._term.derivative(density, nodes)

    def hessian(self, density: Array, change: Array, nodes: Nodes) -> Array:
        return self._factor * self._term.hessian(density, change, nodes)

    def force(self, positions: Array, mass: float) -> Array:
        return self._factor * self._term.force(positions, mass)

    def value_given(self, density: Array, derivative: Array, nodes: Nodes) -> float:
        if not self._factor:
            return 0.0
        return self._factor * self._term.value_given(density, derivative / self._factor, nodes)

    def stiffness(self, mass: float) -> float | None:
        known = self._term.stiffness(mass)
        return known and abs(self._factor) * known

    def affine_derivative(self) -> tuple[Array | float, float] | None:
        if not self._factor and self._term.tau:
            return 0.0, 0.0
        affine = self._term.affine_derivative()
        return affine and (self._factor * affine[0], self._factor * affine[1])
