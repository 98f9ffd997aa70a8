import pickle

import meshio
import numpy as np
import pytest
from commands import launch

import rhoflow as rf
from rhoflow.mesh.simplices import simplex_volumes

DOMAINS = {
    "line": rf.Box([(-1, 2)]),
    "box": rf.Box([(-1, 1), (0, 1)]),
    "disc": rf.Ball([0, 0], 1),
}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("rhoflow.report.page.write_report", lambda *_: None)


def solved(domain, **options):
    flow = rf.GradientFlow(domain, rf.Entropy(0.5) + rf.Potential("x"))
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
