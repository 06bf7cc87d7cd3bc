"""Exact sums of float64 values: a superaccumulator of int64 limbs on one fixed grid.

Limb j counts units of 2^(LOWEST_BIT + 32 j). A value is cut into digits of 32 bits, so 2^31 of
them fit in a limb without a carry. Integer addition ignores order, and the grid depends on
nothing, so partial sums merge exactly and a row can be taken out again.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from gpukmeans.numerics.types import Array, HostArray

LIMB_BITS = 32
DIGIT_MASK = (1 << LIMB_BITS) - 1
# Puts boundaries at 2^-56, 2^-24 and 2^8: bytes then need one limb, and most float32 data two.
LOWEST_BIT = -1080
# Enough for any float64, with room to write three digits at the top.
ALL_LIMBS = 68
MAX_ROWS = 2**31 - 2**16  # also leaves kernels room to count a last tile in 32 bits
SUM_COLUMNS_STEP = 8  # kernels read and write whole vectors of sums
MIN_VALUES_TO_SPLIT = 2048  # `math.fsum` is faster on fewer, and gives the same bits
SUMMED_VALUES = 1 << 15  # at a time: they stay in the cache, and their digits add up exactly

# The layout of a float64
MAGNITUDE_BITS = (1 << 63) - 1
FRACTION_BITS = (1 << 52) - 1
INFINITY_BITS = 0x7FF << 52
UNIT_EXPONENT = 1075  # the stored exponent at which a significand's last bit is worth 1


def limb_span(smallest: float, largest: float, precision: int = 53) -> range:
    """Return the limbs that magnitudes in this range, of so many significant bits, can touch."""
    lowest_bit = max(math.frexp(smallest)[1] - precision, -1074) if smallest else -1074
    first, last = lowest_bit - LOWEST_BIT, math.frexp(largest)[1] - 1 - LOWEST_BIT
    return range(first // LIMB_BITS, last // LIMB_BITS + 1)


def sum_columns(n_features: int) -> int:
    """Return the columns of a cluster's sums: the rows' own, the weight, and padding."""
    return (n_features // SUM_COLUMNS_STEP + 1) * SUM_COLUMNS_STEP


def split(xp: Any, values: Array, span: range) -> Iterator[tuple[int, Array]]:
    """Yield each limb of the span with the values' signed digits in it, as whole floats."""
    for limb in reversed(span):
        position = LOWEST_BIT + LIMB_BITS * limb
        digits = xp.trunc(xp.ldexp(values, np.int32(-position)))
        yield limb, digits
        if limb != span.start:
            values = values - xp.ldexp(digits, np.int32(position))


def to_fraction(limbs: HostArray) -> Fraction:
    """Return the number in one set of limbs that starts at limb 0."""
    units = sum(limb << (LIMB_BITS * j) for j, limb in enumerate(limbs.tolist()) if limb)
    return Fraction(units, 1 << -LOWEST_BIT)


def exact_sum(values: HostArray) -> float:
    """Return the sum of finite float64 values on the host, rounded once."""
    if len(values) < MIN_VALUES_TO_SPLIT:
        return math.fsum(values.tolist())
    total = Fraction()
    for start in range(0, len(values), SUMMED_VALUES):
        rest = values[start : start + SUMMED_VALUES]
        while largest := max(float(rest.max()), -float(rest.min())):
            if largest > 2.0**900:  # the rounder would overflow
                total += sum(map(Fraction, rest[np.abs(rest) > 2.0**900].tolist()))
                rest = np.where(np.abs(rest) > 2.0**900, 0.0, rest)
                continue
            # Adding this rounds each value to its part in the top 32 bits, which add up exactly.
            rounder = math.ldexp(1.5, math.frexp(largest)[1] + 52 - LIMB_BITS)
            top = rest + rounder
            top -= rounder
            total += Fraction(float(top.sum()))
            rest = np.subtract(rest, top, out=top)
    return float(total)


def to_float(xp: Any, limbs: Array, first_limb: int) -> Array:
    """Round sums held as [k, limbs, columns] once, to the nearest float64."""
    n_limbs = limbs.shape[1]
    carry = zero = xp.zeros_like(limbs[:, 0])
    for j in range(n_limbs):
        carry = (carry + limbs[:, j]) >> LIMB_BITS
    sign = xp.where(carry < 0, -1, 1)

    # Of the magnitude keep the leading digit, the two below it, and whether anything is left.
    carry = last = before_last = rest = top = middle = low = sticky = top_limb = zero
    for j in range(n_limbs + 1):
        if j < n_limbs:
            carry = carry + sign * limbs[:, j]
        digit, carry = carry & DIGIT_MASK, carry >> LIMB_BITS
        leads = digit != 0
        top, middle = xp.where(leads, digit, top), xp.where(leads, last, middle)
        low, sticky = xp.where(leads, before_last, low), xp.where(leads, rest, sticky)
        top_limb = xp.where(leads, j, top_limb)
        last, before_last, rest = digit, last, rest | before_last

    # Regroup the 96 bits as two exact floats, so that their addition is the only rounding.
    head = top * 2.0**64 + (middle >> 16) * 2.0**48
    tail = ((middle & 0xFFFF) << LIMB_BITS | low) + (sticky != 0) * 0.5
    position = LOWEST_BIT + LIMB_BITS * (first_limb + top_limb - 2)
    return xp.ldexp(sign * (head + tail), position.astype(np.int32))
