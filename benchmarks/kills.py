"""Kill runs with SIGKILL at random moments, and check that nothing is lost.

    ./run python benchmarks/kills.py [--kills 10] [--seed 0]

After each kill, every output must be readable. The run is resumed on a random number of ranks, and
once it ends it must equal an unbroken run. Two jobs take turns: one on a fixed mesh, and one under
a tolerance, whose narrow start spreads and so needs other meshes as it goes. The last row is for
kills during compilation.
"""

import argparse
import csv
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import psutil

import rhoflow as rf

CASE = """
[domain]
box = [[-1, 1], [-1, 1]]
[network]
target = "3 - x**2 - y**2"
delta = 0.2
tau = 0.01
[time]
save = { every = 0.25, until = 2 }
[sgd]
neurons = 300
step = 1e-5
replicas = 3
[checkpoint]
interval = 0.02 # so that many kills fall in the middle of a write
[initial]
"""
JOBS = {
    "spreading": CASE + 'density = "exp(-200*((x - 0.3)**2 + y**2))"\n[solver]\ntolerance = 3e-3',
    "fixed": CASE.replace("[network]", "h = 0.04\n[network]") + 'density = "exp(-4.5*r**2)"',
}


def start(case: Path, out: Path, ranks: int, **environment: str) -> psutil.Popen:
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "rhoflow", "run", case, "--out", out, "--resume"]
    with case.with_name("log").open("w") as log:
        return psutil.Popen(command, stdout=log, stderr=log, env=os.environ | environment)


def wait_for_start(job: psutil.Popen, out: Path) -> None:
    """Until the job has rewritten the manifest: start-up before that leaves nothing to damage."""

    def written() -> int | None:
        manifest = out / "rhoflow.json"
        return manifest.stat().st_mtime_ns if manifest.exists() else None

    before, deadline = written(), time.monotonic() + 300
    while job.poll() is None and written() == before and time.monotonic() < deadline:
        time.sleep(0.005)


def kill_after(job: psutil.Popen, seconds: float) -> bool:
    """Whether the job was still running. If it was not, it must have succeeded."""
    with suppress(psutil.TimeoutExpired):
        assert job.wait(seconds) == 0, "a resumed run failed"
        return False
    for process in [job, *job.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    job.wait(60)
    return True


def read_everything(out: Path) -> str:
    """Raises if an output is damaged. Returns the stage that the run had reached."""
    results = rf.load(out)
    for path in out.glob("*.csv"):
        header, *rows = csv.reader(path.read_text().splitlines())
        assert rows and all(len(row) == len(header) for row in rows), path
    if (out / "density.xdmf").exists():
        for item in ElementTree.parse(out / "density.xdmf").iter("DataItem"):
            path, name = item.text.split(":")
            with h5py.File(out / path) as file:
                assert file[name][:].shape == tuple(map(int, item.get("Dimensions").split())), path
    if (out / "density.vtkhdf").exists():
        with h5py.File(out / "density.vtkhdf") as file:
            density = file["VTKHDF/PointData/density"]
            assert all((out / each.file_name).exists() for each in density.virtual_sources())
            assert np.isfinite(density[:]).all()
    times = results.times if results.pde else []
    assert all(abs(results.density(t).mass - 1) < 1e-12 for t in times)
    assert results.status != "done" or (out / "report.html").exists()
    if len(times) <= len(results.case["time"]["save"]):
        return "the PDE"
    return "the report" if results.sgd else "SGD or W2"


def difference(out: Path, unbroken: Path) -> float:
    """The largest relative one in the PDE. The particles must be identical."""
    ours, theirs = rf.load(out), rf.load(unbroken)
    assert ours.status == "done" and np.array_equal(ours.times, theirs.times)
    assert np.array_equal(ours.sgd.positions, theirs.sgd.positions)
    assert np.allclose(ours.w2, theirs.w2, rtol=1e-5, atol=0)
    pairs = [(ours.density(t).values, theirs.density(t).values) for t in ours.times]
    assert all(a.shape == b.shape for a, b in pairs), "the meshes differ"
    pairs.append((ours.diagnostics["risk"], theirs.diagnostics["risk"]))
    largest = max(float(np.abs(a - b).max() / b.max()) for a, b in pairs)
    assert largest < 1e-8, largest
    return largest


def run_unbroken(case: Path) -> float:
    """Into the folder of the case's name. Returns the seconds that it took after its start."""
    wait_for_start(job := start(case, case.with_suffix(""), 1), case.with_suffix(""))
    began = time.monotonic()
    assert not kill_after(job, 600)
    return time.monotonic() - began


def experiment(folder: Path, kills: int, generator: random.Random) -> None:
    lengths, stages, differences = {}, Counter[str](), []
    for name, text in JOBS.items():
        (case := folder / f"{name}.toml").write_text(text)
        lengths[case] = run_unbroken(case)
    cases = cycle(list(lengths))
    while stages.total() < kills:
        case = next(cases)
        out, is_running, is_fresh = folder / f"run-{len(differences)}", True, True
        last = min(kills, stages.total() + 4)  # or a stage that has no checkpoints would take all
        while is_running:
            wait_for_start(job := start(case, out, generator.choice([1, 2, 3])), out)
            delay = generator.uniform(0, lengths[case] / 2) if stages.total() < last else 600
            began = time.monotonic()
            if is_running := kill_after(job, delay):
                stages[f"{read_everything(out)}, {case.stem}"] += 1
                print(f"{stages.total()} kills", file=sys.stderr)
            elif is_fresh:  # the first run may have been slowed by compilation
                lengths[case] = min(lengths[case], time.monotonic() - began)
            is_fresh = False
        differences.append(difference(out, case.with_suffix("")))

    case, out, cache = next(cases), folder / "cold", str(folder / "cache")
    for _ in range(3):
        wait_for_start(job := start(case, out, 2, NUMBA_CACHE_DIR=cache), out)
        stages["compilation"] += kill_after(job, generator.uniform(0.5, 3))
        read_everything(out)
    assert not kill_after(start(case, out, 2, NUMBA_CACHE_DIR=cache), 900)
    differences.append(difference(out, case.with_suffix("")))

    print("| killed during | kills, each leaving all output readable |\n|---|---|")
    print("\n".join(f"| {stage} | {count} |" for stage, count in stages.items()))
    print(
        f"\nAll {len(differences)} runs ended with the unbroken run's particles, and with its "
        f"densities and risk to {max(differences):.0e}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        try:
            experiment(Path(name), arguments.kills, random.Random(arguments.seed))
        except AssertionError:
            print(Path(name, "log").read_text(), file=sys.stderr)
            raise
