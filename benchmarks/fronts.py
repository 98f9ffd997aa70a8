"""The unknowns that a 2D Barenblatt front takes, on meshes that follow it and on even ones.

./run python benchmarks/fronts.py
"""

import time

import numpy as np
from tabulating import show, table

import rhoflow as rf

SQUARE, END = rf.Box([(-1.5, 1.5)] * 2), 1.0
CASES = [(2, 1e-3), (2, 2.5e-4), (3, 1e-3), (3, 2.5e-4), (4, 1e-3)]  # exponents and tolerances
DEGREES, ACROSS = (1, 2, 4), (100, 200, 400)  # the nodes along a side
POINTS, WEIGHTS = SQUARE.quadrature(1100)


def solved(m, **options):
    """The most nodes, the true error of the density, and the CPU seconds."""
    rate = 1 / (2 * m)
    height, spread = rate * (m - 1) / (2 * m), (1 + END) ** (2 * rate)
    exact = (height * (1 - (POINTS**2).sum(axis=1) / spread).clip(0)) ** (1 / (m - 1)) / spread
    start, began = f"max({height}*(1 - r**2), 0)**{1 / (m - 1)}", time.process_time()
    result = rf.solve(rf.GradientFlow(SQUARE, rf.PorousMedium(m)), start, [END], **options)
    seconds = time.process_time() - began
    error = WEIGHTS @ np.abs(result.density()(POINTS) - exact) / (WEIGHTS @ exact)
    return result.meshes[-1]["nodes"], error, seconds


def even_law(m, degree):
    """The logarithm of the nodes, as a function of that of the error."""
    runs = [solved(m, h=3 * degree / n, degree=degree, step_tolerance=1e-3) for n in ACROSS]
    nodes, errors, _ = np.transpose(runs)
    return np.polynomial.Polynomial.fit(np.log(errors), np.log(nodes), 1)


def main():
    solved(2, tolerance=3e-3)  # which loads the compiled code
    laws = {m: [even_law(m, degree) for degree in DEGREES] for m in dict(CASES)}
    rows = []
    for m, tolerance in CASES:
        nodes, error, seconds = solved(m, tolerance=tolerance)
        evens = [np.exp(law(np.log(error))) for law in laws[m]]
        sizes = [f"{float(f'{even:.2g}'):,.0f}{'*' * int(even > 401**2)}" for even in evens]
        own = f"{tolerance:.1e}", f"{error:.1e}", f"{seconds:.1f}", f"{nodes:,}"
        rows.append([m, *own, *sizes, f"{min(evens) / nodes:.1f}×"])
    header = ["m", "tolerance", "true error", "seconds", "nodes"]
    header += [*(f"even, degree {degree}" for degree in DEGREES), "the fewest ÷ rhoflow's"]
    show({"Nodes at a front": table(header, rows)})


if __name__ == "__main__":
    main()
