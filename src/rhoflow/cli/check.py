"""check a case and estimate its size, without solving it"""

from argparse import Namespace

from rhoflow.cli.ranks import say
from rhoflow.cli.run import add_case_arguments

add_arguments = add_case_arguments


def execute(arguments: Namespace) -> None:
    from rhoflow.case.job import PreparedCase
    from rhoflow.case.schema import home_of, read_tables
    from rhoflow.case.size import describe_size
    from rhoflow.case.systems import SystemCase
    from rhoflow.core.parallel import WORLD, together

    job: PreparedCase | SystemCase
    with together(WORLD):
        tables, home = read_tables(arguments.case, arguments.settings), home_of(arguments.case)
    if "species" in tables:
        with together(WORLD):
            job = SystemCase(tables, home, WORLD, arguments.trust)
    else:
        job = PreparedCase(tables, (), WORLD, arguments.trust, home=home)
    lines = describe_size(job)
    say("\n".join([f"{arguments.case} is a valid case.", *lines, ""]))
