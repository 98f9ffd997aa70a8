"""sweep a network's neurons, step and delta, and fit how fast it approaches its limits"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from rhoflow.cli.ranks import say
from rhoflow.cli.run import add_case_arguments, add_resume_and_overwrite, how_to_resume
from rhoflow.errors import InputError

_SWEPT = {
    "neurons": "counts of neurons; default: sgd.neurons",
    "step": "SGD steps; default: sgd.step",
    "delta": "values of delta, each also compared with delta = 0; alone, it runs no SGD",
}
_FROM_CASE = ("seed", "batch", "label_noise", "tolerance", "max_nodes")


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "With no sweep given, the case's neurons and step are approached from 16 and 4 times "
        "coarser; or, if it has no [sgd], its delta is halved twice."
    )
    add_case_arguments(parser)
    for name, meaning in _SWEPT.items():
        parser.add_argument(f"--{name}", nargs="+", metavar="VALUE", help=meaning)
    parser.add_argument(
        "--paired", action="store_true", help="take the k-th step with the k-th count of neurons"
    )
    parser.add_argument("--replicas", type=int, help="default: sgd.replicas if above 1, or else 8")
    parser.add_argument(
        "--pde-error",
        type=float,
        metavar="SHARE",
        help="the PDE's own error, as a share of what is measured; default: 0.05",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: results/<CASE>-study")
    add_resume_and_overwrite(parser, "continue the study in DIR")


def execute(arguments: Namespace) -> None:
    from rhoflow.case.job import PreparedCase
    from rhoflow.core.journal import Interrupted
    from rhoflow.core.parallel import WORLD
    from rhoflow.core.signals import catching_stop_signals
    from rhoflow.studies.sweep import study

    out = arguments.out or Path("results", f"{arguments.case.stem}-study")
    try:
        with catching_stop_signals():
            job = PreparedCase(arguments.case, arguments.settings, WORLD, arguments.trust, "time")
            problem: Any = job.problem
            start = job.case["initial"].get("density", job.start)  # a file counts by its bytes
            result = study(
                problem, start, out=out, resume=arguments.resume, overwrite=arguments.overwrite,
                progress=lambda task: say(f"{task}\n", sys.stderr),
                **_keywords(job.case, arguments),
            )  # fmt: skip
    except Interrupted as error:
        raise how_to_resume(error, out) from None
    say(f"{result}\n\nTables and plots are in {out}.\n")


def _keywords(case: dict[str, dict[str, Any]], arguments: Namespace) -> dict[str, Any]:
    from rhoflow.case.values import numbers

    sgd = case.get("sgd", {})
    if "network" not in case or "data" in sgd:
        raise InputError("a study needs a [network] that is trained on its target, not on sgd.data")
    if "tau" in sgd or (isinstance(sgd.get("step"), str) and not arguments.step):
        raise InputError("a study needs a constant sgd.step, and the network's own tau")
    unused = ["domain.h"] if "h" in case["domain"] else []
    for key, value in case["solver"].items():
        if key not in _FROM_CASE and value != "auto":
            unused.append(f"solver.{key}")
    if unused:
        raise InputError(
            f"a study chooses its own meshes and time steps, so it cannot use {', '.join(unused)}; "
            f"add {' '.join(f'--set {key}=' for key in unused)}"
        )
    given = {name: getattr(arguments, name) for name in _SWEPT}
    sweep = {name: numbers(f"--{name}", words) for name, words in given.items() if words}
    paired = arguments.paired
    if not sweep and sgd:
        ladder = {-(-sgd["neurons"] // factor): factor * sgd["step"] for factor in (16, 4, 1)}
        sweep, paired = {"neurons": list(ladder), "step": list(ladder.values())}, True
    elif not sweep and case["network"].get("delta"):
        sweep = {"delta": [case["network"]["delta"] / factor for factor in (1, 2, 4)]}
    elif "neurons" in sweep or "step" in sweep:
        sweep = {name: sgd.get(name) for name in ("neurons", "step")} | sweep
    chosen = {"replicas": arguments.replicas, "pde_error": arguments.pde_error}
    from_case = sgd | case["solver"]
    return (
        {name: from_case[name] for name in _FROM_CASE if name in from_case}
        | ({"replicas": sgd["replicas"]} if sgd.get("replicas", 1) > 1 else {})
        | {name: value for name, value in chosen.items() if value is not None}
        | sweep
        | {"paired": paired, "save": case["time"]["save"]}
        | {"checkpoint_interval": case["checkpoint"]["interval"]}
    )
