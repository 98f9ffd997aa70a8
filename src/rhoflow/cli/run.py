"""solve a case, run its particles, and write the results to a folder"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rhoflow.cli.progress import ProgressLine
from rhoflow.cli.ranks import is_first, say
from rhoflow.errors import SolverError


def add_case_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("case", type=Path, metavar="CASE", help="a TOML case file")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="TABLE.KEY=VALUE",
        help="change a key of the case, or remove it by giving no value; may be repeated",
    )
    parser.add_argument(
        "--trust",
        action="store_true",
        help="run the case's .geo script unconfined, free to run programs and write files",
    )


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: results/<name of CASE>")
    add_resume_and_overwrite(parser, "continue the run in DIR, or extend it to later times")


def add_resume_and_overwrite(parser: ArgumentParser, resuming: str) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--resume", action="store_true", help=f"{resuming}; start it if there is none"
    )
    mode.add_argument("--overwrite", action="store_true", help="replace what is in DIR")


def how_to_resume(interruption: Exception, out: Path) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"{interruption}; checkpoint in {out}, which --resume continues")


def execute(arguments: Namespace) -> None:
    run_case(arguments, None)


def run_case(arguments: Namespace, task: str | None) -> None:
    from rhoflow.case.changes import AlreadyDone
    from rhoflow.case.runner import run
    from rhoflow.core.journal import Interrupted
    from rhoflow.fem.failures import IncompleteSolve

    name = f"{arguments.case.stem}-{task}" if task else arguments.case.stem
    out, progress = arguments.out or Path("results", name), ProgressLine()
    try:
        try:
            results = run(
                arguments.case, out, settings=arguments.settings, resume=arguments.resume,
                overwrite=arguments.overwrite, trust=arguments.trust, progress=progress, task=task,
            )  # fmt: skip
        finally:
            progress.close()
    except AlreadyDone:
        if arguments.out:
            raise
        _show(out, f"Nothing was run: {out} already holds these results. --overwrite runs again.")
    except IncompleteSolve as error:
        _show(out, f"The results so far are in {out}.")
        raise SolverError(error) from None
    except Interrupted as error:
        raise how_to_resume(error, out) from None
    else:
        report = Path(next(iter(results.species), ""), "report.html")
        _show(out, f"Results are in {out}; start with {report}.")


def _show(out: Path, closing: str) -> None:
    from rhoflow.case.loading import load
    from rhoflow.cli.summary import summary

    if is_first():
        say(f"{summary(load(out))}{closing}\n")
