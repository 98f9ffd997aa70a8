"""Gradient flow and gradient descent on the parameters of a reparametrised linear model."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rhoflow.core.checks import number, whole_number
from rhoflow.errors import InputError, SolverError
from rhoflow.linear.flows.integrator import Integrator
from rhoflow.linear.flows.trajectory import Trajectory
from rhoflow.linear.links import Link
from rhoflow.linear.losses import Loss, MarginLoss
from rhoflow.linear.maps.base import Reparametrisation
from rhoflow.linear.numerics.arrays import Array, Function, Matrix, finite_array, number_above
from rhoflow.linear.problem import Problem

_MOST_DESCENT_STEPS = 10**8


def flow(
    A: Matrix,
    y: ArrayLike,
    reparametrisation: Reparametrisation,
    start: ArrayLike,
    save: ArrayLike,
    *,
    link: Link | str = "identity",
    loss: Loss | None = None,
    tolerance: float = 1e-7,
) -> Trajectory:
    """Follow the gradient flow w′ = −∇L(link(A ρ(w)), y), and record the weights w̃ = ρ(w).

    Weights pass through the points where ρ′ vanishes instead of resting there.

    Parameters
    ----------
    A, y
        The (M, N) matrix of inputs, dense or sparse, and the M labels.
    reparametrisation
        The map ρ from parameters to weights, such as `Sinh()`.
    start
        The weights w̃ at t = 0: one number for all, or N numbers.
    save
        The increasing times at which to record the weights.
    link
        A `Link`, or "identity", "exp", "logistic", "softplus", "sinh" or "tanh".
    loss
        A `Loss`. The default is ‖z − y‖².
    tolerance
        The error allowed in each step, relative to the largest weight: from 1e-13 to 0.01.

    Returns
    -------
    Trajectory
        The weights and the loss at t = 0 and at each saved time.

    Examples
    --------
    >>> rf.linear.flow([[1, 2]], [5], rf.linear.Identity(), start=0, save=[10]).weights.round(4)
    array([[0., 0.],
           [1., 2.]])
    """
    problem = Problem(A, y, reparametrisation, start, link, loss)
    times = _saved_times(save)
    if not 1e-13 <= number_above("tolerance", tolerance, 0) <= 1e-2:
        raise InputError(f"tolerance must be between 1e-13 and 0.01, got {tolerance}")
    integrator = Integrator(problem, tolerance)
    return _trajectory(problem, times, integrator.run(times), integrator.stopped_at)


def gradient_descent(
    A: Matrix,
    y: ArrayLike,
    reparametrisation: Reparametrisation,
    start: ArrayLike,
    save: ArrayLike,
    *,
    step: float,
    batch: int | None = None,
    label_noise: float = 0.0,
    seed: int = 0,
    link: Link | str = "identity",
    loss: Loss | None = None,
) -> Trajectory:
    """Repeat w ← w − step·∇L(link(A ρ(w)), y).

    Parameters
    ----------
    A, y, reparametrisation, start, link, loss
        As for `flow`.
    save
        Increasing times. Iterate k is at t = k·step, and each time is rounded to an iterate.
    step
        The learning rate. A run may take 10⁸ steps.
    batch
        If given, each step draws this many different rows, and scales their gradient so
        that its mean is the full one.
    label_noise, seed
        The standard deviation of Gaussian noise that each step adds afresh to the labels it uses,
        and the seed of all random numbers.

    Returns
    -------
    Trajectory
        The weights and the loss at t = 0 and at the rounded times.

    Examples
    --------
    >>> rf.linear.gradient_descent([[1]], [1], rf.linear.Identity(), 0, [0.2], step=0.1).weights[-1]
    array([0.36])
    """
    problem = Problem(A, y, reparametrisation, start, link, loss)
    step = number_above("step", step, 0)
    counts = np.rint(_saved_times(save) / step)
    if counts[-1] > _MOST_DESCENT_STEPS:
        raise InputError(
            f"that would take {counts[-1]:.3g} steps, and the limit is {_MOST_DESCENT_STEPS:,}: "
            "take a larger step, or use flow"
        )
    gradient = _gradient_sampler(problem, batch, label_noise, seed)
    parameters, weights = reparametrisation.inverse(problem.start), problem.start
    iterates, rows = [parameters], []
    with np.errstate(all="ignore"):
        for begin, end in zip([0, *counts], counts, strict=False):
            for count in range(int(begin), int(end)):
                pull = reparametrisation.derivative(parameters) * gradient(weights)
                parameters = parameters - step * pull
                weights = reparametrisation(parameters)
                if not np.isfinite(weights @ weights):
                    raise SolverError(
                        f"gradient descent diverged at step {count + 1}: take a smaller step"
                    )
            rows.append(weights)
            iterates.append(parameters)
    trajectory = _trajectory(problem, counts * step, np.array(rows))
    return replace(trajectory, iterates=np.stack(iterates, axis=-2))


def _gradient_sampler(problem: Problem, batch: int | None, noise: float, seed: int) -> Function:
    """A function from the weights to one step's estimate of the loss's gradient in them."""
    A, transposed, count = problem.A, problem.A.T, len(problem.y)
    generator = np.random.default_rng(whole_number("seed", seed))
    if number("label_noise", noise, at_least=0) and isinstance(problem.loss, MarginLoss):
        raise InputError(
            f"label_noise would spoil the labels of −1 and 1 that {problem.loss} needs"
        )
    size = count if batch is None else whole_number("batch", batch, at_least=1)
    if batch is not None and not problem.is_separable:
        raise InputError("a loss that couples the rows cannot be split into batches")
    if batch is not None and size > count:
        raise InputError(f"batch = {size:,} is more than the {count:,} rows of A")

    def gradient(weights: Array) -> Array:
        if batch is None:
            y = problem.y + generator.normal(0, noise, count) if noise else problem.y
            return transposed @ problem.force(A @ weights, y)
        # A user's link or loss may differ from row to row, so it always sees all the rows.
        rows = generator.choice(count, size, replace=False)
        part, outputs, y = A[rows], problem.target.copy(), problem.y.copy()
        outputs[rows] = part @ weights
        y[rows] += generator.normal(0, noise, size)
        return part.T @ (problem.force(outputs, y)[rows] * (count / size))

    return gradient


def _saved_times(save: ArrayLike) -> Array:
    """The positive ones, since t = 0 is always saved."""
    times = np.atleast_1d(finite_array("save", save))
    if times.ndim > 1 or not times.any() or times[0] < 0 or (np.diff(times) <= 0).any():
        raise InputError("save must be a list of increasing times, none negative, ending after 0")
    return times[times > 0]


@np.errstate(all="ignore")
def _trajectory(
    problem: Problem, times: Array, rows: Array, stopped_at: float | None = None
) -> Trajectory:
    times, weights = np.concatenate([[0.0], times]), np.vstack([problem.start, rows])
    loss = np.array([problem.loss_at(outputs) for outputs in weights @ problem.A.T])
    finite = np.isfinite(loss) & np.isfinite(weights).all(axis=1)
    if not finite.all():
        raise SolverError(
            f"the weights or the loss are not finite at t = {times[finite.argmin()]:g}: "
            "scale A and y to be of order one, or try a tighter tolerance"
        )
    return Trajectory(problem.reparametrisation, times, weights, loss, stopped_at)
