import shutil
import signal

import numpy as np
import pytest
from commands import FLOW, NETWORK, ROOT, assert_same, run, tables, without_report, write_case

import rhoflow as rf

START, SAVE = "exp(-4.5*x**2)", [0.1, 0.5]


def network(target="1 - exp(x - 1)"):
    return rf.BumpNetwork(rf.Box([(-1, 1)]), target, delta=0.2, tau=0.01)


def test_a_case_gives_the_numbers_of_the_python_calls(tmp_path):
    results = run(write_case(tmp_path), tmp_path / "out")
    pde = rf.solve(network(), START, SAVE, h=0.05)
    runs = rf.sgd(network(), START, save=SAVE, neurons=50, step=1e-4, replicas=2)
    table = np.genfromtxt(tmp_path / "out/diagnostics.csv", delimiter=",", names=True)
    assert table.dtype.names[:7] == (
        "t", "mass", "min_density", "free_energy", "mean_x", "variance", "risk",
    )  # fmt: skip
    for name, values in pde.diagnostics.items():
        np.testing.assert_array_equal(table[name], values)
        np.testing.assert_array_equal(results.diagnostics[name], values)
    assert "nan" not in (tmp_path / "out/diagnostics.csv").read_text()
    header, *rows = (tmp_path / "out/sgd.csv").read_text().splitlines()
    assert (header, len(rows)) == ("t,replica,risk,w2,w2_error", 6)
    distance = float(rf.w2(pde.density(0.1), runs.particles(0.1, 1)))
    assert rows[3] == f"0.1,1,{runs.risk[1, 1]},{distance},"
    assert results.w2.max() < 0.15
    assert results.sgd.predict([0.3]) == runs.predict([0.3])
    assert results.pde.meshes == pde.meshes

    with without_report():
        saved = rf.save(tmp_path / "saved", pde, runs)
    assert_same(saved, results, rtol=0)
    assert saved.pde.problem.target_scale == network().target_scale
    with pytest.raises(rf.InputError, match="--overwrite"):
        rf.save(tmp_path / "saved", pde)


def test_python_functions_in_a_case(tmp_path):
    def case(target):
        return tables(tmp_path, NETWORK, "sgd=") | {"network": {"target": target, "delta": 0.2}}

    results = run(case(lambda x: 2 - x[0] ** 2), tmp_path / "out")
    assert_same(results, run(case("2 - x**2"), tmp_path / "formula"))
    assert results.case["network"]["target"] == "<Python lambda>"
    with pytest.raises(rf.InputError, match=r"network\.target was a Python object"):
        _ = results.pde.problem
    run(case(lambda x: 2 - x[0] * x[0]), tmp_path / "out", resume=True)
    with pytest.raises(rf.InputError, match=r"contents of network\.target"):
        run(case(lambda x: 3 - x[0] ** 2), tmp_path / "out", resume=True)


def test_results_outlive_their_input_files(tmp_path):
    (home := tmp_path / "home").mkdir()
    shutil.copy(ROOT / "meshes/disc.msh", home)
    domain = rf.Mesh(home / "disc.msh")
    np.savetxt(home / "v.csv", domain.nodes[:, 0])
    settings = ["domain.box=", "domain.h=", "domain.mesh=disc.msh", "energy.potential=v.csv"]
    flow = rf.GradientFlow(domain, rf.Entropy(0.1) + rf.Potential(home / "v.csv"))
    pde = rf.solve(flow, "1 + x", [0.1, 0.2], degree=2)
    run(write_case(home, FLOW), home / "out", *settings, "solver.degree=2")
    with without_report():
        rf.save(tmp_path / "saved", pde)
    (home / "out").rename(tmp_path / "moved")
    shutil.rmtree(home)
    for results in rf.load(tmp_path / "moved"), rf.load(tmp_path / "saved"):
        assert results.pde.problem.domain.fingerprint == domain.fingerprint
        assert results.pde.problem.potentials[0](np.array([[0.3, 0.1]])) == pytest.approx(0.3)
        assert np.array_equal(results.density().values, pde.density().values)
        assert results.density().mass == pde.density().mass


