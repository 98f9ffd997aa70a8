"""Cases that ask for a steady state or for branches of them, and storing what they give."""

import re
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from rhoflow.case.schema import Case, flattened, with_values
from rhoflow.core.parallel import together
from rhoflow.core.signals import stop_at_once
from rhoflow.errors import InputError, SolverError
from rhoflow.fem.failures import ToleranceNotMet
from rhoflow.fields.field import is_table_path
from rhoflow.fields.formula_words import CONSTANTS, FUNCTIONS
from rhoflow.model.diagram import Diagram
from rhoflow.storage.checkpoints import DiskJournal
from rhoflow.storage.steady import write_diagram, write_spectrum

_VARYING = re.compile(r"(species\.\w+\.)?(energy|flow)\.|network\.|couplings\.")
_TAKEN = re.compile(r"[xyz]p?|[rt]|rho|[wx][0-9]+")  # by the variables of formulas


def case_at(case: Case, value: float) -> Case:
    """With the parameter of its [branch] set: a key that holds a number, or a name in formulas."""
    value = float(value)
    name = case["branch"]["parameter"]
    values = {key: each for key, each in flattened(case).items() if _VARYING.match(key)}
    numbers = [key for key, each in values.items() if type(each) in (int, float)]
    if name in numbers:
        return with_values(case, {name: value})
    if _TAKEN.fullmatch(name) or name in FUNCTIONS or name in CONSTANTS:
        raise InputError(f"branch.parameter cannot be {name}, which has a meaning in formulas")
    word = re.compile(rf"(?<![\w.]){re.escape(name)}(?!\w)")
    formulas = {
        key: word.sub(f"({value!r})", each)
        for key, each in values.items()
        if isinstance(each, str) and not is_table_path(each) and word.search(each)
    }
    if not (formulas and name.isidentifier()):
        keys = "".join(f", or {key}" for key in numbers)
        raise InputError(f"branch.parameter must be a name in a formula{keys}; not {name[:60]!r}")
    return with_values(case, formulas)


def compute(
    case: Case, problem: Any, start: Any, mass: Any, comm: MPI.Intracomm,
    problem_at: Callable[[float], Any],
) -> tuple[Any, SolverError | None]:  # fmt: skip
    """Collective: the steady state or the diagram, and any failure to meet the tolerance."""
    from rhoflow.fem.steady.branches import branch
    from rhoflow.fem.steady.state import steady_state

    shared: dict[str, Any] = {
        "h": case["domain"].get("h"),
        "mass": mass,
        "comm": comm,
    }
    shared |= {key: value for key, value in case["solver"].items() if key != "method"}
    stop_at_once()
    try:
        if "steady" in case:
            return steady_state(problem, start, **case["steady"], **shared), None
        options = dict(case["branch"])
        name = re.sub(r"^(energy|network|flow)\.", "", options.pop("parameter"))
        return branch(problem_at, start, name=name, **options, **shared), None
    except ToleranceNotMet as error:
        return error.solution, error


def store(result: Any, journal: DiskJournal, comm: MPI.Intracomm) -> None:
    """Collective. A steady state's density comes last, since that makes it a result."""
    if isinstance(result, Diagram):
        with together(comm):
            if comm.rank == 0:
                write_diagram(journal.writer, journal.directory, result)
        return
    modes = [result.mode(index) for index in range(len(result.rates))]
    with together(comm):
        if comm.rank == 0:
            write_spectrum(journal.writer, journal.directory, result.spectrum, modes)
    journal.densities.write(result)
