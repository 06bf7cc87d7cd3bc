"""Launch every GPU kernel on small, ragged shapes: `python -m tests.every_kernel`.

This is what compute-sanitizer watches, and what the tests of the machine code compile.
"""

import numpy as np
from scipy import sparse

from gpukmeans.algorithms.silhouette import silhouettes
from gpukmeans.backends.cuda import discovery
from gpukmeans.backends.limbs import empty_sums
from gpukmeans.backends.metrics import COSINE, EUCLIDEAN, minkowski
from gpukmeans.backends.sparse.choice import backend_for
from gpukmeans.data.sparse import as_sparse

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


def launch_every_kernel(shapes=SHAPES):
    from gpukmeans.backends.cuda.backend import TritonBackend

    class UnverifiedBackend(TritonBackend):
        def verify(self, *arguments):
            """Without this, kernels that are only compiled would be refused."""

    rng, dtype = np.random.default_rng(0), np.dtype(np.float32)
    for screen, n_features, n_clusters, metric in shapes:
        backend = UnverifiedBackend(discovery.open_backend(None).card, screen)
        X = rng.standard_normal((141, n_features), dtype)
        X[-1] = X[0] = X[1]  # a tie, for the exact decision
        with backend.active():
            rows = backend.load(X, metric)
            centers = backend.take(rows, backend.xp.arange(n_clusters))
            assigner = backend.assigner(rows, n_clusters)
            sums = empty_sums(backend, rows, None, n_clusters)
            backend.reduce(rows, None, assigner.assign(rows, centers), sums)
            centers = backend.means(sums, centers, dtype, metric.is_cosine).centers
            backend.total(backend.label_distances(rows, centers, assigner.assign(rows, centers)))
            backend.distance_matrix(rows, centers[:17], dtype)
            if screen == "direct":
                silhouettes(backend, rows, np.arange(35), np.arange(35) % 3, np.ones(35))
                stacked = backend.put(rng.standard_normal((3, n_clusters, n_features)))
                backend.nearest_each(rows, stacked, np.array([0, 2]), sums.labels)
                thin = as_sparse(sparse.csr_array(X * (X > 0)))
                backend = backend_for(thin, backend)
                rows = backend.load(thin, metric)
                backend.label_distances(rows, centers, backend.nearest(rows, centers))


if __name__ == "__main__":
    # Without the pool each array is an allocation of its own, whose ends a sanitizer can see.
    getattr(discovery.import_cupy().cuda, "set_allocator", lambda allocator: None)(None)
    launch_every_kernel()
    print(f"Launched every kernel on {len(SHAPES)} shapes.")
