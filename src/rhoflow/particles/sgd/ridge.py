"""Ridge regression for a network's outer weights, with everything else chosen on hold-out data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from rhoflow.core.checks import Array, as_points, finite_array
from rhoflow.core.limits import require_memory
from rhoflow.errors import InputError
from rhoflow.fields.data_sets import DataSet, as_data_set
from rhoflow.model.network import BumpNetwork
from rhoflow.particles.sgd.activation import Activation, activation_of
from rhoflow.particles.sgd.bumps import Bumps
from rhoflow.particles.sgd.runs import SGDRuns

_RELATIVE_PENALTIES = np.logspace(-9, 2, 23)  # over the mean eigenvalue of ZᵀZ
_ENTRIES_AT_ONCE = 4_000_000


class _Candidate(NamedTuple):
    activation: Activation
    centres: Array
    t: float | None = None
    replica: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit:
    """x ↦ Σ weights_i K^δ(x − centres_i), in the labels' units."""

    activation: Activation
    centres: Array
    t: float | None  # where SGD's centres were chosen: the saved time, and the replica
    replica: int | None
    weights: Array
    penalty: float
    holdout_error: float  # the mean square
    holdout_errors: Array  # the least of each candidate, in their order

    @property
    def delta(self) -> float:
        return self.activation.delta

    def predict(self, points: Any) -> Array:
        points = as_points("points", points, self.centres.shape[1])
        return Bumps(self.activation, self.centres).combine(points, self.weights)

    def __repr__(self) -> str:
        stop = "" if self.t is None else f", t = {self.t:g}"
        return (
            f"<RidgeFit: {len(self.centres):,} centres, delta {self.delta:g}{stop}, "
            f"penalty {self.penalty:.3g}, hold-out error {self.holdout_error:.4g}>"
        )


def ridge(candidates: Any, data: Any, *, holdout: Any, penalties: Any = None) -> RidgeFit:
    """Fit a network's outer weights by ridge regression, and keep the best fit on held-out data.

    For centres w_i, the weights are a = (λI + ZᵀZ)⁻¹Zᵀy, with Z_ji = K^δ(x_j − w_i).

    Parameters
    ----------
    candidates : one candidate, or a list of them
        A candidate is a pair (network, centres), or a result of `sgd`, which stands for its
        neurons at every saved time after 0 in every replica.
    data : pair (X, y), array of x…, y rows, or path of a table
        The rows that the weights are fitted to.
    holdout : as `data`
        Other rows, whose mean square error chooses the candidate and λ.
    penalties : list of float
        The λ to try. The default is 23 values from 1e-9 to 100 times the mean eigenvalue of ZᵀZ.

    Returns
    -------
    RidgeFit
        The chosen `centres`, `weights`, `penalty` and `delta`, their `holdout_error`, and
        `predict(points)`, all in the labels' units.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(-1, 1, 201)
    >>> data, holdout = (x[::2], np.cos(x[::2])), (x[1::2], np.cos(x[1::2]))
    >>> net = rf.BumpNetwork(rf.Box([(-1, 1)]), delta=0.5)
    >>> fit = rf.ridge((net, x[::10]), data, holdout=holdout)
    >>> round(float(fit.predict([0])[0]), 2)
    1.0
    """
    options = list(_unpack(candidates))
    if len({option.centres.shape[1] for option in options}) != 1:
        raise InputError("ridge needs at least one candidate, and all in the same dimension")
    dim = options[0].centres.shape[1]
    training, held_out = as_data_set("data", data, dim), as_data_set("holdout", holdout, dim)
    if penalties is not None:
        penalties = finite_array("penalties", penalties).ravel()
        if not len(penalties) or penalties.min() <= 0:
            raise InputError("penalties must be one or more numbers greater than 0")
    most = max(len(option.centres) for option in options)
    require_memory(
        32.0 * most * min(most, len(training.labels)),
        f"a ridge fit of {most:,} centres to {len(training.labels):,} points",
        "use fewer centres",
    )
    fits = [_fit(option, training, held_out, penalties) for option in options]
    errors = np.array([error for _, _, error in fits])
    if not np.isfinite(errors.min()):
        raise InputError("no ridge fit is finite: use larger penalties, or smaller labels")
    best = int(errors.argmin())
    return RidgeFit(*options[best], *fits[best], errors)


def _unpack(candidates: Any) -> Iterator[_Candidate]:
    match candidates:
        case SGDRuns():
            for t in candidates.times[1:].tolist():
                for replica in range(candidates.replicas):
                    centres = candidates.particles(t, replica)
                    yield _Candidate(candidates.activation, centres, t, replica)
        case (BumpNetwork() as network, centres):
            centres = as_points("centres", centres, network.domain.dim)
            if not len(centres):
                raise InputError("centres is empty")
            yield _Candidate(activation_of(network), centres)
        case list() | tuple():
            for candidate in candidates:
                yield from _unpack(candidate)
        case _:
            raise InputError(
                "a candidate must be a pair (network, centres) or a result of sgd, not "
                f"{type(candidates).__name__}"
            )


def _fit(
    candidate: _Candidate, training: DataSet, held_out: DataSet, penalties: Array | None
) -> tuple[Array, float, float]:
    """The best weights, their penalty, and their hold-out error."""
    bumps, count = Bumps(candidate.activation, candidate.centres), len(candidate.centres)

    def batches(data: DataSet) -> Iterator[tuple[Array, Array]]:
        size = 1 + _ENTRIES_AT_ONCE // count
        for first in range(0, len(data.labels), size):
            rows = slice(first, first + size)
            yield bumps.features(data.points[rows]), data.labels[rows]

    features = None
    if len(training.labels) < count:  # the same weights from the smaller matrix: Zᵀ(λI + ZZᵀ)⁻¹y
        features = bumps.features(training.points)
        gram, right = features @ features.T, training.labels
    else:
        gram, right = np.zeros((count, count)), np.zeros(count)
        for rows, labels in batches(training):
            gram += rows.T @ rows
            right += labels @ rows
    if penalties is None:
        penalties = _RELATIVE_PENALTIES * (gram.trace() / count or 1.0)
    weights = _solve_shifted(gram, right, penalties)
    if features is not None:
        weights = features.T @ weights
    errors = np.zeros(len(penalties))
    with np.errstate(all="ignore"):
        for rows, labels in batches(held_out):
            errors += ((rows @ weights - labels[:, None]) ** 2).sum(axis=0) / len(held_out.labels)
    errors[np.isnan(errors)] = np.inf
    best = errors.argmin()
    return weights[:, best].copy(), float(penalties[best]), float(errors[best])


def _solve_shifted(gram: Array, right: Array, shifts: Array) -> Array:
    """(gram + shift I)⁻¹ right, a column for each shift; NaN where that is not positive definite.

    One reduction to tridiagonal form serves all shifts, at a fraction of the cost of eigenvectors.
    """
    if len(gram) == 1:
        return right[:, None] / (gram + shifts)
    room = 64 * (len(gram) + len(shifts))
    packed, diagonal, beside, scales, _ = lapack.dsytrd(gram.T, lower=1, lwork=room, overwrite_a=1)
    reflectors = np.asfortranarray(packed[1:, :-1])

    def rotated(columns: Array, transposition: str) -> Array:
        rest = lapack.dormqr("L", transposition, reflectors, scales, columns[1:], room)[0]
        return np.vstack([columns[:1], rest])

    column = rotated(right[:, None], "T")
    solves = [lapack.dptsv(diagonal + shift, beside, column)[2:] for shift in shifts]
    return rotated(np.hstack([x * np.nan if failure else x for x, failure in solves]), "N")
