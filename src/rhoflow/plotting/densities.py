"""What `plot` draws of densities and solutions. Importing this loads Matplotlib."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes

from rhoflow.core.checks import Array, number, time_index
from rhoflow.core.quadrature import interval_rule, lattice
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import CellMesh, GridMesh
from rhoflow.mesh.pixels import Pixels, Plane, pixel_axes
from rhoflow.mesh.spectral import SpectralMesh
from rhoflow.plotting.fields import Picture, draw_picture
from rhoflow.plotting.series import draw_estimate
from rhoflow.plotting.style import add_legend, axes_or_new, styled

_FIT_GRID = {1: 4096, 2: 384, 3: 96}
_LUMPS_PER_RADIUS, _MOST_LUMPS = 8, 1_000_000


class Nodal(Protocol):
    """A function that is given by its values at a mesh's nodes."""

    mesh: CellMesh
    values: Array


class Network(Protocol):
    """What is drawn of a network of bumps."""

    domain: Domain
    delta: float
    bump: Any
    target: Any


def plot_density(density: Nodal, ax: Axes | None, plane: Any, style: dict[str, Any]) -> Axes:
    picture = density_picture(density, plane)
    draw_picture(ax := axes_or_new(ax), picture, "density", "Density", **style)
    return ax


def plot_solution(
    solution: Any, ax: Axes | None, show: str, t: Any, plane: Any, style: dict[str, Any]
) -> Axes:
    columns = solution.diagnostics
    series = [name for name in columns if name != "t" and not name.endswith("_error")]
    series += ["density_error"] * ("density_error" in columns)
    # A stored problem cannot always be rebuilt, and only a fit or a target needs it.
    problem: Any = None if show in ("density", *series) else solution.problem
    fields = ["density", "fit", "target"] if hasattr(problem, "bump") else ["density"]
    if show not in fields + series:
        raise InputError(f"show must be one of {', '.join(fields + series)}, not {show!r}")
    if show in series:
        errors = columns.get(f"{show}_error")
        style = styled(style, label="estimate") if show == "density_error" else style
        draw_estimate(ax := axes_or_new(ax), show, solution.times, columns[show], errors, **style)
        return ax
    density = solution.density(t)
    when = f"t = {solution.times[time_index(solution.times, t)]:g}"
    if show == "density":
        picture, name, label = density_picture(density, plane), "density", when
    elif show == "fit":
        picture, name, label = fit_picture(problem, density, plane), "fit", f"fit, {when}"
    else:
        picture, name, label = target_picture(problem, density, plane), "target", "target"
    title = "Target" if show == "target" else f"{show.capitalize()} at {when}"
    draw_picture(ax := axes_or_new(ax), picture, name, title, **styled(style, label=label))
    if len(ax.lines) > 1:
        add_legend(ax)
    return ax


def slice_plane(density: Nodal, plane: Any) -> Plane:
    """An axis's name alone stands for a plane across it near the centre of mass."""
    if density.mesh.dim < 3:
        return None
    name, *position = plane if isinstance(plane, tuple | list) and len(plane) == 2 else [plane]
    if name not in ("x", "y", "z"):
        raise InputError(f'plane must be "x", "y", "z" or a pair like ("z", 0.5), not {plane!r}')
    if position:
        return name, number("the plane's position", position[0])
    along = density.mesh.points[:, "xyz".index(name)]
    masses = density.mesh.nodal_volumes * density.values
    centre = float(masses @ along / masses.sum())
    reach = density.mesh.cell_size / max(2, density.mesh.degree)
    if np.abs(along - centre).min() > reach:  # between two parts of the mesh
        centre = along[density.mesh.cells[density.values[density.mesh.cells[:, 0]].argmax()]].mean()
    centre = round(centre, 2 - int(np.ceil(np.log10(np.ptp(along))))) + 0.0
    return name, float(np.clip(centre, along.min(), along.max()))


@lru_cache(maxsize=3)  # a report's three planes
def _pixels(mesh: CellMesh, plane: Plane) -> Pixels:
    bounds = np.column_stack([mesh.points.min(axis=0), mesh.points.max(axis=0)])
    return Pixels(mesh, pixel_axes(bounds, plane))


