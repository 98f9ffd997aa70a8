"""check a case and estimate its size, without solving it"""

from argparse import Namespace

from rhoflow.cli.ranks import say
from rhoflow.cli.run import add_case_arguments

add_arguments = add_case_arguments


def execute(arguments: Namespace) -> None:
    from rhoflow.case.job import PreparedCase
    from rhoflow.case.size import describe_size
    from rhoflow.core.parallel import WORLD

    lines = describe_size(PreparedCase(arguments.case, arguments.settings, WORLD, arguments.trust))
    say("\n".join([f"{arguments.case} is a valid case.", *lines, ""]))
