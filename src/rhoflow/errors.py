"""The errors that rhoflow raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager

_FROM_CONDA = {"basix", "dolfinx", "h5py", "mpi4py", "petsc4py", "ufl"}


class InputError(ValueError):
    """Bad input, or a job that is refused. The message names the cause."""


class SolverError(RuntimeError):
    """A computation on valid input that could not be completed."""


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    """Turn a failed import of an optional dependency into one that says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "rhoflow").partition(".")[0]
        if module == "rhoflow":
            raise
        if module in _FROM_CONDA:
            command = 'micromamba install -c conda-forge fenics-dolfinx mpich "h5py=*=mpi_mpich*"'
        else:
            command = f"pip install {'pot' if module == 'ot' else module}"
        raise ModuleNotFoundError(
            f"this part of rhoflow needs {module}, which is not installed. Get it with "
            f"`{command}`, or use `./run` in rhoflow's checkout, which installs everything.",
            name=module,
        ) from None
