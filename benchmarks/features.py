"""CPU time of each feature, small and large, through the API and through the command.

    ./run python benchmarks/features.py [WORD...]

Words choose the rows whose names hold one of them. The API's time is the call alone. The command's
is the whole process: imports, files and the report. Some features have no command.
A call that is given up on shows as "over", and its command is then not tried.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import meshio
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from tabulating import show, table

import rhoflow as rf
from rhoflow import linear

ROOT = Path(__file__).resolve().parent.parent
BOX, START = [[-1, 1.5], [0, 2]], "exp(-3*((x - 0.2)**2 + (y - 0.9)**2))"
TARGET, WELLS, REPULSION = "2 + sin(x)*cos(y)", "(x**2 - 0.5)**2 + (y - 1)**2", "exp(-4*r**2)/2"
SHARED = {"domain": {"box": BOX}, "initial": {"density": START}, "time": {"save": [0.5]}}
OUT = ["--out", "out", "--overwrite"]
PATIENCE = 10  # CPU seconds for a call


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(action):
    """CPU time, with that of any processes, and wall time."""
    cpu, wall = cpu_seconds(), time.perf_counter()
    action()
    return cpu_seconds() - cpu, time.perf_counter() - wall


def command(*words, ranks=1, **environment):
    launcher = ["mpirun", "-n", ranks] * (ranks > 1)
    words = [*map(str, [*launcher, "rhoflow", *words])]

    def run():
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
        assert not done.returncode, done.stderr

    return run


def toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"


def case(verb, *options, **tables):
    """A table that is None is left out."""
    lines = [f"{name} = {toml(keys)}" for name, keys in (SHARED | tables).items() if keys]
    Path("case.toml").write_text("\n".join(lines))
    return command(verb, "case.toml", *options, *OUT * (verb != "check"))


def reading(name, write, cells_across):
    mesh = rf.Ball([0, 0], 1).mesh(1 / cells_across)
    write(name, meshio.Mesh(np.pad(mesh.points, ((0, 0), (0, 1))), {"triangle": mesh.cells}))
    return partial(rf.Mesh, name), case("check", domain={"mesh": name}, energy={"entropy": 1})


def starting_from(name):
    flow = rf.GradientFlow(rf.Box(BOX), rf.Entropy(0.05))
    run = case("run", energy={"entropy": 0.05}, initial={"density": name})
    return partial(rf.solve, flow, name, [0.5]), run


def image(pixels):
    y, x = np.mgrid[-1 : 1 : pixels * 1j, -1 : 1 : pixels * 1j]
    Image.fromarray(np.uint8(40 + 200 * (abs(np.hypot(x, y) - 0.5) < 0.2))).save("ring.png")
    return starting_from("ring.png")


def scattered(rows):
    x, y = rf.Box(BOX).sample(np.random.default_rng(0), rows).T
    columns = np.column_stack([x, y, 2 + np.sin(3 * x) * y])
    np.savetxt("rows.csv", columns, delimiter=",", header="x,y,density", comments="")
    return starting_from("rows.csv")


def interaction(kernel, h):
    flow = rf.GradientFlow(rf.Box(BOX), rf.Entropy(0.05) + rf.Interaction(kernel))
    energy = {"entropy": 0.05, "interaction": kernel}
    run = case("run", domain={"box": BOX, "h": h}, energy=energy, time={"save": [0.05]})
    return partial(rf.solve, flow, START, [0.05], h=h), run


def equation(energy, tolerance, start=START, periodic=False, **options):
    terms = {
        "entropy": rf.Entropy,
        "potential": rf.Potential,
        "interaction": rf.Interaction,
        "internal": rf.InternalEnergy,
        "poisson": lambda keys: rf.Poisson(**keys),
    }
    first, *rest = (terms[key](value) for key, value in energy.items())
    flow = rf.GradientFlow(rf.Box(BOX, periodic=periodic), sum(rest, first), **options)
    run = case(
        "run", domain={"box": BOX, "periodic": periodic}, energy=energy, flow=options,
        initial={"density": start}, solver={"tolerance": tolerance},
    )  # fmt: skip
    return partial(rf.solve, flow, start, [0.5], tolerance=tolerance), run


def species(tolerance):
    starts, heat = {"a": START, "b": TARGET}, rf.Entropy(0.1)
    pair = rf.System(rf.Box(BOX), {"a": heat, "b": heat}, {("a", "b"): rf.Interaction(REPULSION)})
    each = {
        name: {"energy": {"entropy": 0.1}, "initial": {"density": starts[name]}} for name in "ab"
    }
    run = case(
        "run", initial=None, species=each, couplings={"a": {"b": {"interaction": REPULSION}}},
        solver={"tolerance": tolerance},
    )  # fmt: skip
    return partial(rf.solve, pair, starts, [0.5], tolerance=tolerance), run


def data_file(rows, inputs):
    points = np.random.default_rng(0).normal(size=(rows, inputs))
    names = ",".join([*(f"x{k + 1}" for k in range(inputs)), "label"])
    columns = np.column_stack([points, np.sin(points[:, 0])])
    np.savetxt("data.csv", columns, fmt="%.6f", delimiter=",", header=names, comments="")
    return "data.csv"


def two_layer_pde(rows):
    keys = {"unit": "w1*tanh(w2*x1)", "data": data_file(rows, 1), "tau": 0.05}
    return (
        lambda: rf.solve(rf.TwoLayerNetwork(rf.Box(BOX), **keys), START, [0.5]),
        case("run", network=keys),
    )


def two_layer_sgd(inputs):
    box, keys = [[-9, 9]] * (inputs + 1), {"unit": "relu", "data": data_file(100 * inputs, inputs)}
    sgd = {"neurons": 10 * inputs, "step": 2e-4, "batch": 32}
    run = case("run", domain={"box": box}, network=keys, initial={"gaussian": {"std": 1}}, sgd=sgd)
    return lambda: rf.sgd(rf.TwoLayerNetwork(rf.Box(box), **keys), rf.Gaussian(), [0.5], **sgd), run


def training(neurons):
    keys, sgd = {"target": TARGET, "delta": 0.25, "tau": 0.02}, {"neurons": neurons, "step": 1e-5}
    network = rf.BumpNetwork(rf.Box(BOX), **keys)

    def compare():
        runs, pde = rf.sgd(network, START, [0.5], **sgd), rf.solve(network, START, [0.5])
        return [rf.w2(pde.density(t), runs.particles(t)) for t in pde.times]

    return compare, case("run", network=keys, sgd=sgd)


def langevin(count):
    """The command runs particles alone if they are given a temperature of their own."""
    box, sgd = [[-2, 2]] * 3, {"particles": count, "step": 0.02, "tau": 0.1}
    flow = rf.GradientFlow(rf.Box(box), rf.Potential(WELLS) + rf.Interaction(REPULSION))
    energy, start = {"potential": WELLS, "interaction": REPULSION}, {"gaussian": {"std": 1}}
    run = case("run", domain={"box": box}, energy=energy, initial=start, sgd=sgd)
    return partial(rf.langevin, flow, rf.Gaussian(), [0.5], **sgd), run


def study(neurons):
    keys, counts = {"target": TARGET, "delta": 0.25, "tau": 0.02}, [neurons // 4, neurons]
    network, options = rf.BumpNetwork(rf.Box(BOX), **keys), ["--step", 1e-4, "--replicas", 4]
    run = case("study", "--neurons", *counts, *options, network=keys)
    return partial(rf.study, network, START, save=[0.5], neurons=counts, step=1e-4, replicas=4), run


def clouds(count):
    a, b = np.random.default_rng(0).normal(size=(2, count, 2))
    np.savetxt("a.csv", a, delimiter=",")
    np.savetxt("b.csv", b**2, delimiter=",")
    return partial(rf.w2, a, b**2), command("w2", "a.csv", "b.csv")


def geodesic(h):
    box = rf.Box(BOX)
    a, b = rf.Density(box, START, h=h), rf.Density(box, TARGET, h=h)

    def follow():
        plan = rf.transport_plan(a, b)
        return [plan.density(s, box, h=h) for s in (0.25, 0.5, 0.75)]

    return follow, None


def steady(rates, tolerance):
    energy = {"entropy": 0.1, "potential": WELLS, "interaction": REPULSION}
    terms = rf.Entropy(0.1) + rf.Potential(WELLS) + rf.Interaction(REPULSION)
    flow = rf.GradientFlow(rf.Box(BOX), terms)
    run = case("steady", energy=energy, steady={"rates": rates}, solver={"tolerance": tolerance})
    return partial(rf.steady_state, flow, START, rates=rates, tolerance=tolerance), run


def branch(points):
    def flow(tau):
        terms = rf.Entropy(tau) + rf.Potential("x**4/4 - x**2/2") + rf.Interaction("r**2")
        return rf.GradientFlow(rf.Box([(-3, 3)]), terms)

    keys = {"between": [1, 0.4], "points": points}
    run = case(
        "branch", domain={"box": [[-3, 3]]}, initial={"density": 1, "mass": 1},
        energy={"entropy": 1, "potential": "x**4/4 - x**2/2", "interaction": "r**2"},
        branch={"parameter": "energy.entropy", **keys},
    )  # fmt: skip
    return partial(rf.branch, flow, 1, mass=1, **keys), run


def output(count):
    flow = rf.GradientFlow(rf.Box(BOX), rf.Entropy(0.05))
    solution = rf.solve(flow, START, np.arange(1, count + 1) / count, h=0.05)
    times = {"save": {"every": 1 / count, "until": 1}}
    run = case("run", domain={"box": BOX, "h": 0.05}, energy={"entropy": 0.05}, time=times)
    return partial(rf.save, "saved", solution, overwrite=True), run


def loading(count):
    output(count)[0]()

    def load():
        results = rf.load("saved")
        return [results.density(t).mass for t in results.times]

    return load, None


def plotting(h):
    """The API draws one figure. The command makes the report and all of its figures."""
    solution = rf.solve(rf.BumpNetwork(rf.Box(BOX), TARGET, delta=0.25), START, [1e-4], h=h)
    rf.save("saved", solution, overwrite=True)

    def draw():
        figure = Figure()
        solution.plot(figure.subplots())
        figure.savefig("figure.png")

    return draw, command("plot", "saved")


def classification(rows):
    A = np.random.default_rng(0).normal(size=(rows, 10 * rows))
    labels = np.sign(A[:, :5].sum(axis=1))

    def classify():
        linear.flow(A, labels, linear.Power(1.5), 1e-3, [1e6], loss=linear.LogisticLoss())
        linear.max_margin(A, labels, 1.5)

    return classify, None


WELL = {"entropy": 0.1, "potential": WELLS}
CROWD = {"internal": "0.1*(rho*log(rho) + (1 - rho)*log(1 - rho))", "potential": WELLS}
SPACINGS = "2,000 and 90,000 nodes", 0.05, 0.0075
TOLERANCES = "to 1e-3 and 1e-5", 1e-3, 1e-5
TRIANGLES = "9,600 and 540,000 triangles", 40, 300
SAVED_TIMES = "20 and 2,000 saved times", 20, 2000

# Each has a function of a size that gives the call and the command, and then its two sizes.
FEATURES = {
    "reading a .msh": (partial(reading, "disc.msh", meshio.gmsh.write), *TRIANGLES),
    "reading a .vtu": (partial(reading, "disc.vtu", meshio.write), *TRIANGLES),
    "an image as the start": (image, "64² and 2,048² pixels", 64, 2048),
    "a table as the start": (scattered, "1,000 and 100,000 scattered rows", 1000, 100_000),
    "a smooth kernel": (partial(interaction, "-exp(-2*r**2)"), *SPACINGS),
    "a compact kernel": (partial(interaction, "max(1 - 16*r**2, 0)**3"), *SPACINGS),
    "a singular kernel": (partial(interaction, "-log(r)/4"), *SPACINGS),
    "a general kernel": (partial(interaction, "cos(x*xp) + y*yp"), *SPACINGS),
    "periodic axes": (
        partial(
            equation,
            {"entropy": 0.1, "interaction": "exp(-20*r**2)/4"},
            start="2 + sin(0.8*pi*x)*cos(pi*y)",
            periodic=True,
        ),
        *TOLERANCES,
    ),
    "`Poisson`": (partial(equation, {"entropy": 0.1, "poisson": {"strength": -1}}), *TOLERANCES),
    "a mobility": (
        partial(equation, CROWD, start=0.3, mobility="rho*(1 - rho)"),
        *("to 1e-3 and 1e-4", 1e-3, 1e-4),
    ),
    "birth and death": (partial(equation, WELL, birth_death=1), *TOLERANCES),
    "coefficients in t": (
        partial(equation, {"entropy": "0.2/(1 + t)", "potential": "(x - sin(3*t)/2)**2"}),
        *TOLERANCES,
    ),
    "two species": (species, *TOLERANCES),
    "a two-layer network's PDE": (two_layer_pde, "100 and 10,000 rows", 100, 10_000),
    "a two-layer network's SGD": (two_layer_sgd, "100 and 1,000 units", 10, 100),
    "bumps' PDE, SGD and W₂": (training, "500 and 20,000 neurons", 500, 20_000),
    "Langevin in 3D": (langevin, "1,000 and 30,000 particles", 1000, 30_000),
    "a study": (study, "up to 200 and 2,000 neurons", 200, 2000),
    "W₂ of clouds": (clouds, "1,000 and 30,000 points", 1000, 30_000),
    "a geodesic of densities": (geodesic, *SPACINGS),
    "a steady state": (partial(steady, 0), *TOLERANCES),
    "its rates": (partial(steady, tolerance=1e-3), "2 and 20", 2, 20),
    "a branch": (branch, "10 and 50 points across", 10, 50),
    "output and the report": (output, *SAVED_TIMES),
    "loading every density": (loading, *SAVED_TIMES),
    "plots": (plotting, "1,200 and 180,000 nodes", 0.05, 0.004),
    "linear classification": (classification, "30×300 and 500×5,000", 30, 500),
}


def is_chosen(name):
    return not sys.argv[1:] or any(word.lower() in name.lower() for word in sys.argv[1:])


def give_up(*_):
    raise TimeoutError


def cells_of(call, run):
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        return [f"{seconds(action)[0]:.2g}" if action else "" for action in (call, run)]
    except TimeoutError:
        return [f"over {PATIENCE}", ""]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def features():
    rows = []
    for name in filter(is_chosen, FEATURES):
        prepare, label, small, large = FEATURES[name]
        call, run = prepare(small)
        call()  # loads the compiled code
        rows.append([f"{name}: {label}", *cells_of(call, run), *cells_of(*prepare(large))])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    return table(["feature", "small, API", "small, command", "large, API", "large, command"], rows)


def whole_jobs():
    line, square = (["run", ROOT / f"examples/concave_{dim}d.toml", *OUT] for dim in (1, 2))
    jobs = {
        "`rhoflow --help`": command("--help"),
        "`concave_1d.toml`, the PDE alone": command(*line, "--set", "sgd="),
        "`concave_1d.toml`, with its ensemble": command(*line),
        "`concave_2d.toml` on 2 ranks": command(*square, ranks=2),
    }
    times = {
        name: min(seconds(jobs[name]), seconds(jobs[name])) for name in filter(is_chosen, jobs)
    }
    if is_chosen(first := "`concave_2d.toml` on 2 ranks, as the first job, which compiles"):
        times[first] = seconds(command(*square, ranks=2, NUMBA_CACHE_DIR="empty"))
    rows = [[name, f"{wall:.2f}", f"{cpu:.2f}"] for name, (cpu, wall) in times.items()]
    return table(["job", "seconds", "CPU seconds"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        show({"Whole jobs": whole_jobs(), "CPU seconds by feature": features()})
