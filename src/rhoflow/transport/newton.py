"""Damped Newton steps on the potentials, until each Laguerre cell holds its site's mass."""

import os
from collections.abc import Iterator

import numpy as np

from rhoflow.model.checks import Array
from rhoflow.transport.laguerre import Cells, Integrals, find_cells
from rhoflow.transport.laplacian import solve_laplacian
from rhoflow.transport.measures import Atoms, Pieces, squared_norms

V = os.environ.get("W2V")
STATS = [0, 0, 0]


def marginal_start(density, atoms, box):
    nodes = density.vertex_atoms
    potentials = squared_norms(atoms.points)
    for k in range(box.shape[1]):
        places, groups = np.unique(atoms.points[:, k], return_inverse=True)
        masses = np.bincount(groups, atoms.masses)
        x = (
            0.5 * density.vertices[:, :, k] + 0.5 * density.vertices[:, :, k].mean(axis=1)[:, None]
        ).ravel()
        order = x.argsort()
        images = np.interp(
            masses.cumsum() - masses / 2,
            np.r_[0, nodes.masses[order].cumsum() - nodes.masses[order] / 2, 1],
            np.r_[box[0, k], x[order], box[1, k]],
        )
        spread = box[0, k] + (box[1, k] - box[0, k]) * (np.arange(len(places)) + 0.5) / len(places)
        images += 0.02 * (spread - images)
        potentials -= np.r_[0, (np.diff(places) * (images[1:] + images[:-1])).cumsum()][groups]
    return potentials


def box_start(density, atoms, box):
    y = atoms.points
    low, high = y.min(axis=0), y.max(axis=0)
    slope = (box[1] - box[0]) / (high - low + 1e-9)
    return squared_norms(y) - (slope * (y - (low + high) / 2) ** 2 + 2 * box.mean(axis=0) * y).sum(
        axis=1
    )


def iterates(density: Pieces, atoms: Atoms) -> Iterator[tuple[Cells, Integrals]]:
    box = np.array([density.points.min(axis=0), density.points.max(axis=0)])
    volume = (box[1] - box[0]).prod()
    sites, wanted = atoms.points, atoms.masses
    best = np.inf
    for start in (box_start, marginal_start):
        c = find_cells(sites, start(density, atoms, box), box, None)
        if c is None:
            continue
        I = c.integrate(density.table)
        e = np.abs(I.masses - wanted).sum()
        if V:
            print(start.__name__, e, (I.masses / wanted).min())
        if e < best:
            best, cells, held = e, c, I
    floor, step = 0.1, 1.0
    for it in range(1000):
        yield cells, held

        def blend(c, I):
            return (1 - floor) * I.masses + floor / volume * c.uniform.masses

        error = np.abs(blend(cells, held) - wanted).sum()
        floor = min(
            floor,
            max(0.1 * error, 1e-14)
            if (held.masses < 0.1 * wanted).any()
            else max(1e-3 * error * error, 1e-14),
        )
        masses = blend(cells, held)
        residual = wanted - masses
        error = np.abs(residual).sum()
        i, j = np.repeat(np.arange(len(sites)), np.diff(cells.starts)), cells.neighbours
        once = i < j
        i, j = i[once], j[once]
        faces = ((1 - floor) * held.faces + floor / volume * cells.uniform.faces)[once]
        weights = faces / (2 * np.sqrt(squared_norms(sites[i] - sites[j])))
        direction = solve_laplacian(
            len(sites),
            (i, j),
            weights,
            residual - wanted * residual.sum(),
            min(1e-2, max(error * 0.1, 1e-6)),
        )
        direction -= wanted @ direction
        step = min(1, 2 * step) if step < 0.1 else min(1, 4 * step)
        STATS[0] += 1
        while True:
            trial = find_cells(sites, cells.potentials + step * direction, box, cells)
            STATS[1] += 1
            if trial:
                I = trial.integrate(density.table)
                STATS[2] += 1
                m = blend(trial, I)
                if (m > 0.1 * np.minimum(masses, wanted)).all() and np.abs(m - wanted).sum() < (
                    1 - step / 4
                ) * error:
                    break
            step /= 2
            if step < 1e-14:
                return
        cells, held = trial, I
        if V:
            print(it, f"{error:.2e} step {step:.2g} floor {floor:.1e} min {(m / wanted).min():.2g}")
