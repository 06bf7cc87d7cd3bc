"""Guided scheduling of rows over threads, as in OpenMP, from within a kernel.

Each thread makes one call, and claims ever shorter ranges of rows from a shared `schedule` until
none are left. So threads finish together, and seldom wait for the GIL.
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

NEXT, STOP, SHORTEST, PARTS = range(4)  # the fields of a schedule
RANGES_PER_CHUNK = 4  # the shortest range is this fraction of the work that justifies a thread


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
    shortest = round_up(int(threads.SHORTEST_CHUNK / RANGES_PER_CHUNK / cost) + 1, multiple)
    length = round_up(int(n_threads * threads.LONGEST_CHUNK / cost) + 1, shortest)
    for start in range(0, count, length):  # Ctrl-C gets through between these
        schedule = np.array([start, min(start + length, count), shortest, 2 * n_threads - 1])
        yield schedule, n_threads - 1


@inline
def next_range(schedule: HostArray) -> tuple[int, int]:
    """Return the start and stop of this thread's next range, which is empty when none is left."""
    shortest, stop = schedule[SHORTEST], schedule[STOP]
    length = (max(stop - _advance(schedule, 0), 0) // (schedule[PARTS] * shortest) + 1) * shortest
    start = _advance(schedule, length)
    return start, min(start + length, stop)


@intrinsic
def _advance(typing: Any, schedule: Any, length: Any) -> Typed:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = element_pointer(context, builder, schedule, args[0], types.intp, I64(NEXT))
        return builder.atomic_rmw("add", counter, args[1], "monotonic")

    return types.int64(schedule, types.int64), code
