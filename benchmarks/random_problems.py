"""Random problems with exact solutions: is each result within its tolerance and its estimate?

    python benchmarks/random_problems.py 300 --seed 1000

Draw n depends on n alone, and `--seed` is the first n, so `1 --seed n` repeats one draw. Errors
are relative to the scales that the manual gives, but taken from the exact solution. A draw is
within its estimate if every diagnostic and density is, at every time. Its estimate and its error
are the largest of them all.
"""

import argparse
import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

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
    flow: rf.GradientFlow
    start: str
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


KINDS = (gaussian, barenblatt, cosines, travelling)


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
        if t:  # the tolerance does not govern the density at t = 0
            gaps = np.abs(solution.density(t)(points) - truth.density(points))
            errors[f"density[{index}]"] = weights @ gaps / truth.mass
            estimates[f"density[{index}]"] = columns["density_error"][index]
    overshoots = {name: errors[name] / (estimates[name] + _TRUTH_ERROR) for name in errors}
    worst, boldest = (max(each, key=each.get) for each in (errors, overshoots))
    return Verdict(errors[worst], max(estimates.values()), worst, overshoots[boldest], boldest)


def _give_up(*_):
    raise TimeoutError("over the time cap")


def attempt(seed, cap):
    """Prints a line, and returns the tolerance and the verdict, which is None for a refusal."""
    problem, verdict, began = draw(seed), None, time.process_time()
    domain, tolerance = problem.flow.domain, problem.tolerance
    signal.setitimer(signal.ITIMER_PROF, cap)
    try:
        solution = rf.solve(problem.flow, problem.start, problem.times, tolerance=tolerance)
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
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, _give_up)
    outcomes, seed = [], options.seed
    while len(outcomes) < options.count:
        problem = draw(seed)
        if options.name in problem.name and options.dim in (None, problem.flow.domain.dim):
            outcomes.append(attempt(seed, options.cap))
        seed += 1
    solved = [(tolerance, verdict) for tolerance, verdict in outcomes if verdict]
    print(f"refused or over the cap: {len(outcomes) - len(solved)} of {len(outcomes)}")
    if solved:
        print(f"outside the tolerance: {sum(v.error > tolerance for tolerance, v in solved)}")
        print(f"within the estimate: {np.mean([v.overshoot <= 1 for _, v in solved]):.1%}")
        print(f"median estimate/error: {np.median([v.estimate / v.error for _, v in solved]):.2f}")


if __name__ == "__main__":
    main()
