"""Krogstad's exponential Runge–Kutta method of order 4, on boxes.

A diffusion with a constant coefficient is integrated exactly, in the Laplacian's eigenfunctions,
and the rest of the flow explicitly. So fine elements, as in a wall's layer, do not shorten steps.
"""

import math

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.core.compiling import compiled, compiled_sums
from rhoflow.fem.flux.edge_flux import drift_and_transport
from rhoflow.fem.flux.scheme import Scheme, State
from rhoflow.fem.space.edge_blocks import net_inflows
from rhoflow.fem.space.modes import BoxModes
from rhoflow.fem.stepping.positivity import Mover

_TAYLOR = tuple(1 / math.factorial(k) for k in range(12, 2, -1))
_HALVINGS = 8
_LARGEST = 80.0  # beyond which e^(−z/2) is round-off
_LARGEST_CONTRAST = 50  # between diffusivities, beyond which one constant fits them too badly
_NEARLY_EMPTY = 1e-6  # of the mean density
_LOST = 1e-12  # of the largest density
_LEAST_STIFFNESS = 40  # of the diffusion over the drift, at which Chebyshev's stages cost more
_CRAWL, _MOST_STEPS = (
    1e-4,
    1000,
)  # the share of the domain crossed in a stable step, and their count
_SHARE = 0.7  # of the largest diffusivity; the explicit rest is stable for anything above a half
# Its estimate is that of a method of order 3, and about this much above the error that it leaves.
# It sees less of the error where the diffusivity is far below the constant.
_OVERESTIMATE = 5


class ExponentialStepper:
    order = 3

    def __init__(self, scheme: Scheme, mover: Mover) -> None:
        self._scheme, self._space, self._mover = scheme, scheme.space, mover
        self._modes = BoxModes(self._space)
        values = self._modes.eigenvalues
        self._top = self._space.max(values.max())
        self._inverses = np.divide(1, values, out=np.zeros_like(values), where=values > 0)
        self._weights, self._work = np.empty((6, len(values))), np.empty((4, len(values)))
        self._no_transfers = np.zeros(len(self._space.tails))
        self._known: list[tuple[State, Array]] = []  # the rates of the latest states
        self._lengths = scheme.lengths
        terms = scheme.energy.nonlocal_terms  # those that change with t are made anew, and explicit
        self._dampings = [(term, term.damping(np.sqrt(values))) for term in terms]

    def _rates_of(self, state: State) -> Array:
        for known, rates in self._known:
            if known is state:
                self._known = [(known, rates)]
                return rates
        inflows = net_inflows(self._space.graph, state.flux, self._space.size)
        rates = self._modes.of_masses(inflows[: self._space.owned])
        self._known = [*self._known[-1:], (state, rates)]
        return rates

    def prepare(self, state: State, t: float) -> bool:
        """Whether it suits this state. It does not if the diffusion is too uneven; if its errors,
        which reach everywhere, would swamp a nearly empty region for little gain; or once the
        flow is so slow that the drift would hold steps far below what accuracy needs."""
        space, mass = self._space, state.energy.mass
        least, most = self._scheme.energy.diffusivity_range(state.density)
        if not most < _LARGEST_CONTRAST * least:
            return False
        self._caution = math.cbrt(most / least) / _OVERESTIMATE
        # Roughness makes the finest modes stiffer. A pure, even diffusion is integrated exactly.
        stiffest = most * space.max(state.stiffening[: space.owned].max(initial=1))
        self._decays, explicit = max(_SHARE * stiffest, least) * self._modes.eigenvalues, 0.0
        for term in self._scheme.energy.nonlocal_terms:
            damping = next((known for own, known in self._dampings if own is term), None)
            rate = self._scheme.energy.term_stiffness(term, state.density, mass)
            if damping is None or self._scheme.energy.mobility:
                explicit += rate
            else:
                self._decays = self._decays + _SHARE * rate / 2 * damping
        potential, _, mobility = self._scheme.low.drift(
            state.density, state.potential, _NEARLY_EMPTY * mass / space.plan.domain.measure
        )
        drift, transport = drift_and_transport(
            space.tails,
            space.heads,
            space.edge_lengths,
            self._lengths,
            potential,
            state.flux,
            most,
        )
        rate = mobility * explicit + space.max(drift)
        speed = space.sum(transport) / mass / space.plan.domain.extents.max()
        if speed < _CRAWL * rate and t * rate > _MOST_STEPS:
            return False
        lowest = -space.max(-state.density.min(initial=np.inf))
        is_filled = lowest > _NEARLY_EMPTY * mass / space.plan.domain.measure
        if is_filled or most * self._top <= _LEAST_STIFFNESS * rate:
            return is_filled
        # Its round-off alone outweighs such a density, and would decide which steps are rejected.
        return lowest > _LOST * space.max(state.density.max(initial=0))

    def _moved(self, density: Array, change: Array) -> Array:
        change = self._modes.at_nodes(change)
        return density + (self._space.extend(change) if self._space.is_parallel else change)

    def _rates_at(self, density: Array, t: float) -> Array:
        self._scheme.set_time(t)
        inflows = np.zeros(self._space.size)
        self._scheme.add_flows(density, inflows, self._no_transfers, 0.0)
        return self._modes.of_masses(inflows[: self._space.owned])

    def attempt(self, start: State, step: float, t: float = 0.0) -> tuple[State, float, float]:
        """The state at `t`, its error, and the size of its change, both as mass times distance."""
        space, scheme, density = self._space, self._scheme, start.density
        first, weights, work = self._rates_of(start), self._weights, self._work
        _find_weights(self._decays, step, weights)
        rates = first
        for stage in range(4):
            _advance(stage, step, weights, first, rates, work)
            moved = self._moved(density, work[0])
            if stage < 3:
                rates = self._rates_at(moved, t - step / 2 * (stage < 2))
        withheld, ceiling = 0.0, scheme.energy.ceiling
        is_too_high = ceiling < math.inf and space.max(moved.max(initial=0)) > ceiling
        if is_too_high or space.max(-moved.min(initial=0)) > 0:
            moved, withheld = self._within_means(density, work[0])
        if scheme.depends_on_time:
            # The last two stages share their time, so their gap misses how the data change.
            a, b, c = (self._rates_at(density, t - step * k / 3) for k in (2, 1, 0))
            unseen = step / 8 * weights[3] * (first - 3 * (a - b) - c)
            withheld += math.sqrt(space.sum(self._inverses @ unseen**2) * space.plan.domain.measure)
        end = scheme.state_after(start, moved, t)
        squares = space.sum(
            _squares(self._inverses, step, weights, first, self._rates_of(end), work)
        )
        error, change = np.sqrt(squares * space.plan.domain.measure).tolist()
        return end, (error + withheld) * self._caution, change

    def _within_means(self, density: Array, change: Array) -> tuple[Array, float]:
        """The change as transfers down a potential, of which no node may send more than it has."""
        space, high, potential = (
            self._space,
            self._scheme.high,
            self._modes.at_nodes(change * self._inverses),
        )
        assert high
        wanted = np.zeros(len(space.tails))
        high.add_bilinear(
            np.ones(space.size), space.extend(potential), np.ones_like(high.smooth), wanted, -1.0
        )
        moved = self._mover.move(density, transfers := wanted.copy())
        return moved, space.sum(np.abs(transfers - wanted) @ self._lengths)

    def close(self) -> None:
        self._modes.close()


