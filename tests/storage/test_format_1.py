"""Runs that rhoflow 0.1.0 wrote, each finished and interrupted, with their cases."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from commands import run, signal_at
from matplotlib.figure import Figure

import rhoflow as rf
from rhoflow.report import tables

LATER = "time.save=[0.1, 0.2, 0.3]"


@pytest.fixture
def runs(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1_runs.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("ending", ["done", "interrupted"])
@pytest.mark.parametrize("name", ["h", "mesh", "tolerance", "drift"])
def test_they_load_plot_and_extend(runs, name, ending):
    out = runs / f"{name}-{ending}"
    old = rf.load(out)
    assert old.status == ending and old.density().coarser is None
    assert old.plot(Figure().add_subplot()).has_data() and tables.meshes(old.pde)[-1][1] == "1"
    assert "density error" not in tables.diagnostics(old.pde)[0]
    before, finished = old.density(0.1).values, rf.load(runs / f"{name}-done").diagnostics
    new = run(runs / f"{name}.toml", out, LATER, resume=True)
    assert (new.status, new.times.tolist()) == ("done", [0, 0.1, 0.2, 0.3])
    is_fixed = name in ("h", "mesh")
    variance = pytest.approx(finished["variance"], 1e-8 if is_fixed else 1e-3)
    assert new.diagnostics["variance"][:3] == variance
    if is_fixed:
        assert np.array_equal(new.density(0.1).values, before)
    else:
        assert 0 < new.diagnostics["density_error"][-1] < (1e-3 if name == "tolerance" else 1e-2)


def test_a_mesh_file_keeps_its_one_mesh_with_or_without_degree_1(runs):
    for settings in [LATER, "solver.degree=1"], [LATER]:
        results = run(runs / "mesh.toml", runs / "mesh-done", *settings, resume=True)
        assert [mesh["nodes"] for mesh in results.pde.meshes] == [13]
    with pytest.raises(rf.InputError, match=r"cannot resume.*solver\.degree"):
        run(runs / "mesh.toml", runs / "mesh-done", *settings, "solver.degree=2", resume=True)


def test_the_old_result_stays_until_the_new_meshes_are_done(runs):
    case, out = runs / "tolerance.toml", runs / "tolerance-done"
    before = rf.load(out).density().values
    with pytest.raises(rf.Interrupted):
        run(case, out, LATER, resume=True, progress=signal_at("PDE", 0.9))
    assert np.array_equal(rf.load(out).density(0.2).values, before)
    assert run(case, out, LATER, resume=True).density().mesh.degree > 1
