"""Random problems with exact solutions: is each result within its tolerance and its estimate?

    python benchmarks/random_problems.py 300 --seed 1000
    python benchmarks/random_problems.py 70 --wider

Draw n depends on n alone, and `--seed` is the first n, so `1 --seed n` repeats one draw. Errors
are relative to the scales that the manual gives, but taken from the exact solution. A draw is
within its estimate if every diagnostic and density is, at every time. Its estimate and its error
are the largest of them all. `--wider` draws the other equations instead, in 1D.
"""

import argparse
import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import expit, i0, i1, xlogy
from tabulating import show, table

import rhoflow as rf

AXES = "xyz"
_POINTS = {1: 8000, 2: 200, 3: 40}  # along each axis, to integrate a density's error
_TRUTH_ERROR = 1e-9  # of the exact solutions, whose tails the walls cut off


class Exact(NamedTuple):
    density: Callable
    mass: float
    mean: np.ndarray
    variance: float
    free_energy: float


@dataclass
class Problem:
    name: str
    flow: rf.GradientFlow | rf.System  # of a system, the species a is judged
    start: str | dict[str, str]
    times: np.ndarray
    exact: Callable[[float], Exact]
    tolerance: float = 1e-3


def spread(generator, low, high, size=None):
    return np.exp(generator.uniform(np.log(low), np.log(high), size))


class Setting:
    """Units of length, time and mass, an origin, and the saved times."""

    def __init__(self, generator, dim):
        self.generator, self.dim = generator, dim
        self.length, self.time, self.mass = spread(generator, 0.01, 100, 3).tolist()
        self.origin = self.length * generator.uniform(-5, 5, dim)
        self.times = self.time * np.sort(spread(generator, 0.05, 2, generator.integers(1, 4)))

    def sometimes(self, value):
        return value * (self.generator.random() < 0.5)

    def around(self, means, reaches):
        """A box or a ball that holds the boxes of these (times, d) centres and half-widths."""
        slack = self.generator.uniform(1.02, 1.4, (2, self.dim))
        low, high = (means - slack[0] * reaches).min(0), (means + slack[1] * reaches).max(0)
        if self.dim == 1 or self.generator.random() < 0.75:
            return rf.Box(np.column_stack([low, high]))
        center = (low + high) / 2
        radii = np.linalg.norm(means - center, axis=1) + slack.max() * reaches.max(axis=1)
        return rf.Ball(center, radii.max())


class Drift:
    """V = Σ a_k u_k²/2 − f·u, with u measured from the origin, and W = b r²/2."""

    def __init__(self, setting, is_travelling, is_round):
        generator, dim, self.setting = setting.generator, setting.dim, setting
        rates = spread(generator, 0.3, 2, 1 if is_round else dim) * np.ones(dim) / setting.time
        pull = spread(generator, 0.3, 2) / setting.time
        self.a = 0 * rates if is_travelling else setting.sometimes(rates)
        self.b = (pull if is_travelling else setting.sometimes(pull)) / setting.mass
        self.f = is_travelling * generator.uniform(-1, 1, dim) * setting.length / setting.time
        self.offset = setting.length * generator.uniform(-1, 1, dim)
        self.rates = self.a + self.b * setting.mass  # at which the spread is drawn in

    def added_to(self, energy):
        parts = zip(self.a, self.f, shifted(self.setting.origin), strict=True)
        if self.a.any() or self.f.any():
            energy += rf.Potential(" + ".join(f"{a / 2}*{u}**2 - {f}*{u}" for a, f, u in parts))
        return energy + rf.Interaction(f"{self.b / 2}*r**2") if self.b else energy

    def mean(self, t):
        return self.setting.origin + self.offset * np.exp(-self.a * t) + self.f * t

    def energy(self, t, variances):
        mass, u = self.setting.mass, self.mean(t) - self.setting.origin
        return mass * (self.rates @ variances / 2 + self.a @ u**2 / 2 - self.f @ u)

    def domain(self, reach):
        times = np.linspace(0, self.setting.times[-1], 50)
        return self.setting.around(*(np.array(list(map(f, times))) for f in (self.mean, reach)))


