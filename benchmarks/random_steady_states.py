"""Random steady states with exact answers: is each value within its tolerance and its error bar?

    python benchmarks/random_steady_states.py 46 --seed 0

Draw n depends on n alone, and `--seed` is the first n, so `1 --seed n` repeats one draw. Lengths,
masses and energies range from 0.01 to 100. The last two columns are the largest error over the
tolerance, and the largest error over its own error bar, so both should be below 1.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import brentq, fsolve
from scipy.special import i0, i1
from tabulating import table

import rhoflow as rf

_PANELS = {1: 30000, 2: 130}  # of three Gauss points, along each axis
_TRUTH_ERROR = {1: 4e-7, 2: 2e-6}  # of that quadrature, across a front


@dataclass
class Case:
    """`exact` holds the density at the draw's points, or a dict of them for a system."""

    problem: Any
    start: Any
    exact: Any
    rates: list[float] = field(default_factory=list)


class Draw:
    """A problem is written in units of 1, in u and v, and then given random ones."""

    def __init__(self, seed: int, dim: int) -> None:
        generator = np.random.default_rng(seed)
        self.dim, self.pick = dim, generator.choice
        self.between = lambda low, high: float(generator.uniform(low, high))
        self.length, self.mass, self.energy = (10 ** generator.uniform(-2, 2, 3)).tolist()
        self.density, self.rate = self.mass / self.length**dim, self.energy / self.length**2

    def box(self, *halves: float, periodic: bool = False) -> rf.Box:
        nodes, weights = np.polynomial.legendre.leggauss(3)
        count, halves = _PANELS[self.dim], halves[: self.dim]
        line = ((np.arange(count)[:, None] * 2 + 1 + nodes) / count - 1).ravel()
        axes = [each.ravel() for each in np.meshgrid(*(half * line for half in halves))]
        shares = np.meshgrid(*(np.tile(weights, count) * half / count for half in halves))
        self.u, self.v, self.weights = (
            axes[0],
            axes[-1] * (self.dim - 1),
            np.prod(shares, 0).ravel(),
        )
        self.points = np.column_stack(axes)
        return rf.Box([(-h * self.length, h * self.length) for h in halves], periodic=periodic)

    def formula(self, text: str) -> str:
        names = {"u": "x", "v": "y" if self.dim > 1 else "0", "s": "r"}
        return text.format(**{name: f"({axis}/{self.length!r})" for name, axis in names.items()})

    def entropy(self, tau: float) -> Any:
        return rf.Entropy(tau * self.energy)

    def pressure(self, m: float, c: float) -> Any:
        return rf.PorousMedium(m, c * self.energy / self.density ** (m - 1))

    def potential(self, text: str) -> Any:
        return self.energy * rf.Potential(self.formula(text))

    def interaction(self, text: str) -> Any:
        return self.energy / self.mass * rf.Interaction(self.formula(text))

    def holding(self, mass: float, profile: Callable[[float], np.ndarray]) -> np.ndarray:
        """The profile at the level that gives it this mass."""
        return profile(brentq(lambda level: self.weights @ profile(level) - mass, -40, 60))

    def gibbs(self, exponent: np.ndarray) -> np.ndarray:
        values = np.exp(exponent - exponent.max())
        return values / (self.weights @ values)

    def pool(self, ground: np.ndarray, m: float, c: float, mass: float = 1.0) -> np.ndarray:
        scale = (m - 1) / (m * c)
        return self.holding(mass, lambda top: (scale * (top - ground).clip(0)) ** (1 / (m - 1)))

    def lopsided(self) -> tuple[str, np.ndarray]:
        """A start of two bumps, and the squared distance from its mean."""
        a, b, share = self.between(-1, 0), self.between(0.3, 1), self.between(0.1, 1)
        power, up = self.pick([1, 2]), 0.3 * (self.dim - 1)
        start = (
            f"max(0, 0.5 - ({{u}} - {a})**2 - {{v}}**2)**{power}"
            f" + {share}*max(0, 0.5 - ({{u}} - {b})**2 - ({{v}} - {up})**2)**{power}"
        )
        x, y = (a + share * b) / (1 + share), up * share / (1 + share)
        return self.formula(start), (self.u - x) ** 2 + (self.v - y) ** 2


