"""Cheap corrector iterations for a multistep method."""

from collections.abc import Callable

import numpy as np

from rhoflow.linear.numerics.arrays import Array

_AUDIT_EVERY = 8
_REFRESH_AFTER = 10  # evaluations, which cost about as much as one Jacobian
_MISMATCH = 0.25


class LinearisedCorrector:
    """A velocity and Jacobian for LSODA that halve the passes over A.

    LSODA evaluates the velocity again after a correction about as small as its tolerance. An old
    Jacobian answers that well enough, as long as regular audits show that it still fits.
    """

    def __init__(self, velocity: Callable[[Array], Array], jacobian: Callable[[Array], Array]):
        self._velocity, self._jacobian = velocity, jacobian
        self._matrix: Array | None = None
        self._anchor = (np.nan, np.empty(0), np.empty(0))
        self._corrections, self._unaided = 0, _REFRESH_AFTER

    def velocity(self, time: float, state: Array) -> Array:
        anchor_time, anchor, anchor_velocity = self._anchor
        if time != anchor_time:
            self._anchor = (time, state.copy(), self._velocity(state))
            return self._anchor[2].copy()
        if self._matrix is None:
            self._unaided += 1
            if self._unaided >= _REFRESH_AFTER:
                self.jacobian(time, state)
            return self._velocity(state)
        change = self._matrix @ (state - anchor)
        self._corrections += 1
        if self._corrections % _AUDIT_EVERY:
            return anchor_velocity + change
        exact = self._velocity(state)
        if np.linalg.norm(anchor_velocity + change - exact) > _MISMATCH * np.linalg.norm(change):
            self._matrix = None
        return exact

    def jacobian(self, time: float, state: Array) -> Array:
        if self._matrix is None:
            self._matrix, self._unaided = self._jacobian(state), 0
        return self._matrix.copy()