def shifted(center):
    return [f"({axis} - {at})" for axis, at in zip(AXES, center, strict=False)]


def relaxed(first, source, rate, t):
    """The solution of y′ = source − rate y."""
    lapse = np.where(rate > 0, -np.expm1(-rate * t) / np.where(rate > 0, rate, 1), t)
    return first * np.exp(-rate * t) + source * lapse


def gaussian(setting, is_travelling=False):
    generator, dim, mass = setting.generator, setting.dim, setting.mass
    drift = Drift(setting, is_travelling, is_round=False)
    tau = spread(generator, 0.2, 1) * setting.length**2 / setting.time
    narrowest = {1: 0.003, 2: 0.1, 3: 0.5}[dim]
    widths = setting.length * spread(generator, narrowest, 1.5) * spread(generator, 0.7, 1.4, dim)
    first = tau / drift.rates if is_travelling else widths**2

    def variances(t):
        return relaxed(first, 2 * tau, 2 * drift.rates, t)

    def height(t):
        return mass / np.sqrt(2 * np.pi * variances(t)).prod()

    def exact(t):
        def density(points):
            return height(t) * np.exp(-((points - drift.mean(t)) ** 2) @ (0.5 / variances(t)))

        energy = tau * mass * (np.log(height(t)) - dim / 2) + drift.energy(t, variances(t))
        return Exact(density, mass, drift.mean(t), variances(t).sum(), energy)

    squares = (f"{u}**2/{2 * v}" for u, v in zip(shifted(drift.mean(0)), first, strict=True))
    domain = drift.domain(lambda t: 7 * np.sqrt(variances(t)))
    flow = rf.GradientFlow(domain, drift.added_to(rf.Entropy(tau)))
    start = f"{height(0)}*exp(-({' + '.join(squares)}))"
    return Problem(
        "travelling Gaussian" if is_travelling else "Gaussian", flow, start, setting.times, exact
    )


def barenblatt(setting, is_travelling=False):
    """ρ = h (1 − |x − mean|²/R²)₊^p, where a power of R obeys a linear equation."""
    generator, dim, mass = setting.generator, setting.dim, setting.mass
    drift, m = Drift(setting, is_travelling, is_round=True), round(spread(generator, 1.3, 4), 1)
    p, power, rate = 1 / (m - 1), dim * (m - 1) + 2, drift.rates[0]
    unit_height = mass * math.gamma(p + 1 + dim / 2) / math.gamma(p + 1) / np.pi ** (dim / 2)
    push = spread(generator, 0.3, 2) * setting.length**power / setting.time
    coefficient = push / (2 * m * p * unit_height ** (m - 1))
    first = (
        push / rate if is_travelling else (setting.length * spread(generator, 0.4, 1.3)) ** power
    )

    def radius(t):
        return float(relaxed(first, power * push, power * rate, t) ** (1 / power))

    def exact(t):
        height, share = unit_height / radius(t) ** dim, 1 / (dim + 2 * p + 2)

        def density(points):
            squares = ((points - drift.mean(t)) ** 2).sum(axis=1) / radius(t) ** 2
            return height * (1 - squares).clip(0) ** p

        variances = np.full(dim, share * radius(t) ** 2)
        pressure = coefficient * p * mass * height ** (m - 1) * (1 - dim * share)
        energy = pressure + drift.energy(t, variances)
        return Exact(density, mass, drift.mean(t), variances.sum(), energy)

    squares = " + ".join(f"{u}**2" for u in shifted(drift.mean(0)))
    start = f"{unit_height / radius(0) ** dim}*max(1 - ({squares})/{radius(0) ** 2}, 0)**{p}"
    domain = drift.domain(lambda t: np.full(dim, 1.1 * radius(t)))
    flow = rf.GradientFlow(domain, drift.added_to(rf.PorousMedium(m, coefficient)))
    name = f"{'travelling ' * is_travelling}Barenblatt {m}"
    return Problem(name, flow, start, setting.times, exact)


