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
    parser.add_argument(
        "--periods", metavar="L,...", help="the period of each axis, or 0 where it has none: 2*pi,0"
    )


def execute(arguments: Namespace) -> None:
    from rhoflow.case.values import number
    from rhoflow.core.messages import prefixing_input_errors
    from rhoflow.domains.box import Box
    from rhoflow.fields.columns import Columns, cloud_columns, matched
    from rhoflow.fields.tables import read_table
    from rhoflow.model.measures import Cloud
    from rhoflow.transport.distance import w2

    domain = None
    if arguments.periods is not None:
        periods = [number(at_least=0)("--periods", each) for each in arguments.periods.split(",")]
        domain = Box([(0, each or 1) for each in periods], periodic=[each > 0 for each in periods])
    paths, clouds = (arguments.a, arguments.b), []
    columns: list[Columns] = []
    for path in paths:
        with prefixing_input_errors(f"table {path}"):
            found = cloud_columns(read_table(path))
            columns.append(matched(columns[0], found) if columns else found)
            clouds.append(Cloud(columns[-1].points, columns[-1].values))
    with prefixing_input_errors(" and ".join(paths)):
        distance = w2(clouds[0], clouds[1], arguments.tolerance, domain=domain)
    for path, reading in zip(paths, columns, strict=True):
        say(f"Read {path}: {reading}.\n", sys.stderr)
    say(f"{float(distance)!r} (between {distance.lower:.15g} and {distance.upper:.15g})\n")
