"""Well-conditioned equations for the least-squares solutions of any system A w̃ = b."""

import numpy as np
from scipy import linalg, sparse

from rhoflow.linear.arrays import EPSILON, Array, Matrix, column_blocks, dense, gram, row_norms

_LARGEST_CONDITION = 1e3


def singular_system(A: Matrix) -> tuple[Array, Array]:
    """A's non-zero singular values, and its singular vectors on the shorter side, as columns.

    A QR factorisation, block by block, neither copies A nor squares its condition number.
    """
    wide = A.T if A.shape[0] > A.shape[1] else A
    triangle = np.empty((0, wide.shape[0]))
    for columns in column_blocks(wide):
        triangle = np.linalg.qr(np.vstack([triangle, dense(wide[:, columns]).T]), mode="r")
    _, values, vectors = linalg.svd(triangle)
    kept = values > values[0] * EPSILON * max(A.shape)
    return values[kept], vectors[kept].T


def independent_equations(A: Matrix, b: Array) -> tuple[Matrix, Array]:
    """(B, c) with independent rows, such that B w̃ = c exactly when AᵀA w̃ = Aᵀb."""
    if A.shape[0] <= A.shape[1] and _is_well_conditioned(A):
        return A, b
    values, vectors = singular_system(A)
    if A.shape[0] > A.shape[1]:
        return _tall_equations(A, b, values, vectors)
    coefficients = vectors.T @ b
    if sparse.issparse(A) and len(values):
        # Choosing rows keeps the matrix sparse; combining them does not.
        rows = linalg.qr(vectors.T, mode="r", pivoting=True)[1][: len(values)]
        if _is_well_conditioned(A[rows]):
            return A[rows], vectors[rows] @ coefficients
    return (vectors / values).T @ A, coefficients / values


def _tall_equations(A: Matrix, b: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
    # The small triangle of [A V | b] gives the coefficients as accurately as any least squares.
    rank = len(values)
    triangle = np.zeros((rank + 1, rank + 1))
    for rows in column_blocks(A.T):
        block = np.column_stack([A[rows] @ vectors, b[rows]])
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return vectors.T, np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank])


def _is_well_conditioned(A: Matrix) -> bool:
    norms = row_norms(A)
    cosines = gram(A, np.ones(A.shape[1])) / np.outer(norms, norms)
    cosines[np.diag_indices_from(cosines)] -= _LARGEST_CONDITION**-2
    return linalg.lapack.dpotrf(cosines.T, overwrite_a=True)[1] == 0