def travelling(setting):
    """A steady state of an interaction, which a constant force carries along."""
    kinds = [gaussian, barenblatt, *[logistic] * (setting.dim == 1)]
    return kinds[setting.generator.integers(len(kinds))](setting, is_travelling=True)


def logistic(setting, is_travelling):
    """Entropy balances W = b|r| in a profile of sech²."""
    generator, mass, scale = setting.generator, setting.mass, setting.length / 2
    tau = spread(generator, 0.1, 1) * setting.length**2 / setting.time
    drift = Drift(setting, is_travelling, is_round=True)
    drift.b, drift.rates = 0, np.zeros(1)
    height = mass / (4 * scale)

    def exact(t):
        def density(points):
            return height / np.cosh((points - drift.mean(t))[:, 0] / (2 * scale)) ** 2

        energy = tau * mass * (np.log(mass / scale) - 1) + drift.energy(t, np.zeros(1))
        return Exact(density, mass, drift.mean(t), (np.pi * scale) ** 2 / 3, energy)

    energy = drift.added_to(rf.Entropy(tau) + rf.Interaction(f"{tau / scale / mass}*r"))
    flow = rf.GradientFlow(drift.domain(lambda t: np.array([28 * scale])), energy)
    start = f"{height}/cosh({shifted(drift.mean(0))[0]}/{2 * scale})**2"
    return Problem("travelling sech²", flow, start, setting.times, exact)


def cosines(setting):
    """Heat on a box, from a product over the axes of a few cosines or of a raised step."""
    generator, dim = setting.generator, setting.dim
    lengths = setting.length * spread(generator, 0.5, 3, dim)
    tau, has_steps = 0.03 * setting.length**2 / setting.time, generator.random() < 0.3
    waves, series, factors, fences = np.pi * np.arange(120), [], [], []
    for u, length in zip(shifted(setting.origin), lengths, strict=True):
        amplitudes, ends = np.eye(len(waves))[0], np.sort(generator.uniform(0.05, 0.95, 2))
        if has_steps:
            rise = spread(generator, 0.5, 20)
            amplitudes[0] += rise * np.diff(ends)[0]
            amplitudes[1:] = 2 * rise * np.diff(np.sin(np.outer(waves[1:], ends)))[:, 0] / waves[1:]
            factors.append(f"(1 + {rise}*({ends[0]} < {u}/{length} < {ends[1]}))")
        else:
            chosen = 1 + generator.choice({1: 12, 2: 6, 3: 3}[dim], 2, replace=False)
            amplitudes[chosen] = generator.uniform(-0.48, 0.48, 2)
            terms = (f"{amplitudes[k]}*cos({waves[k] / length}*{u})" for k in chosen)
            factors.append(f"(1 + {' + '.join(terms)})")
        series.append(amplitudes)
        fences.append((ends, rise if has_steps else None))
    level = setting.mass / lengths.prod()

    def factor(axis, t, places):
        (low, high), rise = fences[axis]
        if rise and not t:
            return 1 + rise * ((low < places) & (places < high))
        decays = np.exp(-tau * t * (waves / lengths[axis]) ** 2)
        places, which = np.unique(places, return_inverse=True)
        return (np.cos(np.outer(places, waves)) @ (series[axis] * decays))[which]

    def exact(t):
        def density(points):
            places = ((points - setting.origin) / lengths).T
            return level * math.prod(factor(k, t, at) for k, at in enumerate(places))

        rows, (nodes, weights) = [], np.polynomial.legendre.leggauss(200)
        for axis, (ends, _) in enumerate(fences):
            edges = np.r_[0, ends, 1]
            at = (edges[:-1, None] + np.outer(np.diff(edges), (nodes + 1) / 2)).ravel()
            values = factor(axis, t, at)
            shares = np.outer(np.diff(edges), weights / 2).ravel() * values / series[axis][0]
            mean = shares @ at
            rows.append([mean, shares @ (at - mean) ** 2, xlogy(shares, values).sum()])
        means, variances, logs = np.transpose(rows)
        mass = setting.mass * math.prod(amplitudes[0] for amplitudes in series)
        energy = tau * mass * (np.log(level) + logs.sum())
        return Exact(
            density, mass, setting.origin + lengths * means, lengths**2 @ variances, energy
        )

    box = rf.Box(np.column_stack([setting.origin, setting.origin + lengths]))
    flow, start = rf.GradientFlow(box, rf.Entropy(tau)), "*".join([str(level), *factors])
    return Problem("steps" if has_steps else "cosines", flow, start, setting.times, exact)


