import pickle

import h5py
import meshio
import numpy as np
import pytest
from commands import FLOW, ROOT, STOP_ON_LAST_RANK, assert_same, launch, run, signal_at, write_case

import rhoflow as rf
from rhoflow.mesh.curved import signed_volumes
from rhoflow.mesh.simplices import simplex_volumes

DOMAINS = {
    "line": rf.Box([(-1, 2)]),
    "box": rf.Box([(-1, 1), (0, 1)]),
    "ring": rf.Box([(0.5, 0.5 + 2 * np.pi)], periodic=True),
    "disc": rf.Ball([0, 0], 1),
}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("rhoflow.report.page.write_report", lambda *_: None)


def solved(domain, **options):
    flow = rf.GradientFlow(domain, rf.Entropy(0.5) + rf.Potential("sin(x)"))
    return rf.solve(flow, "2 + cos(x)", [0.02, 0.05], **options)


@pytest.mark.parametrize("name", DOMAINS)
def test_a_density_and_its_coarser_one_are_stored_exactly(tmp_path, name):
    live = solved(DOMAINS[name], tolerance=1e-2)
    stored = rf.save(tmp_path / "out", live)
    table = np.genfromtxt(tmp_path / "out/diagnostics.csv", delimiter=",", names=True)
    assert np.array_equal(table["density_error"], live.diagnostics["density_error"])
    points = np.random.default_rng(0).uniform(0, 0.7, (20, live.mesh.dim))
    for t in live.times:
        a, b = (pickle.loads(pickle.dumps(each.density(t))) for each in (live, stored))
        assert a.error_per_gap == b.error_per_gap == live.meshes[-1]["error_per_gap"] > 0
        for x, y, record in (a, b, live.meshes[-1]), (a.coarser, b.coarser, live.meshes[-2]):
            assert (y.mesh.degree, len(y.values)) == (record["degree"], record["nodes"])
            assert np.array_equal(x(points), y(points)) and x.mass == y.mass
        assert b.coarser.coarser is None
    script = (
        "import sys, rhoflow as rf; d = rf.load(sys.argv[1]).density(); d.coarser.polynomials; "
        "print({'dolfinx', 'numba', 'mpi4py.MPI'} & {*sys.modules})"
    )
    assert name != "disc" or launch(1, "-c", script, tmp_path / "out").stdout == "set()\n"


@pytest.mark.parametrize(
    ("domain", "degree"),
    [(DOMAINS["box"], 4), (DOMAINS["disc"], 3), (rf.Ball([0, 0, 0], 1), 1)],
)
def test_the_xdmf_carries_the_mass(tmp_path, domain, degree):
    density = rf.save(tmp_path / "out", solved(domain, h=0.5, degree=degree)).density()
    assert density.coarser is None and density.error_per_gap is None
    with meshio.xdmf.TimeSeriesReader(tmp_path / "out/density.xdmf") as reader:
        points, (cells,) = reader.read_points_cells()
        values = reader.read_data(2)[1]["density"]
    corners = points[cells.data][..., : domain.dim]
    sizes = (
        np.ptp(corners, axis=1).prod(axis=1) if cells.type == "quad" else simplex_volumes(corners)
    )
    assert sizes @ values[cells.data].mean(axis=1) == pytest.approx(density.mass, 1e-12)
    assert values == pytest.approx(density.values, 0.02 if degree > 1 else 0.5)


def test_the_lagrange_cells_hold_the_density(tmp_path):
    results = rf.save(tmp_path / "first", solved(DOMAINS["disc"], h=1, degree=3))
    density = results.density(0.02)
    with h5py.File((tmp_path / "first").rename(tmp_path / "moved") / "density.vtkhdf") as file:
        root = file["VTKHDF"]
        assert root["Steps/Values"][:].tolist() == [0, 0.02, 0.05]
        assert root["Types"][:].tolist() == [70] * len(density.mesh.elements)
        points, cells = root["Points"][:][:, :2], root["Connectivity"][:].reshape(-1, 16)
        values = root["PointData/density"][root["Steps/PointDataOffsets/density"][1] :]
    assert values[: len(points)] == pytest.approx(density(points), 1e-9)
    # The central cell is a square. VTK takes corners, then edges, then the inside.
    order = "00 30 33 03 10 20 31 32 13 23 01 02 11 21 12 22"
    origin, right, _, top = points[cells[0, :4]]
    steps = np.array([[*map(int, pair)] for pair in order.split()]) / 3
    assert points[cells[0]] == pytest.approx(origin + steps @ [right - origin, top - origin])
    assert signed_volumes(points[cells[:, [0, 1, 3]]]).min() > 0


def test_a_run_resumes_on_other_ranks_and_extends(tmp_path):
    case, out = write_case(tmp_path, FLOW), tmp_path / "out"
    ball = ["domain.box=", "domain.ball={center = [0, 0], radius = 1}"]
    settings = [*ball, "domain.h=", "solver.tolerance=3e-3"]
    unbroken = run(case, tmp_path / "b", *settings)
    last = f"PDE on {unbroken.pde.meshes[-1]['nodes']:,} "
    arguments = ["-c", STOP_ON_LAST_RANK, case, out, last, 0.8, *settings]
    stopped = launch(2, *arguments, cwd=ROOT / "tests")
    assert stopped.stdout.count("interrupted") == 2, stopped.stderr
    resumed = run(case, out, *settings, resume=True)
    assert_same(resumed, unbroken)
    assert resumed.density().coarser.values == pytest.approx(unbroken.density().coarser.values)
    assert resumed.diagnostics["density_error"] == pytest.approx(
        unbroken.diagnostics["density_error"], 1e-4
    )
    later = [*settings, "time.save=[0.1, 0.2, 0.25]"]
    extended, whole = run(case, out, *later, resume=True), run(case, tmp_path / "c", *later)
    for t in whole.times:
        exact, density = whole.density(t), extended.density(t)
        gap = exact.mesh.nodal_volumes @ np.abs(density(exact.points) - exact.values)
        assert gap < 3e-3 * exact.mass and density.coarser.mass == pytest.approx(exact.mass)


def test_the_error_at_a_mistyped_time_is_forgotten(tmp_path):
    case, out, line = write_case(tmp_path), tmp_path / "out", ["sgd=", "domain.h="]
    nodes = run(case, tmp_path / "b", *line, "time.save=[0.1, 8]").pde.meshes[-1]["nodes"]
    with pytest.raises(rf.Interrupted):
        run(case, out, *line, "time.save=[0.1, 8]", progress=signal_at(f"PDE on {nodes} ", 0.5))
    assert len(list(out.rglob("*-gaps.npz"))) > 0
    meshes = run(case, out, *line, "time.save=[0.1, 0.11]", resume=True).pde.meshes
    for mesh in meshes[1:]:  # so short a time changes little
        assert mesh["density_gaps"][2] == pytest.approx(mesh["density_gaps"][1], 0.3)
