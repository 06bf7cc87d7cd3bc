"""The calls of the sweep. `python -m benchmarks.cases LIBRARY CASE...` times one library."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import shapes
from benchmarks.contenders import CONTENDERS, ITERATIONS, warm_up
from benchmarks.workloads import WORKLOADS
from gpukmeans.backends.selection import default_threads

OURS, SKLEARN = "gpukmeans", "scikit-learn"
FASTEST = (SKLEARN, "FAISS", "SuperKMeans")
LEAST_SECONDS, LONG_SECONDS = 0.3, 1.5

# Takes a library's name, the rows and starting centers. Returns what is to be timed.
Call = Callable[[str, np.ndarray, np.ndarray], Callable[[], Any]]


def _public(library: str, name: str, sklearn_module: str = "cluster") -> Any:
    return getattr(import_module(OURS if library == OURS else f"sklearn.{sklearn_module}"), name)


def twenty(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
    return lambda: CONTENDERS[library](X, init.copy(), default_threads())


def fit(convert: Callable[[Any], Any] = np.asarray, weighted: bool = False, **options: Any) -> Call:
    def call(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
        chosen = {"init": init, "max_iter": ITERATIONS, "tol": 0, "random_state": 0} | options
        model = _public(library, "KMeans")(len(init), **chosen)
        model.set_params(**({"refine": False} if library == OURS else {}))
        weights = np.random.default_rng(0).uniform(0.5, 2, len(X)) if weighted else None
        return partial(model.fit, convert(X), sample_weight=weights)

    return call


def query(method: str, n_rows: int | None = None) -> Call:
    def call(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
        model = _public(library, "KMeans")(len(init), init=init, max_iter=1).fit(init)
        return partial(getattr(model, method), X[:n_rows])

    return call


def assign(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
    if library == OURS:
        return query("assign")(library, X, init)
    return partial(_public(library, "pairwise_distances_argmin_min", "metrics"), X, init)


def select_k(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
    ks, size = range(2, len(init) + 1), 5000
    if library == OURS:
        options = {"sample_size": size, "refine": False, "random_state": 0}
        return partial(_public(library, "select_k"), X, ks, **options)
    model, score = _public(library, "KMeans"), _public(library, "silhouette_score", "metrics")
    return lambda: [score(X, model(k, random_state=0).fit_predict(X), sample_size=size) for k in ks]


def plusplus(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
    return partial(_public(library, "kmeans_plusplus"), X, len(init), random_state=0)


def pairwise(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
    return partial(_public(library, "pairwise_distances", "metrics"), X, init)


def silhouette(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
    labels = np.arange(len(X)) % len(init)
    return partial(_public(library, "silhouette_score", "metrics"), X, labels)


def partial_fit(library: str, X: np.ndarray, init: np.ndarray) -> Callable[[], Any]:
    def stream() -> None:
        model = _public(library, "MiniBatchKMeans")(len(init), init=init, random_state=0)
        for start in range(0, len(X), 1024):
            model.partial_fit(X[start : start + 1024])

    return stream


@dataclass(frozen=True)
class Case:
    group: str
    target: float
    call: Call
    kind: str  # a function of `shapes.py`, or a workload
    shape: tuple[int, int, int]  # rows, columns and clusters
    dtype: str = "float32"
    peers: tuple[str, ...] = (SKLEARN,)
    n_passes: int | None = ITERATIONS  # of every row against every center, if the call fixes it

    @property
    def name(self) -> str:
        return f"{self.group}/{self.kind}-{'x'.join(map(str, self.shape))}"

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        n_rows, n_features, n_clusters = self.shape
        if self.kind in WORKLOADS:
            X = WORKLOADS[self.kind].load()[0][:n_rows].astype(self.dtype)
        else:
            X = getattr(shapes, self.kind)(n_rows, n_features).astype(self.dtype)
        init = shapes.distinct_rows(X, n_clusters)
        return X, init if X.dtype == np.float32 else init.astype(np.float64)


def _cases(group: str, target: float, call: Call, *inputs: str, **options: Any) -> list[Case]:
    parts = (text.split() for text in inputs)
    return [Case(group, target, call, k, tuple(map(int, shape)), **options) for k, *shape in parts]


_THREE = "blobs 1000000 6 20", "gaussian 200000 50 100", "spectrum 50000 300 400"
_FEW = {"n_passes": 3}
_ONCE, _OPEN = {"n_passes": 1}, {"n_passes": None}
_DEFAULTS = {"init": "k-means++", "max_iter": 300, "tol": 1e-4}
_ALL = [
    *_cases(
        "twenty", 3, twenty, "blobs 1500000 4 40", "uniform 500000 10 300", "blobs 400000 32 100",
        "skewed 200000 96 500", "gaussian 100000 200 200", "spectrum 100000 256 2000",
        "spectrum 20000 1536 300", peers=FASTEST,
    ),
    *_cases(
        "converged", 10, fit(max_iter=1000), "patches 300000 16 32", "blobs 200000 24 200",
        "gaussian 100000 50 100", "daisy 60000 128 400", "minilm 50000 384 500",
        "photograph 262144 3 32", **_OPEN,
    ),
    *_cases("float64", 3, fit(), *_THREE, dtype="float64"),
    *_cases("uint8", 3, fit(), "pixels 1990921 3 16", "photograph 262144 3 64", dtype="uint8"),
    *_cases("weights", 2, fit(weighted=True), *_THREE),
    *_cases("fortran", 2, fit(np.asfortranarray), *_THREE),
    *_cases(
        "predict-row", 2, query("predict", 1), "blobs 999 4 8", "gaussian 9999 128 256",
        "spectrum 9999 768 1024", **_OPEN,
    ),
    *_cases(
        "predict", 2, query("predict"), "blobs 1000000 3 8", "blobs 1000000 32 100",
        "gaussian 1000000 128 16", "spectrum 1000000 128 1000", **_ONCE,
    ),
    *_cases(
        "tiny", 1, fit(**_DEFAULTS), "blobs 100 2 3", "blobs 1000 10 8", "blobs 10000 20 10",
        "gaussian 500 500 20", dtype="float64", **_OPEN,
    ),
    *_cases("two", 1, fit(), "gaussian 1000000 1 2", "gaussian 500000 16 2"),
    *_cases("two", 1, fit(), "gaussian 50000 768 2", "blobs 50000 768 2"),
    *_cases("few", 1, fit(), "gaussian 200000 100 5", "gaussian 10000 4096 10"),
    *_cases("huge", 1, fit(max_iter=3), "gaussian 20000000 2 10", "blobs 150000 16 65536", **_FEW),
    *_cases("loud", 1, fit(), "loud 500000 8 16", "loud 100000 100 100", "loud 30000 512 500"),
    *_cases("float16", 1, fit(), "spectrum 100000 128 100", dtype="float16"),
    *_cases("int32", 1, fit(), "counts 300000 20 30", dtype="int32"),
    *_cases("strided", 1, fit(lambda X: X.repeat(2, axis=1)[::-1, ::2]), "blobs 200000 60 50"),
    *_cases("pandas", 1, fit(pd.DataFrame), "blobs 500000 12 10", dtype="float64"),
    *_cases("polars", 1, fit(pl.DataFrame), "blobs 500000 12 10", dtype="float64"),
    *_cases("transform", 1, query("transform"), *_THREE, "gaussian 20000 1024 256", **_ONCE),
    *_cases("transform64", 1, query("transform"), *_THREE, dtype="float64", **_ONCE),
    *_cases("score", 1, query("score"), *_THREE, **_ONCE),
    *_cases("assign", 1, assign, *_THREE, **_ONCE),
    *_cases("select_k", 1, select_k, "blobs 100000 10 8", **_OPEN),
    *_cases("pairwise", 1, pairwise, "gaussian 5000 64 5000", **_ONCE),
    *_cases("silhouette", 1, silhouette, "blobs 8000 16 10", "gaussian 5000 512 10", **_OPEN),
    *_cases("plusplus", 1, plusplus, "blobs 200000 8 50", "gaussian 20000 256 100", **_OPEN),
    *_cases("partial_fit", 1, partial_fit, "blobs 102400 16 32", "gaussian 102400 64 256", **_ONCE),
]  # fmt: skip
CASES = {case.name: case for case in _ALL}


def least_seconds(work: Callable[[], Any]) -> float:
    """The best of at least three calls, unless one takes long."""
    times: list[float] = []
    while sum(times) < LEAST_SECONDS or (len(times) < 3 and min(times) < LONG_SECONDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main(library: str, names: list[str]) -> None:
    warnings.simplefilter("ignore")
    X = shapes.gaussian(20_000, 16).astype(np.float32)
    warm_up(twenty(library, X, X[:16]))
    for case in map(CASES.__getitem__, names):
        work = case.call(library, *case.load())
        if library == OURS:
            work()  # may compile
        print(json.dumps([case.name, least_seconds(work)]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
