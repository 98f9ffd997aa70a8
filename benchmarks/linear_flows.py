"""Time rhoflow.linear beside solve_ivp on w and CVXPY, and measure its memory.

    ./run python benchmarks/linear_flows.py [--parts flow limit memory] [--patience 55] [--full]

Flows: every method, ours included, runs at the loosest tolerance that meets the accuracy, and the
fastest peer is reported. Limits: CVXPY runs at its default accuracy, which is far below ours.
A peer is stopped once it has taken `patience` times as long as rhoflow. Times are CPU times.
--full adds the flows of powers on 300×3,000, on which the peers take several minutes.
"""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.integrate import solve_ivp
from tabulating import show, table

from rhoflow import linear

ACCURACY = 1e-6
SIZES = [(100, 1000), (300, 3000)]
POWERS = [(linear.Power(p), 1e-4) for p in (1.2, 1.5, 1.8)]
SMOOTH = [(linear.Sinh(), 0.0), (linear.Tanh(), 0.0)]
Solver = Callable[[float, float], np.ndarray]  # (tolerance, seconds allowed) -> weights


def sparse_problem(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    A = rng.normal(scale=rows**-0.5, size=(rows, columns))
    truth = rng.uniform(0.3, 0.9, rows // 10) * rng.choice([-1, 1], rows // 10)
    return A, A[:, : len(truth)] @ truth


def error(weights: np.ndarray, reference: np.ndarray) -> float:
    """The worst row's error, relative to its largest weight."""
    return np.max(np.abs(weights - reference).max(axis=-1) / np.abs(reference).max(axis=-1))


def timed(job: Callable[[], np.ndarray], repeats: int = 1) -> tuple[float, np.ndarray]:
    """The least CPU time, and the result. Only short jobs are repeated."""
    begin = time.process_time()
    result = job()
    seconds = time.process_time() - begin
    if repeats > 1 and seconds < 0.1:
        seconds = min(seconds, timed(job, repeats - 1)[0])
    return seconds, result


def time_to_accuracy(solver: Solver, reference: np.ndarray, allowed: float) -> float:
    """Seconds at the loosest sufficient tolerance; infinite if that is over `allowed`."""
    tolerance = 1e-4
    with suppress(TimeoutError):
        while tolerance > 1e-13:
            excess = error(solver(tolerance, allowed), reference) / ACCURACY
            if excess <= 1:
                return timed(partial(solver, tolerance, np.inf), repeats=5)[0]
            tolerance /= np.clip(np.nan_to_num(excess / 3, nan=30), 1.4, 30)
    return np.inf


def parameter_flow(
    method: str,
    A: np.ndarray,
    y: np.ndarray,
    rho: linear.Reparametrisation,
    start: float,
    times: np.ndarray,
) -> Solver:
    """solve_ivp on w′ = −∇L, with a Jacobian for the method that can use one."""
    first = rho.inverse(np.full(A.shape[1], start))

    def jacobian(t: float, w: np.ndarray) -> np.ndarray:
        scaled = A * rho.derivative(w)
        bend = (rho.derivative(w + 1e-7) - rho.derivative(w - 1e-7)) / 2e-7
        return -2 * (scaled.T @ scaled + np.diag(bend * ((A @ rho(w) - y) @ A)))

    def solver(tolerance: float, allowed: float) -> np.ndarray:
        deadline = time.process_time() + allowed

        def velocity(t: float, w: np.ndarray) -> np.ndarray:
            if allowed < np.inf and time.process_time() > deadline:
                raise TimeoutError
            return -2 * rho.derivative(w) * ((A @ rho(w) - y) @ A)

        options = {"rtol": tolerance, "atol": tolerance / 100}
        options |= {"jac": jacobian} if method == "LSODA" else {}
        result = solve_ivp(velocity, (0, times[-1]), first, method, times, **options)
        return rho(result.y.T) if result.success else np.full(A.shape[1], np.inf)

    return solver


def comparison(ours: float, peers: dict[str, float], patience: float) -> list[str]:
    best = min(peers, key=peers.__getitem__)
    if np.isinf(peers[best]):
        return [f"{ours:.4f}", f"over {patience * ours:.2f} (all stopped)", f"over {patience:g}"]
    return [f"{ours:.4f}", f"{peers[best]:.4f} ({best})", f"{peers[best] / ours:.1f}"]


def flow_row(
    A: np.ndarray,
    y: np.ndarray,
    rho: linear.Reparametrisation,
    start: float,
    stretch: float,
    patience: float,
) -> list[str]:
    """The last time is `stretch` times that at which the loss has fallen by 1e-12."""
    survey = linear.flow(A, y, rho, start, np.geomspace(1e-2, 1e3, 41))
    end = stretch * survey.times[np.argmax(survey.loss < 1e-12 * survey.loss[0])]
    times = np.geomspace(end / 100, end, 20)

    def solver(tolerance: float, allowed: float) -> np.ndarray:
        return linear.flow(A, y, rho, start, times, tolerance=tolerance).weights[1:]

    reference = solver(1e-9, np.inf)
    ours = time_to_accuracy(solver, reference, np.inf)
    peers: dict[str, float] = {}
    for method in ["RK23", "RK45", "DOP853", "LSODA"]:
        allowed = min([patience * ours, *(1.5 * seconds for seconds in peers.values())])
        peer = parameter_flow(method, A, y, rho, start, times)
        peers[method] = time_to_accuracy(peer, reference, allowed)
    return [f"{end:.3g}", *comparison(ours, peers, patience)]


def flow_table(patience: float, full: bool) -> str:
    lines = []
    cases = [(*case, 1) for case in POWERS] + [(*case, k) for case in SMOOTH for k in (1, 10)]
    for rows, columns in SIZES:
        A, y = sparse_problem(rows, columns)
        for rho, start, stretch in cases:
            if isinstance(rho, linear.Power) and rows > 100 and not full:
                continue
            row = flow_row(A, y, rho, start, stretch, patience)
            lines.append([f"{rows}×{columns}", rho, *row])
    header = ["A", "map", "last time", "rhoflow (s)", "best solve_ivp on w (s)", "ratio"]
    return f"{table(header, lines)}\n\nCPU time to an error of {ACCURACY:g} at 20 times."


def convex_limit(
    solver: str,
    A: np.ndarray,
    y: np.ndarray,
    rho: linear.Reparametrisation,
    start: float,
    allowed: float,
) -> np.ndarray:
    import cvxpy as cp

    z = cp.Variable(A.shape[1])
    if isinstance(rho, linear.Power):
        terms = cp.power(cp.abs(z), rho.p) - rho.p * start ** (rho.p - 1) * z
    else:
        terms = cp.rel_entr(1 + z, 1 - z) + cp.rel_entr(1 - z, 1 + z)  # 4 z artanh z
    problem = cp.Problem(cp.Minimize(cp.sum(terms)), [A @ z == y])
    with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"):
        problem.solve(solver, **{"time_limit_secs" if solver == "SCS" else "time_limit": allowed})
    return z.value if problem.status == cp.OPTIMAL else np.full(A.shape[1], np.inf)


def limit_table(patience: float) -> str:
    if find_spec("cvxpy") is None:
        return "CVXPY is not installed, so `limit` is not compared with it."
    lines = []
    for rows, columns in SIZES:
        A, y = sparse_problem(rows, columns)
        for rho, start in [*POWERS, (linear.Tanh(), 0.0)]:
            ours, reference = timed(partial(linear.limit, A, y, rho, start), repeats=5)
            peers, errors = {}, []
            for solver in ["SCS", "CLARABEL"]:
                seconds, z = timed(partial(convex_limit, solver, A, y, rho, start, patience * ours))
                errors.append(error(z, reference))
                stopped = np.isinf(errors[-1]) and seconds > patience * ours
                peers[solver] = np.inf if stopped else seconds
            least = f"{min(errors):.0e}" if np.isfinite(min(errors)) else ""
            row = comparison(ours, peers, patience)
            lines.append([f"{rows}×{columns}", rho, *row, least])
    header = ["A", "map", "rhoflow (s)", "best CVXPY (s)", "ratio", "CVXPY's least error"]
    return f"{table(header, lines)}\n\nCVXPY cannot express the sinh potential."


def memory_table() -> str:
    A, y = sparse_problem(1000, 100_000)
    rho, start = POWERS[1]
    lines = []
    for name, job in {
        "limit": lambda: linear.limit(A, y, rho, start),
        "flow": lambda: linear.flow(A, y, rho, start, [0.1, 1], tolerance=1e-4).weights,
    }.items():
        tracemalloc.start()
        seconds = timed(job)[0]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        lines.append([f"`{name}`", f"{seconds:.1f}", f"{1 + peak / A.nbytes:.2f}"])
    header = ["call", "seconds", "peak of arrays, A included, over the size of A"]
    note = f"With {rho} on 1,000×100,000, where A takes {A.nbytes / 1e6:.0f} MB."
    return f"{table(header, lines)}\n\n{note}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = ["flow", "limit", "memory"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--patience", type=float, default=55)
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    if "flow" in arguments.parts:
        show({"Linear flows against solve_ivp": flow_table(arguments.patience, arguments.full)})
    if "limit" in arguments.parts:
        show({"Their limits against CVXPY": limit_table(arguments.patience)})
    if "memory" in arguments.parts:
        show({"Memory of linear flows": memory_table()})


if __name__ == "__main__":
    main()
