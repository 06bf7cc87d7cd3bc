"""One timed fit by each CPU library. `python -m benchmarks.cpu` runs each in its own process."""

import json
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.workloads import WORKLOADS

ITERATIONS = 20
ASSIGNED_ROWS = 20_000
WARM_UP_SECONDS = 1
TIMED_SECONDS = 3  # at least, or a passing disturbance would cover every fit of a fast library


def _like_sklearn(estimator: type, X: np.ndarray, init: np.ndarray, **options: object) -> int:
    model = estimator(len(init), init=init, n_init=1, max_iter=ITERATIONS, tol=0, **options)
    return model.fit(X).n_iter_


def _gpukmeans(X: np.ndarray, init: np.ndarray, n_threads: int, **options: object) -> int:
    from gpukmeans import KMeans

    return _like_sklearn(KMeans, X, init, device="cpu", n_threads=n_threads, **options)


def _sklearn(X: np.ndarray, init: np.ndarray, n_threads: int) -> int:
    from sklearn.cluster import KMeans

    return _like_sklearn(KMeans, X, init)


def _intelex(X: np.ndarray, init: np.ndarray, n_threads: int) -> int:
    from sklearnex.cluster import KMeans

    return _like_sklearn(KMeans, X, init, n_jobs=n_threads)


def _faiss(X: np.ndarray, init: np.ndarray, n_threads: int, spherical: bool = False) -> int:
    import faiss

    options = {"niter": ITERATIONS, "max_points_per_centroid": len(X), "spherical": spherical}
    model = faiss.Kmeans(X.shape[1], len(init), **options)
    model.train(X, init_centroids=init)
    return len(model.obj)


def _superkmeans(X: np.ndarray, init: np.ndarray, n_threads: int) -> int:
    """It takes no starting centers, and returns no labels."""
    from superkmeans import SuperKMeans

    model = SuperKMeans(
        len(init),
        X.shape[1],
        hierarchical=False,
        iters=ITERATIONS,
        sampling_fraction=1.0,
        max_points_per_cluster=len(X),
        early_termination=False,
        n_threads=n_threads,
    )
    model.train(X)
    return len(model.iteration_stats)


CONTENDERS = {
    "gpukmeans": _gpukmeans,
    "scikit-learn": _sklearn,
    "intelex": _intelex,
    "FAISS": _faiss,
    "SuperKMeans": _superkmeans,
}


def _our_manhattan_labels(X: np.ndarray, init: np.ndarray, n_threads: int) -> int:
    from gpukmeans import KMeans

    model = KMeans(metric="manhattan", device="cpu", n_threads=n_threads)
    model.cluster_centers_ = init
    return len(model.predict(X[:ASSIGNED_ROWS]))


def _sklearn_manhattan_labels(X: np.ndarray, init: np.ndarray, n_threads: int) -> int:
    from sklearn.metrics import pairwise_distances_argmin

    return len(pairwise_distances_argmin(X[:ASSIGNED_ROWS], init, metric="manhattan"))


JOBS = CONTENDERS | {
    "cosine": partial(_gpukmeans, metric="cosine"),
    "FAISS spherical": partial(_faiss, spherical=True),
    "Manhattan": partial(_gpukmeans, metric="manhattan"),
    "Manhattan labels": _our_manhattan_labels,
    "scikit-learn's labels": _sklearn_manhattan_labels,
}


def warm_up(work: Callable[[], object]) -> None:
    """Import, compile and start threads. Small jobs load our kernels only once they add up."""
    for _ in range(3):
        work()
    deadline = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        work()


def _peak_bytes(fit: Callable[[], int]) -> int:
    """Our kernels allocate nothing themselves, so tracing NumPy sees all of our memory."""
    tracemalloc.start()
    fit()
    return tracemalloc.get_traced_memory()[1]


def main(name: str, workload: str, n_threads: int, repeats: int) -> None:
    X, init = WORKLOADS[workload].load()
    warm_up(lambda: JOBS[name](X[: len(X) // 20].copy(), init.copy(), n_threads))
    seconds = []
    while len(seconds) < repeats or sum(seconds) < TIMED_SECONDS:
        fit = partial(JOBS[name], X, init.copy(), n_threads)
        start = time.perf_counter()
        n_iter = fit()
        seconds.append(time.perf_counter() - start)
    result = {
        "seconds": min(seconds),
        "n_iter": int(n_iter),
        "blas": sorted(
            {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
        ),
        "peak_bytes": _peak_bytes(fit) if name == "gpukmeans" else None,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
