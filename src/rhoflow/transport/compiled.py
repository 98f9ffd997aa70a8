"""How this package's inner loops are compiled."""

from numba import njit

# Callers supply every array, so reference counting can go: it would double the time of the
# small geometric routines, and their compilation too.
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "fastmath": {"contract", "nnan", "nsz"},
}

kernel = njit(cache=True, **_OPTIONS)
inlined = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)  # for use within kernels
