"""Weights as integers, which add up exactly in any order.

A draw is an inverse CDF over them in row order, so it falls on the same row on every device.
Nothing here waits for a device.
"""

from typing import Any

import numpy as np

from gpukmeans.numerics.types import Array

TOTAL_BITS = 62
MIN_TOTAL = 1 << 44  # below it, k-means++ chooses a finer scale


def scale_for(xp: Any, largest: Array, n_rows: int, bits: int = TOTAL_BITS) -> Array:
    """Return a power of two that keeps the sum of so many weights below 2^bits."""
    exponent = bits - n_rows.bit_length() - xp.frexp(largest)[1]
    return xp.ldexp(1.0, xp.minimum(exponent, 1023).astype(np.int32))


def quantize(weights: Array, scale: Array) -> Array:
    return (weights * scale).astype(np.int64)


def below(xp: Any, total: Array, uniforms: Array) -> Array:
    """Turn numbers from [0, 1) into integers from 0 to total - 1."""
    return xp.minimum((uniforms * total).astype(np.int64), total - 1)


def inverse_cdf(xp: Any, ends: Array, uniforms: Array) -> Array:
    """Return the row that each number draws, given cumulative weights; row 0 if all are zero."""
    return xp.searchsorted(ends, below(xp, ends[-1], uniforms), side="right")
