"""Race fits of TF-IDF-like rows against scikit-learn's, each in a process of its own.

Both stop after 10 iterations at most, which keeps the race short. With `--max-iter 300` both fits
are the defaults, and scikit-learn's takes minutes. Exits with 1 if the target is missed.
"""

import argparse
import multiprocessing
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import cluster
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.defaults import inertia_of
from benchmarks.report import print_header, print_row
from gpukmeans import KMeans

TARGET = 2
TOPICS, TOPIC_WORDS, TOPIC_SHARE, MEDIAN_WORDS = 150, 2000, 0.35, 50


def documents(n_rows: int, n_words: int) -> sparse.csr_array:
    """Each mixes common words with those of one topic; both follow Zipf's law."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(MEDIAN_WORDS), 0.5, n_rows).astype(int) + 1
    rows = np.arange(n_rows, dtype=np.int32).repeat(lengths)

    def zipf(count: int) -> np.ndarray:
        return ((count + 1) ** rng.random(len(rows))).astype(np.int32) - 1

    vocabularies = rng.integers(n_words, size=(TOPICS, TOPIC_WORDS), dtype=np.int32)
    topics = rng.choice(TOPICS, n_rows, p=rng.dirichlet(np.full(TOPICS, 3.0)))
    own = vocabularies[topics[rows], zipf(TOPIC_WORDS)]
    common = rng.permutation(n_words).astype(np.int32)[zipf(n_words)]
    words = np.where(rng.random(len(rows)) < TOPIC_SHARE, own, common)
    counts = sparse.csr_array((np.ones(len(rows), np.float32), (rows, words)), (n_rows, n_words))
    return TfidfTransformer().fit_transform(counts)


def measure(is_ours: bool, X: sparse.csr_array, **parameters: int) -> tuple[float, ...]:
    """Memory is the peak of what the fit allocates through Python and NumPy."""
    make = partial(KMeans, device="cpu") if is_ours else cluster.KMeans
    make(n_clusters=16, max_iter=30, random_state=0).fit(X[:20_000, :10_000])  # compiles
    tracemalloc.start()
    start, cpu_start = time.perf_counter(), time.process_time()
    model = make(**parameters).fit(X)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = tracemalloc.get_traced_memory()[1]
    return seconds, cpu_seconds, model.n_iter_, inertia_of(X, model.cluster_centers_), peak / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"rows": 200_000, "columns": 100_000, "clusters": 100, "seed": 0, "max-iter": 10}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    X = documents(options.rows, options.columns)
    print(f"{X.shape[0]:,} x {X.shape[1]:,} {X.dtype}, {X.nnz:,} entries, k={options.clusters}")
    print_header("Library", "Seconds", "CPU seconds", "Iterations", "Inertia", "Peak beyond X, MB")
    found = []
    for name, is_ours in ("gpukmeans", True), ("scikit-learn", False):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            fit = pool.submit(
                measure, is_ours, X,
                n_clusters=options.clusters, random_state=options.seed, max_iter=options.max_iter,
            )  # fmt: skip
            found.append(fit.result())
        print_row(name, *(f"{round(figure, 1):,}" for figure in found[-1]))
    (ours, _, _, our_inertia, _), (theirs, _, _, their_inertia, _) = found
    is_met = theirs / ours >= TARGET and our_inertia <= their_inertia
    print(f"\n{theirs / ours:.1f} times as fast. Target {'met' if is_met else 'MISSED'}.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
