"""Conservative central differences for ∇·(ρ∇Ψ + τ∇ρ) on a square, with no flux through walls."""

import numpy as np


class CentralDifferences:
    def __init__(self, cells: int, cell_area: float, tau: float) -> None:
        self._x_flux, self._y_flux = np.zeros((cells + 1, cells)), np.zeros((cells, cells + 1))
        self._cell_area, self._diffusion = cell_area, tau / cell_area

    def rate(self, density: np.ndarray, drive: np.ndarray, strength: float) -> np.ndarray:
        """The potential Ψ is `strength` times `drive`."""
        potential = strength / (2 * self._cell_area) * drive
        for inner, high, low in (
            (self._x_flux[1:-1], np.s_[1:], np.s_[:-1]),
            (self._y_flux[:, 1:-1], np.s_[:, 1:], np.s_[:, :-1]),
        ):
            flux = (density[high] + density[low]) * (potential[high] - potential[low])
            if self._diffusion:
                flux += self._diffusion * (density[high] - density[low])
            inner[...] = flux
        return self._x_flux[1:] - self._x_flux[:-1] + self._y_flux[:, 1:] - self._y_flux[:, :-1]
