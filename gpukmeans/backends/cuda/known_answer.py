"""A tiny problem on which freshly compiled kernels must equal plain NumPy, bit for bit.

Kernels are compiled for a dtype, metric, number of columns and tile, so the problem has those too.
"""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.cuda import tiles
from gpukmeans.backends.dataset import Dataset
from gpukmeans.backends.errors import MiscompileError
from gpukmeans.backends.metrics import Metric
from gpukmeans.backends.protocol import Array, Backend, HostArray
from gpukmeans.backends.sparse.choice import backend_for
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.backends.stack import Stack

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.backend import TritonBackend

MOST_CLUSTERS = 131  # more than a tile
MOST_PRODUCTS = 1 << 24
MOST_PLAIN_POWER = 100
SPARSE_COLUMNS = 19  # that kernel serves any number

_checking = threading.RLock()
_trusted: set[tuple[Any, ...]] = set()


def verify(
    backend: "TritonBackend", values: Array, metric: Metric, n_clusters: int, screen: str | None
) -> None:
    """Check, once in a process, the kernels for such values: a screen's, or else the matrix's."""
    if isinstance(values, SparseMatrix):
        n_features, layout = SPARSE_COLUMNS, values.csr.indices.dtype.name
    else:
        n_features, layout = values.shape[1], "C" if values.flags.c_contiguous else "F"
    tile = tiles.choose_tile(backend.card, screen, n_features, n_clusters) if screen else n_clusters
    key = (backend.card, values.dtype, metric, n_features, layout, screen, tile)
    with _checking:
        if key in _trusted:
            return
        _trusted.add(key)  # the check itself comes by here
        try:
            X, centers = _problem(values.dtype, n_features, min(n_clusters, MOST_CLUSTERS))
            if MOST_PLAIN_POWER < metric.p < np.inf:  # its powers would overflow
                X, centers = (X.astype(np.float64) % 2 >= 1).astype(X.dtype), (centers % 1)
            X = _laid_out(X, layout)
            found = _answers(type(backend)(backend.card, screen), X, metric, centers, screen)
            for name, wanted in _answers(ArrayBackend(), X, metric, centers, screen).items():
                if not np.array_equal(found[name], wanted):
                    raise MiscompileError(
                        f"The GPU kernels got the {name} of a known problem wrong on "
                        f"{backend.card.name} ({screen or 'distance matrix'}, {values.dtype}, "
                        f"{n_features} columns), so they are not used. Try another version of "
                        "Triton, or device='cpu', and report the output of `gpukmeans check`."
                    )
        except BaseException:
            _trusted.discard(key)
            raise


def _problem(dtype: Any, n_features: int, n_clusters: int) -> tuple[HostArray, HostArray]:
    """Rows beside their centers, rows far from all, a tie, and a near tie that the later wins."""
    rng = np.random.default_rng(0)
    n_rows = min(max(MOST_PRODUCTS // (n_features * n_clusters), 4), 40)
    X = rng.uniform(0, 2 if dtype.kind == "b" else 100, (n_rows, n_features))
    X = (np.floor(X) if dtype.kind == "b" else X).astype(dtype)
    centers = X[rng.integers(n_rows // 2, size=n_clusters)].astype(np.float64)
    centers += rng.normal(size=centers.shape) * rng.uniform(0, 10, (n_clusters, 1))
    centers[0] = centers[-1] = X[0].astype(np.float64) + 0.001
    if n_clusters > 3:
        centers[[1, -2]] = X[1].astype(np.float64) + np.array([[0.001 + 1e-12], [0.001]])
    return X, centers


def _laid_out(X: HostArray, layout: str) -> Array:
    """`layout` is the order of a dense matrix, or the dtype of a sparse one's indices."""
    if layout in ("C", "F"):
        return X if layout == "C" else np.asfortranarray(X)
    csr = sparse.csr_array(X * (X.mean() < X))
    csr.indices, csr.indptr = csr.indices.astype(layout), csr.indptr.astype(layout)
    return SparseMatrix(csr)


def _answers(
    backend: Backend, X: Array, metric: Metric, start: HostArray, screen: str | None
) -> dict[str, Any]:
    backend = backend_for(X, backend)
    data = Dataset.whole(backend, X, np.arange(len(X)) % 4 / 3, len(start), metric)
    shard, centers = data.only_shard, backend.put(start)
    answers: dict[str, Any] = {"range": [shard.rows.largest, shard.rows.smallest]}
    if screen is None:
        matrix = backend.distance_matrix(shard.rows, centers, np.dtype(np.float64))
        return answers | {"distances": backend.to_host(matrix)}

    if screen == tiles.STACKED:
        stack = Stack(backend, np.stack([X, X[::-1]]), None, len(start))
        stack.assign(np.stack([start, start[::-1]]), np.arange(2))
        labels, inertias = backend.to_host(stack.labels()), [p.inertia() for p in stack.problems()]
        return answers | {"labels": labels, "inertias": inertias}

    for turn in "first", "second":
        data.assign(centers)
        answers[f"{turn} labels"] = backend.to_host(shard.labels(data.nearest))
        answers[f"{turn} inertia"] = data.inertia()
        update = data.update()
        centers = update.centers
        answers[f"{turn} means"] = backend.to_host(centers)
        answers[f"{turn} counts"] = [update.shift, update.n_moved, update.n_empty]
    return answers
