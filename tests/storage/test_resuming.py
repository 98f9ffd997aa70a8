import os
import re
import shutil
import signal
from unittest import mock

import numpy as np
import pytest
from commands import (
    FLOW,
    ROOT,
    STOP_ON_LAST_RANK,
    assert_same,
    contents,
    launch,
    run,
    signal_at,
    write_case,
)

import rhoflow as rf
from rhoflow.core.journal import Interrupted

LONG = ("sgd.step=5e-6", "time.save=[0.1, 0.3, 0.5]")


@pytest.mark.parametrize("mesh", ["domain.h=0.05", "domain.h="])
def test_every_signal_stops_and_every_stage_resumes(tmp_path, mesh):
    case, out, handler = write_case(tmp_path), tmp_path / "out", signal.getsignal(signal.SIGINT)
    stops = [("PDE", 0.3, signal.SIGTERM), ("PDE", 0.7, signal.SIGINT), ("SGD", 0), ("W2", 0.3)]
    for stop in stops:
        with pytest.raises(Interrupted):
            run(case, out, *LONG, mesh, resume=True, progress=signal_at(*stop))
        assert rf.load(out).status == "interrupted"
        assert rf.load(out).density().mass == pytest.approx(1)
    assert signal.getsignal(signal.SIGINT) is handler
    assert_same(run(case, out, *LONG, mesh, resume=True), run(case, tmp_path / "b", *LONG, mesh))
    assert len(list(out.glob("rhoflow-data/mesh-*"))) == 1 + (mesh == "domain.h=")  # the coarser
    assert len({path.parent for path in out.rglob("view-*")}) == 1


def test_extending_a_finished_run(tmp_path):
    case, later = write_case(tmp_path), "time.save=[0.1, 0.5, 0.75, 1]"
    run(case, tmp_path / "out")
    assert_same(run(case, tmp_path / "out", later, resume=True), run(case, tmp_path / "b", later))


@pytest.mark.parametrize("mesh", ["domain.h=0.05", "domain.h="])
@pytest.mark.parametrize("stop", [("PDE", 0), ("PDE", 0.9), ("SGD", 0), ("W2", 0.8)])
def test_a_mistyped_last_time_can_be_put_right(tmp_path, mesh, stop):
    case, out = write_case(tmp_path), tmp_path / "out"
    mistyped, right = (f"time.save=[0.1, 0.5, {last}]" for last in (8, 0.8))
    run(case, out, mesh)
    with pytest.raises(Interrupted):
        run(case, out, mesh, mistyped, resume=True, progress=signal_at(*stop))
    with pytest.raises(rf.InputError, match=r"already reached, \[0.1, 0.5\]"):
        run(case, out, mesh, "time.save=[0.1, 0.8]", resume=True)
    results = run(case, out, mesh, right, resume=True)
    unbroken = run(case, tmp_path / "b", mesh, right)
    assert (results.status, results.times.tolist()) == ("done", [0, 0.1, 0.5, 0.8])
    assert np.array_equal(results.sgd.positions, unbroken.sgd.positions)
    assert results.diagnostics["risk"] == pytest.approx(unbroken.diagnostics["risk"], 2e-3)
    assert results.w2[-1, 0] == pytest.approx(float(rf.w2(results.density(), results.particles())))


def test_a_mesh_that_starts_again_leaves_the_finished_times_in_place(tmp_path):
    case, out = write_case(tmp_path, FLOW), tmp_path / "out"
    first = run(case, out)
    for last, fraction in (8, 0.9), (0.8, 0):
        times, stop = f"time.save=[0.1, 0.2, {last}]", signal_at("PDE", fraction)
        with pytest.raises(Interrupted):
            run(case, out, times, resume=True, progress=stop)
        assert np.array_equal(rf.load(out).diagnostics["variance"], first.diagnostics["variance"])


