"""Independent draws from a density that is known only through its values.

Rejection sampling. Where uniform proposals would rarely be accepted, they are replaced by a product
of histograms, which is led to the density through flattened powers of it so as to keep every mode.
In up to three dimensions, peaks that random points could miss are searched for first.
"""

from typing import NamedTuple

import numpy as np

from rhoflow.core.checks import Array
from rhoflow.domains.domain import Domain
from rhoflow.errors import InputError
from rhoflow.fields.field import Field
from rhoflow.particles.sampling.cells import CellProposal, cell_proposal
from rhoflow.particles.sampling.proposals import Proposal

_PILOT = 2**17
_MAX_SEARCH = 2**24  # points tried before a density counts as zero
_MAX_ROUNDS, _MAX_FRAMES = 40, 3
_GOOD_ACCEPTANCE = 0.02
_HEADROOM = 1.25  # over the largest ratio of density to proposal that has been seen
_LAST_POWER = 0.8  # below 1, so that the proposal has the heavier tails


class Trials(NamedTuple):
    points: Array
    values: Array  # of the density
    volumes: Array  # one over the proposal's density

    @property
    def ratios(self) -> Array:
        return self.values * self.volumes

    @property
    def acceptance(self) -> float:
        return float(self.ratios.mean() / self.ratios.max())

    def strongest(self) -> "Trials":
        best = np.argpartition(-self.ratios, 1000)[:1000]
        return Trials(*(array[best] for array in self))


class Sampler:
    def __init__(self, density: Field, domain: Domain) -> None:
        self.density, self.domain, self._measure = density, domain, domain.measure
        self._proposal: Proposal | CellProposal | None = cell_proposal(density, domain)
        self._peak = self._proposal.peak if self._proposal else 0.0
        if not self._proposal:
            self._fit()

    def _fit(self) -> None:
        domain, generator = self.domain, np.random.default_rng(0)
        trials = pilot = self._search(None, generator)
        # Every proposal is judged on the best points of all rounds, so one that lost a mode loses.
        witnesses = [pilot.strongest()]
        proposals: list[Proposal | None] = [None]  # uniform on the domain
        frame = np.eye(domain.dim)
        for _ in range(_MAX_FRAMES if domain.dim > 1 else 1):
            if trials.acceptance >= _GOOD_ACCEPTANCE:
                break
            proposal, trials = self._adapt(frame, pilot, generator, witnesses)
            proposals.append(proposal)
            _, points, weights = _raise_power(0.0, trials)  # turned axes may suit a slanted ridge
            frame = np.linalg.eigh(np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0)))[1]
        points, values, _ = map(np.concatenate, zip(*witnesses, strict=True))
        peaks = [(values * (p.volumes(points) if p else self._measure)).max() for p in proposals]
        self._proposal, self._peak = proposals[np.argmin(peaks)], min(peaks)

    def _weigh(self, points: Array, volumes: Array) -> Trials:
        inside, values = self.domain.contains(points), np.zeros(len(points))
        if inside.any():
            values[inside] = self.density(points[inside])
        return Trials(points, values, volumes)

    def _try(
        self, proposal: Proposal | CellProposal | None, generator: np.random.Generator, count: int
    ) -> Trials:
        if proposal is None:
            points = self.domain.sample(generator, count)
            return Trials(points, self.density(points), np.full(count, self._measure))
        return self._weigh(*proposal.transform(generator.random((count, self.domain.dim))))

    def _search(self, proposal: Proposal | None, generator: np.random.Generator) -> Trials:
        for _ in range(_MAX_SEARCH // _PILOT):
            trials = self._try(proposal, generator, _PILOT)
            if trials.ratios.any():
                return trials
        raise InputError(
            f"{self.density.name} has zero mass: it vanishes at all of {_MAX_SEARCH:,} random "
            "points. If it is just very narrow, widen it, or start from a Gaussian or a Cloud"
        )

    def _adapt(
        self, frame: Array, trials: Trials, generator: np.random.Generator, witnesses: list[Trials]
    ) -> tuple[Proposal, Trials]:
        proposal, power, final_rounds = Proposal.covering(self.domain.bounds, frame), 0.0, 0
        for _ in range(_MAX_ROUNDS):
            power, points, weights = _raise_power(power, trials)
            proposal = proposal.refitted(points, weights)
            trials = self._search(proposal, generator)
            witnesses.append(trials.strongest())
            final_rounds += power == _LAST_POWER and len(weights) > 100
            if final_rounds == 3:
                break
        return proposal, trials

    def probes(self) -> Array:
        """A few draws, always the same."""
        return self.draw(np.random.default_rng(0), 8)

    def mass(self) -> float:
        if self._proposal is None:
            return float(self.domain.integrate(self.density))
        from scipy.stats import qmc

        uniforms = qmc.Sobol(self.domain.dim, seed=0).random_base2(20)
        return float(self._weigh(*self._proposal.transform(uniforms)).ratios.mean())

    def draw(self, generator: np.random.Generator, count: int, replica: int = 0) -> Array:
        """A proposal is accepted under every bound below its key, so the bound can be set last."""
        kept, keys, ratios = np.empty((0, self.domain.dim)), np.empty(0), np.empty(0)
        peak, bound, mass, tried = self._peak, 0.0, 0.0, 0
        while bound < _HEADROOM * peak and tried < 2 * _MAX_SEARCH + 500 * count:
            batch = max(2 * count, min(tried, _PILOT), 1024)
            trials = self._try(self._proposal, generator, batch)
            points, new_ratios = trials.points, trials.ratios
            new_keys = new_ratios / (1 - generator.random(batch))
            peak, mass, tried = max(peak, new_ratios.max()), mass + new_ratios.sum(), tried + batch
            passed = new_keys > bound
            kept, keys = np.concatenate([kept, points[passed]]), np.r_[keys, new_keys[passed]]
            ratios = np.r_[ratios, new_ratios[passed]]
            if len(keys) > count:
                order = np.argpartition(-keys, count)
                bound, best = keys[order[count]], np.sort(order[:count])
                kept, keys, ratios = kept[best], keys[best], ratios[best]
        # An unbounded density never meets its bound, but the mass above that may be negligible.
        if not bound or (ratios - bound).clip(0).sum() > 1e-3 * mass:
            raise InputError(
                f"{self.density.name} is too concentrated to draw from: {tried:,} trials gave "
                f"fewer than {count:,} points. Widen it"
            )
        return kept


def _raise_power(power: float, trials: Trials) -> tuple[float, Array, Array]:
    """A higher power of the density that still rests on many points; those, and their weights."""
    points, values, volumes = (array[trials.values > 0] for array in trials)
    logs, volumes = np.log(values) - np.log(values.max()), volumes / volumes.max()

    def weigh(power: float) -> tuple[Array, float]:
        weights = np.exp(power * logs) * volumes
        weights /= weights.sum()
        return weights, float(1 / (weights @ weights))

    needed, rise = weigh(power)[1] / 4, _LAST_POWER - power
    while weigh(power + rise)[1] < needed:
        rise /= 2
    power = _LAST_POWER if rise == _LAST_POWER - power else power + rise
    return power, points, weigh(power)[0]