class Line:
    """An interval from the setting's origin, along which `u` runs from 0 to `span`."""

    def __init__(self, setting, span, periodic=False):
        self.setting, self.low, self.unit = setting, setting.origin[0], setting.length
        self.box = rf.Box([(self.low, self.low + span * self.unit)], periodic=periodic)
        self.u, self.level = f"((x - {self.low})/{self.unit})", setting.mass / self.unit
        self.heat = self.unit**2 / setting.time  # the unit of temperatures and potentials
        nodes, weights = np.polynomial.legendre.leggauss(300)
        self.places, self.weights = span * (nodes + 1) / 2, span * weights / 2

    def integral(self, function):
        return self.weights @ function(self.places)

    def problem(self, name, flow, start, shape, energy, wait=0):
        """`shape(t, u)` is the density over `level`, and `energy(t, u, shape)` that of F in the
        same units. A flow that is known only at its end is saved after a `wait`."""
        setting, u = self.setting, self.places

        def exact(t):
            now = t / setting.time
            values = shape(now, u)
            mass = self.weights @ values
            shares = self.weights * values / mass
            mean, variance = shares @ u, shares @ (u - shares @ u) ** 2
            if self.box.periodic[0]:
                order = shares @ np.exp(1j * u)
                mean, variance = np.angle(order) % (2 * np.pi), 2 * (1 - abs(order))
            return Exact(
                lambda points: self.level * shape(now, (points[:, 0] - self.low) / self.unit),
                setting.mass * mass,
                np.array([self.low + self.unit * mean]),
                self.unit**2 * variance,
                setting.mass * self.heat * self.weights @ energy(now, u, values),
            )

        return Problem(name, flow, start, setting.times + wait * setting.time, exact)

    def entropy(self, values):
        return xlogy(values, values) + values * math.log(self.level)

    def bell(self, mean, variance):
        height = self.level / math.sqrt(2 * np.pi * variance)
        return f"{height}*exp(-({self.u} - {mean})**2/{2 * variance})"


