"""The pieces of a canonical distance, and conversions that keep float32 subnormals everywhere.

Each operation is an array call of its own, so none can be fused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.numerics.powers import SMALLEST_NORMAL, fractional_power
from gpukmeans.numerics.types import Array

CANONICAL_LANES = 8
SHORTEST = 2.0**-480  # below this length squares lose digits, and a vector has no direction
_FLOAT32_NORMAL = 2.0**-126
_FLOAT32_STEP = 2.0**-149


def power(xp: Any, x: Array, p: float) -> Array:
    """Return x ** p for x >= 0 and p > 0: the fraction of p first, then by repeated squaring."""
    whole, fraction = int(p), p % 1
    result = None
    if fraction == 0.5:
        result = xp.sqrt(x)
    elif fraction:
        result = fractional_power(xp.maximum(x, SMALLEST_NORMAL), fraction, _bits_of, _float_of)
        result = xp.where(x == 0, 0.0, result)
    while whole:
        if whole & 1:
            result = x if result is None else result * x
        whole >>= 1
        x = x * x if whole else x
    return result


def from_cosines(xp: Any, cosines: Array) -> Array:
    return xp.clip(1.0 - cosines, 0.0, 2.0)


def as_divisors(xp: Any, squares: Array) -> Array:
    """Return lengths from their squares, or infinity where there is no direction."""
    lengths = xp.sqrt(squares)
    return xp.where(lengths < SHORTEST, np.inf, lengths)


def divisors(xp: Any, columns: Array) -> Array:
    return as_divisors(xp, lane_sum(lambda a, b: a * b, columns, columns))


def squared_difference(a: Array, b: Array) -> Array:
    difference = a - b
    difference *= difference
    return difference


def lane_sum(term: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Add the term of column j to lane j mod 8, in order, and fold the lanes."""
    lanes = term(a[:CANONICAL_LANES], b[:CANONICAL_LANES])
    for start in range(CANONICAL_LANES, len(a), CANONICAL_LANES):
        terms = term(a[start : start + CANONICAL_LANES], b[start : start + CANONICAL_LANES])
        lanes[: len(terms)] += terms
    return fold(lanes)


def fold(lanes: Array) -> Array:
    """Add neighboring lanes in pairs until one is left."""
    while len(lanes) > 1:
        even, odd = lanes[0::2], lanes[1::2]
        even[: len(odd)] += odd
        lanes = even
    return lanes[0]


def _bits_of(floats: Array) -> Array:
    return floats.view(np.int64)


def _float_of(bits: Array) -> Array:
    return bits.view(np.float64)


def output_dtype(matrix: Array) -> np.dtype[Any]:
    """As in scikit-learn, float32 stays float32 and everything else gives float64."""
    return np.dtype(np.float32 if matrix.dtype == np.float32 else np.float64)


def widen(xp: Any, values: Array) -> Array:
    """Return a float64 copy in C order."""
    if values.itemsize == 2 and values.dtype.name == "bfloat16":  # the name is slow to get
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    wide = values.astype(np.float64, order="C")
    if xp is np or values.dtype != np.float32:
        return wide
    # CuPy's kernels read float32 subnormals as zero, so these are rebuilt from their bits.
    bits = values.view(np.int32)
    subnormal = xp.copysign((bits & 0x7FFFFF) * _FLOAT32_STEP, wide)
    return xp.ascontiguousarray(xp.where(xp.abs(wide) < _FLOAT32_NORMAL, subnormal, wide))


def narrow(xp: Any, wide: Array, dtype: np.dtype[Any]) -> Array:
    """Round float64 to float32, or leave it as it is."""
    if dtype == np.float64:
        return wide
    with np.errstate(over="ignore"):
        rounded = wide.astype(np.float32)
    if xp is np:
        return rounded
    magnitude = xp.minimum(xp.abs(wide), _FLOAT32_NORMAL)
    bits = rounded.view(np.uint32)
    subnormal = xp.rint(magnitude / _FLOAT32_STEP).astype(np.uint32) | (bits >> 31 << 31)
    return xp.where(magnitude < _FLOAT32_NORMAL, subnormal, bits).view(np.float32)
