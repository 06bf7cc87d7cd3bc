"""Time fits of a file under a memory cap, on Dask beside dask-ml, and of ten times the rows.

Exits with 1 if a target is missed.
"""

import multiprocessing
import resource
import sys
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.defaults import inertia_of, timed
from benchmarks.report import print_header, print_row
from gpukmeans import KMeans

MAX_STREAMING_SLOWDOWN, DASK_TARGET, MAX_GROWTH = 1.5, 3, 13
THREAD_ROOM = 64 << 20  # stacks and the allocator's own reserves count against the cap too


def clustered(n_rows: int, n_features: int, n_clusters: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    X += (
        rng.standard_normal((n_clusters, n_features), np.float32)[
            rng.integers(n_clusters, size=n_rows)
        ]
        / 2
    )
    return X


def twenty_iterations(X: np.ndarray, n_clusters: int, max_memory: int | None = None) -> KMeans:
    options = {"max_iter": 20, "tol": 0, "device": "cpu", "max_memory": max_memory}
    return KMeans(n_clusters, init=np.array(X[:n_clusters]), **options).fit(X)


def fit_file(path: Path, n_clusters: int, budget: int | None) -> tuple[float, int, float]:
    """Return seconds, peak bytes and inertia. The system refuses any memory beyond the budget."""
    X = np.load(path, mmap_mode="r" if budget else None)
    twenty_iterations(X[:100_000], n_clusters)  # loads the kernels
    if budget:
        cap = psutil.Process().memory_info().data + budget + 4 * len(X) + THREAD_ROOM
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    fit = partial(twenty_iterations, X, n_clusters, budget)
    seconds = min(timed(fit)[0] for _ in range(2))
    tracemalloc.start()
    inertia = fit().inertia_
    return seconds, tracemalloc.get_traced_memory()[1] - 4 * len(X), inertia


def race_streaming() -> bool:
    print_header("n x d, k", "File / budget / peak, MB", "In memory, s", "Streamed, s", "Ratio")
    all_met, spawn = True, multiprocessing.get_context("spawn")
    for n_rows, n_features, n_clusters in (
        (2_000_000, 128, 256),
        (500_000, 512, 256),
        (8_000_000, 16, 32),
    ):
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "rows.npy"), clustered(n_rows, n_features, n_clusters))
            size = path.stat().st_size
            with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
                runs = list(pool.map(partial(fit_file, path, n_clusters), [None, size // 4] * 2))
        whole, streamed = min(runs[0::2]), min(runs[1::2])  # they alternate, as the machine varies
        ratio = streamed[0] / whole[0]
        all_met &= ratio <= MAX_STREAMING_SLOWDOWN and streamed[1] <= size // 4
        all_met &= streamed[2] == whole[2]
        print_row(
            f"{n_rows:,} x {n_features}, {n_clusters}",
            " / ".join(f"{n_bytes / 1e6:.0f}" for n_bytes in (size, size // 4, streamed[1])),
            f"{whole[0]:.2f}", f"{streamed[0]:.2f}", f"**{ratio:.2f}**",
        )  # fmt: skip
    return all_met


def race_dask() -> bool:
    import dask.array as da
    from dask_ml import cluster
    from distributed import Client, wait

    print_header("n x d, k", "Fit", "Ours, s", "dask-ml, s", "Ratio", "Inertia over theirs")
    X, n_clusters, all_met = clustered(1_000_000, 32, 64), 64, True
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        blocks = client.scatter(np.split(X, 4))
        wait(
            rows := da.concatenate(
                [da.from_delayed(b, (len(X) // 4, 32), X.dtype) for b in blocks]
            ).persist()
        )
        fits = {"20 iterations": {"init": X[:n_clusters], "max_iter": 20, "tol": 0}, "defaults": {}}
        for name, options in fits.items():
            KMeans(n_clusters, device="cpu", **options).fit(rows)  # loads the kernels
            (ours, model), (theirs, peer) = (
                timed(partial(make(n_clusters, random_state=0, **options).fit, rows))
                for make in (partial(KMeans, device="cpu"), cluster.KMeans)
            )
            all_met &= theirs / ours >= DASK_TARGET
            quality = model.inertia_ / inertia_of(X, peer.cluster_centers_)
            print_row(
                f"{len(X):,} x 32, {n_clusters}", name, f"{ours:.2f}", f"{theirs:.1f}",
                f"**{theirs / ours:.1f}**", f"{quality:.3f}",
            )  # fmt: skip
    return all_met


def measure_growth() -> bool:
    X = np.random.default_rng(0).standard_normal((4_000_000, 32), np.float32)
    few, many = (
        min(timed(partial(twenty_iterations, X[:n_rows], 64))[0] for _ in range(3))
        for n_rows in (len(X) // 10, len(X))
    )
    print(f"\nTen times the rows ({len(X):,} x 32, k=64): {many / few:.1f} times the time")
    return many / few <= MAX_GROWTH


if __name__ == "__main__":
    met = [race_streaming(), race_dask(), measure_growth()]
    print(f"\nTargets {'met' if all(met) else 'MISSED'}.")
    sys.exit(0 if all(met) else 1)
