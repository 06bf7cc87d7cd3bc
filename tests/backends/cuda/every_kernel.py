"""Launch every GPU kernel on small, ragged shapes: `python -m tests.backends.cuda.every_kernel`.

This is what compute-sanitizer watches, and what the tests of the machine code compile.
"""

import cupy
import numpy as np
from scipy import sparse

from gpukmeans.algorithms.scores.silhouette import silhouettes
from gpukmeans.backends.cuda import discovery
from gpukmeans.backends.cuda.backend import TritonBackend
from gpukmeans.backends.sparse.choice import backend_for
from gpukmeans.inputs.sparse import as_sparse
from gpukmeans.numerics.limbs import empty_sums
from gpukmeans.numerics.metrics import COSINE, EUCLIDEAN, minkowski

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
        backend = TritonBackend(card, screen)
        X = rng.standard_normal((141, n_features), dtype)
        X[-1] = X[0] = X[1]  # a tie, for the exact decision
        with backend.active():
            rows = backend.load(X, metric)
            centers = backend.take(rows, cupy.arange(n_clusters))
            assigner = backend.assigner(rows, n_clusters)
            sums, labels = (
                empty_sums(backend, rows, None, n_clusters),
                assigner.assign(rows, centers),
            )
            backend.reducer.add_sorted(rows.values, None, labels, sums, 256)
            means = backend.means(sums, centers, dtype, metric.is_angular).centers
            centers = backend.extrapolate(means, centers, 0.5, 9.0, metric, dtype)
            backend.reduce(rows, None, assigner.assign(rows, centers), sums)
            backend.score(rows, None, centers, labels)
            distances = backend.label_distances(rows, centers, labels)
            backend.distance_matrix(rows, centers[:17], dtype)
            if screen == "direct":
                backend.total(distances)
                backend.count(labels, n_clusters, None, 1.0)
                backend.draw(distances, rng.random(5))
                silhouettes(backend, rows, np.arange(35), np.arange(35) % 3, np.ones(35))
                stacked = backend.put(rng.standard_normal((3, n_clusters, n_features)))
                backend.nearest_each(rows, stacked, np.array([0, 2]), sums.labels)
                thin = as_sparse(sparse.csr_array(X * (X > 0)))
                backend = backend_for(thin, backend)
                rows = backend.load(thin, metric)
                backend.label_distances(rows, centers, backend.nearest(rows, centers))


if __name__ == "__main__":
    if cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc:
        cupy.cuda.set_allocator(None)  # a sanitizer cannot see the ends of arrays within the pool
    launch_every_kernel(discovery.open_backend(None).card)
    assert not discovery.faults, discovery.faults
    print(f"Launched every kernel on {len(SHAPES)} shapes.")