@compiled
def _find_weights(decays: Array, step: float, weights: Array) -> None:
    """For z = −step · decay: −z; φ₁ and φ₂ at z / 2; and φ₁, φ₂ and φ₃ at z.

    They are summed for a small z, and then doubled, in arithmetic that can be vectorised.
    """
    for mode in range(len(decays)):
        size = step * decays[mode]
        z, third = -min(size, _LARGEST) / 2**_HALVINGS, 0.0
        for coefficient in _TAYLOR:
            third = third * z + coefficient
        second = 0.5 + z * third
        first = 1 + z * second
        half_first, half_second, power = first, second, 1 + z * first
        for _ in range(_HALVINGS):
            half_first, half_second = first, second
            third = 0.125 * ((power + 1) * third + second + 0.5 * first)
            second = 0.25 * ((power + 1) * second + first)
            first, power = 0.5 * (power + 1) * first, power * power
        inverse, is_far = 1 / max(size, _LARGEST), size > _LARGEST
        weights[0, mode] = size
        weights[1, mode] = 2 * inverse if is_far else half_first
        weights[2, mode] = 2 * inverse * (1 - 2 * inverse) if is_far else half_second
        weights[3, mode] = inverse if is_far else first
        weights[4, mode] = inverse * (1 - inverse) if is_far else second
        weights[5, mode] = inverse * (0.5 - inverse * (1 - inverse)) if is_far else third


@compiled
def _advance(
    stage: int, step: float, weights: Array, first: Array, rates: Array, work: Array
) -> None:
    """From the `rates` at one stage to the next stage's change, which is row 0 of `work`. Row 1 is
    the latest remainder: what the diffusion leaves of the change in rate. Row 2 sums two such."""
    if stage == 0:
        for mode in range(len(first)):
            work[0, mode] = 0.5 * step * weights[1, mode] * first[mode]
        return
    for mode in range(len(first)):
        work[1, mode] = step * (rates[mode] - first[mode]) + weights[0, mode] * work[0, mode]
    if stage == 1:
        for mode in range(len(first)):
            work[0, mode] += weights[2, mode] * work[1, mode]
            work[2, mode] = work[1, mode]
    elif stage == 2:
        for mode in range(len(first)):
            work[0, mode] = (
                step * weights[3, mode] * first[mode] + 2 * weights[4, mode] * work[1, mode]
            )
            work[2, mode] += work[1, mode]
    else:
        for mode in range(len(first)):
            second, third = weights[4, mode], weights[5, mode]
            work[0, mode] = (
                step * weights[3, mode] * first[mode]
                + (2 * second - 4 * third) * work[2, mode]
                + (4 * third - second) * work[1, mode]
            ) * (weights[0, mode] > 0)


@compiled_sums
def _squares(
    inverses: Array, step: float, weights: Array, first: Array, last: Array, work: Array
) -> Array:
    """The squared H⁻¹ norms of the error and of the change. The error is what the end's own
    remainder would have changed, in place of the last stage's."""
    error = change = 0.0
    for mode in range(len(first)):
        remainder = step * (last[mode] - first[mode]) + weights[0, mode] * work[0, mode]
        error += (
            inverses[mode]
            * ((4 * weights[5, mode] - weights[4, mode]) * (remainder - work[1, mode])) ** 2
        )
        change += inverses[mode] * work[0, mode] ** 2
    return np.array([error, change])
