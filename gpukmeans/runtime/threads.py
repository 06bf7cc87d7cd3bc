"""Spreading kernels that release the GIL over threads.

Unlike Numba's own threading layers this is safe under fork and under concurrent callers. The
caller works too, and comes back to Python between chunks, which lets Ctrl-C through.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager

from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.runtime.futures import Future, Result

# Costs are rough nanoseconds. A chunk must repay its dispatch, and must end soon.
SHORTEST_CHUNK = 150_000
LONGEST_CHUNK = 50_000_000
CHUNKS_PER_THREAD = 4


class _Helping(threading.local):
    abandoned: Sequence[bool] = ()  # not empty once the caller that this thread helps has raised


_helping = _Helping()


def chunk_length(count: int, item_cost: float, n_threads: int, multiple: int = 1) -> int:
    """Return how many items of this cost to give a thread at a time."""
    even = ceil_div(count, n_threads * CHUNKS_PER_THREAD) if n_threads > 1 else count
    length = min(max(even, SHORTEST_CHUNK / item_cost), LONGEST_CHUNK / item_cost)
    return round_up(max(int(length), 1), multiple)


def spread(
    work: Callable[[int, int], Result], count: int, length: int, n_threads: int
) -> list[Result]:
    """Call `work(start, stop)` on chunks of `range(count)`; results come in any order."""
    stop_if_abandoned()
    if count <= length:
        return [work(0, count)]
    starts = list(reversed(range(0, count, length)))
    results: list[Result] = []

    def drain() -> None:
        while True:
            stop_if_abandoned()
            try:
                start = starts.pop()
            except IndexError:
                return
            results.append(work(start, min(start + length, count)))

    with helpers(drain, min(n_threads, len(starts)) - 1):
        drain()
    return results


@contextmanager
def helpers(work: Callable[[], Result], count: int) -> Iterator[list[Result]]:
    """Let up to `count` threads call `work` during the block. The list then has their results."""
    results: list[Result] = []
    abandoned: list[bool] = []

    def help_out() -> None:
        _helping.abandoned = abandoned
        try:
            stop_if_abandoned()
            results.append(work())
        finally:
            _helping.abandoned = ()

    stop_if_abandoned()
    futures: list[Future[None]] = []
    try:
        for _ in range(count):  # Ctrl-C may come while a thread starts
            futures.append(Future(help_out))
        yield results
        for future in futures:
            future.results()
    except BaseException:
        abandoned.append(True)
        for future in futures:
            future.settle()
        raise


def stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, and a helper's chunk may be a whole fit."""
    if _helping.abandoned:
        raise CancelledError
