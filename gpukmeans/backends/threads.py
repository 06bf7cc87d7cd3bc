"""A thread pool for kernels that release the GIL.

Unlike Numba's own threading layers it is safe under fork and under concurrent callers. The
caller works too, and comes back to Python between chunks, which lets Ctrl-C through.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from gpukmeans.backends.chunks import ceil_div, round_up

Result = TypeVar("Result")

# Costs are rough nanoseconds. A chunk must repay its dispatch, and must end soon.
SHORTEST_CHUNK = 150_000
LONGEST_CHUNK = 50_000_000
CHUNKS_PER_THREAD = 4


class _Helping(threading.local):
    abandoned: threading.Event | None = (
        None  # set once the caller that this thread helps has raised
    )


_pool: ThreadPoolExecutor
_helping = _Helping()


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="gpukmeans")  # grows on demand


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def _offer(work: Callable[[], Result]) -> Future[Result]:
    """No thread may ever take the work, so whoever needs it done cancels it and does it."""
    future: Future[Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    with suppress(RuntimeError):  # the main thread has ended, or the process may start no more
        _pool.submit(run)
    return future


def chunk_length(count: int, item_cost: float, n_threads: int, multiple: int = 1) -> int:
    """Return how many items of this cost to give a thread at a time."""
    even = ceil_div(count, n_threads * CHUNKS_PER_THREAD) if n_threads > 1 else count
    length = min(max(even, SHORTEST_CHUNK / item_cost), LONGEST_CHUNK / item_cost)
    return round_up(max(int(length), 1), multiple)


def spread(
    work: Callable[[int, int], Result], count: int, length: int, n_threads: int
) -> list[Result]:
    """Call `work(start, stop)` on chunks of `range(count)`; results come in any order."""
    _stop_if_abandoned()
    if count <= length:
        return [work(0, count)]
    starts, abandoned = list(reversed(range(0, count, length))), threading.Event()
    results: list[Result] = []

    def drain() -> None:
        while True:
            _stop_if_abandoned()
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
            _helping.abandoned = None

    helpers = [_offer(help_drain) for _ in range(min(n_threads, len(starts)) - 1)]
    try:
        drain()
        wait(helpers := [helper for helper in helpers if not helper.cancel()])
    except BaseException:
        abandoned.set()
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    for helper in helpers:
        helper.result()
    return results


def _stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, and a helper's chunk may be a whole fit."""
    if _helping.abandoned and _helping.abandoned.is_set():
        raise CancelledError


def one_ahead(reads: Sequence[Callable[[], Result] | None]) -> Iterator[Result | None]:
    """Yield what each read returns, while the next is already under way. None stays None."""
    pending = None
    try:
        for index, read in enumerate(reads):
            result = (
                pending.result() if pending and not pending.cancel() else read() if read else None
            )
            following = reads[index + 1] if index + 1 < len(reads) else None
            pending = _offer(following) if following else None
            yield result
    finally:
        if pending and not pending.cancel():  # its file may be about to close
            wait([pending])
