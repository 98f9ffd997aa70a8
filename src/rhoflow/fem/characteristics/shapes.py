"""What has become of each parcel: a polynomial map from its frame to where its mass now lies.

The map is multilinear through the parcel's own points, and bends along each axis as far as the
nearest points on both sides agree that it should.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rhoflow.core.checks import Array, Indices
from rhoflow.fem.characteristics.parcels import Parcels, signs

_NEXT = 2 * np.sqrt(3) - 1  # in its frame, where an even parcel's neighbour has its points
_MOST_RIM_CUTS = 12
_BEND_THERE = _NEXT**2 - 1


def _products(places: Array) -> Array:
    """(..., 2^d): the product of each subset of the coordinates."""
    products = np.ones((*places.shape[:-1], 1))
    for axis in range(places.shape[-1]):
        products = np.concatenate([products, products * places[..., axis, None]], axis=-1)
    return products


class Shapes(NamedTuple):
    """At one time."""

    points: Array  # (parcels, 2^d, d)
    terms: Array  # (parcels, 2^d, d): the coefficients of `_products`
    bends: Array  # (parcels, d, 2, d): of u² − 1 along each axis, as either side would have it

    @property
    def axes(self) -> Array:
        """(parcels, d, d): a row for the image of each axis of the frame."""
        return self.terms[:, 2 ** np.arange(self.terms.shape[2])]

    @property
    def misfits(self) -> Array:
        """(parcels, d): by how far the map misses the neighbours along each axis. At a jump, that
        is about its size."""
        return _BEND_THERE * np.linalg.norm(self.bends[:, :, 0] - self.bends[:, :, 1], axis=2)

    @property
    def tears(self) -> Array:
        """The misfit of each parcel for which it is wider than the parcel itself, and else 0."""
        misfits = self.misfits.max(axis=1)
        return misfits * (misfits > 2 * np.linalg.norm(self.axes, axis=2).sum(axis=1))

    def images(self, homes: Indices, places: Array) -> Array:
        """Of `places` in the frames of these parcels. A torn one's mass stays at its points."""
        lower, upper = self.bends[:, :, 0], self.bends[:, :, 1]
        bends = np.minimum(lower, upper).clip(0) + np.maximum(lower, upper).clip(max=0)
        places = np.where(self.tears[homes, None] > 0, np.copysign(1, places), places)
        terms = np.concatenate([self.terms, bends], axis=1).take(homes, axis=0)
        return np.einsum("nk,nkd->nd", np.hstack([_products(places), places**2 - 1]), terms)


class Neighbours:
    """For each point, and each axis of its parcel, the nearest point beyond that face. A face
    `is_open` if there is none, as on a wall."""

    def __init__(self, parcels: Parcels) -> None:
        points, dim = parcels.points, parcels.source.dim
        corners, axes = signs(dim), np.arange(dim)
        # From here on, the axes are those of parcels, the frame's axis, its side, and the points.
        own = np.array([np.argsort(column, kind="stable").reshape(2, -1) for column in corners.T])
        outwards = (
            (_NEXT - 1) * parcels.frames.mT[:, :, None, None] * np.array([-1, 1])[:, None, None]
        )
        self._found = KDTree(points.reshape(-1, dim)).query(points[:, own] + outwards, [1, 2])[1]
        is_own = self._found[..., 0] // len(corners) == np.arange(len(points))[:, None, None, None]
        self._found = np.where(is_own, self._found[..., 1], self._found[..., 0])
        offsets = points.reshape(-1, dim)[self._found] - parcels.moments[1][:, None, None, None]
        places = offsets @ parcels.inverses.mT[:, None, None]
        along = np.moveaxis(places[:, axes, :, :, axes], 0, 1) * np.array([[-1], [1]])
        aside = ((places**2).sum(axis=4) - along**2) / (dim - 1)
        weights, bends = (along > 1.5) / (1 + (aside / 4) ** 2), along**2 - 1
        self._weights = weights * bends / ((weights * bends**2).sum(3, keepdims=True) + 1e-300)
        self._products, self.is_open = _products(places), weights.sum(axis=3) < 1e-3
        self._to_terms = _products(corners).T / len(corners)

    def shapes(self, x: Array) -> Shapes:
        """With the points at `x`, which must run on across periodic seams."""
        points = x.reshape(len(self._found), -1, x.shape[1])
        terms = self._to_terms @ points
        misses = x[self._found] - self._products @ terms[:, None, None]
        bends = (self._weights[..., None, :] @ misses)[..., 0, :] * ~self.is_open[..., None]
        return Shapes(points, terms, np.where(self.is_open[..., None], bends[:, :, ::-1], bends))


def with_rims(parcels: Parcels, share: float) -> Parcels:
    """With a thin rim cut off each parcel's open face. Together they hold about this share.

    Or else no run might have a point in a strip along a wall that the flow takes another way.
    """
    is_open, origins = (
        Neighbours(parcels).is_open.reshape(len(parcels), -1),
        np.arange(len(parcels)),
    )
    axes, sides = np.divmod(is_open.argmax(axis=1), 2)
    outwards = parcels.inverses[origins, axes] * (2 * sides[:, None] - 1)
    is_rim = is_open.any(axis=1)
    heaviest = share / max(is_rim.sum(), 1)
    for _ in range(_MOST_RIM_CUTS):
        if not (is_cut := is_rim & (parcels.moments[0] > heaviest)).any():
            break
        rows, means = parcels.inverses, parcels.moments[1]
        cosines = np.abs(rows @ outwards[origins, :, None])[..., 0] / np.linalg.norm(rows, axis=2)
        parcels, parents = parcels.cut(np.where(is_cut, cosines.argmax(axis=1), -1))
        origins = origins[parents]
        gains = ((parcels.moments[1] - means[parents]) * outwards[origins]).sum(axis=1)
        is_rim = is_rim[parents] & ((gains > 0) | ~is_cut[parents])
    groups = np.unique(2 * origins + is_rim, return_inverse=True)[1]
    return replace(parcels, homes=groups[parcels.homes])
