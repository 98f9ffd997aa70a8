"""How readily the density moves: the M of ∂ρ/∂t = ∇·(M(ρ)∇μ)."""

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.errors import InputError
from rhoflow.model.pointwise import (
    TRIAL_DENSITIES,
    VACUUM,
    DensityFormula,
    boundary,
    first_failure,
    inside,
)


class Mobility:
    """A formula in rho. `ceiling` is the least density above 0 at which it vanishes, or inf."""

    def __init__(self, source: str) -> None:
        self._function = function = DensityFormula(source, "mobility")
        self.ceiling = first_failure(lambda density: function(density) > 0)
        if not self.ceiling:
            raise InputError(f"mobility = {source!r} must be positive at small densities")
        values = function(TRIAL_DENSITIES[self.ceiling > TRIAL_DENSITIES])
        if not abs(function(np.array(VACUUM))) < 1e-3 * values[0]:
            raise InputError(
                f"mobility = {source!r} must vanish at rho = 0, or the density would turn negative"
            )
        self.is_default = np.array_equal(values, TRIAL_DENSITIES)
        for dip in np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])):
            falls = lambda density: function(np.array(density), by=(0,)) < 0  # noqa: E731
            bottom = boundary(falls, *TRIAL_DENSITIES[[dip, dip + 2]].tolist())  # type: ignore[arg-type]
            if function(np.array(bottom)) <= 1e-12 * values[dip]:  # it touches 0, as a square does
                self.ceiling = bottom
                break

    def __call__(self, density: Array) -> Array:
        return self._function(np.minimum(np.maximum(density, 1e-300), self.ceiling)).clip(0)

    def slopes(self, density: Array) -> Array:
        return self._function(inside(density, self.ceiling), by=(0,))
