"""Exact sums in the fixed point of `limbs.py`: the range they need, adding, and rounding.

Sums are int64 [clusters, limbs, columns], with the weight as one more column. Only rows that
changed their cluster are read, since integer sums let a row be subtracted again exactly.
"""

import numpy as np

from gpukmeans.backends.cpu.assign.queues import STEP, append
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.scheduling import next_range
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.backends.cpu.ops.distance import divisor
from gpukmeans.backends.cpu.read.reader import WIDTH, Reader, read, read_range
from gpukmeans.numerics.limbs import (
    DIGIT_MASK,
    FRACTION_BITS,
    INFINITY_BITS,
    LIMB_BITS,
    LOWEST_BIT,
    MAGNITUDE_BITS,
    UNIT_EXPONENT,
)
from gpukmeans.numerics.types import HostArray

SCAN_ROWS, SCAN_LANES = 4096, 32
SCAN_ROOM = SCAN_ROWS + STEP


@kernel
def magnitude_range(reader: Reader, start: int, stop: int) -> tuple[int, int]:
    """Return the bits of the largest magnitude and of the smallest other than zero."""
    largest, smallest = simd.splat(0, WIDTH), simd.splat(INFINITY_BITS - 1, WIDTH)
    for first in range(start, stop, len(reader.ids)):
        for i in range(read_range(reader, first, stop)):
            for j in range(0, reader.n_padded, WIDTH):
                bits = simd.reinterpret(simd.load(reader.values, (i, j), WIDTH), np.int64)
                largest = simd.maximum(largest, bits & MAGNITUDE_BITS)
                smallest = simd.minimum(smallest, (bits - 1) & MAGNITUDE_BITS)  # zero wraps around
    return simd.greatest(largest), simd.least(smallest) + 1


@kernel
def move_rows(
    reader: Reader,
    schedule: HostArray,
    weights: HostArray,  # empty if there are none
    old: HostArray,  # INOUT if the range has all clusters
    new: HostArray,
    clusters: tuple[int, int],  # only this range of clusters is written
    first_limb: int,
    limbs: HostArray,  # INOUT
) -> int:
    """Move rows from their old clusters to their new. Return how many entered the range."""
    (low, high), n_entered = clusters, 0
    changed, (start, stop) = simd.scratch(np.uint32, SCAN_ROOM), next_range(schedule)
    while start < stop:
        end = min(start + SCAN_ROWS, stop)
        n_changed = n_wanted = _list_changed(old, new, start, end, changed)
        if len(weights) or high - low < len(limbs):
            n_wanted = 0
            for at in range(n_changed):
                row = changed[n_wanted] = changed[at]
                counts = len(weights) == 0 or weights[row] > 0
                enters = counts & (low <= new[row]) & (new[row] < high)
                n_wanted += enters | (counts & (low <= old[row]) & (old[row] < high))
                n_entered += enters
        else:
            n_entered += n_changed
        for at in range(0, n_wanted, len(reader.ids)):
            count = min(len(reader.ids), n_wanted - at)
            for i in range(count):
                reader.ids[i] = changed[at + i]
            ahead = changed, at + count, n_wanted - 1
            _move_batch(reader, count, ahead, weights, old, new, clusters, first_limb, limbs)
        if n_changed and high - low == len(limbs):
            for at in range(start, end):
                old[np.uint32(at)] = new[np.uint32(at)]
        start, stop = (end, stop) if end < stop else next_range(schedule)
    return n_entered


@inline
def _list_changed(old: HostArray, new: HostArray, start: int, stop: int, rows: HostArray) -> int:
    whole, count = stop - (stop - start) % SCAN_LANES, 0
    for first in range(start, whole, SCAN_LANES):
        differs = simd.load(old, first, SCAN_LANES) != simd.load(new, first, SCAN_LANES)
        count = append(rows, count, first, simd.bits(differs), SCAN_LANES)
    for row in range(whole, stop):
        rows[count] = row
        count += old[row] != new[row]
    return count


@inline
def _move_batch(
    reader: Reader,
    count: int,
    ahead: tuple[HostArray, int, int],  # rows to prefetch, with their first and last index
    weights: HostArray,
    old: HostArray,
    new: HostArray,
    clusters: tuple[int, int],
    first_limb: int,
    limbs: HostArray,
) -> None:
    read(reader, count)
    low, high = clusters
    for i in range(count):
        reader.values[i, reader.n_features] = 1.0  # the weight is summed as one more column
    for limb in range(limbs.shape[1] - 1, -1, -1):
        # Adding `rounder` leaves the nearest multiple of the limb's unit in the lowest bits.
        position = LOWEST_BIT + LIMB_BITS * (first_limb + limb)
        finest = max(position, 1 - UNIT_EXPONENT)
        rounder_bits = simd.splat((finest + UNIT_EXPONENT) << 52 | 1 << 51, WIDTH)
        rounder, left = simd.reinterpret(rounder_bits, np.float64), simd.splat(0, WIDTH)
        for i in range(count):
            row = np.uint32(reader.ids[i])
            weight = weights[row] if len(weights) and limb == limbs.shape[1] - 1 else 1.0
            source, target = np.int64(old[row]), np.int64(new[row])
            following = reader.address + ahead[0][min(ahead[1] + i, ahead[2])] * reader.row_stride
            for j in range(0, limbs.shape[2], WIDTH):
                simd.prefetch(following + min(j, reader.n_features - 1) * reader.column_stride)
                term = simd.load(reader.values, (i, j), WIDTH) * weight
                rounded = term + rounder
                rest = term - (rounded - rounder)
                simd.store(reader.values, (i, j), rest)
                left = left | simd.reinterpret(rest, np.int64)
                digit = (simd.reinterpret(rounded, np.int64) - rounder_bits) << (finest - position)
                if low <= target < high:
                    index = (target, limb, j)
                    simd.store(limbs, index, simd.load(limbs, index, WIDTH) + digit)
                if low <= source < high:
                    index = (source, limb, j)
                    simd.store(limbs, index, simd.load(limbs, index, WIDTH) - digit)
        if not simd.bits((left & MAGNITUDE_BITS) != 0):  # nothing is left for the lower limbs
            break


