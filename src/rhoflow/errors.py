"""The errors that rhoflow raises on purpose."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_FROM_CONDA = {"basix", "dolfinx", "h5py", "mpi4py", "petsc4py", "slepc4py", "ufl"}


class InputError(ValueError):
    """Bad input, or a job that is refused. The message names the cause.

    It is a `ValueError`. Under MPI, it is raised on every rank.

    Examples
    --------
    >>> try:
    ...     rf.load("nowhere")
    ... except rf.InputError as error:
    ...     print(error)
    nowhere holds no results: there is no such folder
    """


class SolverError(RuntimeError):
    """A computation on valid input that could not be completed. The message says why.

    It is a `RuntimeError`. Its subclasses `BlowUp` and `ToleranceNotMet` carry the results so far.

    Examples
    --------
    >>> issubclass(rf.BlowUp, rf.SolverError)
    True
    """


def describe(error: BaseException) -> str:
    """The cause in words, as the command and a run's status give it."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    """Turn a failed import of an optional dependency into one that says how to get them all."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "rhoflow").partition(".")[0]
        if module == "rhoflow":
            raise
        pip = f'`{shlex.quote(sys.executable)} -m pip install "rhoflow[full]"`'
        conda = '`micromamba install -c conda-forge fenics-dolfinx mpich "h5py=*=mpi_mpich*"`'
        if module in _FROM_CONDA:
            remedy = f"{conda} and then {pip}"
        else:
            remedy = f"{pip}, which is all that W2 needs. The solvers also need {conda}"
        raise ModuleNotFoundError(
            f"this part of rhoflow needs {module}, which is not installed. Get it with {remedy}. "
            "Or use `./run` in rhoflow's checkout, which installs everything.",
            name=module,
        ) from None
