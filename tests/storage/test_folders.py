import errno
import json
import resource
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import h5py
import meshio
import numpy as np
import pytest
from commands import FLOW, assert_same, contents, launch, run, write_case

import rhoflow as rf
from rhoflow.mesh.curved import signed_volumes
from rhoflow.storage.blocks import BlockWriter
from rhoflow.storage.files import Writer
from rhoflow.storage.folder import Folder, note_figures

FIXTURE = Path(__file__).with_name("format_1")


def test_a_stored_run_of_format_1_loads():
    results = rf.load(FIXTURE)
    assert (results.status, results.case["network"]["delta"]) == ("done", 0.2)
    assert results.versions["rhoflow"] == "0.1.0"
    assert results.diagnostics["risk"][-1] == pytest.approx(0.04607, rel=0.05)
    assert results.density(0.5).mass == pytest.approx(1, rel=1e-12)
    assert results.pde.problem.target_scale == pytest.approx(1 + np.exp(-2))
    assert rf.w2(results.density(0.5), results.particles(0.5, 1)) == pytest.approx(results.w2[2, 1])


def test_loading_starts_no_solver():
    script = (
        "import sys, rhoflow as rf; results = rf.load(sys.argv[1]); results.density(); "
        "results.pde.problem; print({'dolfinx', 'numba', 'mpi4py.MPI'} & {*sys.modules})"
    )
    assert launch(1, "-c", script, FIXTURE).stdout == "set()\n"


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_density_that_is_open_in_h5py_can_be_read(tmp_path, mode):
    out = shutil.copytree(FIXTURE, tmp_path / "out")
    with h5py.File(next(out.rglob("density-2.h5")), mode) as file:
        assert np.array_equal(rf.load(out).density().values, file["values"])


def test_newer_and_damaged_folders_are_refused(tmp_path):
    out = shutil.copytree(FIXTURE, tmp_path / "out")
    (density := next(out.rglob("density-1.h5"))).write_bytes(density.read_bytes()[:-8])
    with pytest.raises(rf.InputError, match=r"density-1\.h5 is missing or damaged"):
        rf.load(out).density(0.1)
    (out / "rhoflow.json").write_text(json.dumps({"format": 3}))
    for attempt in lambda: rf.load(out), lambda: run(write_case(tmp_path), out, resume=True):
        with pytest.raises(rf.InputError, match="format 3, from a newer rhoflow"):
            attempt()
    with pytest.raises(rf.InputError, match="holds no results"):
        rf.load(tmp_path)


@pytest.mark.parametrize(
    ("domain", "kind"),
    [
        ("box=[[0, 1]]", "line"),
        ("box=[[0, 1], [0, 2]]", "quad"),
        ("box=[[0, 1], [0, 2], [0, 3]]", "hexahedron"),
        ("ball={center = [1, 1], radius = 1}", "triangle"),
        ("ball={center = [1, 1, 1], radius = 1}", "tetra"),
    ],
)
def test_another_reader_opens_the_densities(tmp_path, domain, kind):
    settings = ["domain.box=", f"domain.{domain}", "domain.h=0.5", "energy.potential=x"]
    results = run(write_case(tmp_path, FLOW), tmp_path / "out", *settings)
    with meshio.xdmf.TimeSeriesReader(tmp_path / "out/density.xdmf") as reader:
        points, (cells,) = reader.read_points_cells()
        steps = [reader.read_data(index) for index in range(reader.num_steps)]
    assert [t for t, *_ in steps] == [0, 0.1, 0.2]
    density = results.density()
    is_flat = domain.startswith("box") | (density.points == 1).all(axis=1)  # a ball's centre
    assert steps[-1][1]["density"][is_flat] == pytest.approx(density.values[is_flat], 1e-14)
    assert np.array_equal(points[:, : density.dim], density.points)
    assert cells.type == kind and len(cells.data) == len(density.mesh.cells)
    corners = points[cells.data]
    if kind in ("quad", "hexahedron"):  # VTK goes around each face
        around = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        order = np.c_[np.tile(around, (2, 1)), np.repeat([0, 1], 4)][: corners.shape[1]]
        assert np.allclose(corners - corners[:, :1], 0.5 * order)
    else:
        assert signed_volumes(corners[..., : density.dim]).min() > 0


def test_overwrite_removes_only_its_own_files(tmp_path):
    case, out = write_case(tmp_path), tmp_path / "out"
    old = run(case, out)
    (out / "figures").mkdir()
    for name in "notes.txt", "figures/mine.png", "figures/risk.png":
        (out / name).write_text(name)
    note_figures(out, [out / "figures/risk.png"])
    run(case, out, "sgd=", "network.tau=0.02", overwrite=True)
    names = {name for name in contents(out) if not name.startswith("rhoflow")}
    assert names == {"diagnostics.csv", "density.xdmf", "notes.txt", "figures/mine.png"}
    with pytest.raises(rf.InputError, match="load it again"):
        old.density()


