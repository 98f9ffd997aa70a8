"""Both limit theorems, and a study's tables, files and command."""

import csv
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import rhoflow as rf
from rhoflow.cli import main

BELL = "exp(-4.5*r**2)"
NETWORK = rf.BumpNetwork(rf.Box([(-1, 1)]), "1 - exp(x - 1)", delta=0.2)
CASE = f"""
domain.box = [[-1, 1]]
network = {{ target = "1 - exp(x - 1)", delta = 0.3, tau = 0.02 }}
initial.density = "{BELL}"
time.save = [0.2]
sgd = {{ neurons = 64, step = 5e-4, replicas = 3, seed = 5 }}
"""


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def theorems(tmp_path_factory):
    out, script = tmp_path_factory.mktemp("example"), "examples/limit_theorems.py"
    numbers = runpy.run_path(str(Path(__file__).parents[2] / script))["main"](out, quick=True)
    assert (out / "limit_theorems.png").read_bytes().startswith(b"\x89PNG")
    return numbers


@pytest.fixture(scope="module")
def grid():
    return rf.study(NETWORK, BELL, save=[2], neurons=[10, 200], step=[1e-2, 1e-4], replicas=4)


def test_sgd_tends_to_the_pde_as_the_root_of_the_neurons(theorems):
    found = theorems["neurons"]
    assert found["w2_rate"].value == pytest.approx(-0.5, abs=0.12)
    assert (found["w2_high"][1:] < found["w2_low"][:-1]).all()
    assert found["risk_gap_rate"].value + found["risk_gap_rate"].error < 0
    assert (found["w2"] < found["w2_floor"]).all()  # neurons repel each other
    assert (found["w2_pde_error"] < 0.05 * found["w2"]).all()


def test_the_pde_tends_to_the_porous_medium_limit_in_proportion_to_delta(theorems):
    found = theorems["delta"]
    for name in ("w2", "risk_gap"):
        assert found[f"{name}_rate"].value == pytest.approx(1.1, abs=0.15)
        assert (found[f"{name}_error"] < 0.05 * found[name]).all()


def test_a_smaller_step_helps_once_there_are_enough_neurons(grid):
    rate = grid.rate("w2", "step")
    assert rate.value > rate.error and not grid.notes
    chosen = (grid.rates["against"] == "step") & (grid.rates["neurons"] == 200)
    assert grid.rates["rate"][chosen & (grid.rates["quantity"] == "w2")][-1] == rate.value


def test_the_table_agrees_with_a_far_finer_pde_to_within_its_error(grid):
    runs = rf.sgd(NETWORK, BELL, save=[2], neurons=200, step=1e-4, replicas=4)
    pde = rf.solve(NETWORK, BELL, [2], h=5e-4, step_tolerance=1e-5)
    row = {name: values[-1] for name, values in grid.sgd.items()}
    distances = [rf.w2(pde.density(), runs.particles(replica=k)) for k in range(4)]
    gaps = np.abs(runs.risk[-1] - pde.diagnostics["risk"][-1])
    assert (row["neurons"], row["step"], row["t"]) == (200, 1e-4, 2)
    assert row["w2"] == pytest.approx(np.mean(distances), abs=row["w2_pde_error"])
    assert row["risk_gap"] == pytest.approx(gaps.mean(), abs=2 * row["risk_gap_pde_error"])
    assert row["w2_pde_error"] < 0.05 * row["w2"]


def test_the_floor_is_that_of_independent_draws():
    """For the uniform law on an interval of length L, the mean of W₂² is L²/6N."""
    network = rf.BumpNetwork(rf.Box([(0, 1)]), "1", delta=0.25)
    table = rf.study(network, "1", save=1e-3, neurons=20, step=1e-3, replicas=50).replicas
    assert np.mean(table["w2_floor"] ** 2) == pytest.approx(0.5**2 / 120, 0.25)


def test_a_pde_held_to_a_coarse_mesh_is_noted():
    study = rf.study(NETWORK, BELL, save=2, neurons=400, step=1e-3, replicas=2, max_nodes=40)
    assert "numerical error in w2" in study.notes[0] and study.notes[0] in repr(study)


