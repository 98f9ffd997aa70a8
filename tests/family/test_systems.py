"""Several species."""

import json
from unittest import mock

import numpy as np
import pytest
from commands import command, run, signal_at, write_case
from matplotlib.figure import Figure
from scipy.linalg import expm
from solving import l1_error, run_script

import rhoflow as rf
from rhoflow.cli.summary import summary
from rhoflow.core.journal import Journal

WIDE, LINE, HEAT = rf.Box([(-4, 4)]), rf.Box([(0, 1)]), rf.Entropy(0.1)
STARTS = {"a": "exp(-4*(x - 1)**2)", "b": "exp(-4*(x + 1)**2)"}
MASSES = {"a": 0.5, "b": 1.5}


def pair(pull="r**2/2", a=HEAT, b=HEAT):
    return rf.System(WIDE, {"a": a, "b": b}, couplings={("a", "b"): rf.Interaction(pull)})


def moments(name, tau, t):
    """The gap between the means decays at the total mass, and each well is the other's mass."""
    other = 2 - MASSES[name]
    mean = -0.5 + (1 if name == "a" else -1) * other * np.exp(-2 * t)
    return mean, tau / other + (0.125 - tau / other) * np.exp(-2 * other * t)


def test_two_gaussians_draw_together():
    pde = rf.solve(pair(b=rf.Entropy(0.2)), STARTS, [0.3, 1], mass=MASSES, tolerance=1e-4)
    for name, tau in ("a", 0.1), ("b", 0.2):
        (mean, variance), mass = moments(name, tau, 1), MASSES[name]
        points = pde[name].mesh.points[:, 0]
        exact = (
            mass * np.exp(-((points - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        )
        error = l1_error(pde[name].density(), lambda _, exact=exact: exact) / mass
        assert error < pde[name].diagnostics["density_error"][-1] < 1e-4
        assert pde[name].diagnostics["mass"] == pytest.approx(mass, rel=1e-12)
    entropies = [m * (np.log(m) - np.log(2 * np.pi * np.e / 8) / 2) for m in MASSES.values()]
    energy = np.dot([0.1, 0.2], entropies) + 0.75 * (4 + 0.25) / 2
    assert pde["b"].diagnostics["free_energy"][0] == pytest.approx(energy, rel=1e-4)
    assert pde["a"].meshes[-1]["energy_rise"] < 1e-13


def test_a_coupling_that_changes_with_time_and_no_diffusion():
    system = pair("t*r**2", a=rf.Potential(0), b=rf.Potential(0))
    pde = rf.solve(system, STARTS, [0.5], mass=MASSES, tolerance=1e-2)
    assert pde["a"].diagnostics["mean_x"][-1] == pytest.approx(moments("a", 0, 0.25)[0], abs=2e-3)


@pytest.mark.parametrize("options", [{"tolerance": 1e-6}, {"h": 0.01, "method": "implicit"}])
def test_waves_under_cross_diffusion_and_a_shared_field(options):
    coupling = 0.1 * rf.InternalEnergy("a*b") + rf.Poisson(0.5)
    b = rf.GradientFlow(LINE, rf.Entropy(0.4), birth_death=2)
    system = rf.System(LINE, {"a": rf.Entropy(0.3), "b": b}, couplings={("a", "b"): coupling})
    pde = rf.solve(system, {"a": "1 + 1e-3*cos(pi*x)", "b": 2}, [0.3], **options)
    cross = 0.1 + 0.5 / np.pi**2
    rates = np.diag([np.pi**2, 2 * (np.pi**2 + 2)]) @ [[0.3, cross], [cross, 0.2]]
    waves = [-np.diff(part.density()([0, 1]))[0] / 2e-3 for part in pde.values()]
    assert waves == pytest.approx(expm(-0.3 * rates)[:, 0], abs=1e-3)


def test_particles_of_two_species_and_their_distances(tmp_path):
    system = pair(b=rf.Entropy(0.2))
    runs = rf.langevin(system, STARTS, [0.5], particles=2000, step=0.01, mass=MASSES, paths=2)
    pde = rf.solve(system, STARTS, [0.5], mass=MASSES)
    for name, tau in ("a", 0.1), ("b", 0.2):
        points = runs[name].particles(t=0.5)
        assert (points.mean(), points.var()) == pytest.approx(moments(name, tau, 0.5), abs=0.03)
        assert np.array_equal(runs[name].path_positions[-1, 0], points[:2])
    stored = rf.save(tmp_path / "pair", pde, runs)
    assert rf.load(tmp_path / "pair")["b"].density().mass == stored["b"].density().mass
    assert stored["b"].density().mass == pytest.approx(1.5)
    assert rf.load(tmp_path / "pair/a").w2[-1, 0] < 0.05


class StoppingJournal(Journal):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def must_stop(self):
        self.steps -= 1
        return self.steps == 0


def test_a_system_resumes_exactly():
    whole = rf.solve(pair(), STARTS, [0.1, 0.5], tolerance=1e-2)
    journal = StoppingJournal(whole["a"].meshes[0]["steps"] + 5)
    with pytest.raises(rf.Interrupted):
        rf.solve(pair(), STARTS, [0.1, 0.5], tolerance=1e-2, journal=journal)
    resumed = rf.solve(pair(), STARTS, [0.1, 0.5], tolerance=1e-2, journal=journal)
    for name, column in whole["b"].diagnostics.items():
        assert np.array_equal(resumed["b"].diagnostics[name], column), name


def test_ranks_agree(tmp_path):
    script = """
        import json
        import rhoflow as rf
        from mpi4py import MPI

        box = rf.Box([(0, 1), (0, 1)], periodic=[False, True])
        crowd = rf.GradientFlow(box, rf.Entropy(0.1), mobility="rho*(1 - rho)")
        coupling = rf.Poisson(2) + rf.InternalEnergy("a*b/20")
        system = rf.System(box, {"a": crowd, "b": rf.Entropy(0.2)}, {("a", "b"): coupling})
        starts, found = {"a": "x*sin(pi*y)**2", "b": "1 - x/2"}, []
        for method in "explicit", "implicit":
            for comm in MPI.COMM_SELF, MPI.COMM_WORLD:
                options = dict(h=0.25, degree=3, step_tolerance=1e-2, method=method, comm=comm)
                pde = rf.solve(system, starts, [0.1], **options)
                found.append([*pde["a"].density().values, *pde["b"].density().values])
        if MPI.COMM_WORLD.rank == 0:
            print(json.dumps(found))
    """
    process = run_script(tmp_path, 2, script)
    assert process.returncode == 0, process.stderr
    found = np.array(json.loads(process.stdout))
    assert found[1::2] == pytest.approx(found[::2], abs=1e-6)
    assert found[0] == pytest.approx(found[2], abs=1e-2)


@pytest.mark.parametrize(
    ("couplings", "start", "message"),
    [
        ({("a", "b"): rf.InternalEnergy("a*b")}, 1, "not convex at a = 1, b = 1"),
        ({("a", "b"): rf.InternalEnergy("rho**2")}, 1, "rho is unknown; it may use a, b"),
        ({("a", "c"): rf.Interaction("r")}, 1, "needs two of the species"),
        ({("a", "a"): rf.Interaction("r")}, 1, "needs two of the species"),
        ({("a", "b"): rf.Potential("x")}, 1, "must be an Interaction"),
        ({}, {"a": 1}, "start must have the keys"),
    ],
)
def test_refusals(couplings, start, message):
    with pytest.raises(rf.InputError, match=message):
        rf.solve(rf.System(LINE, {"a": HEAT, "b": HEAT}, couplings), start, [1])


CASE = """
[domain]
box = [[-4, 4]]
[species.a]
energy = { entropy = 0.1 }
initial = { density = "exp(-4*(x - 1)**2)", mass = 0.5 }
[species.b]
energy = { entropy = 0.1 }
initial = { density = "exp(-4*(x + 1)**2)", mass = 1.5 }
[couplings.a.b]
interaction = "r**2/2"
[time]
save = [0.2, 0.5]
[solver]
tolerance = 1e-2
[sgd]
particles = 200
step = 0.01
"""


def test_a_case_file_with_species_runs_and_resumes(tmp_path):
    (case := tmp_path / "pair.toml").write_text(CASE)
    with pytest.raises(rf.Interrupted):
        rf.run(case, tmp_path / "out", progress=signal_at("PDE", 0.8))
    with pytest.raises(rf.InputError, match=r"couplings\.a b\.interaction was"):
        rf.run(case, tmp_path / "out", settings=["couplings.a.b.interaction=r"], resume=True)
    results = rf.run(case, tmp_path / "out", resume=True)
    direct = rf.solve(pair(), STARTS, [0.2, 0.5], mass=MASSES, tolerance=1e-2)
    assert results.status == "done"
    assert np.array_equal(results["a"].diagnostics["mean_x"], direct["a"].diagnostics["mean_x"])
    assert results["b"].w2[-1, 0] < 0.15 and (tmp_path / "out/b/report.html").exists()
    assert "out/b" in summary(results)
    assert results["a"].plot(Figure().subplots()).lines
    assert "r**2/2" in (tmp_path / "out/b/report.html").read_text()


@pytest.mark.parametrize("name", ["t", "e", "pi"])
def test_a_formula_never_mistakes_a_species_for_one_of_its_own_words(name):
    species = {name: HEAT, "b": HEAT}
    assert rf.System(LINE, species, {(name, "b"): rf.Poisson(1)}).names == [name, "b"]
    with pytest.raises(rf.InputError, match=f"{name} has its own meaning"):
        rf.System(LINE, species, {(name, "b"): rf.InternalEnergy(f"{name}*b")})


def test_a_case_is_checked_before_it_is_solved(tmp_path, capsys):
    case = write_case(tmp_path, CASE)
    status, output, _ = command(capsys, "check", case)
    assert status == 0 and "400 particles" in output
    status, _, errors = command(capsys, "check", case, "--set", "species.b.initial.density=0")
    assert status == 2 and "zero mass" in errors
    with pytest.raises(rf.InputError, match="langevin cannot take a Poisson"):
        run(case, tmp_path / "out", "couplings.a.b.poisson.strength=1")
    assert not (tmp_path / "out").exists()


def test_a_folder_shows_only_the_species_of_its_own_run(tmp_path, capsys):
    case, out = write_case(tmp_path, CASE), tmp_path / "out"
    run(case, out, "sgd=")
    with mock.patch("rhoflow.report.export.write_figures", return_value=[]):
        status, output, _ = command(capsys, "plot", out)
    assert status == 0 and output.split() == [str(out / name / "report.html") for name in "ab"]
    with pytest.raises(rf.Interrupted):
        run(case, out, "species.a.initial.mass=9", overwrite=True, progress=signal_at("PDE", 0.5))
    assert not rf.load(out).species


def test_one_species_may_start_from_points():
    starts = STARTS | {"b": rf.Cloud([[-1.0]])}
    pde = rf.solve(pair(), starts, [0.5], mass=1, tolerance=1e-2, max_nodes=400)
    assert pde["b"].diagnostics["mean_x"][-1] == pytest.approx(-np.exp(-1), abs=3e-3)
