"""The `rhoflow` command.

A subcommand is a module with `add_arguments(parser)` and `execute(arguments)`, whose docstring is
its help. It imports what it needs inside `execute`, so that `--help` loads no NumPy and no MPI.
"""

import argparse
import atexit
import gc
import os
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from rhoflow import __version__
from rhoflow.cli import ranks
from rhoflow.cli.readings import saying_what_is_read
from rhoflow.errors import InputError, SolverError, describe, explaining_missing_packages

_COMMANDS = ("run", "steady", "branch", "check", "init", "plot", "study", "w2")
_ON_EVERY_RANK = ("run", "steady", "branch", "check", "study")

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 3


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="rhoflow",
        description="Wasserstein gradient flows by finite elements, beside their particle systems.",
        epilog="Exit status: 0 done, 1 failed, 2 bad input or a refusal, 3 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"rhoflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = import_module(f"rhoflow.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(execute=module.execute)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # Ranks are the parallelism; threads on top of them are several times slower.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, os.environ.get("OMP_NUM_THREADS", "1"))
    atexit.register(gc.freeze)  # or collecting the libraries' objects adds 0.4 s to every exit
    gc.set_threshold(5000, 10, 100)  # and full collections among the imports add 0.3 s
    is_collective = True
    try:
        with explaining_missing_packages(), saying_what_is_read():
            ranks.join()
            arguments = _parser().parse_args(argv)
            is_collective = arguments.command in _ON_EVERY_RANK
            if is_collective or ranks.is_first():
                arguments.execute(arguments)
    except InputError as error:
        return ranks.end(BAD_INPUT, str(error), is_collective)
    except (SolverError, ModuleNotFoundError) as error:
        return ranks.end(FAILED, str(error), is_collective)
    except MemoryError as error:
        return ranks.end(FAILED, f"out of memory. {error}", is_collective)
    except BrokenPipeError:
        return ranks.end(FAILED, "the output was closed early", is_collective)
    except OSError as error:
        return ranks.end(FAILED, describe(error), is_collective)
    except KeyboardInterrupt as error:
        return ranks.end(INTERRUPTED, str(error) or "interrupted", is_collective)
    return 0
