"""The samples for a chunk of steps."""

from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array, Indices
from rhoflow.model.examples import Examples


class Samples(NamedTuple):
    points: Array
    rows: Indices  # (steps, batch), into `points`
    labels: Array  # (steps, batch)
    shares: Array  # (batch,): each one's weight in its step


def draw_samples(
    examples: Examples, generator: np.random.Generator, shape: tuple[int, int], label_noise: float
) -> Samples:
    """A batch as large as a data set has each of its rows once."""
    points, labels, shares = examples.points, examples.labels, np.full(shape[1], 1 / shape[1])
    rows: Indices
    if examples.teacher:
        points, labels = examples.teacher.draw(generator, shape[0] * shape[1])
        rows = np.arange(len(labels)).reshape(shape)
    elif shape[1] == len(labels):
        rows, shares = np.tile(np.arange(len(labels)), (shape[0], 1)), examples.weights
    else:
        rows = examples.draw_rows(generator, shape)
    noise = generator.normal(0, label_noise, shape) if label_noise else 0.0
    return Samples(np.ascontiguousarray(points), rows, labels[rows] + noise, shares)
