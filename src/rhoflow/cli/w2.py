"""the Wasserstein-2 distance between two clouds of points"""

from argparse import ArgumentParser, Namespace
from typing import Any

from rhoflow.cli.ranks import say

_WEIGHT_NAMES = ("weight", "weights", "mass")


def add_arguments(parser: ArgumentParser) -> None:
    layout = "a .csv or .npy file with a point a row; a column headed `weight` gives weights"
    parser.add_argument("a", metavar="A", help=layout)
    parser.add_argument("b", metavar="B", help="the same for the other cloud")
    parser.add_argument(
        "--tolerance", type=float, help="the relative width of the bounds; default: round-off"
    )


def execute(arguments: Namespace) -> None:
    from rhoflow.model.messages import prefixing_input_errors
    from rhoflow.transport.distance import w2

    clouds = _read_cloud(arguments.a), _read_cloud(arguments.b)
    with prefixing_input_errors(f"{arguments.a} and {arguments.b}"):
        distance = w2(*clouds, arguments.tolerance)
    say(f"{float(distance)!r} (between {distance.lower:.15g} and {distance.upper:.15g})\n")


def _read_cloud(path: str) -> Any:
    import numpy as np

    from rhoflow.model.measures import Cloud
    from rhoflow.model.messages import prefixing_input_errors
    from rhoflow.model.tables import read_table

    table = read_table(path)
    names = [name.lower() for name in table.columns or []]
    column = next((k for k, name in enumerate(names) if name in _WEIGHT_NAMES), None)
    with prefixing_input_errors(path):
        if column is None:
            return Cloud(table.values)
        return Cloud(np.delete(table.values, column, axis=1), table.values[:, column])
