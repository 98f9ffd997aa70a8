"""Periodic axes, along which a point that leaves at one end comes back at the other."""

from dataclasses import dataclass

import numpy as np

from rhoflow.core.checks import Array, Indices

ON_SEAM = 1e-7  # of a period: how far a mesh's node may lie from its place on a seam


@dataclass(frozen=True)
class Periods:
    """Each periodic axis, with its two ends. False if there are none."""

    spans: tuple[tuple[int, float, float], ...] = ()

    @classmethod
    def of(cls, bounds: Array, periodic: np.ndarray) -> "Periods":
        return cls(tuple((k, *bounds[k].tolist()) for k in np.flatnonzero(periodic).tolist()))

    @classmethod
    def from_lengths(cls, lengths: Array, lows: Array | float = 0.0) -> "Periods":
        return cls.of(np.column_stack([lows + 0 * lengths, lows + lengths]), lengths > 0)

    def __bool__(self) -> bool:
        return bool(self.spans)

    def lengths(self, dim: int) -> Array:
        """For every axis: 0 if it has walls."""
        lengths = np.zeros(dim)
        for axis, low, high in self.spans:
            lengths[axis] = high - low
        return lengths

    def wrap(self, points: Array) -> Array:
        """The same points, between the ends. Those that are there already keep every digit."""
        if self.spans:
            points = np.array(points, float)
        for axis, low, high in self.spans:
            along = points[..., axis]
            is_out = (along < low) | (along > high)
            along[is_out] = np.minimum(low + (along[is_out] - low) % (high - low), high)
        return points

    def images(self, points: Array, reach: float = np.inf) -> tuple[Array, Indices]:
        """The images of (n, d) points that are the nearest, and within `reach`, for some place
        between the ends; and the row that each comes from, in order."""
        points, rows = self.wrap(points), np.arange(len(points))
        for axis, low, high in self.spans:
            inwards = np.where(points[:, axis] < (low + high) / 2, 1.0, -1.0)
            is_near = (high - low) / 2 - np.abs(points[:, axis] - (low + high) / 2) < reach
            copies = points[is_near]
            copies[:, axis] += (high - low) * inwards[is_near]
            points, rows = np.concatenate([points, copies]), np.concatenate([rows, rows[is_near]])
            order = rows.argsort(kind="stable")
            points, rows = points[order], rows[order]
        return points, rows

    def shortest(self, vectors: Array) -> Array:
        """Differences between points, taken to the nearest image."""
        if self.spans:
            vectors = np.array(vectors, float)
        for axis, low, high in self.spans:
            vectors[..., axis] -= (high - low) * np.round(vectors[..., axis] / (high - low))
        return vectors

    def chords(self, vectors: Array) -> Array:
        """Differences, measured straight through the circle that a periodic axis is bent into."""
        vectors = np.array(vectors, float)
        for axis, low, high in self.spans:
            across = (high - low) / np.pi
            vectors[..., axis] = across * np.sin(vectors[..., axis] / across)
        return vectors

    def bent(self, points: Array) -> Array:
        """With each periodic axis as a circle of its length, which takes one more coordinate."""
        axes = [axis for axis, _, _ in self.spans]
        places = self.phases(points) * self.lengths(points.shape[1])[axes] / (2 * np.pi)
        return np.hstack([np.delete(points, axes, axis=1), places.real, places.imag])

    def offsets(self, points: Array, shares: Array) -> Array:
        """The shortest way to each point from their mean, under `shares` that add up to 1."""
        return self.shortest(points - self.mean_from(shares @ points, shares @ self.phases(points)))

    def phases(self, points: Array) -> np.ndarray:
        """(n, periodic axes): each coordinate as a point of the complex unit circle."""
        turns = [(points[:, axis] - low) / (high - low) for axis, low, high in self.spans]
        return np.exp(2j * np.pi * np.reshape(turns, (len(turns), len(points))).T)

    def mean_from(self, plain: Array, mean_phases: np.ndarray) -> Array:
        """The `plain` mean, but along periodic axes the direction of the mean phase.

        Round-off must not choose: no direction gives the middle, and the seam its lower end.
        """
        mean = np.array(plain)
        for (axis, low, high), phase in zip(self.spans, mean_phases, strict=True):
            turn = np.angle(phase) / (2 * np.pi) if abs(phase) > 1e-10 else 0.5
            mean[axis] = low + (high - low) * (turn + 1 if turn < -1e-9 else max(turn, 0))
        return mean


NO_PERIODS = Periods()
