"""Well-conditioned equations for the least-squares solutions of any system A w̃ = b."""

import numpy as np
from scipy import linalg, sparse

from rhoflow.linear.numerics.arrays import (
    EPSILON,
    Array,
    Matrix,
    column_blocks,
    dense,
    gram,
    largest,
    row_norms,
)

_LARGEST_CONDITION = 1e3
_CONSISTENT = 1e-12


def singular_system(A: Matrix, row_scales: Array | None = None) -> tuple[Array, Array]:
    """A's non-zero singular values, and its singular vectors on the shorter side, as columns.

    Rows are first divided by `row_scales`. A QR factorisation, block by block, neither copies A
    nor squares its condition number.
    """
    scales = np.broadcast_to(1.0 if row_scales is None else row_scales[:, None], A.shape)
    wide, scales = (A.T, scales.T) if A.shape[0] > A.shape[1] else (A, scales)
    triangle = np.empty((0, wide.shape[0]))
    for columns in column_blocks(wide):
        block = dense(wide[:, columns]) / scales[:, columns]
        triangle = np.linalg.qr(np.vstack([triangle, block.T]), mode="r")
    _, values, vectors = linalg.svd(triangle)
    kept = values > values[0] * EPSILON * max(A.shape)
    return values[kept], vectors[kept].T


def independent_equations(A: Matrix, b: Array) -> tuple[Matrix, Array]:
    """(B, c) with independent rows, such that B w̃ = c exactly when AᵀA w̃ = Aᵀb.

    Rows are scaled to equal length, so that small ones count, unless the system is inconsistent:
    then their lengths decide the best fit.
    """
    if A.shape[0] <= A.shape[1] and _is_well_conditioned(A):
        return A, b
    norms = row_norms(A)
    values, vectors = singular_system(A, norms)
    if A.shape[0] > A.shape[1]:
        coefficients = _least_squares(A, b, vectors, norms)
        if not _is_consistent(A @ (vectors @ coefficients) / norms, b / norms):
            coefficients = _least_squares(A, b, vectors, np.ones_like(b))
        return vectors.T, coefficients
    coefficients = vectors.T @ (b / norms)
    if not _is_consistent(vectors @ coefficients, b / norms):
        coefficients = np.linalg.lstsq(norms[:, None] * vectors, b)[0]
    if sparse.issparse(A) and len(values):
        # Choosing rows keeps the matrix sparse; combining them does not.
        rows = linalg.qr(vectors.T, mode="r", pivoting=True)[1][: len(values)]
        if _is_well_conditioned(A[rows]):
            return A[rows], norms[rows] * (vectors[rows] @ coefficients)
    return (vectors / values).T / norms @ A, coefficients / values


def _is_consistent(fit: Array, b: Array) -> bool:
    return largest(fit - b) <= _CONSISTENT * largest(b)


def _least_squares(A: Matrix, b: Array, basis: Array, row_scales: Array) -> Array:
    """The coefficients in `basis` of the best fit, from the small QR triangle of [A basis | b]."""
    rank = basis.shape[1]
    triangle = np.zeros((rank + 1, rank + 1))
    for rows in column_blocks(A.T):
        block = np.column_stack([A[rows] @ basis, b[rows]]) / row_scales[rows, None]
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank])


def _is_well_conditioned(A: Matrix) -> bool:
    norms = row_norms(A)
    cosines = gram(A, np.ones(A.shape[1])) / np.outer(norms, norms)
    cosines[np.diag_indices_from(cosines)] -= _LARGEST_CONDITION**-2
    return linalg.lapack.dpotrf(cosines.T, overwrite_a=True)[1] == 0
