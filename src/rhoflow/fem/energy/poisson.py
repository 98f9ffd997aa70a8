"""The Poisson term on a mesh: a solve with the elements' own stiffness matrix."""

import weakref
from functools import reduce
from typing import Any

import numpy as np
from petsc4py import PETSc
from scipy import sparse

from rhoflow.core.checks import Array
from rhoflow.core.lanes import WIDTH
from rhoflow.errors import SolverError
from rhoflow.fem.energy.convolution import Coupling
from rhoflow.fem.space.graph import Space
from rhoflow.fem.space.modes import BoxModes, has_modes
from rhoflow.mesh import lobatto
from rhoflow.model.energies import Nodes

_MOST_FACTORISED = {1: np.inf, 2: 1_000_000, 3: 30_000}  # nodes; multigrid takes larger meshes


class PoissonCoupling(Coupling):
    """The mean of φ is known, so only the rest is solved for."""

    def __init__(self, space: Space, strength: float, screening: float) -> None:
        super().__init__(space)
        self._strength, self._screening, self._peak = strength, screening, 0.0
        self._volumes = space.volumes[: space.owned]
        self._measure = space.sum(self._volumes.sum())
        self._solve = (_Separated if has_modes(space) else _Assembled)(space, screening)

    def __call__(self, masses: Array) -> Array:
        space, mean = self.space, self.space.sum(masses.sum()) / self._measure
        field = self._solve(masses - mean * self._volumes)
        level = mean / self._screening if self._screening else 0.0
        level -= space.integrate(field) / self._measure
        return space.extend(self._strength * (field + level))

    def derivative(self, density: Array, nodes: Nodes) -> Array:
        self._peak = density.max(initial=0)
        return super().derivative(density, nodes)

    def stiffness(self, mass: float) -> float:
        """A wave of number q relaxes at the rate s ρ q² / (q² + k)."""
        return abs(self._strength) * self.space.max(self._peak)


class _Separated:
    """Solves as `_Assembled` does, on a box of high order, in the Laplacian's eigenfunctions."""

    def __init__(self, space: Space, screening: float) -> None:
        self._modes = modes = BoxModes(space)
        weakref.finalize(self, modes.close).atexit = False  # type: ignore[misc]
        values = modes.eigenvalues
        self._inverses = np.divide(1, values + screening, out=0 * values, where=values > 0)

    def __call__(self, masses: Array) -> Array:
        return self._modes.at_nodes(self._inverses * self._modes.of_masses(masses))


class _Assembled:
    """Solves (K + kM) φ = masses of no total, up to a constant."""

    def __init__(self, space: Space, screening: float) -> None:
        owned, columns = space.owned, space.global_nodes
        own = (stiffness_matrix(space) + sparse.diags_array(screening * space.volumes)).tocoo()
        values = own.data.copy()
        if not screening:  # tying one node down makes it definite, and changes only the constant
            values[(own.row == own.col) & (columns[own.row] == 0)] *= 2
        rows = np.where(own.row < owned, columns[own.row], -1)  # PETSc skips negative rows
        matrix = PETSc.Mat().createAIJ(((owned, None),) * 2, comm=space.comm)
        matrix.setPreallocationCOO(*(at.astype(PETSc.IntType) for at in (rows, columns[own.col])))
        matrix.setValuesCOO(values)
        matrix.setOption(PETSc.Mat.Option.SPD, True)
        self._right, self._unknown = matrix.createVecs()
        self._solver = solver = PETSc.KSP().create(space.comm)
        solver.setOperators(matrix)
        if space.node_count <= _MOST_FACTORISED[space.dim]:
            solver.setType("preonly")
            solver.pc.setType("cholesky")
            solver.pc.setFactorSolverType("mumps" if space.is_parallel else "petsc")
            if not space.is_parallel:
                solver.pc.setFactorOrdering("nd")
        else:  # from a guess of 0, the energy's error is the square of the solution's
            solver.setType("cg")
            solver.pc.setType("gamg")
            solver.setTolerances(rtol=1e-10, max_it=1000)

    def __call__(self, masses: Array) -> Array:
        self._right.array[:] = masses
        self._solver.solve(self._right, self._unknown)
        reason = self._solver.getConvergedReason()
        if reason < 0 and reason != PETSc.KSP.ConvergedReason.DIVERGED_NANORINF:
            raise SolverError(f"the Poisson equation could not be solved: PETSc's reason {reason}")
        return self._unknown.array_r + (0 if reason >= 0 else np.nan)


def stiffness_matrix(space: Space) -> Any:
    """∫∇φ_i·∇φ_j by the space's own quadrature. The rows of the owned nodes are whole."""
    nodes = sparse.eye_array(space.size, format="csr")
    if not space.patches:
        drops = nodes[space.tails] - nodes[space.heads]
        return drops.T @ sparse.diags_array(space.weights) @ drops
    dim, size, batches = len(space.patches.lines), space.degree + 1, len(space.patches.is_run)
    pairs = list(zip(*np.triu_indices(dim), strict=True))
    if not batches:
        return 0 * nodes
    if space.hanging:
        nodes = sparse.vstack([nodes, space.hanging.shares], "csr")
    members = space.patches.nodes.reshape(batches, -1, WIDTH).swapaxes(1, 2).ravel()
    metrics = space.patches.metrics.reshape(batches, -1, len(pairs), WIDTH).transpose(2, 0, 3, 1)
    if dim == 1:
        metrics = metrics * lobatto.lobatto_rule(space.degree)[1]
    slopes = []
    for axis in range(dim):
        factors = [sparse.eye_array(count) for count in (batches * WIDTH, *[size] * dim)]
        factors[1 + axis] = sparse.csr_array(lobatto.derivative_matrix(space.degree))
        slopes.append(reduce(lambda a, b: sparse.kron(a, b, "csr"), factors) @ nodes[members])
    half = sum(
        slopes[i].T @ sparse.diags_array(metric.ravel() / (1 + (i == j))) @ slopes[j]
        for (i, j), metric in zip(pairs, metrics, strict=True)
    )
    return half + half.T