def density_picture(density: Nodal, plane: Any = "z") -> Picture:
    return picture_on_mesh(density.mesh, density.values, slice_plane(density, plane))


def picture_on_mesh(mesh: CellMesh, values: Array, plane: Plane) -> Picture:
    pixels = _pixels(mesh, plane)
    return Picture(pixels.axes, pixels.sample(values), mesh.cell_size / mesh.degree)


def target_picture(network: Network, density: Nodal, plane: Any = "z") -> Picture:
    assert network.target is not None
    if not network.domain.is_convex:
        values = network.target(density.mesh.points)
        return picture_on_mesh(density.mesh, values, slice_plane(density, plane))
    return _on_domain(network, network.target, slice_plane(density, plane))


def fit_picture(network: Network, density: Nodal, plane: Any = "z") -> Picture:
    """K^δ ∗ ρ."""
    if not network.delta:
        return density_picture(density, plane)
    lumps = _lumps(density, network.delta / _LUMPS_PER_RADIUS)
    return bumps_picture(network, *lumps, slice_plane(density, plane))


def _lumps(density: Nodal, spacing: float) -> tuple[Array, Array]:
    """The density as point masses. Nodes of high order may be so far apart that a bump on each
    would show, so there the points are those of a finer rule."""
    mesh = density.mesh
    if not isinstance(mesh, SpectralMesh):
        return mesh.points, mesh.nodal_volumes * density.values
    most = (_MOST_LUMPS / len(mesh.elements)) ** (1 / mesh.dim)
    places, weights = lobatto.lobatto_rule(mesh.degree)
    if (parts := int(min(mesh.cell_size / spacing / mesh.degree + 1, most / len(places)))) > 1:
        places, weights = interval_rule(0, 1, parts * len(places), order=len(places))
    resample = partial(lobatto.along, [lobatto.basis(mesh.degree, places)] * mesh.dim)
    stretches = mesh.element_weights / lobatto.tensor(
        lobatto.lobatto_rule(mesh.degree)[1], mesh.dim
    )
    masses = resample(mesh.polynomials(density.values) * stretches) * lobatto.tensor(
        weights, mesh.dim
    )
    points = np.column_stack([resample(axis[mesh.elements]).ravel() for axis in mesh.points.T])
    return points, masses.ravel()


def bumps_picture(network: Network, centres: Array, masses: Array, plane: Plane) -> Picture:
    """Σ m_i K^δ(x − w_i), by convolution on a grid, so that its cost does not depend on δ."""
    bump, dim = network.bump, network.domain.dim
    assert bump is not None
    axes = [
        np.linspace(low - bump.delta, high + bump.delta, _FIT_GRID[dim])
        for low, high in network.domain.bounds
    ]  # with that margin, no bump wraps round into the domain
    grid = GridMesh(axes)
    centres, originals = network.domain.periods.images(centres, bump.delta)
    nodes, weights, outside = grid.locate(centres)
    weights *= (masses[originals] * (outside == 0))[:, None]
    gathered = np.bincount(nodes.ravel(), weights.ravel(), grid.node_count).reshape(grid.shape)
    spacings = [axis[1] - axis[0] for axis in axes]
    steps = np.fft.fftfreq(_FIT_GRID[dim], 1 / _FIT_GRID[dim])
    kernel = bump(np.linalg.norm(lattice([steps * h for h in spacings]), axis=1))
    kernel = kernel.reshape(grid.shape) / (kernel.sum() * np.prod(spacings))
    product = np.fft.rfftn(gathered) * np.fft.rfftn(kernel)
    values = np.fft.irfftn(product, grid.shape, range(dim)).ravel()
    return _on_domain(network, lambda points: grid.interpolate(values, points), plane)


def _on_domain(network: Network, function: Callable[[Array], Array], plane: Plane) -> Picture:
    domain = network.domain
    axes = pixel_axes(domain.bounds, plane)
    points = lattice(axes)
    inside, values = domain.contains(points), np.full(len(points), np.nan)
    values[inside] = function(points[inside])
    return Picture(axes, values.reshape([len(axis) for axis in axes]))