def test_starting_from_another_run(tmp_path):
    case = write_case(tmp_path, FLOW)
    first = run(case, tmp_path / "first")
    settings = ["initial.density=", "initial.result=first", "initial.time=0.1", "time.save=0.1"]
    second = run(case, tmp_path / "second", *settings)
    np.testing.assert_allclose(second.density().values, first.density(0.2).values, rtol=2e-3)
    with pytest.raises(rf.InputError, match="itself"):
        run(case, tmp_path / "first", *settings, overwrite=True)


def test_an_energy_gets_langevin_particles(tmp_path):
    settings = ["domain.box=[[0, 1]]", "energy.potential=2*x", "sgd.neurons=400", "sgd.step=1e-3"]
    results = run(write_case(tmp_path, FLOW), tmp_path / "out", *settings, "domain.h=0.02")
    assert results.particles().shape == (400, 1)
    assert results.w2.max() < 0.06 < rf.w2(results.density(0), results.particles())
    assert (tmp_path / "out/sgd.csv").read_text().splitlines()[1].startswith("0.0,0,,0.0")


def test_a_data_set_without_a_target_trains_alone(tmp_path):
    x = np.linspace(-1, 1, 50)
    np.savetxt(tmp_path / "xy.csv", np.c_[x, 2 - x**2], delimiter=",", header="x,y")
    results = run(write_case(tmp_path), tmp_path / "out", "network.target=", "sgd.data=xy.csv")
    assert (results.status, results.pde, results.w2) == ("done", None, None)
    assert (results.sgd.risk[-1] < results.sgd.risk[0] / 2).all()


def test_a_tolerance_out_of_reach_keeps_all_and_can_be_resumed(tmp_path):
    case, settings = write_case(tmp_path), ["domain.h=", "solver.tolerance=2e-5"]
    with pytest.raises(rf.ToleranceNotMet):
        run(case, tmp_path / "out", *settings, "solver.max_nodes=100")
    results = rf.load(tmp_path / "out")
    assert results.status == "failed" and "out of reach" in results.message
    assert results.pde.reached > 2e-5 and np.isfinite(results.w2).all()
    resumed = run(case, tmp_path / "out", *settings, resume=True)
    # The first meshes were shaped by the limit, and are kept. So an unbroken run takes others.
    kept = [mesh["diagnostics"] for mesh in results.pde.meshes]
    assert [mesh["diagnostics"] for mesh in resumed.pde.meshes[: len(kept)]] == kept
    unbroken = run(case, tmp_path / "unbroken", *settings)
    assert resumed.status == "done" and resumed.pde.reached <= 2e-5
    bars = (each.diagnostics["density_error"][-1] for each in (resumed, unbroken))
    assert rf.l1(resumed.density(), unbroken.density()) <= sum(bars)
    assert np.array_equal(resumed.sgd.positions, unbroken.sgd.positions)


PILE = {
    "domain": {"box": [[-1, 1]]},
    "network": {"target": "1 - exp(x - 1)", "delta": 0.2, "tau": 0},
    "initial": {"density": "exp(-4.5*x**2)"},
    "time": {"save": [2]},
    "solver": {"tolerance": 0.02},
    "sgd": {"neurons": 1000, "step": 5e-5},
}


def test_the_pde_is_refined_until_its_error_is_small_beside_w2(tmp_path):
    """A pile on the wall needs a finer mesh for W₂ than for the risk."""
    held = rf.run(PILE, tmp_path, settings=["solver.max_nodes=200"])
    assert held.status == "done" and held.w2_error[-1, 0] > 0.02 * held.w2[-1, 0]
    assert "may move W2 by up to" in held.pde.notes[-1]
    assert "error from the PDE" in (tmp_path / "report.html").read_text(encoding="utf-8")

    def stop_on_a_finer_mesh(task, _):
        if "PDE" in task:
            signal.raise_signal(signal.SIGUSR1)

    with pytest.raises(rf.Interrupted):
        rf.run(PILE, tmp_path, resume=True, progress=stop_on_a_finer_mesh)
    results = rf.run(PILE, tmp_path, resume=True)
    assert (results.w2_error < 0.02 * results.w2).all() and "W2" not in results.pde.notes[-1]
    fine = rf.solve(results.pde.problem, PILE["initial"]["density"], [2], h=5e-4).density()
    for each in held, results:
        assert abs(each.w2[-1, 0] - rf.w2(fine, each.particles())) < each.w2_error[-1, 0]
