"""Spreading kernels that release the GIL over threads.

Unlike Numba's own threading layers this is safe under fork and under concurrent callers. The
caller works too, and comes back to Python between chunks, which lets Ctrl-C through.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError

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
    abandoned: list[bool] = []

    def drain() -> None:
        while True:
            stop_if_abandoned()
            try:
                start = starts.pop()
            except IndexError:
                return
            results.append(work(start, min(start + length, count)))

    def help_drain() -> None:
        _helping.abandoned = abandoned
        try:
            drain()
        finally:
            _helping.abandoned = ()

    offers: list[Future[None]] = []
    try:
        for _ in range(min(n_threads, len(starts)) - 1):  # Ctrl-C may come while a thread starts
            offers.append(Future(help_drain))
        drain()
        for offer in offers:
            offer.results()
    except BaseException:
        abandoned.append(True)
        for offer in offers:
            offer.settle()
        raise
    return results


def stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, and a helper's chunk may be a whole fit."""
    if _helping.abandoned:
        raise CancelledError


def one_ahead(reads: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Yield what each read returns, while the next is already under way."""
    pending: Future[Result] | None = None
    try:
        for index, read in enumerate(reads):
            done = (pending.results() if pending else []) or [read()]
            pending = Future(reads[index + 1]) if index + 1 < len(reads) else None
            yield done.pop()
    finally:
        if pending:  # its file may be about to close
            pending.settle()
