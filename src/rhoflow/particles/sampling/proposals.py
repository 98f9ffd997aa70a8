"""Proposals for rejection sampling: products of histograms, fitted to weighted points."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from rhoflow.core.checks import Array

_LEVELS = np.array([0, *map(NormalDist().cdf, np.linspace(-3.5, 3.5, 57)), 1])
_POINTS_PER_BIN = 20
_RESOLUTION = 2.0**-53  # of a uniform random number
_SKIRT_WIDTHS, _SKIRTS = [0, 1, 4, 16, 64], [0.6, 0.3, 0.07, 0.02, 0.01]  # in bins; their shares

Marginal = tuple[Array, Array]  # knots, and the distribution function at them


@dataclass(frozen=True)
class Proposal:
    frame: Array  # orthonormal columns, along which the coordinates are independent
    marginals: list[Marginal]

    @classmethod
    def covering(cls, bounds: Array, frame: Array) -> "Proposal":
        """Uniform on a turned box that holds the box `bounds`."""
        ends = np.sort(bounds[:, None, :] * frame[:, :, None]).sum(axis=0)
        return cls(frame, [(pair, np.array([0.0, 1.0])) for pair in ends])

    def transform(self, uniforms: Array) -> tuple[Array, Array]:
        """Points, and one over the proposal's density at them."""
        coordinates, volumes = np.empty(uniforms.shape[::-1]), np.ones(len(uniforms))
        for axis, (knots, levels) in enumerate(self.marginals):
            part = levels.searchsorted(uniforms[:, axis], "right") - 1
            slopes = np.diff(knots)[part] / np.diff(levels)[part]
            coordinates[axis] = knots[part] + slopes * (uniforms[:, axis] - levels[part])
            volumes *= slopes
        return (self.frame @ coordinates).T, volumes

    def volumes(self, points: Array) -> Array:
        """One over the proposal's density."""
        volumes = np.ones(len(points))
        for (knots, levels), coordinates in zip(
            self.marginals, (points @ self.frame).T, strict=True
        ):
            part = knots[1:-1].searchsorted(coordinates)
            volumes *= np.diff(knots)[part] / np.diff(levels)[part].clip(_RESOLUTION)
        return volumes

    def refitted(self, points: Array, weights: Array) -> "Proposal":
        """`weights` sum to 1."""
        pairs = zip(self.marginals, (points @ self.frame).T, strict=True)
        return Proposal(self.frame, [_refit(*pair, weights) for pair in pairs])


def _refit(old: Marginal, coordinates: Array, weights: Array) -> Marginal:
    """Mostly the points' histogram, with skirts on its bins for what the points have missed."""
    if len(weights) < 100:  # too few to show the support's ends: take in their surroundings
        low, high = np.interp([coordinates.min(), coordinates.max()], *old)
        pad = max(high - low, 0.02) / len(weights)
        edges, masses = np.interp([low - pad, high + pad], old[1], old[0]), np.ones(1)
    else:
        edges, masses = _histogram(coordinates, weights)
    pads = np.outer(_SKIRT_WIDTHS, np.diff(edges))
    lows = (edges[:-1] - pads).ravel().clip(min=old[0][0])
    highs = (edges[1:] + pads).ravel().clip(max=old[0][-1])
    knots = np.unique(np.r_[old[0], lows, highs])
    new = ((knots[:, None] - lows) / (highs - lows)).clip(0, 1) @ np.outer(_SKIRTS, masses).ravel()
    mixed = 0.15 * np.interp(knots, *old) + 0.85 * new / new[-1]
    return knots, np.maximum.accumulate(mixed / mixed[-1]).clip(max=1)


def _histogram(coordinates: Array, weights: Array) -> tuple[Array, Array]:
    order = coordinates.argsort()
    coordinates, levels = coordinates[order], weights[order].cumsum() - weights[order] / 2
    parts = max(int(1 / (_POINTS_PER_BIN * weights @ weights)), 4)
    even = np.interp(np.linspace(0, 1, parts + 1), levels, coordinates)
    gaps = np.diff(even).argsort()[-16:]  # a bin that spanned one would be mostly empty
    edges = np.unique(even[np.r_[(_LEVELS * parts).round().astype(int), gaps, gaps + 1]])
    return edges, np.diff(np.interp(edges, coordinates, levels))
