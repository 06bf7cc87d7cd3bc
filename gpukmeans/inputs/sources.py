"""Matrices that are read a slice of rows at a time: HDF5, Zarr, Dask and the like."""

import itertools
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gpukmeans.inputs.sparse import is_sparse
from gpukmeans.numerics.types import Array


class Sliceable:
    """`convert` checks each slice, and gives it a dtype that backends read."""

    def __init__(self, source: Any, convert: Callable[[Any], Array]) -> None:
        if is_dask(source):
            if is_sparse(source._meta):
                raise ValueError("Dask needs dense rows, but the blocks of X are sparse.")
            if math.isnan(sum(source.shape)):
                source = source.copy().compute_chunk_sizes()
            # One block across the columns makes each block a shard.
            source = source.rechunk({1: -1})
        self.source, self.convert = source, convert
        self.shape = tuple(map(int, source.shape))
        is_lazy = is_dask(source) and min(self.shape)
        self.dtype = convert(np.zeros((1, 1), source.dtype) if is_lazy else source[0:1]).dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        return self.convert(self.source[slice(*rows.indices(len(self))[:2])])

    def map_blocks(self, function: Callable[[Array], Array], like: Array) -> Any:
        """Return a lazy Dask array of each block's results, whose rows are like those of `like`."""
        convert, empty = self.convert, like[:0]
        return self.source.map_blocks(
            lambda block: function(convert(block)) if len(block) else empty,
            chunks=(self.source.chunks[0], *((length,) for length in like.shape[1:])),
            drop_axis=[] if like.ndim == 2 else [1],
            meta=empty,
        )

    def subset(self, rows: Array) -> "Sliceable":
        return Sliceable(self.source[rows], self.convert)

    def blocks(self) -> list[tuple[slice, Any]]:
        """Return the places of a Dask array's blocks, and the blocks: unconverted, and delayed."""
        spans = itertools.pairwise([0, *itertools.accumulate(self.source.chunks[0])])
        pairs = zip(spans, self.source.to_delayed(optimize_graph=False)[:, 0], strict=True)
        return [(slice(start, stop), block) for (start, stop), block in pairs if start < stop]


def is_sliceable(data: Any) -> bool:
    return (
        not isinstance(data, np.ndarray)
        and not is_sparse(data)
        and isinstance(getattr(data, "dtype", None), np.dtype)
        and len(getattr(data, "shape", ())) == 2
        and hasattr(data, "__getitem__")
    )


def is_dask(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("dask.array"), "Array", ()))


def dask_client(matrix: Any) -> Any:
    """Return the current `distributed` client if the matrix is Dask's and there is one."""
    if isinstance(matrix, Sliceable) and is_dask(matrix.source) and "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_client()
    return None
