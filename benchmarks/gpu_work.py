"""Count what a GPU fit asks of the card, on the emulator, and time the Python between its calls.

Needs the `emulator` extra and no GPU. It says nothing about how long a card would take.
Exits with 1 if a target is missed.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.report import print_header, print_row
from gpukmeans import KMeans
from tests.support import emulator
from tests.support.emulator import machine

N_FEATURES = N_CLUSTERS = 64
TIMED_ITERATIONS = 3000


def clustered(n_rows: int) -> Any:
    """Return noise around k true centers, on the card."""
    import cupy

    rng = np.random.default_rng(0)
    centers = rng.standard_normal((N_CLUSTERS, N_FEATURES), np.float32)
    X = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    return cupy.asarray(X + centers[rng.integers(N_CLUSTERS, size=n_rows)])


def counted(X: Any, **parameters: Any) -> Counter[str]:
    machine.clear_log()
    KMeans(N_CLUSTERS, random_state=0, **parameters).fit(X)
    counts = machine.counts
    for kind in "upload", "download":
        counts[f"{kind} bytes"] = sum(call.n_bytes for call in machine.calls if call.kind == kind)
    return counts


def python_microseconds(X: Any, **parameters: Any) -> float:
    """Return the median time of an iteration when the driver takes none.

    After a few real iterations, launches and copies do nothing. The host then finds the same status
    again and again, and so goes on to `max_iter`.
    """
    import cupy

    driver, runtime, stamps = cupy.cuda.driver, cupy.cuda.runtime, []

    def wait(event: int, real: Any = runtime.eventSynchronize) -> None:
        if len(stamps) < 3:
            real(event)
        stamps.append(time.perf_counter())
        if len(stamps) == 3:
            for module, name in (driver, "launchKernel"), (runtime, "memcpyAsync"):
                stubs.enter_context(mock.patch.object(module, name, max))  # a cheap function in C
            stubs.enter_context(mock.patch.object(runtime, "eventRecord", max))
            machine.runs_kernels = False
        elif len(stamps) == TIMED_ITERATIONS:
            raise TimeoutError

    pool = cupy.cuda.MemoryPool(cupy.cuda.get_allocator())
    with ExitStack() as stubs, cupy.cuda.using_allocator(pool.malloc), suppress(TimeoutError):
        stubs.enter_context(mock.patch.object(runtime, "eventSynchronize", wait))
        stubs.callback(setattr, machine, "runs_kernels", True)
        KMeans(N_CLUSTERS, random_state=0, max_iter=10**6, tol=0, **parameters).fit(X)
    return 1e6 * statistics.median(np.diff(stamps[10:]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows = parser.parse_args().rows
    emulator.install(90)

    small, X = clustered(4096), clustered(n_rows)
    given = {"init": X[:N_CLUSTERS].get(), "tol": 0}
    with mock.patch(
        "gpukmeans.algorithms.effort.sample_size", lambda data, k: 1024 * (data.n_rows > 2048)
    ):
        counted(small)  # each kernel is checked before its first use
    counted(small, max_iter=2, **given)

    default = counted(X)
    two, three = (counted(X, max_iter=count, **given) for count in (2, 3))
    iteration, kernels = three - two, machine.work
    fixed = two - iteration - iteration

    print(f"{n_rows:,} x {N_FEATURES} float32 on the card, k={N_CLUSTERS}, compute capability 9.0")
    columns = ["device call", "wait", "overlapped wait", "upload bytes", "download bytes"]
    print_header("Fit", "Calls", "Waits", "Overlapped waits", "Bytes up", "Bytes down", "Target")
    all_met = True
    for name, counts, max_calls, max_waits in [
        ("One iteration", iteration, 7, 0),
        ("Given centers, fixed cost", fixed, 25, 3),
        ("Default fit", default, 400, 30),
    ]:
        print_row(name, *(f"{counts[c]:,}" for c in columns), f"{max_calls} and {max_waits}")
        all_met &= counts["device call"] <= max_calls and counts["wait"] <= max_waits

    print("\nThree iterations from given centers. An instruction is one of PTX, for a whole warp.")
    names = ["instructions", "barriers", "bytes read", "bytes written", "atomics", "atomic sectors"]
    print_header("Kernel", *map(str.capitalize, names))
    for kernel, work in kernels.items():
        print_row(kernel, *(f"{work[name]:,}" for name in names))

    print_header("Python in an iteration", "Microseconds", "Target")
    for name, options in (
        ("Given centers", {"init": given["init"]}),
        ("With momentum", {"init": "random"}),
    ):
        print_row(name, f"{(microseconds := python_microseconds(small, **options)):.0f}", 30)
        all_met &= microseconds < 30
    print(f"\nTargets {'met' if all_met else 'MISSED'}.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