def gibbs(draw: Draw) -> Case:
    box, tau, tilt = draw.box(2, 1.5), 10 ** draw.between(-1.3, 0.3), draw.between(-0.5, 0.5)
    ground = (draw.u**2 - 1) ** 2 + tilt * draw.u + (draw.v - draw.u / 2) ** 2
    wells = draw.potential(f"({{u}}**2 - 1)**2 + {tilt}*{{u}} + ({{v}} - {{u}}/2)**2")
    return Case(rf.GradientFlow(box, draw.entropy(tau) + wells), 1, draw.gibbs(-ground / tau))


def thomas_fermi(draw: Draw) -> Case:
    box, m, at = draw.box(3, 3), float(draw.pick([1.5, 2, 2, 3])), draw.between(-0.5, 0.5)
    c = draw.between(0.2, 0.8)
    energy = draw.pressure(m, c) + draw.potential(f"(({{u}} - {at})**2 + {{v}}**2)/2")
    exact = draw.pool(((draw.u - at) ** 2 + draw.v**2) / 2, m, c)
    return Case(rf.GradientFlow(box, energy), 1, exact, [1, m + 1 if draw.dim == 1 else 1])


def free_cluster(draw: Draw) -> Case:
    box, tau = draw.box(6, 6), draw.between(0.2, 0.5)
    start, squares = draw.lopsided()
    flow = rf.GradientFlow(box, draw.entropy(tau) + draw.interaction("{s}**2/2"))
    return Case(flow, start, draw.gibbs(-squares / 2 / tau), [0, 2 if draw.dim == 1 else 0])


def free_droplet(draw: Draw) -> Case:
    box, c = draw.box(3, 3), draw.between(0.1, 0.8)
    start, squares = draw.lopsided()
    flow = rf.GradientFlow(box, draw.pressure(2, c) + draw.interaction("{s}**2/2"))
    return Case(flow, start, draw.pool(squares / 2, 2, c))


def separate_wells(draw: Draw) -> Case:
    box, c, share = draw.box(2, 1), draw.between(0.02, 0.08), 10 ** draw.between(-4, 0)
    ground = (draw.u**2 - 1) ** 2 + 2 * draw.v**2
    energy = draw.pressure(2, c) + draw.potential("({u}**2 - 1)**2 + 2*{v}**2")
    bumps = [f"max(0, 0.2 - ({{u}} - {at})**2 - {{v}}**2)" for at in (-0.9, 1.1)]
    exact = sum(
        draw.pool(np.where(side * draw.u > 0, ground, np.inf), 2, c, mass / (1 + share))
        for side, mass in ((-1, 1), (1, share))
    )
    start = draw.formula(f"{bumps[0]} + {share}*{bumps[1]}")
    return Case(rf.GradientFlow(box, energy), start, exact)


def brimming_well(draw: Draw) -> Case:
    """The higher well starts above its brim everywhere, and so drains exactly to it."""
    box, tilt, over = draw.box(2, 1.2), draw.between(0.2, 0.5), draw.between(0.2, 0.6)
    text = f"({{u}}**2 - 1)**2 + {tilt}*{{u}} + 2*{{v}}**2"
    ground = (draw.u**2 - 1) ** 2 + tilt * draw.u + 2 * draw.v**2
    crest = brentq(lambda u: 4 * u * (u * u - 1) + tilt, -0.3, 0.5)
    brim, is_high = (crest**2 - 1) ** 2 + tilt * crest, draw.u > crest
    c = float(draw.weights @ ((brim - ground).clip(0) * is_high)) * (1 + over) / 2
    full = (brim - ground).clip(0) * is_high / (2 * c)
    exact = full + draw.pool(np.where(is_high, np.inf, ground), 2, c, 1 - draw.weights @ full)
    start = draw.formula(f"max(0, {brim} - ({text}))*({{u}} > {crest})")
    return Case(rf.GradientFlow(box, draw.pressure(2, c) + draw.potential(text)), start, exact)


