"""Launch every GPU kernel on small, ragged shapes: `python -m tests.backends.cuda.every_kernel`.

This is what compute-sanitizer watches, and what the tests of the machine code compile.
"""

import cupy
import numpy as np
from scipy import sparse

from gpukmeans.algorithms.scores.silhouette import silhouettes
from gpukmeans.backends import ops
from gpukmeans.backends.cuda import discovery
from gpukmeans.backends.cuda.backend import TritonBackend
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.sparse.backend import sparse_backend
from gpukmeans.inputs.sparse import as_sparse
from gpukmeans.numerics.metrics import COSINE, EUCLIDEAN, minkowski
from tests.support.checks import held_to

# Screen, columns, clusters and metric; the columns are those of the largest tile of each kind.
SHAPES = [
    ("direct", 12, 70, EUCLIDEAN),
    ("float16", 250, 131, EUCLIDEAN),
    ("powers", 20, 35, minkowski(1)),
    ("float16", 300, 131, EUCLIDEAN),
    ("int8", 250, 131, EUCLIDEAN),
    ("int8", 600, 131, COSINE),
    ("float32", 250, 70, EUCLIDEAN),
    ("direct", 12, 7, COSINE),
    ("powers", 9, 17, minkowski(2.7)),
]


def launch_every_kernel(card, shapes=SHAPES):
    rng, dtype = np.random.default_rng(0), np.dtype(np.float32)
    for screen, n_features, n_clusters, metric in shapes:
        backend = held_to(screen, TritonBackend(card))
        X = rng.standard_normal((141, n_features), dtype)
        X[-1] = X[0] = X[1]  # a tie, for the exact decision
        with backend.active():
            rows = ops.load(backend, X, metric)
            centers = ops.take(backend, rows, cupy.arange(n_clusters))
            assigner = backend.assigner(rows, n_clusters)
            sums = ops.empty_sums(backend, rows, None, n_clusters)
            labels = assigner.assign(rows, centers)
            backend.reducer.add_sorted(rows.values, None, labels, sums, 256)
            means = ops.means(backend, sums, centers, dtype, metric).centers
            centers = ops.extrapolate(backend, means, centers, 0.5, 9.0, metric, dtype)
            backend.reduce(rows, None, assigner.assign(rows, centers), sums)
            ops.score(backend, rows, None, centers, labels)
            distances = ops.label_distances(backend, rows, centers, labels)
            backend.distance_matrix(rows, centers[:17], dtype)
            if screen == "direct":
                ops.total(backend, distances)
                ops.count(backend, labels, n_clusters, None, 1.0)
                ops.draw(backend, distances, rng.random(5))
                silhouettes(backend, rows, np.arange(35), np.arange(35) % 3, np.ones(35))
                stacked = backend.put(rng.standard_normal((3, n_clusters, n_features)))
                ops.nearest_each(backend, rows, stacked, np.array([0, 2]), sums.labels)
                thin = as_sparse(sparse.csr_array(X * (X > 0)))
                backend = sparse_backend(backend)
                rows = ops.load(backend, thin, metric)
                ops.label_distances(backend, rows, centers, ops.nearest(backend, rows, centers))


if __name__ == "__main__":
    if cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc:
        cupy.cuda.set_allocator(None)  # a sanitizer cannot see the ends of arrays within the pool
    launch_every_kernel(open_backend(None).card)
    assert not discovery.faults, discovery.faults
    print(f"Launched every kernel on {len(SHAPES)} shapes.")
