"""the Wasserstein-2 distance between two clouds of points"""

import sys
from argparse import ArgumentParser, Namespace

from rhoflow.cli.ranks import say


def add_arguments(parser: ArgumentParser) -> None:
    layout = "a .csv or .npy file with a point a row; a column headed `weight` gives weights"
    parser.add_argument("a", metavar="A", help=layout)
    parser.add_argument("b", metavar="B", help="the same for the other cloud")
    parser.add_argument(
        "--tolerance", type=float, help="the relative width of the bounds; default: round-off"
    )


def execute(arguments: Namespace) -> None:
    from rhoflow.core.messages import prefixing_input_errors
    from rhoflow.fields.columns import Columns, cloud_columns, matched
    from rhoflow.fields.tables import read_table
    from rhoflow.model.measures import Cloud
    from rhoflow.transport.distance import w2

    paths, clouds = (arguments.a, arguments.b), []
    columns: list[Columns] = []
    for path in paths:
        with prefixing_input_errors(f"table {path}"):
            found = cloud_columns(read_table(path))
            columns.append(matched(columns[0], found) if columns else found)
            clouds.append(Cloud(columns[-1].points, columns[-1].values))
    with prefixing_input_errors(" and ".join(paths)):
        distance = w2(clouds[0], clouds[1], arguments.tolerance)
    for path, reading in zip(paths, columns, strict=True):
        say(f"Read {path}: {reading}.\n", sys.stderr)
    say(f"{float(distance)!r} (between {distance.lower:.15g} and {distance.upper:.15g})\n")
