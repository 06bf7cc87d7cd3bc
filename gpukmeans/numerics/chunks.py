"""Cutting rows into pieces of bounded size."""

from collections.abc import Iterator


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def row_chunks(n_rows: int, row_size: int, chunk_size: int) -> Iterator[slice]:
    """Cover the rows with slices of at most `chunk_size`, or of one row where that is more."""
    step = max(1, chunk_size // row_size)
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))
