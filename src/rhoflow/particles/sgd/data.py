"""The mass that a network of bumps needs to fit a data set."""

import numpy as np

from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.data_sets import DataSet
from rhoflow.particles.sampling.starts import Source


def require_inside(data: DataSet, domain: Domain) -> None:
    # Rounding in a file may carry a point on the wall just past it.
    outside = domain.depth(data.points) < -1e-3 * domain.extents.min()
    if outside.any():
        raise InputError(
            f"data has {outside.sum():,} point(s) outside the domain, the first at "
            f"{data.points[outside.argmax()].tolist()}; enlarge the domain or rescale the data"
        )


def fitting_mass(data: DataSet, domain: Domain, delta: float, start: Source) -> float:
    """The mass, in the labels' units, with which a network can take the labels' values.

    That is the integral of the labels' function, however the inputs are spread, so each place
    counts with the label nearest to it. Neurons further than `delta` from every input never move
    or contribute, so the integral is over the other places, and their neurons must supply it all.
    """
    from scipy.spatial import KDTree

    points, groups = np.unique(data.points, axis=0, return_inverse=True)
    labels = np.bincount(groups.ravel(), data.labels) / np.bincount(groups.ravel())
    points, originals = domain.periods.images(points, delta)
    mean, labels = labels.mean(), labels[originals]
    generator, tree = np.random.default_rng(0), KDTree(points)
    count = 2**16 if domain.dim <= 6 else 2**12  # a search slows steeply with the dimension
    near_places, near_neurons = (
        rows[rows < len(points)]
        for probes in (domain.sample(generator, count), start.draw(generator, count))
        for rows in [tree.query(probes, distance_upper_bound=delta)[1]]
    )
    # One more probe of each kind keeps the ratio defined where inputs are too sparse to be met.
    values = np.append(labels[near_places], mean)
    if values.mean() <= 1e-9 * np.abs(values).mean():
        raise InputError(
            f"the labels of data must have a positive mean over the domain, not "
            f"{values.mean():.3g}, since the network has mass 1; add a constant to them"
        )
    return float(domain.measure * values.sum() / (len(near_neurons) + 1))
