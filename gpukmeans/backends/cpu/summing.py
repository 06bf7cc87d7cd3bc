"""Exact sums in the fixed point of `limbs.py`: the range they need, adding, and rounding."""

import numpy as np

from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.distance import divisor
from gpukmeans.backends.cpu.queues import STEP, append
from gpukmeans.backends.cpu.reading import (
    LANE_NUMBERS,
    MOST_BATCH_ROWS,
    WIDTH,
    Reader,
    read,
    read_range,
)
from gpukmeans.backends.cpu.simd import Vec
from gpukmeans.backends.limbs import (
    DIGIT_MASK,
    FRACTION_BITS,
    LIMB_BITS,
    LOWEST_BIT,
    MAGNITUDE_BITS,
    UNIT_EXPONENT,
)
from gpukmeans.backends.protocol import HostArray

INFINITY_BITS = 0x7FF << 52
SCAN_ROWS, SCAN_LANES = 4096, 32
SCAN_ROOM = SCAN_ROWS + STEP
CACHED_LIMBS = 1 << 12


@kernel
def magnitude_range(reader: Reader, start: int, stop: int) -> tuple[int, int]:
    """Return the bits of the largest magnitude and of the smallest other than zero."""
    largest, smallest = simd.splat(0, WIDTH), simd.splat(INFINITY_BITS - 1, WIDTH)
    for first in range(start, stop, len(reader.ids)):
        for i in range(read_range(reader, first, stop)):
            for j in range(0, reader.n_padded, WIDTH):
                bits = simd.reinterpret(simd.load(reader.values, (i, j), WIDTH), np.int64)
                largest = simd.maximum(largest, bits & MAGNITUDE_BITS)
                smallest = simd.minimum(smallest, (bits - 1) & MAGNITUDE_BITS)  # zero wraps round
    return simd.greatest(largest), simd.least(smallest) + 1


@kernel
def move_rows(
    reader: Reader,
    start: int,
    stop: int,
    weights: HostArray,  # empty if there are none
    old: HostArray,  # INOUT if the range has all clusters
    new: HostArray,
    clusters: tuple[int, int],  # only this range of clusters is written
    first_limb: int,
    limbs: HostArray,  # INOUT
) -> int:
    """Move rows from their old clusters to their new. Return how many entered the range."""
    low, high = clusters
    changed = simd.scratch(np.uint32, SCAN_ROOM)
    sources, targets = (
        simd.scratch(np.int64, MOST_BATCH_ROWS),
        simd.scratch(np.int64, MOST_BATCH_ROWS),
    )
    n_entered = 0
    for block in range(start, stop, SCAN_ROWS):
        at, n_changed = 0, _list_changed(old, new, block, min(block + SCAN_ROWS, stop), changed)
        while at < n_changed:
            count = 0
            while at < n_changed and count < len(reader.ids):
                row = reader.ids[np.uint32(count)] = changed[at]
                source, target = old[row], new[row]
                if high - low == len(limbs):
                    old[row] = target
                counts = len(weights) == 0 or weights[row] > 0
                enters = counts & (low <= target) & (target < high)
                leaves = counts & (low <= source) & (source < high)
                sources[count], targets[count] = source if leaves else -1, target if enters else -1
                count, n_entered, at = count + (enters | leaves), n_entered + enters, at + 1
            _move_batch(reader, count, weights, sources, targets, first_limb, limbs)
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
    weights: HostArray,
    sources: HostArray,  # negative for none
    targets: HostArray,
    first_limb: int,
    limbs: HostArray,
) -> None:
    read(reader, count)
    _, n_limbs, n_columns = limbs.shape
    # The weight is summed as one more column.
    is_weight = simd.load(LANE_NUMBERS, 0, WIDTH) == reader.n_features % WIDTH
    ones, zeros = simd.where(is_weight, simd.splat(1.0, WIDTH), 0.0), simd.splat(0.0, WIDTH)
    is_cached = limbs.size <= CACHED_LIMBS
    for i in range(count):
        weight = weights[np.uint32(reader.ids[i])] if len(weights) else 1.0
        source, target, following = sources[i], targets[i], min(i + 1, count - 1)
        for j in range(0, n_columns, WIDTH):
            term = simd.load(reader.values, (i, j), WIDTH)
            term = (term + (ones if j + WIDTH == n_columns else zeros)) * weight
            for limb in range(n_limbs - 1, -1, -1):
                # Adding `rounder` leaves the nearest multiple of the limb's unit in the lowest bits.
                position = LOWEST_BIT + LIMB_BITS * (first_limb + limb)
                finest = max(position, 1 - UNIT_EXPONENT)
                rounder_bits = simd.splat((finest + UNIT_EXPONENT) << 52 | 1 << 51, WIDTH)
                rounder = simd.reinterpret(rounder_bits, np.float64)
                rounded = term + rounder
                term = term - (rounded - rounder)
                digit = (simd.reinterpret(rounded, np.int64) - rounder_bits) << (finest - position)
                if target >= 0:
                    cell = (target, limb, j)
                    simd.store(limbs, cell, simd.load(limbs, cell, WIDTH) + digit)
                if source >= 0:
                    cell = (source, limb, j)
                    simd.store(limbs, cell, simd.load(limbs, cell, WIDTH) - digit)
                if not is_cached:
                    simd.prefetch(simd.address(limbs, (max(targets[following], 0), limb, j)))
                    simd.prefetch(simd.address(limbs, (max(sources[following], 0), limb, j)))
                if not simd.bits(term != 0):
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
        # The first turn fetches the weight, so that rounding is compiled only once.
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