def bell(u, mean, variance):
    return np.exp(-((u - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def integrated(slope, first, end):
    return solve_ivp(
        slope, (0, end), first, "DOP853", dense_output=True, rtol=1e-12, atol=1e-14
    ).sol


def kuramoto(setting):
    line, generator = Line(setting, 2 * np.pi, periodic=True), setting.generator
    tau, phase, first = generator.uniform([0.05, 0.3, 0.5], [0.35, 6, 4])
    last = brentq(lambda k: tau * k - i1(k) / i0(k), 0.1, 1 / tau)

    def shape(t, u):
        sharpness = last if t else first
        return np.exp(sharpness * np.cos(u - phase)) / (2 * np.pi * i0(sharpness))

    def energy(t, u, values):
        order = line.weights @ (values * np.cos(u - phase))
        return tau * line.entropy(values) - values * order**2 / 2

    pull = rf.Interaction(f"-{line.heat / setting.mass}*cos(r/{line.unit})")
    flow = rf.GradientFlow(line.box, rf.Entropy(tau * line.heat) + pull)
    start = f"{line.level / (2 * np.pi * i0(first))}*exp({first}*cos({line.u} - {phase}))"
    return line.problem("Kuramoto", flow, start, shape, energy, wait=120)


def saturation(setting):
    line, generator = Line(setting, 1), setting.generator
    tau, filled = spread(generator, 0.03, 0.5), generator.uniform(0.1, 0.9)
    edge = brentq(lambda at: line.integral(lambda u: expit((at - u) / tau)) - filled, -9, 9)

    def shape(t, u):
        return expit((edge - u) / tau) if t else np.full_like(u, filled)

    def energy(t, u, values):
        return tau * (xlogy(values, values) + xlogy(1 - values, 1 - values)) + u * values

    share = f"(rho/{line.level})"
    mixing = rf.InternalEnergy(f"{share}*log({share}) + (1 - {share})*log(1 - {share})")
    terms = line.heat * (tau * line.level * mixing + rf.Potential(line.u))
    flow = rf.GradientFlow(line.box, terms, mobility=f"rho*(1 - {share})")
    return line.problem("saturation", flow, str(filled * line.level), shape, energy, wait=3 / tau)


def fast_diffusion(setting):
    line, generator = Line(setting, 6), setting.generator
    m, center = round(generator.uniform(0.4, 0.9), 1), generator.uniform(1, 5)

    def settled(constant, u):
        return (constant + (1 - m) / m * (u - center) ** 2 / 2) ** (1 / (m - 1))

    constant = brentq(lambda c: line.integral(lambda u: settled(c, u)) - 1, 0.1, 10)

    def shape(t, u):
        return settled(constant, u) if t else np.full_like(u, 1 / 6)

    def energy(t, u, values):
        return values**m / (m - 1) + values * (u - center) ** 2 / 2

    well = rf.Potential(f"({line.u} - {center})**2/2")
    flow = rf.GradientFlow(line.box, line.heat * (rf.PorousMedium(m, line.level ** (1 - m)) + well))
    return line.problem(f"fast diffusion {m}", flow, str(line.level / 6), shape, energy, wait=25)


def annealed(setting):
    line, clock = Line(setting, 16), f"(t/{setting.time})"
    tau, first, cooling, pace = spread(setting.generator, [0.1, 0.02, 0.3, 1], [0.9, 0.9, 5, 8])

    def slope(t, y):
        return 8 + np.sin(pace * t) - y[0], 2 * tau / (1 + cooling * t) - 2 * y[1]

    def energy(t, u, values):
        well = (u - 8 - np.sin(pace * t)) ** 2 / 2
        return tau / (1 + cooling * t) * line.entropy(values) + well * values

    moments = integrated(slope, [8, first], 2)
    heat = rf.Entropy(f"{tau * line.heat}/(1 + {cooling}*{clock})")
    well = rf.Potential(f"{line.heat / 2}*({line.u} - 8 - sin({pace}*{clock}))**2")
    flow, start = rf.GradientFlow(line.box, heat + well), line.bell(8, first)
    return line.problem("annealed well", flow, start, lambda t, u: bell(u, *moments(t)), energy)


def birth_death(setting):
    line = Line(setting, 16)
    rate, variance = spread(setting.generator, [0.2, 0.1], [2, 0.6])

    def shape(t, u):
        return bell(u, 10 - (1 + rate * variance) * t, variance)

    slope = rf.Potential(f"{line.heat}*{line.u}")
    flow = rf.GradientFlow(line.box, slope, birth_death=rate / line.unit**2)
    start = line.bell(10, variance)
    return line.problem("birth and death", flow, start, shape, lambda t, u, values: u * values)


def poisson_mode(setting):
    """A mode so small that its rate is exact would hide within the tolerance. So this one is
    large, and a cosine series follows the modes that it feeds."""
    line, generator = Line(setting, np.pi), setting.generator
    tau, size, strength = generator.uniform([0.3, 0.05, -0.6], [1, 0.6, 3])
    screening, mode = setting.sometimes(generator.uniform(0.5, 4)), generator.integers(1, 4)
    waves, grid = np.arange(1, 49), np.pi * (np.arange(96) + 0.5) / 96
    green = 1 / (waves**2 + screening)
    even, odd = np.cos(np.outer(grid, waves)), np.sin(np.outer(grid, waves))

    def slope(t, y):
        carried = strength * (even @ y) * (odd @ (waves * green * y))
        return -(waves**2) * (tau + strength * green) * y - waves * (carried @ odd) / 48

    series = integrated(slope, size * (waves == mode), 2)

    def shape(t, u):
        return 1 + np.cos(np.outer(u, waves)) @ series(t)

    def energy(t, u, values):
        field = np.cos(np.outer(u, waves)) @ (green * series(t)) + (screening and 1 / screening)
        return tau * line.entropy(values) + strength * field * values / 2

    field = rf.Poisson(strength / line.level / setting.time, screening / line.unit**2)
    flow = rf.GradientFlow(line.box, rf.Entropy(tau * line.heat) + field)
    start = f"{line.level}*(1 + {size}*cos({mode}*{line.u}))"
    return line.problem("Poisson's mode", flow, start, shape, energy)


def two_species(setting):
    """The species a has mass 1, and b has `other`."""
    line = Line(setting, 18)
    tau, first, other, gap = spread(setting.generator, [0.05, 0.02, 0.5, 0.3], [0.4, 0.8, 3, 2])

    def moments(t):
        apart = gap * np.exp(-(1 + other) * t)
        return apart, relaxed(first, 2 * tau, 2 * np.array([other, 1]), t)

    def shape(t, u):
        apart, variances = moments(t)
        return bell(u, 8 + (gap - apart) * other / (1 + other), variances[0])

    def energy(t, u, values):
        apart, variances = moments(t)
        others = tau * (np.log(other * line.level) - np.log(2 * np.pi * np.e * variances[1]) / 2)
        rest = other * (others + (apart**2 + variances.sum()) / 2)
        return tau * line.entropy(values) + rest * values

    heat, pull = rf.Entropy(tau * line.heat), f"r**2/{2 * setting.mass * setting.time}"
    pair = rf.System(line.box, {"a": heat, "b": heat}, {("a", "b"): rf.Interaction(pull)})
    starts = {"a": line.bell(8, first), "b": f"{other}*{line.bell(8 + gap, first)}"}
    return line.problem("two species", pair, starts, shape, energy)


KINDS = (gaussian, barenblatt, cosines, travelling)
WIDER = (kuramoto, saturation, fast_diffusion, annealed, birth_death, poisson_mode, two_species)


def draw_wider(seed):
    """The kinds take turns. Without diffusion, elements are linear and tolerances stop sooner."""
    generator = np.random.default_rng(seed)
    problem = WIDER[seed % len(WIDER)](Setting(generator, 1))
    tightest = 1e-6 if problem.flow.flow.diffuses else 1e-4
    problem.tolerance = float(f"{spread(generator, tightest, 1e-2):.0e}")
    return problem


def draw(seed):
    """Tolerances run from 1e-2 to 1e-6, but stop sooner where the density has a front in 2D or
    3D, and for anything in 3D."""
    generator = np.random.default_rng(seed)
    dim = int(generator.choice([1, 2, 3], p=[0.5, 0.4, 0.1]))
    problem = KINDS[generator.integers(len(KINDS))](Setting(generator, dim))
    tightest = (1e-5, 1e-3, 1e-2) if problem.flow.has_pressure else (1e-6, 1e-6, 1e-4)
    problem.tolerance = float(f"{spread(generator, tightest[dim - 1], 1e-2):.0e}")
    return problem


class Verdict(NamedTuple):
    error: float  # the largest, relative
    estimate: float
    worst: str  # where the largest error is
    overshoot: float  # the largest error over its own estimate
    boldest: str  # where that is


def solution_of(problem):
    solution = rf.solve(problem.flow, problem.start, problem.times, tolerance=problem.tolerance)
    return solution["a"] if isinstance(problem.flow, rf.System) else solution


def judge(problem, solution):
    columns, domain = solution.diagnostics, problem.flow.domain
    truths = [problem.exact(t) for t in solution.times]
    points, weights = domain.quadrature(_POINTS[domain.dim])
    energy_scale = max(abs(truth.free_energy) for truth in truths)
    errors, estimates = {}, {}
    for index, (t, truth) in enumerate(zip(solution.times, truths, strict=True)):
        variance = max(truth.variance, 1e-3 * truths[0].variance)
        known = {
            "mass": (truth.mass, truth.mass),
            "free_energy": (truth.free_energy, energy_scale),
            "variance": (truth.variance, variance),
        } | {f"mean_{AXES[k]}": (mean, variance**0.5) for k, mean in enumerate(truth.mean)}
        for name, (value, scale) in known.items():
            errors[f"{name}[{index}]"] = abs(columns[name][index] - value) / scale
            estimates[f"{name}[{index}]"] = columns[f"{name}_error"][index] / scale
        if t and problem.flow.flow.diffuses:  # otherwise the tolerance does not govern the density
            gaps = np.abs(solution.density(t)(points) - truth.density(points))
            errors[f"density[{index}]"] = weights @ gaps / truth.mass
            estimates[f"density[{index}]"] = columns["density_error"][index]
    overshoots = {name: errors[name] / (estimates[name] + _TRUTH_ERROR) for name in errors}
    worst, boldest = (max(each, key=each.get) for each in (errors, overshoots))
    return Verdict(errors[worst], max(estimates.values()), worst, overshoots[boldest], boldest)


def _give_up(*_):
    raise TimeoutError("over the time cap")


def attempt(seed, problem, cap):
    """Prints a line, and returns the tolerance and the verdict, which is None for a refusal."""
    verdict, began = None, time.process_time()
    domain, tolerance = problem.flow.domain, problem.tolerance
    signal.setitimer(signal.ITIMER_PROF, cap)
    try:
        solution = solution_of(problem)
    except (rf.SolverError, rf.InputError, TimeoutError) as failure:
        solution, outcome = None, f"REFUSED: {failure}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    seconds = time.process_time() - began
    if solution:
        verdict, last = judge(problem, solution), solution.meshes[-1]
        outcome = (
            f"{len(solution.meshes)} meshes to {last['nodes']:>6} p{last['degree']:<2} "
            f"error/tol {verdict.error / tolerance:5.2f} {verdict.worst:<14} "
            f"estimate/error {verdict.estimate / verdict.error:6.1f}"
        )
        outcome += " OUTSIDE" * bool(verdict.error > tolerance)
        if verdict.overshoot > 1:
            outcome += f" {verdict.boldest} is {verdict.overshoot:.1f}x its estimate"
    shape = f"{domain.dim}D {type(domain).__name__:<4}"
    print(
        f"{seed:>5} {shape} {problem.name:<25} {tolerance:.0e} {seconds:5.1f}s {outcome}",
        flush=True,
    )
    return tolerance, verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, help="the number of draws")
    parser.add_argument("--seed", type=int, default=0, help="that of the first draw")
    parser.add_argument("--cap", type=float, default=20, help="CPU seconds allowed for a draw")
    parser.add_argument("--dim", type=int, help="skip draws of other dimensions")
    parser.add_argument("--name", default="", help="skip draws whose name lacks this")
    parser.add_argument("--wider", action="store_true", help="draw from the other equations")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, _give_up)
    outcomes, seed = [], options.seed
    while len(outcomes) < options.count:
        problem = (draw_wider if options.wider else draw)(seed)
        if options.name in problem.name and options.dim in (None, problem.flow.domain.dim):
            outcomes.append(attempt(seed, problem, options.cap))
        seed += 1
    solved = [(tolerance, verdict) for tolerance, verdict in outcomes if verdict]
    rows = [[f"refused, or unfinished after {options.cap:g} CPU s", len(outcomes) - len(solved)]]
    if solved:
        overshoots = np.array([v.overshoot for _, v in solved])
        margin = np.median([v.estimate / v.error for _, v in solved])
        rows += [
            ["solved", len(solved)],
            ["outside the tolerance", sum(v.error > tolerance for tolerance, v in solved)],
            [
                "within the estimate, always and in every quantity",
                f"{(overshoots <= 1).mean():.1%}",
            ],
            ["the largest error over its estimate", f"{overshoots.max():.2g}"],
            ["the median estimate over the error", f"{margin:.2g}"],
        ]
    print()
    show({f"{len(outcomes)} random problems": table(["outcome", "figure"], rows)})


if __name__ == "__main__":
    main()