@pytest.mark.parametrize("options", [{}, {"resume": True}])
def test_a_file_that_is_not_a_run_is_not_overwritten(tmp_path, options):
    (tmp_path / "diagnostics.csv").write_text("mine")
    with pytest.raises(rf.InputError, match=r"already has a diagnostics\.csv"):
        run(write_case(tmp_path), tmp_path, **options)
    assert (tmp_path / "diagnostics.csv").read_text() == "mine"


def test_input_that_only_the_solver_refuses_leaves_no_trace(tmp_path):
    case, out = write_case(tmp_path, FLOW), tmp_path / "results" / "out"
    with pytest.raises(rf.InputError, match="zero mass"):
        run(case, out, "initial.density=0")
    assert not out.parent.exists()
    run(case, out)
    before = contents(out)
    with pytest.raises(rf.InputError, match="potential must be finite"):
        run(case, out, "energy.potential=log(x + y - 0.01)", overwrite=True)
    assert contents(out) == before


def test_two_jobs_cannot_share_a_folder(tmp_path):
    case, holder = write_case(tmp_path), Folder(tmp_path / "out", Writer())
    patience = mock.patch("rhoflow.storage.folder._LOCK_PATIENCE", 0.1)
    with patience, pytest.raises(rf.InputError, match="another job is writing"):
        run(case, tmp_path / "out", overwrite=True)
    holder.close()
    assert run(case, tmp_path / "out").status == "done"


def test_a_disk_that_fills_at_any_file_leaves_earlier_results_whole(tmp_path):
    case, later = write_case(tmp_path), "time.save=[0.1, 0.5, 1]"
    first, expected = run(case, tmp_path / "first"), run(case, tmp_path / "unbroken", later)
    open_file, room = Path.open, 0

    def open_until_full(path, mode="r", *arguments, **options):
        nonlocal room
        if mode == "wb" and (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_file(path, mode, *arguments, **options)

    for files in range(14):
        out, room = shutil.copytree(tmp_path / "first", tmp_path / f"out-{files}"), files
        with mock.patch.object(Path, "open", open_until_full), pytest.raises(OSError, match="out-"):
            run(case, out, later, resume=True)
        assert np.array_equal(rf.load(out).density(0.5).values, first.density(0.5).values)
        assert np.array_equal(rf.load(out).particles(0.5), first.particles(0.5))
        assert_same(run(case, out, later, resume=True), expected)


@pytest.mark.parametrize("call", ["touch", "mkdir", "rename"])
def test_a_disk_too_full_to_set_results_aside_keeps_them(tmp_path, call):
    case, out = write_case(tmp_path), tmp_path / "out"
    run(case, out)
    before, real = contents(out), getattr(Path, call)

    def failing(path, *arguments, **options):
        if (
            path.name in (".rhoflow-clearing", ".rhoflow-replaced", "sgd.csv")
            and path.parent == out
        ):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, *arguments, **options)

    with mock.patch.object(Path, call, failing), pytest.raises(OSError, match="No space"):
        run(case, out, overwrite=True)
    assert contents(out) == before


def test_a_real_write_error_undoes_an_overwrite(tmp_path):
    case, out = write_case(tmp_path, FLOW), tmp_path / "out"
    run(case, out)
    before, limits = contents(out), resource.getrlimit(resource.RLIMIT_FSIZE)
    script = (
        "import resource, sys; from rhoflow.cli import main; import rhoflow.case.runner; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, (5000, {limits[1]})); sys.exit(main())"
    )
    done = launch(
        2, "-c", script, "run", case, "--out", out, "--overwrite", "--set", "domain.h=1/32"
    )
    assert done.returncode == 1
    assert done.stderr.count("rhoflow:") == 1 and ".h5: File too large" in done.stderr
    assert contents(out) == before


def test_saved_densities_stay_on_disk_and_are_written_once(tmp_path):
    case, held = write_case(tmp_path, FLOW), []
    settings = [
        "domain.h=1/64",
        "time.save={every = 1e-5, until = 2e-3}",
        "checkpoint.interval=0.2",
    ]
    run(case, tmp_path / "warm", "domain.h=1/64", "time.save=1e-5")
    write, names = BlockWriter.write, []

    def counting(self, path, block):
        names.append(path.name)
        write(self, path, block)

    def watch(*_):
        held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        with mock.patch.object(BlockWriter, "write", counting):
            run(case, tmp_path / "out", *settings, progress=watch)
    finally:
        tracemalloc.stop()
    assert held[-1] - held[10] < 0.15 * 200 * 65**2 * 8
    assert sum(name.startswith("density-") for name in names) == 201
