"""Reading rows into a strip: float32 [columns, rows] in the frame, so that each lane is a row.

As in `reader.py`, only this one step is compiled for each dtype.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import by_metric, callback, inline
from gpukmeans.backends.cpu.jit.target import LANES
from gpukmeans.backends.cpu.read import loads
from gpukmeans.backends.cpu.read.reader import CACHE_LINE, WIDTH, Reader
from gpukmeans.numerics.arithmetic import SHORTEST
from gpukmeans.numerics.frame import CLAMP, Frame
from gpukmeans.numerics.types import HostArray

TILE_VALUES = WIDTH * LANES


_is_angular = by_metric(lambda _: np.int64(0), Cosine=lambda _: np.int64(1))


@inline
def read_strip(
    copier: int, reader: Reader, ids: int, count: int, frame: Frame, strip: HostArray
) -> None:
    """`ids` is the address of `count` row numbers in uint32, a multiple of LANES.

    LANES more must follow, which are only prefetched.
    """
    layout = reader.address, reader.row_stride, reader.column_stride, reader.n_features
    scale, is_angular = np.float64(frame.scale).view(np.int64), _is_angular(frame.metric)
    offset, out = simd.address(frame.offset, 0), simd.address(strip, 0)
    loads.call(copier, layout + (ids, np.int64(count), offset, scale, is_angular, out))  # noqa: RUF005


def suits_float32(frame: Frame) -> bool:
    """Whether float32 rows can be shifted and scaled in float32, as accurately as in float64."""
    offset = frame.offset
    is_moderate = 2.0**-80 < frame.scale < 2.0**80 and np.abs(offset).max() < 2.0**100
    return bool(
        is_moderate and not frame.metric.is_angular and (offset == np.float32(offset)).all()
    )


def copier_of(matrix: HostArray, frame_suits_float32: bool) -> int:
    """Return the address of the compiled function that `read_strip` calls."""
    in_float32 = frame_suits_float32 and matrix.dtype == np.float32
    address: int = _strip_copier(matrix.dtype, in_float32).address
    return address


@cache
def _strip_copier(dtype: np.dtype[Any], in_float32: bool) -> Any:
    size, (stored, encoding) = dtype.itemsize, loads.storage_of(dtype)

    def copy_strip(
        address: int,
        row_stride: int,
        column_stride: int,
        n_features: int,
        ids: Any,
        count: int,
        offset: Any,
        scale_bits: int,
        is_angular: int,
        strip: Any,
    ) -> None:
        rows, tile = simd.scratch(np.int64, LANES), simd.scratch(stored, TILE_VALUES)
        scale, following = np.int64(scale_bits).view(np.float64), simd.scratch(np.int64, LANES)
        in_tiles = column_stride == size and n_features >= WIDTH
        for first in range(0, count, LANES):
            numbers = simd.convert(simd.load(ids, first, LANES), np.int64)
            simd.store(rows, 0, numbers * row_stride + address)
            numbers = simd.convert(simd.load(ids, first + LANES, LANES), np.int64)
            simd.store(following, 0, numbers * row_stride + address)
            factors = simd.splat(1.0, LANES)
            for is_measuring in range(is_angular, -1, -1):
                squares = simd.splat(0.0, LANES)
                for j in range(0, n_features, WIDTH):
                    end, base = min(j + WIDTH, n_features), j
                    if in_tiles:
                        base = end - WIDTH  # the last tile overlaps the one before
                        if j * size % CACHE_LINE == 0 or end == n_features:
                            loads.prefetch_down(following, (end - 1) * size, LANES)
                        raw_tile = loads.load_across(rows, base * size, stored, LANES, WIDTH)
                        simd.store(tile, 0, raw_tile)
                    else:
                        for column in range(j, end):
                            raw = loads.load_down(rows, column * column_stride, stored, LANES)
                            simd.store(tile, (column - j) * LANES, raw)
                    for column in range(j, end):
                        raw = simd.load(tile, (column - base) * LANES, LANES)
                        value = loads.widen(raw, encoding)
                        if in_float32:
                            moved = (simd.convert(raw, np.float32) - offset[column]) * scale
                        elif is_measuring:
                            squares = simd.multiply_add(value, value, squares)
                            continue
                        else:
                            value = simd.multiply_add(value, factors, -offset[column])
                            moved = simd.convert(value * scale, np.float32)
                        clamped = simd.maximum(simd.minimum(moved, CLAMP), -CLAMP)
                        simd.store(strip, column * count + first, clamped)
                if is_measuring:
                    # A row without direction goes to the origin, where all centers are candidates.
                    lengths = simd.sqrt(squares)
                    factors = simd.where(lengths < 2 * SHORTEST, 0.0, 1.0 / lengths)

    integer = numba.int64
    ids, offset, strip = map(types.CPointer, (numba.uint32, numba.float64, numba.float32))
    return callback(copy_strip, (*[integer] * 4, ids, integer, offset, integer, integer, strip))
