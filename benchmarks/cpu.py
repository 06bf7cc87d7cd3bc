"""Race whole fits on the CPU: 20 iterations from equal starts, on equal threads.

Exits with 1 if a ratio to the fastest peer misses its target, or a fit exceeds its memory budget.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__

from benchmarks.contenders import CONTENDERS, ITERATIONS
from benchmarks.report import print_header, print_row
from benchmarks.workloads import WORKLOADS
from gpukmeans.backends.selection import usable_cores

HOLDS_TO_AVX2 = "--avx2" in sys.argv
TARGET_RATIO, TARGET_MEAN = (1.5, 1.5) if HOLDS_TO_AVX2 else (3, 5)
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt"}
AVX2 |= {"FAISS_OPT_LEVEL": "avx2", "FAISS_SIMD_LEVEL": "AVX2"}
UNHELD = ("intelex", "SuperKMeans")  # they have no setting for it
MB = 1 << 20


def memory_budget(n_rows: int, n_features: int, n_clusters: int) -> int:
    """A float32 copy of X, 128 bytes a row, 16 float64 copies of the centers, and workspace."""
    return 4 * n_rows * n_features + 128 * n_rows + 128 * n_clusters * n_features + 256 * MB


def blas_settings() -> list[dict[str, str]]:
    """Some wheels' OpenBLAS does not know new processors, so each peer also runs with a hint."""
    if HOLDS_TO_AVX2:
        return [{"OPENBLAS_CORETYPE": "Haswell"}]
    if __cpu_features__.get("AVX512_SKX"):
        return [{}, {"OPENBLAS_CORETYPE": "SkylakeX"}]
    return [{}, {"OPENBLAS_CORETYPE": "Haswell"}] if __cpu_features__.get("AVX2") else [{}]


def environment_for(n_threads: int) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if "OPENBLAS" not in key}
    return inherited | {"OMP_NUM_THREADS": str(n_threads)} | (AVX2 if HOLDS_TO_AVX2 else {})


def best_run(
    name: str,
    workload: str,
    n_threads: int,
    repeats: int,
    uses_blas: bool = True,
    module: str = "benchmarks.contenders",
) -> dict[str, Any] | None:
    environment = environment_for(n_threads)
    command = [sys.executable, "-m", module, name, workload, n_threads, repeats]
    runs = []
    for setting in blas_settings() if uses_blas else [{}]:
        done = subprocess.run(
            list(map(str, command)), env=environment | setting, capture_output=True, text=True
        )
        if done.returncode:
            print(f"{name} failed on {workload}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        else:
            runs.append(json.loads(done.stdout.splitlines()[-1]))
    return min(runs, key=lambda run: run["seconds"], default=None)


def _cell(run: dict[str, Any] | None) -> str:
    if run is None:
        return "failed"
    note = "" if run["n_iter"] == ITERATIONS else f" ({run['n_iter']} iterations)"
    return f"{run['seconds']:.2f}{note}"


def parse_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--avx2", action="store_true", help="hold all to AVX2 without VNNI")
    return parser.parse_args()


def main() -> int:
    options = parse_options(__doc__)
    names = [name for name in CONTENDERS if not (options.avx2 and name in UNHELD)]
    header = ["Workload", "n x d, k", *names, "Ratio", "Peak MB / budget"]
    print(f"Seconds, threads: {options.threads}")
    print_header(*header)
    all_met, kernels, ratios = True, {}, []
    for workload in options.workloads:
        X, init = WORKLOADS[workload].load()
        runs = {n: best_run(n, workload, options.threads, options.repeats) for n in names}
        ours, *peers = runs.values()
        if ours is None or not any(peers):
            return 1
        ratio = min(peer["seconds"] for peer in peers if peer) / ours["seconds"]
        ratios.append(ratio)
        budget = memory_budget(*X.shape, len(init))
        all_met &= ratio >= TARGET_RATIO and ours["peak_bytes"] <= budget
        kernels |= {name: run["blas"] for name, run in runs.items() if run and run is not ours}
        cells = [
            workload,
            f"{len(X):,} x {X.shape[1]}, {len(init)}",
            *map(_cell, runs.values()),
            f"**{ratio:.1f}**",
            f"{ours['peak_bytes'] // MB} / {budget // MB}",
        ]
        print_row(*cells)
    all_met &= (mean := statistics.geometric_mean(ratios)) >= TARGET_MEAN
    print(f"\nGeometric mean: {mean:.1f}\nOpenBLAS kernels: {kernels}")
    print(f"Targets {'met' if all_met else 'MISSED'}.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
