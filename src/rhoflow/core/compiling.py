"""How the inner loops are compiled: every option given to numba is here.

Numba's cache watches only a cached function's own file. So `./run` drops every cache when any file
of compiled functions changes.
"""

from collections.abc import Callable
from typing import Any

from numba import njit


def _cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Where numba can write no cache, as in a read-only install, each process compiles anew."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            return njit(**options)(function)

    return decorate


# No reassociation: two ranks must compute the flux on a shared edge to the same bit.
compiled = _cached(error_model="numpy", fastmath={"contract", "nsz"})
# For helpers with array arguments, whose calls would cost more than their work.
inlined = njit(inline="always", error_model="numpy", fastmath={"contract", "nsz"})
# For loops in which a test and a later subtraction must round alike.
compiled_exactly = _cached(error_model="numpy")
# For long sums, which vectorise only if their terms may be added in any order.
compiled_sums = _cached(fastmath={"reassoc", "contract"})

# A kernel allocates nothing: its caller supplies every array. So it needs no reference counts,
# which cost more than the arithmetic of its small helpers. Python cannot call those helpers.
_KERNEL = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
kernel = _cached(**_KERNEL)
kernel_helper = njit(no_cpython_wrapper=True, **_KERNEL)
kernel_inlined = njit(no_cpython_wrapper=True, forceinline=True, **_KERNEL)
# For the middle of a long chain of calls, since each compiled link optimises all below it again.
kernel_merged = njit(inline="always", **_KERNEL)

# For kernels that never meet a NaN.
_NO_NAN = _KERNEL | {"fastmath": {"contract", "nnan", "nsz"}}
kernel_no_nan = _cached(**_NO_NAN)
kernel_no_nan_inlined = njit(no_cpython_wrapper=True, forceinline=True, **_NO_NAN)
