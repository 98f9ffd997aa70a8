"""the Wasserstein-2 distance between two clouds of points"""

from argparse import ArgumentParser, Namespace
from typing import Any

from rhoflow.cli.ranks import say
from rhoflow.errors import InputError

_WEIGHT_NAMES = ("weight", "weights", "mass")


def add_arguments(parser: ArgumentParser) -> None:
    layout = "a .csv or .npy file with a point a row; a column headed `weight` gives weights"
    parser.add_argument("a", metavar="A", help=layout)
    parser.add_argument("b", metavar="B", help="the same for the other cloud")
    parser.add_argument(
        "--tolerance", type=float, help="the relative width of the bounds; default: round-off"
    )


def execute(arguments: Namespace) -> None:
    from rhoflow.core.messages import prefixing_input_errors
    from rhoflow.transport.distance import w2

    a, a_names = _read_cloud(arguments.a, [])
    b, b_names = _read_cloud(arguments.b, a_names)
    with prefixing_input_errors(f"{arguments.a} and {arguments.b}"):
        pairs = zip(a_names, b_names, strict=False)
        if a.dim == b.dim and any(ours != theirs and ours in b_names for ours, theirs in pairs):
            raise InputError(
                f"the columns {', '.join(a_names)} do not match {', '.join(b_names)}; "
                "give them the same names"
            )
        distance = w2(a, b, arguments.tolerance)
    say(f"{float(distance)!r} (between {distance.lower:.15g} and {distance.upper:.15g})\n")


def _read_cloud(path: str, order: list[str]) -> tuple[Any, list[str]]:
    """The cloud and its coordinates' names: as x, y, z or x1, x2, ..., or else in that order."""
    from rhoflow.core.messages import prefixing_input_errors
    from rhoflow.fields.tables import read_table
    from rhoflow.model.measures import Cloud

    table = read_table(path)
    names = [name.lower() for name in table.columns or []]
    weight = next((k for k, name in enumerate(names) if name in _WEIGHT_NAMES), None)
    columns = [k for k in range(table.values.shape[1]) if k != weight]
    dim = len(columns)
    for axes in (list("xyz"[:dim]), [f"x{axis + 1}" for axis in range(dim)], order):
        if len(set(axes)) == dim and (found := table.find_columns(axes)):
            columns = found
            break
    with prefixing_input_errors(path):
        cloud = Cloud(table.values[:, columns], None if weight is None else table.values[:, weight])
    return cloud, [names[k] for k in columns if names]
