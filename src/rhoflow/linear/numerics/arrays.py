"""Array types, and the checks that turn a user's numbers into them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from rhoflow.errors import InputError

Array: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = Any  # a dense array or a SciPy sparse one
Function: TypeAlias = Callable[..., Any]

EPSILON = float(np.finfo(float).eps)
LARGEST_SHORT_SIDE = 20_000
_BLOCK_ENTRIES = 2**21


def real_array(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"got entries of type {array.dtype}")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    return array.astype(float, copy=False)


def finite_array(name: str, values: ArrayLike) -> Array:
    array = real_array(name, values)
    # The extremes show any NaN without a mask as large as the array.
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        raise InputError(f"{name} contains NaN or infinity")
    return array


def number_above(name: str, value: float, bound: float) -> float:
    array = finite_array(name, value)
    if array.ndim or not array > bound:
        raise InputError(f"{name} must be one number greater than {bound:g}, got {value}")
    return float(array)


def finite_matrix(A: Matrix) -> Matrix:
    """A in double precision, copied only if it has to be converted."""
    if sparse.issparse(A):
        finite_array("A", A.tocsr().data)
        A = sparse.csr_array(A, dtype=float)
    else:
        A = finite_array("A", A)
        if not A.flags.forc:
            A = np.ascontiguousarray(A)
    if A.ndim != 2 or 0 in A.shape:
        raise InputError(f"A must be a non-empty matrix of shape (M, N), got shape {A.shape}")
    if min(A.shape) > LARGEST_SHORT_SIDE:
        raise InputError(
            f"A has shape {A.shape}, but its shorter side may be at most {LARGEST_SHORT_SIDE:,}: "
            "a dense square matrix of that size is factorised"
        )
    return A


def dense(A: Matrix) -> Array:
    return A.toarray() if sparse.issparse(A) else A


@np.errstate(over="ignore")
def row_norms(A: Matrix) -> Array:
    """The rows' lengths, with 1 for an empty row so that they can be divided by."""
    squares = A.multiply(A).sum(axis=1) if sparse.issparse(A) else np.vecdot(A, A)
    if not squares.max(initial=0) < 1e300:
        raise InputError("the entries of A are too large to square: rescale A and y")
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def column_blocks(A: Matrix) -> list[slice]:
    """Slices that cut A into pieces small enough to copy."""
    width = max(_BLOCK_ENTRIES // A.shape[0], A.shape[0])
    return [slice(first, first + width) for first in range(0, A.shape[1], width)]


def gram(A: Matrix, weights: Array) -> Array:
    """A diag(weights) Aᵀ as a dense matrix, for weights ≥ 0, without a copy of a dense A."""
    if sparse.issparse(A):
        return (A.multiply(weights) @ A.T).toarray()
    total = np.zeros((len(A), len(A)))
    for columns in column_blocks(A):
        block = A[:, columns] * np.sqrt(weights[columns])
        total += block @ block.T
    return total


def largest(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0))


def signed_power(values: Array, exponent: float | Array) -> Array:
    return np.copysign(np.abs(values) ** exponent, values)
