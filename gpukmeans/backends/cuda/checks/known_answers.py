"""For each GPU operation, small problems on which it must equal plain NumPy, bit for bit.

One is made up to reach every limb, carry and branch of the kernel. Another is a sample of the
user's rows. A check yields (what, found, wanted); see `first_use.py`.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from gpukmeans.backends import ops
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.cuda.checks import problems
from gpukmeans.backends.cuda.transfer.layout import upload_like
from gpukmeans.backends.protocol import ClusterSums, Rows
from gpukmeans.backends.sparse.backend import sparse_backend
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.numerics import frame
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.metrics import COSINE, EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray

Answers: TypeAlias = Iterator[tuple[str, Any, Any]]

HOST = ArrayBackend()
COPIED_ROWS, COPIED_VALUES = 2400, 1 << 16
PADDING_VALUES = 1 << 15  # make each program carry its extremes through further tiles
DTYPES: list[np.dtype[Any]] = [np.dtype(np.float32), np.dtype(np.float64)]


def check_range(backend: Any, values: Array) -> Answers:
    for name, X in problems.matrices(values, EUCLIDEAN, is_wild=True):
        X = np.r_[X, np.zeros((PADDING_VALUES // X.shape[1], X.shape[1]), X.dtype)]
        found, wanted = ops.load(backend, upload_like(X, values)), ops.load(HOST, X)
        yield f"the largest value of {name}", found.largest, wanted.largest
        yield f"the smallest value of {name}", found.smallest, wanted.smallest
        if found.sample is not None:
            indices = np.arange(len(found.sample)) * (len(X) // len(found.sample))
            yield f"the sample of {name}", found.sample, ops.take(HOST, wanted, indices)


def check_take(backend: Any, values: Array) -> Answers:
    for name, rows, host_rows in _loaded(values, EUCLIDEAN, is_wild=True):
        indices = np.arange(len(rows.values) - 1, 0, -2)
        found = ops.take(backend, rows, backend.put(indices))
        yield name, found, ops.take(HOST, host_rows, indices)


def check_distances(backend: Any, values: Array, metric: Metric) -> Answers:
    for name, rows, host_rows in _loaded(values, metric):
        given = _centers_and_labels(host_rows)
        found = ops.label_distances(backend, rows, *map(backend.put, given))
        yield f"the distances of {name}", found, ops.label_distances(HOST, host_rows, *given)


def check_cost(backend: Any, values: Array, metric: Metric) -> Answers:
    for name, rows, host_rows in _loaded(values, metric):
        given = problems.weights(len(rows.values)), *_centers_and_labels(host_rows)
        cost, sizes, _ = ops.score(backend, rows, *map(backend.put, given))
        yield f"the inertia of {name}", cost, ops.score(HOST, host_rows, *given).cost
        yield f"the sizes of {name}", sizes, np.bincount(given[2], minlength=len(given[1]))


def check_matrix(backend: Any, values: Array, metric: Metric, dtype: Any, roots: bool) -> Answers:
    for name, rows, host_rows in _loaded(values, metric, n_clusters=19):
        centers = problems.centers(host_rows, 19)
        found = backend.distance_matrix(rows, backend.put(centers), dtype, roots)
        wanted = HOST.distance_matrix(host_rows, centers, dtype, roots)
        yield f"the distances of {name}", found, wanted


def check_assignment(
    backend: Any, values: Array, metric: Metric, n_clusters: int, screen: str | None
) -> Answers:
    """The later steps move the centers a little and then a lot, which bounds must follow."""
    for name, rows, host_rows in _loaded(values, metric, n_clusters=n_clusters):
        points = frame.frame_of(widen(np, host_rows.values), metric)
        # Copies fill the kernels' largest tiles, and cost NumPy nothing.
        X = host_rows.values
        n_copies = max(min(COPIED_ROWS // len(X), COPIED_VALUES // X.size), 1)
        rows = replace(rows, values=upload_like(np.tile(X, (n_copies, 1)), values))
        assigner = backend.screened(rows, n_clusters, points, screen)
        for centers in problems.steps(host_rows, n_clusters):
            found = assigner.assign(rows, backend.put(centers))
            wanted = ops.try_every_center(HOST, host_rows, centers)
            yield f"the labels of {name}", found, np.tile(wanted, n_copies)


def check_batch(backend: Any, values: Array, metric: Metric) -> Answers:
    for name, rows, host_rows in _loaded(values, metric, n_clusters=19):
        centers, chosen = problems.centers(host_rows, 19), np.array([1, 0])
        centers, wanted = np.stack([centers, centers[::-1]]), np.empty(len(rows.values), np.int32)
        ops.nearest_each(HOST, host_rows, centers, chosen, wanted)
        found = backend.empty(wanted.shape, np.int32)
        ops.nearest_each(backend, rows, backend.put(centers), chosen, found)
        yield f"the labels of {name}", found, wanted


def check_moves(backend: Any, values: Array) -> Answers:
    return _check_sums(backend, values, backend.reduce, n_steps=2)


def check_first_sums(backend: Any, values: Array) -> Answers:
    def add(rows: Rows, *others: Any) -> None:
        backend.reducer.add_sorted(rows.values, *others, block_rows=256)

    return _check_sums(backend, values, add, n_steps=1)


def _check_sums(backend: Any, values: Array, add: Any, n_steps: int) -> Answers:
    rng = np.random.default_rng(0)
    for name, rows, host_rows in _loaded(values, EUCLIDEAN, is_wild=True):
        weights = problems.weights(len(rows.values))
        wanted = ops.empty_sums(HOST, host_rows, ops.range_of(HOST, weights), 3)
        found, on_card = _put_sums(backend, wanted), backend.put(weights)
        for _ in range(n_steps):
            labels = rng.integers(3, size=len(weights), dtype=np.int32)
            found = replace(found, moved=backend.put(np.zeros(1, np.int64)))
            add(rows, on_card, backend.put(labels), found)
            HOST.reduce(host_rows, weights, labels, wanted)
            for part in "limbs", "labels", "moved":
                yield f"the sums of {name}", getattr(found, part), getattr(wanted, part)


def check_sort(backend: Any) -> Answers:
    n_clusters, block_rows = 700, 2304
    labels = np.random.default_rng(0).integers(n_clusters, size=5000, dtype=np.int32) // 3 * 3
    found = backend.reducer.sort(backend.put(labels), n_clusters, block_rows)
    order, ends = ops.all_to_host(backend, *found)
    keys = np.arange(len(labels)) // block_rows * n_clusters + labels
    yield "a permutation", np.sort(order), np.arange(len(labels))
    yield "an order", keys[order], np.sort(keys)
    yield "the ends of an order", ends.ravel(), np.bincount(keys, minlength=ends.size).cumsum()


def check_means(backend: Any, n_features: int, as_directions: bool) -> Answers:
    metric = COSINE if as_directions else EUCLIDEAN
    for sums in problems.sums(n_features):
        old = np.full((len(sums.limbs), n_features), 2.0**-600)
        for dtype in DTYPES:
            found = ops.means(backend, _put_sums(backend, sums), backend.put(old), dtype, metric)
            wanted = ops.means(HOST, sums, old, dtype, metric)
            for part in "centers", "shift", "n_moved", "n_empty":
                yield f"the {part} of a step", getattr(found, part), getattr(wanted, part)


def check_extrapolation(backend: Any, n_features: int, as_directions: bool) -> Answers:
    points = problems.made_up(np.dtype(np.float64), n_features, 35, is_wild=True)
    metric, earlier = COSINE if as_directions else EUCLIDEAN, np.ascontiguousarray(points[::-1])
    for share, dtype in product((0.0, 0.7), DTYPES):
        options = share, 9.0, metric, dtype
        yield "some centers", *_both(ops.extrapolate, backend, (points, earlier), *options)


def check_total(backend: Any) -> Answers:
    rng = np.random.default_rng(0)
    values = np.ldexp(rng.random(4100), rng.integers(-1080, 970, 4100))
    for given in (values,), (values, problems.weights(len(values))):
        yield "a sum", *_both(ops.total, backend, given)


def check_counts(backend: Any) -> Answers:
    labels, weights = np.arange(4100, dtype=np.int32) % 7, problems.weights(4100)
    found = ops.count(backend, backend.put(labels), 9, backend.put(weights), 2.0**20).get()
    yield "some counts", found.sum(axis=0), ops.count(HOST, labels, 9, weights, 2.0**20)[0]


def check_draws(backend: Any) -> Answers:
    uniforms = np.r_[0, 1 - 2.0**-53, np.random.default_rng(0).random(140)]
    for scale in 1.0, 1e-320, 0.0:
        found, wanted = _both(ops.draw, backend, [problems.weights(1102) * scale], uniforms)
        yield "some draws", np.append(*found), np.append(*wanted)


def check_silhouette_sums(backend: Any) -> Answers:
    rng, numbers = np.random.default_rng(0), np.arange(39, dtype=np.int32)
    closing = np.where(numbers % 5 == 2, 5.0, 0.0)  # at every place of an unrolled loop
    wanted = ops.SilhouetteSums((numbers + 2) // 5, rng.random(39), closing, *rng.random((3, 39)))
    found, distances = ops.SilhouetteSums(*map(backend.put, wanted)), rng.random((39, 39))
    ops.add_distances(backend, backend.put(distances), found, found)
    ops.add_distances(HOST, distances, wanted, wanted)
    for name in "running", "own", "other":
        yield "the sums of a silhouette", getattr(found, name), getattr(wanted, name)


def check_sparse(backend: Any, values: SparseMatrix, metric: Metric, n_clusters: int) -> Answers:
    """That kernel serves any number of columns, so only a few are kept."""
    made_up = problems.made_up(values.dtype, 19, 280)
    made_up[128:256] = 0  # a whole tile without entries
    sample = values.csr[np.arange(140) * len(values) // 140]
    sample = sample[:, np.union1d(sample.indices[:200], [0])]
    sample.data[~(np.abs(sample.data) < 1e100)] = 0
    for name, csr in ("made-up rows", sparse.csr_array(made_up * (made_up > 50))), ("X", sample):
        csr.indices = csr.indices.astype(values.csr.indices.dtype)
        X = SparseMatrix(csr)
        centers = problems.centers(ops.load(HOST, csr.toarray(), metric), n_clusters)
        found, wanted = (
            each.distance_matrix(ops.load(each, X, metric), each.put(centers), DTYPES[1])
            for each in map(sparse_backend, (backend, HOST))
        )
        yield f"the distances of {name}", found, wanted


def _both(operation: Any, backend: Any, arrays: Any, *options: Any) -> tuple[Any, Any]:
    found = operation(backend, *map(backend.put, arrays), *options)
    return found, operation(HOST, *arrays, *options)


def _loaded(values: Array, metric: Metric, **options: Any) -> Iterator[tuple[str, Rows, Rows]]:
    """Yield each problem's name, its rows on the card, and its rows on the host."""
    for name, X in problems.matrices(values, metric, **options):
        rows = ops.load(HOST, X, metric)
        yield name, replace(rows, values=upload_like(X, values)), rows


def _centers_and_labels(rows: Rows) -> tuple[HostArray, HostArray]:
    return problems.centers(rows, 5), np.arange(len(rows.values), dtype=np.int32) % 5


def _put_sums(backend: Any, sums: ClusterSums) -> ClusterSums:
    labels, moved = backend.put(sums.labels), backend.put(sums.moved)
    return ClusterSums(backend.put(sums.limbs), sums.first_limb, labels, moved)
