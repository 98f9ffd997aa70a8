"""Time rf.solve beside the fastest scripts, at an equal error in the density.

    ./run python benchmarks/density_speed.py [NAME...]

rhoflow is given only the tolerance. A script runs at the cheapest settings that a search against
the answer found. That answer is a far finer run of the script, and so owes nothing to rhoflow.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from baselines import mesh_dolfinx, spectral_elements
from contenders import best_time
from references import CONCAVE_2D
from tabulating import show, table

import rhoflow as rf
from rhoflow.core.quadrature import interval_rule, product_rule, simplex_rule

HILL_3D = "4 - x**2 - 0.5*(y - 0.3)**2 - z**2 + 0.5*x*z"
SHAPES = {2: (CONCAVE_2D, "exp(-4.5*r**2)"), 3: (HILL_3D, "exp(-3*r**2)")}
LONG, SHORT, SOLID = [0.5, 1, 2, 5, 10], [0.5, 1, 2], [0.5, 2, 8]


class Race(NamedTuple):
    dim: int
    delta: float
    tau: float
    times: list[float]
    tolerance: float
    tuned: tuple[int, ...]  # the script's settings
    finer: tuple[int, ...]


BOXES = {
    "limit-2d-viscous": Race(2, 0, 0.01, LONG, 1e-4, (7, 5, 200), (14, 8, 4000)),
    "limit-2d": Race(2, 0, 0, LONG, 1e-4, (16, 4, 400), (48, 4, 1600)),
    "nonlocal-2d-viscous": Race(
        2, 0.2, 0.01, LONG, 1e-4, (6, 10, 200, 0, 30), (10, 10, 800, 1, 50)
    ),
    "narrow-2d": Race(2, 0.05, 0.01, SHORT, 1e-3, (15, 6, 100, 1, 80), (24, 8, 200, 1, 130)),
    "limit-3d": Race(3, 0, 0.01, SOLID, 1e-4, (4, 6, 300), (5, 8, 1000)),
    "nonlocal-3d": Race(3, 0.3, 0.01, SOLID, 1e-4, (2, 8, 130, 1, 18), (3, 9, 300, 1, 24)),
    "limit-2d-viscous, tight": Race(2, 0, 0.01, LONG, 1e-6, (10, 8, 2000), (16, 9, 8000)),
}
MESHES = {
    "polygon.msh": Race(2, 0, 0.01, SHORT, 1e-4, (3, 80), (5, 400)),
    "a cube of tetrahedra": Race(3, 0, 0.01, SHORT, 1e-4, (4, 30), (6, 100)),
}
SLOW = {"a cube of tetrahedra"}  # run only when named


def as_function(formula, domain):
    field = rf.GradientFlow(domain, rf.Potential(formula)).potentials[0]

    def function(*axes):
        axes = np.broadcast_arrays(*axes)
        return field(np.stack(axes, axis=-1).reshape(-1, len(axes))).reshape(axes[0].shape)

    return function


def ours(domain, race, points):
    target, start = SHAPES[race.dim]

    def job():
        network = rf.BumpNetwork(domain, target, delta=race.delta, tau=race.tau)
        return rf.solve(network, start, race.times, tolerance=race.tolerance)

    seconds, solution = best_time(job)
    return seconds, solution, np.array([solution.density(t)(points) for t in race.times])


def row(name, race, weights, truth, own, theirs):
    (seconds, solution, values), (their_seconds, their_values) = own, theirs
    errors = [f"{(np.abs(each - truth) @ weights).max():.1e}" for each in (values, their_values)]
    estimate, mesh = solution.diagnostics["density_error"][1:].max(), solution.meshes[-1]
    cells = [
        name, f"{race.tolerance:.0e}", f"{mesh['nodes']:,}, degree {mesh['degree']}", errors[0],
        f"{estimate:.1e}", f"{seconds:.3g}", errors[1], f"{their_seconds:.3g}",
        f"{their_seconds / seconds:.2g}×",
    ]  # fmt: skip
    print(cells, file=sys.stderr, flush=True)
    return cells


def box_row(name):
    race = BOXES[name]
    box = rf.Box([(-1, 1)] * race.dim)
    axis = interval_rule(race.delta - 1, 1 - race.delta, (0, 0, 400, 64)[race.dim])
    points, weights = product_rule([axis] * race.dim)
    problem = *(as_function(each, box) for each in SHAPES[race.dim]), *race[:4]

    def sampled(line, densities, _):
        matrix = line.to_places(axis[0])
        return np.array([spectral_elements.on_all_axes(matrix, d).ravel() for d in densities])

    truth = sampled(*spectral_elements.solve(*problem, *race.finer))
    seconds, outcome = best_time(lambda: spectral_elements.solve(*problem, *race.tuned))
    return row(name, race, weights, truth, ours(box, race, points), (seconds, sampled(*outcome)))


def cube_of_tetrahedra(folder):
    script = Path(folder) / "cube.geo"
    sizes = "Mesh.MeshSizeMin = 0.6;\nMesh.MeshSizeMax = 0.6;\n"
    script.write_text('SetFactory("OpenCASCADE");\nBox(1) = {-1, -1, -1, 2, 2, 2};\n' + sizes)
    return rf.Mesh(script)


def mesh_row(name):
    race = MESHES[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(__file__).parents[1] / "meshes" / name
        domain = rf.Mesh(path) if race.dim == 2 else cube_of_tetrahedra(folder)
    mesh, (places, shares) = domain.mesh(), simplex_rule(race.dim, 6)
    points = (places @ mesh.points[mesh.cells]).reshape(-1, race.dim)
    functions = [as_function(each, domain) for each in SHAPES[race.dim]]
    problem = mesh.points, mesh.cells, *functions, race.tau, race.times

    def sampled(densities):
        cells = densities[0].function_space.mesh.topology.original_cell_index.argsort()
        at = np.pad(points, [(0, 0), (0, 3 - race.dim)]), cells.repeat(len(shares)).astype(np.int32)
        return np.array([density.eval(*at).ravel() for density in densities])

    truth = sampled(mesh_dolfinx.solve(*problem, *race.finer))
    mesh_dolfinx.solve(*problem[:-1], [1e-3], race.tuned[0], 1)  # compiles its forms
    seconds, outcome = best_time(lambda: mesh_dolfinx.solve(*problem, *race.tuned))
    weights, own = np.outer(mesh.volumes, shares).ravel(), ours(domain, race, points)
    return row(name, race, weights, truth, own, (seconds, sampled(outcome)))


def tables(chosen=()):
    np.empty(30_000_000, np.uint8)  # glibc now reuses large arrays: no page faults for anyone
    header = ["case", "tolerance", "rhoflow's last mesh", "its error", "its estimate", "seconds"]
    header += ["the script's error", "seconds", "÷ rhoflow's"]
    groups = {
        "On boxes, beside spectral elements": (box_row, BOXES),
        "On mesh files, beside DOLFINx": (mesh_row, MESHES),
    }
    return {
        title: table(header, map(make, wanted))
        for title, (make, names) in groups.items()
        if (wanted := [name for name in names if name in (chosen or set(names) - SLOW)])
    }


if __name__ == "__main__":
    show(tables(sys.argv[1:]))
