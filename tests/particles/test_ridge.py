import numpy as np
import pytest

import rhoflow as rf

BOX = rf.Box([(-1, 1)] * 2)
NET = rf.BumpNetwork(BOX, delta=0.6)


def samples(count, seed):
    generator = np.random.default_rng(seed)
    points = BOX.sample(generator, count)
    return points, 30 * np.exp(-4 * (points**2).sum(axis=1)) + generator.normal(0, 0.5, count)


@pytest.mark.parametrize(("count", "neurons"), [(300, 40), (30, 90), (50, 1), (1, 5), (9000, 500)])
def test_weights_and_penalty_against_direct_solves(count, neurons):
    data, holdout, centres = samples(count, 0), samples(60, 1), samples(neurons, 2)[0] / 2
    z, z_out = (NET.bump(np.linalg.norm(x[:, None] - centres, axis=2)) for x, _ in (data, holdout))
    penalties = [1e-3, 0.1, 3, 100]
    weights = [np.linalg.solve(p * np.eye(neurons) + z.T @ z, z.T @ data[1]) for p in penalties]
    errors = [((z_out @ a - holdout[1]) ** 2).mean() for a in weights]
    fit = rf.ridge((NET, centres), data, holdout=holdout, penalties=penalties)
    assert fit.penalty == penalties[np.argmin(errors)]
    assert fit.holdout_error == pytest.approx(min(errors))
    assert fit.weights == pytest.approx(weights[np.argmin(errors)], abs=1e-6)
    assert fit.predict(holdout[0]) == pytest.approx(z_out @ fit.weights)


def test_selection_over_delta_stopping_time_and_replica():
    data, holdout, test = samples(500, 0), samples(100, 1), samples(2000, 2)
    options = {"data": data, "save": [0.01, 10], "neurons": 30, "step": 5e-4, "replicas": 2}
    runs = [rf.sgd(NET.with_delta(delta), "1", **options) for delta in (0.1, 0.5)]
    fit = rf.ridge(runs, data, holdout=holdout)
    assert (fit.delta, fit.t) == (0.5, 10)
    assert len(fit.holdout_errors) == 8
    assert fit.holdout_error == fit.holdout_errors.min()
    assert np.array_equal(fit.centres, runs[1].particles(10, fit.replica))
    assert "delta 0.5, t = 10" in repr(fit)
    unlearned = rf.ridge((NET.with_delta(0.5), runs[1].particles(0)), data, holdout=holdout)
    errors = [((one.predict(test[0]) - test[1]) ** 2).mean() for one in (fit, unlearned)]
    assert errors[0] < errors[1] / 2


def test_centres_that_are_repeated_or_out_of_reach():
    data = samples(100, 0)
    assert not rf.ridge((NET, np.full((4, 2), 9)), data, holdout=data).weights.any()
    one, many = (rf.ridge((NET, np.zeros((n, 2))), data, holdout=data) for n in (1, 20))
    assert many.holdout_error == pytest.approx(one.holdout_error)


@pytest.mark.parametrize(
    ("candidates", "penalties", "fault"),
    [
        ([], None, "at least one"),
        (np.zeros((3, 2)), None, "must be a pair"),
        ((NET, np.zeros((3, 3))), None, "centres must have shape"),
        ((NET, np.zeros((0, 2))), None, "empty"),
        ((NET, np.zeros((3, 2))), [0], "greater than 0"),
    ],
)
def test_bad_input(candidates, penalties, fault):
    with pytest.raises(rf.InputError, match=fault):
        rf.ridge(candidates, samples(9, 0), holdout=samples(9, 1), penalties=penalties)


@pytest.mark.parametrize(("header", "order"), [("y,x2,x1", [2, 1, 0]), ("a,b,c", [0, 1, 2])])
def test_a_tables_named_coordinates_may_stand_anywhere(tmp_path, header, order):
    data, path = samples(50, 0), tmp_path / "data.csv"
    np.savetxt(path, np.column_stack(data)[:, order], delimiter=",", header=header, comments="")
    fits = [rf.ridge((NET, data[0][:9]), given, holdout=data) for given in (path, data)]
    assert fits[0].weights == pytest.approx(fits[1].weights)
