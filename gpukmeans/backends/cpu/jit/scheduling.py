"""Sharing rows out among threads from within a kernel.

Each thread makes one call, and takes ever shorter runs of rows until none are left. So threads end
together, and seldom queue for the GIL.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpukmeans.backends.cpu.jit.codegen import I64, Typed, element_pointer
from gpukmeans.backends.cpu.jit.compiling import inline
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime import threads
from gpukmeans.runtime.futures import Result

NEXT, STOP, SHORTEST, PARTS = range(4)
TURNS_PER_CHUNK = 4  # the shortest turn is so much shorter than what repays a thread


def share(
    work: Callable[[HostArray], Result], count: int, cost: float, n_threads: int, multiple: int = 1
) -> list[Result]:
    """Call `work(schedule)` on threads, for `count` items of about `cost` nanoseconds each."""
    results = []
    for schedule, n_helpers in rounds(count, cost, n_threads, multiple):
        with threads.helpers(partial(work, schedule), n_helpers) as others:
            results.append(work(schedule))
        results += others
    return results


def rounds(count: int, cost: float, n_threads: int, multiple: int) -> Iterator[tuple[Any, int]]:
    """Yield each round's schedule, and how many threads should help the caller."""
    n_threads = min(n_threads, int(count * cost // threads.SHORTEST_CHUNK) or 1)
    shortest = round_up(int(threads.SHORTEST_CHUNK / TURNS_PER_CHUNK / cost) + 1, multiple)
    length = round_up(int(n_threads * threads.LONGEST_CHUNK / cost) + 1, shortest)
    for start in range(0, count, length):  # Ctrl-C gets through between these
        schedule = np.array([start, min(start + length, count), shortest, 2 * n_threads - 1])
        yield schedule, n_threads - 1


@inline
def next_turn(turns: HostArray) -> tuple[int, int]:
    """Return the start and stop of this thread's next run, which is empty at the end."""
    shortest, stop = turns[SHORTEST], turns[STOP]
    length = (max(stop - _advance(turns, 0), 0) // (turns[PARTS] * shortest) + 1) * shortest
    start = _advance(turns, length)
    return start, min(start + length, stop)


@intrinsic
def _advance(typing: Any, turns: Any, length: Any) -> Typed:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = element_pointer(context, builder, turns, args[0], types.intp, I64(NEXT))
        return builder.atomic_rmw("add", place, args[1], "monotonic")

    return types.int64(turns, types.int64), code
