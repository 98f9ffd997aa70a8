import numpy as np
import pytest
from scipy import stats

import rhoflow as rf
from rhoflow.fields.field import as_field
from rhoflow.particles.sampling.sampler import Sampler


def sampler(density, domain):
    domain = rf.Box([(-1, 1)] * domain) if isinstance(domain, int) else domain
    return Sampler(as_field(density, domain, "initial density", is_density=True), domain)


def draw(density, domain, count=4000):
    return sampler(density, domain).draw(np.random.default_rng(0), count)


def follows(values, law):
    return stats.kstest(values, law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("dim", "sigma"), [(1, 1 / 3), (1, 1e-6), (2, 1 / 3), (2, 1e-4), (4, 0.01), (8, 1 / 3)]
)
def test_gaussians(dim, sigma):
    points = draw(lambda x: np.exp(-((x - 0.1) ** 2).sum(axis=0) / (2 * sigma**2)), dim)
    law = stats.truncnorm(-1.1 / sigma, 0.9 / sigma, 0.1, sigma)
    assert follows(points.ravel(), law)
    assert abs(stats.spearmanr(np.arange(4000), np.abs(points[:, 0] - 0.1))[0]) < 0.06


@pytest.mark.parametrize(("dim", "radius"), [(1, 1e-5), (2, 0.5), (2, 2e-3), (4, 0.08)])
def test_indicators(dim, radius):
    source = sampler(f"r < {radius}", dim)
    points = source.draw(np.random.default_rng(0), 4000)
    assert follows((np.linalg.norm(points, axis=1) / radius) ** dim, stats.uniform)
    assert source.mass() == pytest.approx(rf.Ball([0] * dim, radius).measure, rel=1e-3)


def test_narrow_modes_keep_their_shares():
    peak = "exp(-((x - {0})**2 + (y - {0})**2 + (z - {0})**2) / 2e-5)"
    points = draw(f"{peak.format(0.5)} + 3*{peak.format(-0.3)}", 3)
    assert (points[:, 0] > 0).mean() == pytest.approx(0.25, abs=0.025)


def test_a_spike_on_a_background():
    points = draw("1 + 4/(2*pi*1e-5) * exp(-r**2/2e-5)", 2)
    assert (np.linalg.norm(points, axis=1) < 0.02).mean() == pytest.approx(0.5, abs=0.03)


def test_a_thin_ring_in_a_ball():
    x, y = draw("abs(r - 0.9) < 2e-3", rf.Ball([0, 0], 1)).T
    assert follows(np.arctan2(y, x), stats.uniform(-np.pi, 2 * np.pi))


def test_a_slanted_ridge():
    x, y, z = draw("exp(-((x - y)**2 + (y - z)**2) / 2e-7)", 3).T
    assert follows(x - y, stats.norm(0, 1e-7**0.5))
    assert follows(z, stats.uniform(-1, 2))


def test_an_unbounded_density():
    assert follows(np.abs(draw("abs(x)**-0.5", 1)).ravel() ** 0.5, stats.uniform)


def test_a_vanishing_density_is_refused():
    with pytest.raises(rf.InputError, match="zero mass"):
        sampler("x > 2", 1)
