"""The canonical distance, and conversions that keep float32 subnormals on every device."""

from typing import Any

import numpy as np

from gpukmeans.backends.protocol import Array

CANONICAL_LANES = 8
_FLOAT32_NORMAL = 2.0**-126
_FLOAT32_STEP = 2.0**-149


def canonical_distance(a: Array, b: Array) -> Array:
    """Return squared distances along the first axis, which is the one of the columns.

    Column j is added to lane j mod 8, in order. Neighboring lanes are then folded in pairs.
    Each operation is an array call of its own, so none can be fused.
    """
    lanes = a[:CANONICAL_LANES] - b[:CANONICAL_LANES]
    lanes *= lanes
    for start in range(CANONICAL_LANES, len(a), CANONICAL_LANES):
        squares = a[start : start + CANONICAL_LANES] - b[start : start + CANONICAL_LANES]
        squares *= squares
        lanes[: len(squares)] += squares
    while len(lanes) > 1:
        even, odd = lanes[0::2], lanes[1::2]
        even[: len(odd)] += odd
        lanes = even
    return lanes[0]


def output_dtype(matrix: Array) -> np.dtype[Any]:
    """As in scikit-learn, float32 stays float32 and everything else gives float64."""
    return np.dtype(np.float32 if matrix.dtype == np.float32 else np.float64)


def widen(xp: Any, values: Array) -> Array:
    """Return a float64 copy in C order."""
    if values.dtype.name == "bfloat16":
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