@kernel
def add_up(values: HostArray, weights: HostArray, start: int, stop: int, limbs: HostArray) -> None:
    """Add weight · value, never negative, to a full set of limbs."""
    for row in range(start, stop):
        limb, digits = digits_of(values[row] * weights[row] if len(weights) else values[row])
        for index in range(len(digits)):
            limbs[limb + index] += digits[index]


@inline
def digits_of(term: float) -> tuple[int, tuple[int, int, int]]:
    """Return a limb, and the digits of the term's magnitude from there up."""
    bits = np.float64(term).view(np.int64) & MAGNITUDE_BITS
    exponent = bits >> 52
    significand = (bits & FRACTION_BITS) | (np.int64(exponent > 0) << 52)
    position = simd.maximum(exponent, 1) - (UNIT_EXPONENT + LOWEST_BIT)
    limb, shift = position >> 5, position & (LIMB_BITS - 1)
    above = significand >> (LIMB_BITS - shift)
    return limb, ((significand << shift) & DIGIT_MASK, above & DIGIT_MASK, above >> LIMB_BITS)


@kernel
def take_means(
    limbs: HostArray,
    first_limb: int,
    start: int,
    stop: int,
    n_features: int,
    as_float32: bool,
    as_directions: bool,
    old: HostArray,  # padded
    new: HostArray,  # OUT, padded
    shifts: HostArray,  # OUT: the canonical distance from old to new
) -> int:
    """Divide each cluster's sums by its weight, and return the number of empty clusters."""
    totals = simd.scratch(np.float64, WIDTH)
    n_empty = 0
    for cluster in range(start, stop):
        weight = 0.0
        # The first iteration rounds the weight, so that `_to_float` is inlined only once.
        for j in range(-WIDTH, n_features, WIDTH):
            column = n_features & -WIDTH if j < 0 else j
            simd.store(totals, 0, _to_float(limbs, cluster, column, first_limb))
            if j < 0:
                weight = totals[n_features - column]
                continue
            if j + WIDTH > n_features:
                totals[n_features - j] = 0.0
            simd.store(new, (cluster, j), simd.load(totals, 0, WIDTH) / weight)

        length = divisor(new, cluster, new.shape[1]) if as_directions else 1.0
        lanes = simd.splat(0.0, WIDTH)
        for j in range(0, n_features, WIDTH):
            mean = before = simd.load(old, (cluster, j), WIDTH)
            if weight > 0 and length < np.inf:
                mean = simd.load(new, (cluster, j), WIDTH)
                if as_directions:
                    mean = mean / length
                if as_float32:
                    mean = simd.convert(simd.convert(mean, np.float32), np.float64)
            simd.store(new, (cluster, j), mean)
            lanes = lanes + (mean - before) * (mean - before)
        shifts[cluster] = simd.fold(lanes)
        n_empty += weight == 0
    return n_empty


@inline
def _to_float(limbs: HostArray, cluster: int, column: int, first_limb: int) -> Vec:
    """Round eight sums, step for step as `limbs.to_float` does."""
    n_limbs = limbs.shape[1]
    carry = zero = simd.splat(0, WIDTH)
    for j in range(n_limbs):
        carry = (carry + simd.load(limbs, (cluster, j, column), WIDTH)) >> LIMB_BITS
    sign = carry >> 63

    carry = last = before_last = rest = top = middle = low = sticky = top_limb = zero
    for j in range(n_limbs + 1):
        if j < n_limbs:
            carry = carry + ((simd.load(limbs, (cluster, j, column), WIDTH) ^ sign) - sign)
        digit, carry = carry & DIGIT_MASK, carry >> LIMB_BITS
        leads = digit != 0
        top, middle = simd.where(leads, digit, top), simd.where(leads, last, middle)
        low, sticky = simd.where(leads, before_last, low), simd.where(leads, rest, sticky)
        top_limb = simd.where(leads, j, top_limb)
        last, before_last, rest = digit, last, rest | before_last

    head = simd.convert(top << 16 | middle >> 16, np.float64) * 2.0**48
    tail = ((middle & 0xFFFF) << LIMB_BITS | low) << 1 | simd.minimum(sticky, 1)
    magnitude = head + simd.convert(tail, np.float64) * 0.5
    # Two factors, because the power of two may itself be too small for a float.
    position = (top_limb + (first_limb - 2)) * LIMB_BITS + LOWEST_BIT
    factor = simd.reinterpret(((position >> 1) + 1023) << 52, np.float64)
    return simd.where(sign < 0, 0.0 - magnitude, magnitude) * factor * factor
