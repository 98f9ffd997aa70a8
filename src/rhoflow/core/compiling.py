"""How the inner loops are compiled."""

from numba import njit

# No reassociation: two ranks must compute the flux on a shared edge to the same bit.
compiled = njit(cache=True, error_model="numpy", fastmath={"contract", "nsz"})
# For helpers with array arguments, whose calls would cost more than their work.
inlined = njit(inline="always", error_model="numpy", fastmath={"contract", "nsz"})
# For loops in which a test and a later subtraction must round alike.
compiled_exactly = njit(cache=True, error_model="numpy")
