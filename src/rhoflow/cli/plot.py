"""remake a run's report, and write its figures as files"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rhoflow.cli.ranks import say
from rhoflow.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a results folder")
    parser.add_argument(
        "--format", choices=("png", "pdf"), default="png", help="of the files in DIR/figures"
    )
    parser.add_argument("--animate", action="store_true", help="also write DIR/animation.gif")


def execute(arguments: Namespace) -> None:
    _plot(arguments.directory, arguments)


def _plot(directory: Path, arguments: Namespace) -> None:
    from rhoflow.case.loading import load
    from rhoflow.case.reporting import remake_report
    from rhoflow.report import export
    from rhoflow.storage.folder import note_figures

    results = load(directory)
    if results.species:
        for name in results.species:
            _plot(directory / name, arguments)
        return
    if results.is_at_rest and arguments.animate:
        raise InputError(f"{directory} holds steady states, which make no animation")
    if not (results.pde or results.sgd or results.diagram):
        raise InputError(f"{directory} holds no result to draw ({results.status})")
    remake_report(results.directory)
    figures = export.write_figures(results, directory, arguments.format)
    note_figures(directory, figures)
    if arguments.animate:
        figures.append(export.write_animation(results, directory))
    say("".join(f"{path}\n" for path in [directory / "report.html", *figures]))
