"""Solutions whose saved times have different meshes."""

import gc
import pickle
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from commands import run, signal_at
from hanging import refined_near

import rhoflow as rf
from rhoflow.core.parallel import block_bounds
from rhoflow.mesh.meshes import CellMesh
from rhoflow.report.export import write_animation

DISC = rf.Ball([0, 0], 1)
SPREADING = rf.GradientFlow(rf.Box([(-2, 2)]), rf.PorousMedium(2))
CASE = """
domain.box = [[-2, 2]]
energy.porous_medium = {exponent = 2}
initial.density = "abs(x) < 0.5"
solver.tolerance = 1e-2
time.save = [0.1, 0.2]
"""


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("rhoflow.report.page.write_report", lambda *_: None)


@dataclass
class Plan:
    levels: int
    domain: object

    @property
    def fingerprint(self):
        return f"levels{self.levels}"

    @cached_property
    def mesh(self):
        return refined_near(self.domain, 0.4, 2, across=1, levels=self.levels)

    def build(self):
        return self.mesh


def on_meshes(finest, coarser, domain=DISC):
    """A solution whose k-th density is k + 2 + x, on a mesh of so many levels."""
    flow = rf.GradientFlow(domain, rf.Entropy(1))
    solution = rf.solve(flow, 1, np.arange(1, len(finest)) / 1e3, h=1, degree=2)
    real, comm = solution.run, solution.comm

    def run_on(levels, key, lift):
        plans = [Plan(each, domain) for each in levels]

        def block(index):
            values = index + lift + Plan(levels[index], domain).build().points[:, 0]
            return np.split(values, block_bounds(len(values), comm.size)[1:-1])[comm.rank]

        return SimpleNamespace(
            key=key, job=real.job, rows=real.rows, columns=real.columns, block=block,
            plan_at=plans.__getitem__,
        )  # fmt: skip

    return replace(
        solution, meshes=[solution.meshes[0] | {"error_per_gap": 1}] * 2,
        run=run_on(finest, "b", 2), coarser_run=run_on(coarser, "a", 3),
    )  # fmt: skip


@pytest.fixture
def stored(tmp_path):
    """A mesh comes back, and both runs start on the same one."""
    return rf.save(tmp_path / "out", on_meshes([0, 2, 2, 1, 2], [0, 0, 1, 1, 0]))


def test_each_time_has_its_own_mesh_which_is_stored_once(stored):
    live = on_meshes([0, 2, 2, 1, 2], [0, 0, 1, 1, 0])
    for pde in live, stored.pde:
        assert pde.mesh is pde.density().mesh is pde.mesh_at(0.001) is not pde.mesh_at(0)
        for k, t in enumerate(pde.times):
            density = pickle.loads(pickle.dumps(pde.density(t)))
            assert np.array_equal(density.values, k + 2 + density.points[:, 0])
            assert np.array_equal(density.coarser.values, k + 3 + density.coarser.points[:, 0])
    assert len([*stored.directory.rglob("elements.h5")]) == 3 + 2
    assert len([*stored.directory.rglob("view-cells.h5")]) == 3
    functions = [live.function(t) for t in live.times]
    assert functions[1].function_space is functions[4].function_space
    for k, function in enumerate(functions):
        x = function.function_space.tabulate_dof_coordinates()[:, 0]
        assert function.x.array == pytest.approx(k + 2 + x)


def test_paraview_gets_each_time_on_its_own_mesh(stored):
    def read(item):
        path, name = item.text.split(":")
        with h5py.File(stored.directory / path) as file:
            assert file[name].shape == tuple(map(int, item.get("Dimensions").split()))
            return file[name][:]

    grids = ElementTree.parse(stored.directory / "density.xdmf").findall("Domain/Grid/Grid")
    with h5py.File(stored.directory / "density.vtkhdf") as file:
        root, steps = file["VTKHDF"], file["VTKHDF/Steps"]
        for k, t in enumerate(stored.times):
            density, part = stored.density(t), steps["PartOffsets"][k]
            cells, points, values = map(read, grids[k].iter("DataItem"))
            assert np.array_equal(points[:, :2], density.points) and cells.max() == len(points) - 1
            assert values == pytest.approx(density.values, 0.3)
            count = root["NumberOfPoints"][part]
            assert count == density.mesh.elements.size
            x = root["Points"][steps["PointOffsets"][k] :][:count, 0]
            values = root["PointData/density"][steps["PointDataOffsets/density"][k] :][:count]
            assert values == pytest.approx(k + 2 + x)
            offsets = root["Offsets"][steps["CellOffsets"][k] + part :]
            assert offsets[[0, root["NumberOfCells"][part]]].tolist() == [0, count]


def test_few_meshes_stay_built(tmp_path):
    def built():
        gc.collect()
        return sum(isinstance(each, CellMesh) for each in gc.get_objects())

    before, live = built(), on_meshes(range(8), range(8))
    stored = rf.save(tmp_path / "out", live).pde
    assert all(pde.density(t).coarser for pde in (live, stored) for t in live.times)
    assert built() - before <= 4 * 2 + 1  # and that of the real run


def test_a_longer_run_rewrites_nothing_and_keeps_no_mesh_that_it_does_not_use(tmp_path):
    def files():
        paths = out.glob("rhoflow-data/mesh-*/**/*.h5")
        return {path.relative_to(out): path.stat().st_mtime_ns for path in paths}

    (case := tmp_path / "case.toml").write_text(CASE)
    first = run(case, out := tmp_path / "out")
    before, last = files(), f"PDE on {first.pde.meshes[-1]['nodes']} "
    assert not np.array_equal(first.density(0.1).points, first.density().points)
    with pytest.raises(rf.Interrupted):
        run(case, out, "time.save=[0.1, 0.2, 0.3, 9]", resume=True, progress=signal_at(last, 0.5))
    longer = run(case, out, "time.save=[0.1, 0.2, 0.3, 0.4]", resume=True)
    assert before.items() < files().items() and len([*out.rglob("axes.h5")]) == 2 * 5
    assert first.density(0.1).mass == pytest.approx(longer.density().mass)
    assert write_animation(longer, tmp_path).exists()


def test_keeping_too_many_functions_is_an_error_and_not_an_abort():
    pde, kept = rf.solve(SPREADING, "abs(x) < 0.5", [0.1], tolerance=1e-2), []
    with pytest.raises(rf.InputError, match="keep fewer functions"):
        kept.extend(replace(pde).function() for _ in range(20_000))
    kept.clear()
    assert pde.function().x.array.max() == pde.density().values.max()


def test_particles_follow_a_drift_whose_mesh_moves():
    flow = rf.GradientFlow(rf.Box([(-9, 9)]), rf.Potential("(x - 1)**2/2"))
    pde = rf.solve(flow, "abs(x) < 0.05", [0.5, 1], tolerance=1e-2)
    start, *_, end = rf.nonlinear_dynamics(pde, particles=50, step=2e-3).positions
    assert end == pytest.approx(1 + (start - 1) / np.e, abs=5e-4)
