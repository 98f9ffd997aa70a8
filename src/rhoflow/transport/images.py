"""Sites on periodic axes, where each stands for all of its images, with one potential."""

from dataclasses import dataclass, replace

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.mesh.periods import Periods
from rhoflow.transport.laguerre import Cells, Integrals, find_cells
from rhoflow.transport.measures import Atoms, Pieces, sum_by
from rhoflow.transport.tree import cheapest, spatial_order


def _images(periods: Periods, sites: Array) -> tuple[Array, Indices]:
    points, originals = periods.images(sites)
    order = spatial_order(points)
    return points[order], originals[order]


def cheapest_of(
    atoms: Atoms, points: Array, potentials: Array, count: int
) -> tuple[Indices, Array]:
    """As `cheapest`, with the atoms for sites."""
    if not atoms.periods:
        return cheapest(points, atoms.points, potentials, count)
    sites, originals = _images(atoms.periods, atoms.points)
    found, values = cheapest(atoms.periods.wrap(points), sites, potentials[originals], count)
    return originals[found], values


@dataclass
class JoinedCells(Cells):
    """A site's cell is the union of its images' cells. Faces are still those of the images."""

    images: Cells
    originals: Indices

    def links(self) -> tuple[Indices, Indices, Indices, Array]:
        faces, i, j, gaps = self.images.links()
        i, j = self.originals[i], self.originals[j]
        return faces[i != j], i[i != j], j[i != j], gaps[i != j]

    def opened_potentials(self) -> Array:
        least = np.full(len(self.sites), np.inf)
        np.minimum.at(least, self.originals, self.images.opened_potentials())
        return least

    def sweep(self, density: Pieces, room: int) -> tuple[Integrals, int, Indices, Array]:
        held, found, owners, fragments = self.images.sweep(density, room)
        joined = Integrals(sum_by(self.originals, held.moments), held.faces)
        return joined, found, self.originals[owners], fragments


def cells_over(
    density: Pieces, sites: Array, potentials: Array, hint: Cells | None = None
) -> Cells:
    """The Laguerre cells in the density's box. A `hint` has the same sites."""
    if not density.periods:
        return find_cells(sites, potentials, density.box, hint)
    if isinstance(hint, JoinedCells):
        points, originals, hint = hint.images.sites, hint.originals, hint.images
    else:
        points, originals = _images(density.periods, sites)
    cells = find_cells(points, potentials[originals], density.box, hint)
    uniform = Integrals(sum_by(originals, cells.uniform.moments), cells.uniform.faces)
    return JoinedCells(
        sites, potentials, cells.starts, cells.neighbours, uniform,
        cells.vertices, cells.lowest, cells, originals,
    )  # fmt: skip


def without_seams(density: Pieces, cells: Cells) -> Cells:
    """With only the vertices where cells or walls meet. Seams add others in the middle of edges,
    so they are moved to where no true vertex will lie, and theirs are dropped."""
    if not density.periods:
        return cells
    lengths = density.periods.lengths(density.dim)
    periods = Periods.from_lengths(lengths, density.box[0] + lengths / np.pi)
    cells = cells_over(replace(density, periods=periods), cells.sites, cells.potentials)
    is_true = np.ones(len(cells.vertices), bool)
    for axis, low, high in periods.spans:
        is_true &= np.abs(2 * cells.vertices[:, axis] - low - high) < (1 - 1e-13) * (high - low)
    return replace(cells, vertices=cells.vertices[is_true], lowest=cells.lowest[is_true])
