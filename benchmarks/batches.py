"""Race MiniBatchKMeans against scikit-learn's, and kmeans_batched against a loop over FAISS.

Exits with 1 if a target is missed. Each contender runs in a process of its own, as in `cpu.py`.
"""

import argparse
import json
import sys
import time
import tracemalloc
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contenders import ITERATIONS
from benchmarks.cpu import MB, best_run
from benchmarks.report import print_header, print_row
from benchmarks.workloads import WORKLOADS
from gpukmeans.backends.selection import usable_cores

MINIBATCH_RATIO, BATCHED_RATIO = 2, 3
N_PROBLEMS, N_ROWS, N_FEATURES, N_CLUSTERS = 64, 65_536, 8, 256
STREAMED_BATCHES, BATCH_ROWS = 100, 1024


def _model(name: str, n_clusters: int, seed: int, n_threads: int) -> Any:
    if name.startswith("gpukmeans"):
        from gpukmeans import MiniBatchKMeans

        return MiniBatchKMeans(n_clusters, random_state=seed, device="cpu", n_threads=n_threads)
    from sklearn.cluster import MiniBatchKMeans as Theirs

    return Theirs(n_clusters, random_state=seed)


def _fit(name: str, X: np.ndarray, init: np.ndarray, n_threads: int, seed: int) -> np.ndarray:
    return _model(name, len(init), seed, n_threads).fit(X).cluster_centers_


def _stream(name: str, X: np.ndarray, init: np.ndarray, n_threads: int, seed: int) -> np.ndarray:
    model = _model(name, len(init), seed, n_threads)
    for rows in np.random.default_rng(seed).integers(len(X), size=(STREAMED_BATCHES, BATCH_ROWS)):
        model.partial_fit(X[rows])
    return model.cluster_centers_


def _batched(name: str, X: np.ndarray, init: np.ndarray, n_threads: int, seed: int) -> np.ndarray:
    if name.startswith("gpukmeans"):
        from gpukmeans import kmeans_batched

        options = {"max_iter": ITERATIONS, "tol": 0, "device": "cpu", "n_threads": n_threads}
        return kmeans_batched(X, N_CLUSTERS, init=init, **options).centers
    import faiss

    found = np.empty_like(init)
    for index, start in enumerate(init):
        options = {"niter": ITERATIONS, "max_points_per_centroid": N_ROWS}
        model = faiss.Kmeans(N_FEATURES, N_CLUSTERS, **options)
        model.train(X[index], init_centroids=start)
        found[index] = model.centroids
    return found


RACES = {"fit": _fit, "partial_fit": _stream, "batched": _batched}


def _subvectors(workload: str) -> tuple[np.ndarray, np.ndarray]:
    """Cut vectors into pieces of 8 columns, as product quantization does, with rows as starts."""
    X = WORKLOADS[workload].load()[0]
    pieces = X[: len(X) // N_ROWS * N_ROWS].reshape(-1, N_ROWS, X.shape[1] // 8, N_FEATURES)
    pieces = pieces.transpose(0, 2, 1, 3).reshape(-1, N_ROWS, N_FEATURES)[:N_PROBLEMS]
    rows = np.random.default_rng(0).choice(N_ROWS, N_CLUSTERS, replace=False)
    return np.ascontiguousarray(pieces), np.ascontiguousarray(pieces[:, rows])


def _inertia(X: np.ndarray, centers: np.ndarray) -> float:
    """One exact judge for all contenders."""
    from gpukmeans import KMeans

    if X.ndim == 3:
        return sum(map(_inertia, X, centers))
    judge = KMeans(device="cpu")
    judge.cluster_centers_ = centers
    return -judge.score(X)


def measure(contender: str, workload: str, n_threads: int, n_seeds: int) -> None:
    """Print the mean time and inertia over the seeds, and the peak of what NumPy allocates."""
    race = contender.split()[-1]
    X, init = _subvectors(workload) if race == "batched" else WORKLOADS[workload].load()
    run = partial(RACES[race], contender, n_threads=n_threads)
    few = (X[:2], init[:2]) if race == "batched" else (X[: 4 * len(init)], init)
    for _ in range(2):  # imports, compiles and starts threads
        run(*few, seed=0)
    seconds, inertias = [], []
    for seed in range(n_seeds):
        start = time.perf_counter()
        centers = run(X, init, seed=seed)
        seconds.append(time.perf_counter() - start)
        inertias.append(_inertia(X, centers))
    if contender.startswith("gpukmeans"):
        tracemalloc.start()
        run(X, init, seed=0)
    means = {"seconds": np.mean(seconds), "inertia": np.mean(inertias)}
    print(json.dumps(means | {"peak_bytes": tracemalloc.get_traced_memory()[1]}))


def race(name: str, peer: str, workload: str, n_threads: int, n_seeds: int) -> tuple[float, float]:
    """Print a line, and return our speed and our inertia, each over the peer's."""
    ours, theirs = (
        best_run(f"{who} {name}", workload, n_threads, n_seeds, who == "FAISS", __spec__.name)
        for who in ("gpukmeans", peer)
    )
    if ours is None or theirs is None:
        sys.exit(1)
    speed, inertia = theirs["seconds"] / ours["seconds"], ours["inertia"] / theirs["inertia"]
    times = (f"{run['seconds']:.2f}" for run in (ours, theirs))
    figures = f"**{speed:.1f}**", f"{inertia:.4f}", ours["peak_bytes"] // MB
    print_row(name, workload, peer, *times, *figures)
    return speed, inertia


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["patches", "noise"], help="for mini-batch")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(f"Seconds, threads: {options.threads}")
    print_header("Race", "Workload", "Peer", "Ours", "Theirs", "Ratio", "Inertia ratio", "Peak MB")
    all_met = True
    for workload in options.workloads:
        speed, inertia = race("fit", "scikit-learn", workload, options.threads, options.seeds)
        all_met &= speed >= MINIBATCH_RATIO and inertia <= 1
        race("partial_fit", "scikit-learn", workload, options.threads, options.seeds)
    all_met &= race("batched", "FAISS", "daisy", options.threads, 1)[0] >= BATCHED_RATIO
    print(f"\nTargets {'met' if all_met else 'MISSED'}; partial_fit has none.")
    return 0 if all_met else 1


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].split()[-1] in RACES:  # one contender, started by `race`
        measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    else:
        sys.exit(main())
