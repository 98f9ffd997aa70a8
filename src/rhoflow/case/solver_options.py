"""The PETSc options that a case may set.

A case is data. Other options can write files or load code, and only a Python caller may set those.
"""

import re
from collections.abc import Mapping
from typing import Any

from rhoflow.errors import InputError

_NESTING = "(sub_|redundant_|mg_coarse_|mg_levels_([0-9]+_)?)*"
_TUNING = re.compile(
    _NESTING + "(ksp_(type|rtol|atol|divtol|max_it|min_it|pc_side|norm_type|richardson_scale)"
    "|ksp_(gmres_(restart|modifiedgramschmidt|cgs_refinement_type)|bcgsl_ell|lgmres_augment)"
    "|pc_(type|jacobi_type|bjacobi_blocks|asm_(type|blocks|overlap)|sor_(omega|its|symmetric))"
    "|pc_factor_(levels|fill|zeropivot|shift_type|shift_amount|mat_(solver|ordering)_type)"
    "|pc_gamg_(type|threshold|agg_nsmooths|aggressive_coarsening|coarse_eq_limit|process_eq_limit)"
    "|pc_mg_(type|levels|cycle_type)|mat_mumps_icntl_(7|14|23)"
    "|pc_hypre_(type|boomeramg_(?!print)[A-Za-z_]+))"
)
# These print on the screen, if they are given no file's name.
_PRINTING = re.compile(_NESTING + "ksp_(view|monitor|monitor_true_residual|converged_reason)")
_WORD = re.compile(r"[A-Za-z0-9_+/.-]*")


def solver_options(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(
        isinstance(each, str | int | float) for each in value.values()
    ):
        raise InputError(f'{name} must be a table such as {{ ksp_type = "gmres" }}, not {value!r}')
    for key, each in value.items():
        option = str(key).strip().lstrip("-")
        if _PRINTING.fullmatch(option):
            if each not in (True, ""):
                raise InputError(
                    f"{name}.{key} may only be true: a case writes no files of its own"
                )
        elif not _TUNING.fullmatch(option):
            raise InputError(
                f"{name}.{key} is not one of the options for tuning a solver that a case may set; "
                "check its spelling, or pass it in PETSC_OPTIONS with the prefix -rhoflow_"
            )
        elif not _WORD.fullmatch(str(each)):
            raise InputError(f"{name}.{key} must be a number or one word, not {each!r}")
    return {
        key: "" if _PRINTING.fullmatch(key.strip().lstrip("-")) else each
        for key, each in value.items()
    }