def test_a_study_in_two_dimensions():
    network = rf.BumpNetwork(rf.Ball([0, 0], 1), "2 + x", delta=0.4, tau=0.05)
    study = rf.study(
        network, BELL, save=0.2, neurons=[20, 320], step=1e-3, replicas=3, tolerance=0.01
    )
    assert study.rate("w2_floor", "neurons").value == pytest.approx(-0.45, abs=0.12)
    assert (study.sgd["w2_pde_error"] < 0.05 * study.sgd["w2"]).all()


def test_plots_show_the_table(grid):
    ax = grid.plot(Figure().add_subplot(), "w2", "neurons")
    last = (grid.sgd["t"] == 2) & (grid.sgd["step"] == 1e-4)
    assert ax.lines[1].get_ydata() == pytest.approx(grid.sgd["w2"][last])
    assert ax.lines[2].get_ydata() == pytest.approx(grid.sgd["w2_floor"][last])
    with pytest.raises(rf.InputError, match="did not try two values of delta"):
        grid.plot(ax, against="delta")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs neurons and step, or delta"),
        ({"neurons": [10, 20]}, "both neurons and step"),
        ({"neurons": [10, 10], "step": 1}, "none twice"),
        ({"neurons": [1.5], "step": 1}, "whole number"),
        ({"neurons": [10, 20], "step": 1, "paired": True}, "a step for each"),
        ({"neurons": 10, "step": 1, "replicas": 1}, "replicas must be at least 2"),
        ({"neurons": [10, 20], "step": [1e-3, 1e-15]}, "use a larger step"),
        ({"neurons": range(1, 200), "step": range(1, 200)}, "at most 10,000"),
        ({"delta": [0.1, 0]}, "delta must be greater than 0"),
        ({"delta": [0.1, 3]}, "too large for the domain"),
        ({"delta": "0.1"}, "finite number"),
    ],
)
def test_bad_sweeps_are_refused_before_any_work(options, message):
    with pytest.raises(rf.InputError, match=message):
        rf.study(NETWORK, BELL, save=1, progress=pytest.fail, **options)


def test_the_command_on_one_and_two_ranks_and_over_earlier_results(tmp_path, capsys):
    (case := tmp_path / "case.toml").write_text(CASE)
    serial, parallel = tmp_path / "serial", tmp_path / "parallel"
    assert main(["study", str(case), "--out", str(serial)]) == 0
    assert "Powers of neurons" in capsys.readouterr().out
    command = ["mpirun", "-n", "2", "rhoflow", "study", case, "--out", parallel]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert printed.stdout.count("Powers of neurons") == 1
    rows = read(serial / "study_replicas.csv")
    assert {(row["neurons"], row["step"]) for row in rows} == {
        ("4", "0.008"), ("16", "0.002"), ("64", "0.0005"),
    }  # fmt: skip
    for one, two in zip(rows, read(parallel / "study_replicas.csv"), strict=True):
        assert list(map(float, one.values())) == pytest.approx(list(map(float, two.values())), 1e-5)

    (serial / "study_notes.csv").write_text("mine")
    before = {path: path.read_bytes() for path in serial.glob("study_*")}
    again = ["study", str(case), "--out", str(serial), "--delta", "1/4", "1/8"]
    assert main(again) == 2 and "--overwrite" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in serial.glob("study_*")} == before
    assert main([*again, "--overwrite"]) == 0
    assert {path.name for path in serial.glob("study_*")} == {
        "study_limit.csv", "study_limit.png", "study_rates.csv", "study_notes.csv",
    }  # fmt: skip


@pytest.mark.parametrize("setting", ["domain.h=0.1", "solver.method=implicit"])
def test_the_command_refuses_keys_that_it_would_not_use(tmp_path, capsys, setting):
    (case := tmp_path / "case.toml").write_text(CASE)
    assert main(["study", str(case), "--out", str(tmp_path / "out"), "--set", setting]) == 2
    assert f"add --set {setting.partition('=')[0]}=" in capsys.readouterr().err
