"""`gpukmeans demo`: a small table with a known answer, then a photograph beside scikit-learn."""

import sys
import time
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn.datasets import load_wine
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import scale

from gpukmeans import KMeans
from gpukmeans.numerics.types import HostArray

N_COLORS, N_ITERATIONS = 64, 20


def demo() -> int:
    cluster_wine()
    try:
        from skimage import data
    except ImportError:
        print('The photograph comes from scikit-image: pip install ".[demo]"', file=sys.stderr)
        return 1
    cluster_pixels(data.retina())
    return 0


def cluster_wine() -> None:
    X, classes = load_wine(return_X_y=True)
    model = KMeans(3, random_state=0).fit(scale(X))
    table = contingency_matrix(classes, model.labels_)
    order = table.argmax(axis=1)
    print(f"Wine, standardized, k=3: inertia {model.inertia_:.4f}\n")
    print(" " * 7 + "".join(f"  cluster {label}" for label in order))
    for index, counts in enumerate(table[:, order]):
        print(f"class {index}" + "".join(f"{count:11}" for count in counts))
    print(f"\n{len(X) - np.trace(table[:, order])} of {len(X)} wrong\n")


def cluster_pixels(photograph: HostArray) -> None:
    pixels = photograph.reshape(-1, 3).astype(np.float32)
    colors = np.unique(pixels[::97], axis=0)
    start = np.random.default_rng(0).permutation(colors)[:N_COLORS]
    print(f"A photograph's {len(pixels):,} pixels, k={N_COLORS}, {N_ITERATIONS} iterations")
    print("(after one untimed fit each; our first on a machine compiles the kernels)", flush=True)

    def timed(estimator: Any) -> tuple[Any, float]:
        model = estimator(N_COLORS, init=start, n_init=1, max_iter=N_ITERATIONS, tol=0).fit(pixels)
        before = time.perf_counter()
        model.fit(pixels)
        return model, time.perf_counter() - before

    (ours, our_seconds), (_, their_seconds) = timed(KMeans), timed(cluster.KMeans)
    print(f"  gpukmeans     {our_seconds:6.2f} s on {ours.device_}")
    ratio = their_seconds / our_seconds
    print(f"  scikit-learn  {their_seconds:6.2f} s, {ratio:.1f} times as long")
