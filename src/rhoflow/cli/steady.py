"""find the steady state that a case's flow tends to, and its slowest rates"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rhoflow.cli.run import add_case_arguments, run_case


def add_arguments(parser: ArgumentParser) -> None:
    add_case_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: results/<CASE>-<name of this command>"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace what is in DIR")
    parser.set_defaults(resume=False)


def execute(arguments: Namespace) -> None:
    run_case(arguments, arguments.command)
