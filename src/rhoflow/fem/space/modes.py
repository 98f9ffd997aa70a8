"""The eigenfunctions of the Laplacian on a box of high-order elements: products of each axis's."""

from functools import reduce
from typing import Any

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.fem.space.graph import Space
from rhoflow.mesh import lobatto
from rhoflow.mesh.meshes import windows
from rhoflow.mesh.spectral import SpectralGrid

_MOST_NODES_ACROSS = 700  # beyond, dense products along an axis cost more than they save


def has_modes(space: Space) -> bool:
    grid = space.grid
    if not grid or space.degree == 1 or space.plan.domain.periodic.any():
        return False
    return space.comm.size <= min(grid.shape) and max(grid.shape) <= _MOST_NODES_ACROSS


def axis_modes(edges: Array, weights: Array, degree: int) -> tuple[Array, Array]:
    """Eigenvalues, and (nodes, modes) eigenvectors that are orthonormal under the weights."""
    slopes = lobatto.derivative_matrix(degree)
    local = (slopes.T * lobatto.lobatto_rule(degree)[1]) @ slopes
    nodes, stiffness = windows(np.arange(len(weights)), degree), np.zeros((len(weights),) * 2)
    np.add.at(stiffness, (nodes[:, :, None], nodes[:, None]), local / np.diff(edges)[:, None, None])
    roots = np.sqrt(weights)
    values, vectors = np.linalg.eigh(stiffness / np.outer(roots, roots))
    # The constant is set exactly, and the rest cleared of it, so that no other mode carries mass.
    constant = roots / np.linalg.norm(roots)
    vectors -= np.outer(constant, constant @ vectors)
    values[0], vectors[:, 0] = 0, constant
    return values, vectors / roots[:, None]


class BoxModes:
    """Collective. The modes are divided among the ranks as the nodes are."""

    def __init__(self, space: Space) -> None:
        grid, spans, comm = space.grid, space.spans, space.comm
        assert isinstance(grid, SpectralGrid) and spans
        axes = zip(grid.edges, grid.axis_weights, strict=True)
        found = comm.bcast(
            [axis_modes(*each, grid.degree) for each in axes] if not comm.rank else None
        )
        own = list(zip(found, spans, strict=True))
        self.eigenvalues = reduce(np.add.outer, [values[span] for (values, _), span in own]).ravel()
        self._vectors = [np.ascontiguousarray(vectors[span]) for (_, vectors), span in own]
        self._shape = [span.stop - span.start for span in spans]
        # For each axis, the ranks that share this one's lines along it, and their counts of nodes.
        self._teams: list[Any] = [None] * space.dim
        for axis, count in enumerate(self._shape if space.is_parallel else []):
            if comm.allreduce(count < grid.shape[axis]):
                starts = [span.start * (k != axis) for k, span in enumerate(spans)]
                team = comm.Split(int(np.ravel_multi_index(starts, grid.shape)), spans[axis].start)
                self._teams[axis] = team, np.array(team.allgather(count))

    def of_masses(self, masses: Array) -> Array:
        """The coefficients of the density that has these masses at the owned nodes."""
        for vectors, team in zip(self._vectors[::-1], self._teams[::-1], strict=True):
            masses = vectors.T @ masses.reshape(-1, len(vectors)).T  # the axis comes out first
            if team:
                ranks, counts = team
                own = np.empty((len(vectors), masses.shape[1]))
                ranks.Reduce_scatter(masses, own, counts * masses.shape[1])
                masses = own
        return masses.ravel()

    def at_nodes(self, coefficients: Array) -> Array:
        """The values at the owned nodes."""
        for vectors, team in zip(self._vectors, self._teams, strict=True):
            coefficients = coefficients.reshape(len(vectors), -1)
            if team:
                ranks, counts = team
                whole = np.empty((vectors.shape[1], coefficients.shape[1]))
                ranks.Allgatherv(coefficients, (whole, counts * whole.shape[1]))
                coefficients = whole
            coefficients = coefficients.T @ vectors.T  # the axis comes out last
        return coefficients.ravel()

    def close(self) -> None:
        for team in filter(None, self._teams):
            team[0].Free()
        self._teams = []