def desai_zwanzig(draw: Draw) -> Case:
    box, tau = draw.box(3, 2), draw.between(0.1, 0.4)

    def state(mean: float) -> np.ndarray:
        return draw.gibbs((mean * draw.u - draw.u**4 / 4 - draw.v**2) / tau)

    mean = brentq(lambda each: draw.weights @ (draw.u * state(each)) - each, 0.05, 2)
    wells = draw.potential("{u}**4/4 - {u}**2/2 + {v}**2/2")
    flow = rf.GradientFlow(box, draw.entropy(tau) + wells + draw.interaction("{s}**2/2"))
    return Case(flow, draw.formula("exp(-({u} - 0.3)**2 - {v}**2)"), state(mean))


def kuramoto(draw: Draw) -> Case:
    box, tau, at = draw.box(np.pi, periodic=True), draw.between(0.1, 0.45), draw.between(-1, 1)
    order = brentq(lambda q: i1(q / tau) / i0(q / tau) - q, 0.05, 1)
    flow = rf.GradientFlow(box, draw.entropy(tau) + draw.interaction("-cos({s})"))
    start = draw.formula(f"0.1 + max(0, cos({{u}} - {at}))")
    return Case(flow, start, draw.gibbs(order * np.cos(draw.u - at) / tau))


def saturated(draw: Draw) -> Case:
    """The mobility alone caps the density, which fills the foot of a slope."""
    box, tau, top = draw.box(1, 0.5), draw.between(0.15, 0.5), draw.between(0.7, 1.2)
    mobility = f"rho*(1 - rho/{top * draw.density!r})"
    energy = draw.entropy(tau) + draw.potential("{u} + 0.3*{v}")
    ground = draw.u + 0.3 * draw.v
    exact = draw.holding(1, lambda level: np.exp(((level - ground) / tau).clip(max=np.log(top))))
    return Case(rf.GradientFlow(box, energy, mobility=mobility), 1, exact)


def births(draw: Draw) -> Case:
    """Birth and death level the two wells that hold any mass, and leave the third empty."""
    box, c, tilt = draw.box(1.5, 0.5), draw.between(0.03, 0.08), draw.between(-0.1, 0.1)
    ground = tilt * draw.u - np.cos(2 * np.pi * draw.u) + 12 * draw.v**2
    energy = draw.pressure(2, c) + draw.potential(f"{tilt}*{{u}} - cos(2*pi*{{u}}) + 12*{{v}}**2")
    flow = rf.GradientFlow(box, energy, birth_death=draw.between(0.5, 5) / draw.length**2)
    bumps = [f"max(0, 0.09 - ({{u}} - {at})**2 - {{v}}**2)" for at in (0, 1)]
    exact = draw.pool(np.where(draw.u > -0.5, ground, np.inf), 2, c)
    return Case(flow, draw.formula(f"0.2*{bumps[0]} + {bumps[1]}"), exact)


def _pair(draw: Draw, own: Any, cross: float) -> tuple[rf.System, list[np.ndarray]]:
    """Two species in wells side by side."""
    box, at = draw.box(3, 2.5), draw.between(0.3, 0.8)
    wells = {"a": f"(({{u}} - {at})**2 + {{v}}**2)", "b": f"(({{u}} + {at})**2 + {{v}}**2)/2"}
    coupling = cross * draw.energy / draw.density * rf.InternalEnergy("a*b")
    species = {name: own + draw.potential(text) for name, text in wells.items()}
    grounds = [(draw.u - at) ** 2 + draw.v**2, ((draw.u + at) ** 2 + draw.v**2) / 2]
    return rf.System(box, species, {("a", "b"): coupling}), grounds


