"""Confidence bands over replicas, and fitted power laws."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rhoflow.core.checks import Array

CONFIDENCE = 0.95


class Rate(NamedTuple):
    """The exponent p of a fitted power law, quantity ∝ parameter^p, and its uncertainty."""

    value: float
    error: float

    def __repr__(self) -> str:
        return f"{self.value:.2f} ± {self.error:.2f}".replace("-", "−")


def _student(count: int) -> float:
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2))


def mean_with_band(samples: Array) -> tuple[Array, Array, Array]:
    """Along the last axis. Student's interval is taken for the logarithm, so it stays above 0."""
    count, mean = samples.shape[-1], samples.mean(axis=-1)
    half = _student(count) * samples.std(axis=-1, ddof=1) / math.sqrt(count)
    factor = np.exp(np.divide(half, mean, out=np.zeros_like(mean), where=mean > 0))
    return mean, mean / factor, mean * factor


def fit_rate(parameters: Array, samples: Array, errors: Array) -> Rate:
    """Fit the means of (parameters, replicas) samples, which may each be off by `errors`."""
    count, means = samples.shape[1], samples.mean(axis=1)
    if not (samples > 0).all():
        return Rate(math.nan, math.nan)
    logs = np.log(parameters) - np.log(parameters).mean()
    weights = logs / (logs @ logs)
    slope = float(weights @ np.log(means))
    scatter = 0.0
    if count > 1:  # the jackknife, since a replica's seed ties its values at all parameters
        slopes = weights @ np.log((count * means[:, None] - samples) / (count - 1))
        scatter = _student(count) * math.sqrt((count - 1) * slopes.var())
    if len(logs) > 2:  # the points may follow no one power law
        misses = np.log(means) - np.log(means).mean() - slope * logs
        scatter = max(scatter, 2 * math.sqrt(misses @ misses / (len(logs) - 2) / (logs @ logs)))
    return Rate(slope, scatter + float(np.abs(weights) @ (errors / means)))
