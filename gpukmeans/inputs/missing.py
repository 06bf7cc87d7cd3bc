"""Leaving out the rows that have a NaN or a masked value."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.inputs import sparse, tensors
from gpukmeans.inputs.sources import is_dask, is_sliceable
from gpukmeans.inputs.validation import as_matrix
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.errors import InputError

CHUNK_VALUES = 1 << 18


class CompleteRows(NamedTuple):
    rows: Any  # like X
    mask: HostArray | None = None  # of the rows of X that are among them; None for all

    def select(self, values: Any) -> Any:
        return values if values is None or self.mask is None else values[self.mask]

    def expand(self, values: Array, fill: float) -> Array:
        """Return one of the values for each row of X, and `fill` for those left out."""
        if self.mask is None:
            return values
        values = tensors.to_host(values)
        expanded = np.full((len(self.mask), *values.shape[1:]), fill, values.dtype)
        expanded[self.mask] = values[: np.count_nonzero(self.mask)]
        return expanded

    @contextmanager
    def numbered_as_in_x(self) -> Iterator[None]:
        """Make errors name the row of X, not its place among the complete ones."""
        try:
            yield
        except InputError as error:
            if self.mask is None or error.row is None:
                raise
            message, row = error.args[0], int(np.flatnonzero(self.mask)[error.row])
            raise InputError(message.template, **message.fields | {"row": row}) from None


def complete_rows(X: Any) -> CompleteRows:
    """Rows on the host are not copied here, so they can still be streamed."""
    if is_dask(X):
        blocks = X.rechunk({1: -1})
        mask = blocks.map_blocks(_is_complete, drop_axis=1, meta=np.empty(0, bool)).compute()
        return CompleteRows(blocks.map_blocks(_unmasked)[np.flatnonzero(mask)], mask)
    if sparse.is_sparse(X):
        csr = sparse.as_sparse(X).csr
        mask = np.diff(np.r_[0, np.isnan(csr.data).cumsum()][csr.indptr]) == 0
        return CompleteRows(X) if mask.all() else CompleteRows(csr[mask], mask)

    is_masked_matrix = np.ma.isMaskedArray(X) and X.ndim == 2
    is_read_in_parts = is_sliceable(X) and not tensors.library_of(X)
    source = X if (is_masked_matrix or is_read_in_parts) and all(X.shape) else as_matrix(X)
    chunks = row_chunks(source.shape[0], source.shape[1], CHUNK_VALUES)
    mask = np.concatenate([_is_complete(source[chunk]) for chunk in chunks])
    if mask.all():
        return CompleteRows(source)
    is_on_gpu = tensors.library_of(source) == "cupy"
    return CompleteRows(source[mask] if is_on_gpu else _RowSubset(source, mask), mask)


class _RowSubset:
    """Some rows of a source, read a slice at a time."""

    def __init__(self, source: Any, mask: HostArray) -> None:
        self.source, self.mask, self.rows = source, mask, np.flatnonzero(mask)
        self.shape, self.dtype = (len(self.rows), source.shape[1]), source.dtype

    def __getitem__(self, places: slice) -> HostArray:
        rows = self.rows[places]
        found, count = np.empty((len(rows), self.shape[1]), self.dtype), 0
        for chunk in row_chunks(rows[-1] + 1 - rows[0], self.shape[1], CHUNK_VALUES):
            span = slice(rows[0] + chunk.start, rows[0] + chunk.stop)
            part = np.asarray(_unmasked(self.source[span]))[self.mask[span]]
            found[count : (count := count + len(part))] = part
        return found


def _unmasked(block: Any) -> Any:
    return block.data if np.ma.isMaskedArray(block) else block


def _is_complete(block: Any) -> HostArray:
    if not len(block):
        return np.empty(0, bool)
    values = as_matrix(_unmasked(block))
    is_missing: HostArray = tensors.to_host((values != values).any(axis=1))
    if np.ma.isMaskedArray(block):
        is_missing |= np.ma.getmaskarray(block).any(axis=1)
    return ~is_missing
