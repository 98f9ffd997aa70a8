import numpy as np
import pytest


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("papers")


@pytest.fixture(scope="module")
def numbers(run_example, out):
    return run_example("reproduce_papers", out)


@pytest.fixture(params=["concave", "bimodal", "2d"])
def fit(request, numbers):
    return (numbers["fits_in_1d"] | {"2d": numbers["fit_in_2d"]})[request.param]


def test_every_figure_is_drawn_and_the_table_gives_both_verdicts(numbers, out):
    assert sorted(path.name[7] for path in out.glob("figure_*.png")) == list("123456789")
    assert len(list(out.glob("linear_*.png"))) == 2
    rows = (out / "claims.md").read_text(encoding="utf-8").splitlines()
    verdicts = {row.split(" | ")[0][2:]: row.split(" | ")[-1][:-2] for row in rows[2:]}
    assert verdicts["8, 9"] == verdicts["linear 1b"] == "yes"
    assert verdicts["linear 1a"] == "**no**"


def test_the_risk_floor_falls_with_delta_towards_the_limit(fit):
    for name in ("sgd", "pde"):
        assert (np.diff([*fit[name][:, -1], fit["limit"][-1]]) < 0).all()
    assert fit["limit"][-1] < 1e-3 * fit["limit"][0]


def test_sgd_follows_its_own_pde(fit):
    early = (fit["t"] >= 0.5) & (fit["t"] <= 2)
    assert fit["sgd"][:, early] == pytest.approx(fit["pde"][:, early], rel=0.25)
    assert fit["w2"].max() < 0.06


def test_twenty_neurons_get_worse_as_delta_shrinks(numbers):
    few, many = (numbers["fits_in_1d"][name]["sgd"][:, -1] for name in ("few_neurons", "concave"))
    assert (np.diff(few) > 0).all() and few[-1] > 30 * many[-1]


def test_projected_neurons_spread_like_the_target(numbers):
    w2 = numbers["neuron_paths"]
    assert w2["end_to_pde"] < w2["end_to_target"] < w2["start_to_target"] / 8


def test_learned_centres_beat_random_ones_only_unprojected_and_with_enough_data(numbers):
    errors = numbers["learned_centres"]["fixed"]
    random, at_data, projected, unprojected = errors[2000, 200]
    assert 1.5 * unprojected < min(random, at_data) < projected
    assert errors[200, 200][0] < errors[200, 200][-1]


def test_the_decay_bound_holds_and_a_parabola_attains_it(numbers):
    decays = numbers["decay_rate"]
    assert all(decay["share"] < 1 for decay in decays.values())
    assert decays["parabola"]["rate"] == pytest.approx(1.5, rel=0.02)
    assert decays["parabola"]["bound"] == pytest.approx(1.5)
    assert decays["paper"]["bound"] == pytest.approx(1 / (1 + np.e**2))


def test_sgd_follows_its_pde_in_3d(numbers):
    cube = numbers["fit_in_3d"]
    assert cube["sgd"] == pytest.approx(cube["pde"], rel=0.35)
    assert cube["sgd"][-1] < cube["sgd"][0] / 8 and cube["w2"].max() < 0.13
