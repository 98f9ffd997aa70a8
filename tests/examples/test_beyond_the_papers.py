import numpy as np
import pytest


def test_keller_segel_spreads_when_light_and_blows_up_when_heavy(run_example, tmp_path):
    numbers = run_example("keller_segel", tmp_path)
    assert numbers["light_mass"] == pytest.approx(4 * np.pi)
    assert numbers["light_peak_growth"] < 1 < 3 < numbers["heavy_peak_growth"]
    assert numbers["heavy_last_time"] < 0.2


def test_the_swarm_fills_the_unit_disc(run_example, tmp_path):
    numbers = run_example("swarming_to_a_disc", tmp_path)
    assert numbers["variance_error"] < 5e-3 and numbers["w2_to_disc"] < 0.06
    assert numbers["free_energy"] == pytest.approx(3 / 8, abs=2e-3)


def test_the_front_converges_to_barenblatts(run_example, tmp_path):
    errors = run_example("barenblatt_front", tmp_path)["error"]
    assert errors[-1] < min(errors[0] / 4, 2e-3)


def test_a_table_is_fitted_nearly_to_its_noise(run_example, tmp_path):
    numbers = run_example("fit_a_csv", tmp_path)
    assert 1.5 < numbers["error"] < 3.5 and numbers["error_of_the_mean"] > 10


def test_oscillators_fall_into_step_at_kuramotos_temperature(run_example, tmp_path):
    assert run_example("kuramoto", tmp_path)["order_error"] < 1e-3


def test_a_relu_student_learns_as_its_pde_does(run_example, tmp_path):
    numbers = run_example("relu_teacher", tmp_path)
    assert numbers["pde"][-1] < numbers["pde"][0] / 100
    assert numbers["sgd"] == pytest.approx(numbers["pde"], rel=0.1)
    assert numbers["w2"][1] < 0.6 * numbers["w2"][0]


def test_birth_and_death_find_the_spikes_sooner(run_example, tmp_path):
    numbers = run_example("sparse_deconvolution", tmp_path)
    assert numbers["free_energy"][1] < numbers["free_energy"][0] / 2
    assert numbers["near_a_spike"][1] > 0.7 > numbers["near_a_spike"][0]


def test_a_crowd_jams_below_its_ceiling(run_example, tmp_path):
    numbers = run_example("crowd_saturation", tmp_path)
    assert 0.95 < numbers["largest_density"] < 1 and numbers["error"] < 1e-2


def test_the_stickier_cells_end_in_the_middle(run_example, tmp_path):
    numbers = run_example("cell_sorting", tmp_path)
    assert (
        numbers["inner"] > 3 * numbers["outer"] and numbers["outer_peak"] > 1.5 * numbers["outer"]
    )


def test_sgd_ends_at_the_steady_states_rate(run_example, tmp_path):
    numbers = run_example("asymptotic_rate", tmp_path)
    assert numbers["limit"] == pytest.approx(numbers["bound"], rel=0.01)
    for pde, sgd, error in (*numbers["δ"], *numbers["τ"]):
        assert abs(sgd - pde) < 3 * error + 0.05 * pde and error < 0.15 * pde
