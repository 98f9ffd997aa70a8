"""Options for PETSc's linear solvers: setting them, and refusing those that it would pass over."""

from typing import Any

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from rhoflow.errors import InputError

PREFIX = "rhoflow_"
_TRIAL_SIDE = 48  # of a square grid with enough nodes for multigrid to make several levels
_MULTIGRID = {
    "coarsen_type": "HMIS",
    "interp_type": "ext+i",
    "P_max": 4,
    "no_CF": True,
    "relax_type_down": "l1-Gauss-Seidel",
    "relax_type_up": "backward-l1-Gauss-Seidel",
}


class ConfiguredSolver:
    """Collective. Nested solvers read their options late, so these stay set until `close`."""

    def __init__(
        self, comm: MPI.Intracomm, dim: int, options: dict[str, Any], degree: int = 1
    ) -> None:
        self._database, self.krylov = PETSc.Options(PREFIX), PETSc.KSP().create(comm)
        chooses = any("pc_" in key for key in [*options, *self._database.getAll()])
        defaults = _defaults(comm, dim, 1 if chooses else degree)
        if "ksp_type" in options or self._database.hasName("ksp_type"):
            del defaults["ksp_pc_side"]  # which not every method has
        # Options from the command line or PETSC_OPTIONS outrank the defaults.
        self._added = {k: v for k, v in defaults.items() if not self._database.hasName(k)} | options
        for key, value in self._added.items():
            self._database[key] = value
        self.krylov.setOptionsPrefix(PREFIX)

    def was_used(self, key: str) -> bool:
        return bool(self._database.used(PREFIX + key))

    def close(self) -> None:
        self.krylov.destroy()
        for key in self._added:
            self._database.delValue(key)
        self._added = {}


def _defaults(comm: MPI.Intracomm, dim: int, degree: int) -> dict[str, Any]:
    defaults = {"ksp_type": "gmres", "ksp_pc_side": "right", "ksp_rtol": 1e-8, "ksp_max_it": 100}
    if degree > 1:  # whose two-point matrix is only about the right one
        defaults["ksp_gmres_restart"] = 100
    if dim == 3 or (dim == 2 and degree == 1):  # at high order, thin cells and drift defeat it
        multigrid = _MULTIGRID | {"agg_nl": int(dim == 3)}
        return (
            defaults
            | {"pc_type": "hypre"}
            | {f"pc_hypre_boomeramg_{k}": v for k, v in multigrid.items()}
        )
    if comm.size > 1:
        return defaults | {"pc_type": "lu", "pc_factor_mat_solver_type": "mumps"}
    return defaults | {"pc_type": "lu", "pc_factor_mat_ordering_type": "amd" if dim == 2 else "rcm"}


def checked_options(options: Any, comm: MPI.Intracomm, dim: int) -> dict[str, Any]:
    """Collective. They are tried on a small system, since a run may reach its first implicit step
    late, or never."""
    if options is None or options == {}:
        return {}
    if not isinstance(options, dict) or not all(isinstance(key, str) for key in options):
        raise InputError(f"petsc_options must be a dict of names and values, not {options!r}")
    options = {key.strip().lstrip("-"): value for key, value in options.items()}
    matrix, solver = _trial_matrix(comm), ConfiguredSolver(comm, dim, options)
    right, unknown = matrix.createVecs()
    right.set(1)
    try:
        solver.krylov.setOperators(matrix)
        solver.krylov.setFromOptions()
        solver.krylov.solve(right, unknown)
        unused = [key for key in options if not comm.allreduce(solver.was_used(key))]
    except PETSc.Error as error:
        reason = str(error).strip().splitlines()[-1].partition("] ")[2] or str(error)
        raise InputError(f"PETSc cannot work with petsc_options {options}: {reason}") from None
    finally:
        solver.close()
        for held in (matrix, right, unknown):
            held.destroy()
    if unused:
        raise InputError(
            f"PETSc did not use {', '.join(unused)} of petsc_options: check the spelling, and that "
            "it belongs to the chosen ksp_type and pc_type"
        )
    return options


def _trial_matrix(comm: MPI.Intracomm) -> Any:
    matrix = PETSc.Mat().createAIJ((_TRIAL_SIDE**2,) * 2, nnz=(5, 5), comm=comm)
    rows = np.arange(*matrix.getOwnershipRange(), dtype=PETSc.IntType)[:, None]
    columns = rows + np.array([-_TRIAL_SIDE, -1, 0, 1, _TRIAL_SIDE], PETSc.IntType)
    columns[columns >= _TRIAL_SIDE**2] = -1  # PETSc skips negative columns
    matrix.setValuesRCV(rows, columns, np.tile([-1, -1, 4.1, -1, -1], (len(rows), 1)))
    matrix.assemble()
    return matrix
