"""Elementary functions with no calls or branches, so that loops over them vectorise."""

import math

import numpy as np

from rhoflow.core.compiling import kernel_inlined

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the lowest bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_LOG_2 = 0.6931471803691238, 1.9082149292705877e-10  # the first times a whole number is exact
_PI = 3.1415926218032837, 3.178650954705639e-08
_EXPM1 = tuple(1 / math.factorial(k) for k in reversed(range(1, 14)))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))


@kernel_inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    value = coefficients[0]
    for k in range(1, len(coefficients)):
        value = value * x + coefficients[k]
    return value


@kernel_inlined
def _whole(rounded: float) -> int:
    return int(np.float64(rounded).view(np.int64) - _ROUNDER_BITS)


@kernel_inlined
def _power_of_two(exponent: int) -> float:
    return np.int64((exponent + 1023) << 52).view(np.float64)


@kernel_inlined
def _split_exp(x: float) -> tuple[int, float]:
    """k and p with exp(x) = 2^k (1 + p)."""
    rounded = x * (1 / math.log(2.0)) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2[0] - (rounded - _ROUNDER) * _LOG_2[1]
    return _whole(rounded), rest * _polynomial(_EXPM1, rest)


@kernel_inlined
def exp(x: float) -> float:
    k, p = _split_exp(710.0 if x > 710.0 else -708.0 if x < -708.0 else x)
    value = (1 + p) * _power_of_two(k >> 1) * _power_of_two(k - (k >> 1))
    return 0.0 if x < -708.0 else value  # arithmetic on subnormal numbers is very slow


@kernel_inlined
def tanh(x: float) -> float:
    k, p = _split_exp(2 * (20.0 if abs(x) > 20.0 else abs(x)))
    rise = _power_of_two(k) * p + (_power_of_two(k) - 1)
    return math.copysign(rise / (rise + 2), x)


@kernel_inlined
def sine(x: float, half_turns: float) -> float:
    """sin(x + π half_turns), for 0 or 0.5 of them."""
    rounded = x * (1 / math.pi) + half_turns + _ROUNDER
    turns = rounded - _ROUNDER - half_turns
    rest = x - turns * _PI[0] - turns * _PI[1]
    value = rest * _polynomial(_SINE, rest * rest)
    return -value if _whole(rounded) & 1 else value
