"""The bands and the rates' errors cover the truth as often as they say."""

import numpy as np
import pytest

from rhoflow.studies.statistics import fit_rate, mean_with_band

COUNTS = np.array([25, 100, 400, 1600])


def test_bands_cover_the_mean_about_19_times_in_20():
    samples = np.random.default_rng(0).gamma(6, 1 / 6, (4000, 8))
    _, low, high = mean_with_band(samples)
    assert low.min() > 0
    assert ((low < 1) & (high > 1)).mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("shared", [0, 1])
def test_rates_cover_the_exponent_whether_or_not_replicas_share_their_luck(shared):
    generator = np.random.default_rng(0)
    rates = []
    for _ in range(400):
        luck = generator.gamma(6, 1 / 6, (4, 8)) * generator.gamma(2, 1 / 2, 8) ** shared
        rates.append(fit_rate(COUNTS, luck / np.sqrt(COUNTS)[:, None], np.zeros(4)))
    values, errors = np.transpose(rates)
    assert (np.abs(values + 0.5) < errors).mean() > 0.94
    assert errors.mean() < 3.2 * values.std()


def test_a_bend_or_a_numerical_error_widens_a_rate():
    law, exact = 1 / COUNTS[:, None], np.zeros(4)
    assert fit_rate(COUNTS, law, exact) == pytest.approx((-1, 0), abs=1e-12)
    assert fit_rate(COUNTS, law + 0.01, exact).error > 0.1
    shifted = fit_rate(COUNTS, law + 3e-5, exact + 3e-5)
    assert abs(shifted.value + 1) < shifted.error < 0.05
    assert np.isnan(fit_rate(COUNTS, 0 * law, exact).value)
