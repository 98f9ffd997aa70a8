"""Wall time of each feature, small and large, through the API and through the command.

The API's time is the call alone. The command's is the whole process: imports, files and the report.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulating import show, table

import rhoflow as rf

ROOT = Path(__file__).parent.parent
BOX, START = [[-1, 1.5], [0, 2]], "exp(-3*((x - 0.2)**2 + (y - 0.9)**2))"
TARGET = "2 + sin(x)*cos(y)"


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def command(*words):
    return lambda: subprocess.run(["rhoflow", *map(str, words)], check=True, capture_output=True)


def case(folder, verb, domain, body, save="[0.05]"):
    path = folder / "case.toml"
    path.write_text(
        f'[domain]\n{domain}\n{body}\n[initial]\ndensity = "{START}"\n[time]\nsave = {save}'
    )
    return command(verb, path, *(["--out", folder / "out", "--overwrite"] if verb == "run" else []))


def reading(folder, is_large):
    import meshio

    mesh = rf.Ball([0, 0], 1).mesh(1 / 400 if is_large else 1 / 40)
    points = np.pad(mesh.points, ((0, 0), (0, 1)))
    meshio.gmsh.write(folder / "disc.msh", meshio.Mesh(points, {"triangle": mesh.cells}))
    check = case(folder, "check", 'mesh = "disc.msh"', "[energy]\nentropy = 1")
    return lambda: rf.Mesh(folder / "disc.msh"), check


def interaction(kernel):
    def feature(folder, is_large):
        h = 0.0075 if is_large else 0.05
        flow = rf.GradientFlow(rf.Box(BOX), rf.Entropy(0.05) + rf.Interaction(kernel))
        body = f'[energy]\nentropy = 0.05\ninteraction = "{kernel}"'
        return lambda: rf.solve(flow, START, [0.05], h=h), case(
            folder, "run", f"box = {BOX}\nh = {h}", body
        )

    return feature


def output(folder, is_large):
    count = 2000 if is_large else 20
    flow = rf.GradientFlow(rf.Box(BOX), rf.Entropy(0.05))
    solution = rf.solve(flow, START, np.arange(1, count + 1) / count, h=0.05)
    times = f"{{ every = {1 / count}, until = 1 }}"
    run = case(folder, "run", f"box = {BOX}\nh = 0.05", "[energy]\nentropy = 0.05", times)
    return lambda: rf.save(folder / "saved", solution, overwrite=True), run


def plotting(folder, is_large):
    from matplotlib.figure import Figure

    network = rf.BumpNetwork(rf.Box(BOX), TARGET, delta=0.25)
    solution = rf.solve(network, START, [1e-4], h=0.004 if is_large else 0.05)
    rf.save(folder / "saved", solution, overwrite=True)

    def draw():
        figure = Figure()
        solution.plot(figure.subplots())
        figure.savefig(folder / "figure.png")

    return draw, command("plot", folder / "saved")


def training(folder, is_large):
    neurons = 20_000 if is_large else 500
    network = rf.BumpNetwork(rf.Box(BOX), TARGET, delta=0.25, tau=0.02)
    body = f'[network]\ntarget = "{TARGET}"\ndelta = 0.25\ntau = 0.02\n'
    body += f"[sgd]\nneurons = {neurons}\nstep = 1e-5"

    def compare():
        runs = rf.sgd(network, START, save=[1], neurons=neurons, step=1e-5)
        pde = rf.solve(network, START, [1])
        return [rf.w2(pde.density(t), runs.particles(t)) for t in pde.times]

    return compare, case(folder, "run", f"box = {BOX}", body, "[1]")


def clouds(folder, is_large):
    a, b = np.random.default_rng(0).normal(size=(2, 30_000 if is_large else 1000, 2))
    np.savetxt(folder / "a.csv", a, delimiter=",")
    np.savetxt(folder / "b.csv", b**2, delimiter=",")
    return lambda: rf.w2(a, b**2), command("w2", folder / "a.csv", folder / "b.csv")


FEATURES = {
    "reading a mesh: 9,600 and 960,000 triangles": reading,
    "smooth kernel: 2,000 and 90,000 nodes": interaction("-exp(-2*r**2)"),
    "compact kernel": interaction("max(1 - 16*r**2, 0)**3"),
    "singular kernel": interaction("-log(r)/4"),
    "general kernel": interaction("cos(x*xp) + y*yp"),
    "output: 20 and 2,000 saved times": output,
    "plots: 1,200 and 180,000 nodes": plotting,
    "PDE, SGD and W₂: 500 and 20,000 neurons": training,
    "W₂ of clouds: 1,000 and 30,000 points": clouds,
}


def features(folder):
    rows = []
    for name, feature in FEATURES.items():
        feature(folder, False)[0]()  # loads the compiled code
        times = [[seconds(action) for action in feature(folder, size)] for size in (False, True)]
        rows.append([name, *(f"{value:.2g}" for value in np.ravel(times))])
        print(rows[-1], file=sys.stderr)
    return table(["feature", "small, API", "small, command", "large, API", "large, command"], rows)


def whole_jobs(folder):
    out = ["--out", folder / "job", "--overwrite"]
    main = ["mpirun", "-n", "2", "rhoflow", "run", ROOT / "examples/concave_2d.toml", *out]
    line = ["run", ROOT / "examples/concave_1d.toml", *out]
    jobs = {
        "`rhoflow --help`": command("--help"),
        "`concave_1d.toml`, the PDE alone": command(*line, "--set", "sgd="),
        "`concave_1d.toml`, with its ensemble": command(*line),
        "`concave_2d.toml` on 2 ranks": lambda: subprocess.run(
            main, check=True, capture_output=True
        ),
    }
    rows = [[name, f"{min(seconds(job), seconds(job)):.2f}"] for name, job in jobs.items()]
    return table(["job", "seconds"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show({"Whole jobs": whole_jobs(Path(scratch))})
        show({"Seconds by feature": features(Path(scratch))})