def test_coarse_meshes_of_an_extension_do_not_replace_the_result(tmp_path):
    case, out = write_case(tmp_path), tmp_path / "out"
    settings = ["sgd=", "domain.h=", "checkpoint.interval=1e-6"]
    first = run(case, out, *settings[:2])
    settings.append("time.save=[0.1, 0.5, 0.6]")
    with pytest.raises(Interrupted):
        run(case, out, *settings, resume=True, progress=signal_at("PDE", 0))
    assert rf.load(out).pde.meshes == first.pde.meshes
    extended = run(case, out, *settings, resume=True)
    assert extended.times.tolist() == [0, 0.1, 0.5, 0.6] and extended.pde.reached < 1e-3
    assert np.allclose(extended.diagnostics["risk"][:3], first.diagnostics["risk"], 2e-3, 0)


@pytest.mark.parametrize(
    "setting",
    ["network.delta=0.25", "sgd.seed=1", "domain.h=", "initial.density=1", "time.save=[0.2, 1]"],
)
def test_a_changed_problem_is_refused(tmp_path, setting):
    case, out = write_case(tmp_path), tmp_path / "out"
    run(case, out)
    before = contents(out)
    with pytest.raises(rf.InputError, match="cannot resume.*" + re.escape(setting.split("=")[0])):
        run(case, out, setting, resume=True)
    assert contents(out) == before


def test_files_count_by_their_contents(tmp_path):
    case, out = write_case(tmp_path, FLOW), tmp_path / "out"
    count = len(rf.Mesh(shutil.copy(ROOT / "meshes/polygon.msh", tmp_path / "a.msh")).nodes)
    np.savetxt(tmp_path / "rho.csv", np.ones(count))
    settings = ["domain.box=", "domain.h=", "initial.density=rho.csv"]
    run(case, out, *settings, "domain.mesh=a.msh")
    (tmp_path / "a.msh").rename(tmp_path / "b.msh")
    run(case, out, *settings, "domain.mesh=b.msh", resume=True)
    np.savetxt(tmp_path / "rho.csv", np.full(count, 2))
    with pytest.raises(rf.InputError, match=r"contents of initial\.density"):
        run(case, out, *settings, "domain.mesh=b.msh", resume=True)
    shutil.copy(ROOT / "meshes/disc.msh", tmp_path / "b.msh")
    with pytest.raises(rf.InputError, match=r"contents of domain\.mesh"):
        run(case, out, *settings[:2], "domain.mesh=b.msh", resume=True)


def test_a_kill_at_every_rename_can_be_resumed(tmp_path):
    """What a kill leaves is the folder as it stands, so copy it before each change of a name."""
    case, out, copies = write_case(tmp_path), tmp_path / "out", []
    run(case, out, "network.delta=0.3")

    def copying(change):
        def copy_then_change(*paths):
            copies.append(shutil.copytree(out, tmp_path / f"copy-{len(copies)}"))
            change(*paths)

        return copy_then_change

    with mock.patch.multiple(os, replace=copying(os.replace), rename=copying(os.rename)):
        expected = run(case, out, overwrite=True)
    assert len(copies) > 20
    for copy in copies:
        if not (copy / ".rhoflow-clearing").exists():
            results = rf.load(copy)
            assert results.status == "unfinished"
            assert not results.pde or results.density().mass == pytest.approx(1)
        assert_same(run(case, copy, resume=True), expected)
        assert not list(copy.glob(".rhoflow*"))


def test_resuming_on_two_then_three_then_one_rank(tmp_path):
    case, out = write_case(tmp_path), tmp_path / "out"
    ball = ["domain.box=", "domain.ball={center = [0, 0], radius = 1}", "domain.h=0.1"]
    settings = [*LONG, *ball, "sgd.replicas=4"]
    for ranks, task, fraction in (2, "PDE", 0.6), (3, "SGD", 0):
        arguments = ["-c", STOP_ON_LAST_RANK, case, out, task, fraction, *settings]
        stopped = launch(ranks, *arguments, cwd=ROOT / "tests")
        assert stopped.stdout.count("interrupted") == ranks, stopped.stderr
    assert_same(run(case, out, *settings, resume=True), run(case, tmp_path / "b", *settings))
    times = np.genfromtxt(out / "diagnostics.csv", delimiter=",", names=True)["t"]
    assert times.tolist() == [0, 0.1, 0.3, 0.5]
