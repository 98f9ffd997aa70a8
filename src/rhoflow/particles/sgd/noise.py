"""Random numbers for compiled code, eight at a time.

NumPy's generators give one number a call, which would be most of a noisy SGD step. These are
SplitMix64 and the Box–Muller transform, in loops with no calls or branches, so they vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoflow.core.checks import Array, Indices
from rhoflow.core.compiling import kernel_helper, kernel_inlined
from rhoflow.core.lanes import WIDTH, Lanes, empty_rows, load

_ROWS = 128
_SIZE = _ROWS * WIDTH
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(9)))
_ARTANH = tuple(1 / (2 * k + 1) for k in reversed(range(10)))
_ROOT_OF_HALF_BITS = int(np.sqrt(0.5).view(np.int64))


class Noise(NamedTuple):
    counter: NDArray[np.uint64]
    unused: Indices  # rows left of normals, and of uniforms
    normals: Array
    uniforms: Array


def make_noise(generator: np.random.Generator) -> Noise:
    counter = generator.integers(2**64, size=1, dtype=np.uint64)
    return Noise(
        counter, np.zeros(2, np.int64), empty_rows(_ROWS).ravel(), empty_rows(_ROWS).ravel()
    )


@kernel_inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    value = 0.0
    for k in range(len(coefficients)):
        value = value * x + coefficients[k]
    return value


@kernel_inlined
def _logarithm(x: float) -> float:
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_OF_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return exponent * math.log(2.0) + 2 * ratio * _polynomial(_ARTANH, ratio * ratio)


@kernel_helper
def _fill_uniform(counter: NDArray[np.uint64], values: Array) -> None:
    """Strictly between 0 and 1."""
    first = counter[0]
    for i in range(_SIZE):
        bits = (first + np.uint64(i)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits = (bits ^ (bits >> np.uint64(31))) >> np.uint64(12)
        values[i] = np.uint64(bits | np.uint64(0x3FF << 52)).view(np.float64) - (1 - 2.0**-53)
    counter[0] = first + np.uint64(_SIZE)


@kernel_helper
def _fill_normal(counter: NDArray[np.uint64], values: Array) -> None:
    _fill_uniform(counter, values)
    for i in range(_SIZE // 2):
        radius = math.sqrt(-2 * _logarithm(values[i]))
        quarter = (values[i + _SIZE // 2] - 0.5) * (math.pi / 2)  # of the angle; doubled twice
        sine = quarter * _polynomial(_SINE, quarter * quarter)
        cosine = _polynomial(_COSINE, quarter * quarter)
        sine, cosine = 2 * sine * cosine, 1 - 2 * sine * sine
        values[i] = radius * 2 * sine * cosine
        values[i + _SIZE // 2] = radius * (1 - 2 * sine * sine)


@kernel_inlined
def normal(noise: Noise) -> Lanes:
    if noise.unused[0] == 0:
        _fill_normal(noise.counter, noise.normals)
        noise.unused[0] = _ROWS
    noise.unused[0] -= 1
    return load(noise.normals, noise.unused[0])


@kernel_inlined
def uniform(noise: Noise) -> Lanes:
    if noise.unused[1] == 0:
        _fill_uniform(noise.counter, noise.uniforms)
        noise.unused[1] = _ROWS
    noise.unused[1] -= 1
    return load(noise.uniforms, noise.unused[1])