def crowded_gases(draw: Draw) -> Case:
    tau = draw.between(0.3, 0.8)
    cross = draw.between(-0.4, 1) * tau
    system, grounds = _pair(draw, draw.entropy(tau), cross)
    a = b = 0 * draw.u
    for _ in range(40):
        a = draw.gibbs(-(grounds[0] + cross * b) / tau)
        b = draw.gibbs(-(grounds[1] + cross * a) / tau)
    return Case(system, 1, {"a": a, "b": b})


def crowded_pools(draw: Draw) -> Case:
    cross = draw.between(0.3, 0.9)
    system, grounds = _pair(draw, draw.pressure(2, 0.5), cross)

    def state(levels: np.ndarray) -> np.ndarray:
        alone = (levels[:, None] - grounds).clip(0)
        mixed = (alone - cross * alone[::-1]) / (1 - cross**2)
        return np.where(mixed[::-1] > 0, mixed.clip(0), alone)

    a, b = state(fsolve(lambda levels: state(levels) @ draw.weights - 1, [1.0, 0.8], xtol=1e-10))
    return Case(system, 1, {"a": a, "b": b})


_IN_BOTH = [
    gibbs, thomas_fermi, free_cluster, free_droplet, separate_wells, brimming_well, desai_zwanzig,
    saturated, births, crowded_gases, crowded_pools,
]  # fmt: skip
KINDS = [(kind, 1) for kind in [*_IN_BOTH, kuramoto]] + [(kind, 2) for kind in _IN_BOTH]


def misses(seed: int) -> tuple[str, float, dict[str, tuple[float, float]]]:
    """The draw's name and tolerance, and each quantity's relative error with its error bar."""
    kind, dim = KINDS[seed % len(KINDS)]
    draw = Draw(seed, dim)
    case, tolerance = kind(draw), float(draw.pick([1e-2, 1e-3, 1e-3, 1e-4] if dim == 1 else [1e-2]))
    rest = rf.steady_state(
        case.problem, case.start, mass=draw.mass, rates=len(case.rates), tolerance=tolerance
    )
    found = {
        f"rate {k}": (
            abs(rest.rates[k] / draw.rate / rate - 1),
            rest.rate_errors[k] / rest.rates[k],
        )
        for k, rate in enumerate(case.rates)
        if rate
    }
    is_system = isinstance(case.exact, dict)
    for name, exact in (case.exact if is_system else {"": case.exact}).items():
        own, masses = rest[name] if is_system else rest, draw.weights * exact
        columns, mean = own.diagnostics, masses @ draw.points
        variance = masses @ ((draw.points - mean) ** 2).sum(axis=1)
        gaps = own.density()(draw.points * draw.length) / draw.density - exact
        found[f"{name} density"] = draw.weights @ np.abs(gaps), columns["density_error"][0]
        moments = {"variance": (variance * draw.length**2,) * 2} | {
            f"mean_{axis}": (value * draw.length, variance**0.5 * draw.length)
            for axis, value in zip("xy", mean, strict=False)
        }
        for column, (value, size) in ({} if kind is kuramoto else moments).items():
            miss = abs(columns[column][0] - value)
            found[f"{name} {column}"] = miss / size, columns[f"{column}_error"][0] / size
    found = {name.strip(): (miss, bar + _TRUTH_ERROR[dim]) for name, (miss, bar) in found.items()}
    return f"{kind.__name__}, {dim}D", tolerance, found


def row(seed: int) -> list[Any]:
    began = time.process_time()
    name, tolerance, found = misses(seed)
    worst = max(found, key=lambda each: found[each][0] / found[each][1])
    largest = max(miss for each, (miss, _) in found.items() if not each.startswith("rate"))
    shares = f"{largest / tolerance:.2f}", f"{found[worst][0] / found[worst][1]:.2f} in {worst}"
    return [seed, name, f"{tolerance:.0e}", f"{time.process_time() - began:.1f}", *shares]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    header = ["draw", "kind", "tolerance", "seconds", "error/tolerance", "error/bar"]
    print(table(header, map(row, range(arguments.seed, arguments.seed + arguments.count))))
