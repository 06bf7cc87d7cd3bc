"""`kmeans_batched`: many independent problems of one shape."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import StrOptions, validate_params

from gpukmeans.algorithms.batched import lloyd_together
from gpukmeans.algorithms.lloyd import LloydState, fill_empty_clusters, lloyd
from gpukmeans.backends import selection
from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.protocol import Backend
from gpukmeans.estimators.base import SEEDERS
from gpukmeans.estimators.kmeans import TYPICAL_PASSES, KMeans
from gpukmeans.execution import memory
from gpukmeans.execution.batch import Stack
from gpukmeans.execution.dataset import Dataset
from gpukmeans.inputs import tensors
from gpukmeans.inputs.validation import as_matrix, as_weights, load_checked, magnitude_limit
from gpukmeans.numerics.arithmetic import output_dtype
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.limbs import MAX_ROWS
from gpukmeans.numerics.metrics import EUCLIDEAN
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.user_warnings import warn

LIKE_KMEANS = ("n_clusters", "max_iter", "tol", "random_state", "empty_cluster", "n_threads")


class BatchedResult(NamedTuple):
    centers: HostArray  # [b, k, d]
    labels: Array  # [b, n], in the array type and on the device of X
    inertia: HostArray  # [b]


BatchedResult.__module__ = "gpukmeans"


@validate_params(
    {name: KMeans._parameter_constraints[name] for name in LIKE_KMEANS}
    | {"init": [StrOptions(set(SEEDERS)), "array-like"], "device": [str]},
    prefer_skip_nested_validation=True,
)
def kmeans_batched(
    X: Any,
    n_clusters: int,
    *,
    init: Any = "k-means++",
    sample_weight: Any = None,
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: int | np.random.RandomState | None = None,
    empty_cluster: str = "relocate",
    device: str = "auto",
    n_threads: int | None = None,
) -> BatchedResult:
    """Cluster each X[i] of a [b, n, d] array, exactly as `KMeans` would from the same start.

    `init` is "k-means++", "random", or centers: [b, k, d], or [k, d] for all problems alike.
    `sample_weight` is [b, n] or [n]. The other parameters are those of `KMeans`.
    """
    matrices, n_clusters, max_iter = _as_matrices(X, "X"), int(n_clusters), int(max_iter)
    n_problems, n_rows, n_features = matrices.shape
    if n_rows < n_clusters:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={n_clusters}.")
    weights = _as_weights(sample_weight, n_problems, n_rows)
    limit = magnitude_limit(EUCLIDEAN, n_features, n_problems * n_rows, weights)
    shape, dtype = (n_problems, n_clusters, n_features), output_dtype(matrices)
    if not isinstance(init, str):
        init = _as_starts(init, shape, dtype, limit)
    elif not isinstance(random_state, Integral):
        random_state = int(check_random_state(random_state).randint(2**31 - 1))

    job = selection.Job(matrices[0], n_clusters, n_problems * min(max_iter + 1, TYPICAL_PASSES))
    backend = selection.select_backend(device, n_threads, job)
    xp = backend.xp if backend.device == f"cuda:{job.gpu}" else np
    rules = {"max_iter": max_iter, "tol": float(tol), "relocate": empty_cluster == "relocate"}
    with backend.active():
        labels = xp.empty((n_problems, n_rows), np.int32)
        found = BatchedResult(np.empty(shape, dtype), labels, np.empty(n_problems))
        work = _Work(weights, init, random_state, limit, rules, found, np.empty(n_problems, int))
        if backend.device == "cpu":
            host = backend.to_host(matrices)
            work.check(backend, host, 0)
            backend.for_each(partial(work.solve_alone, host), range(n_problems))
        else:
            for group in _groups(backend, job, n_problems):
                work.solve_together(backend, matrices[group], group)
        found = found._replace(labels=tensors.like(X, labels))

    if len(short := np.flatnonzero(work.n_used < n_clusters)) and rules["relocate"]:
        warn(
            f"{len(short)} problem(s) have fewer distinct clusters than n_clusters ({n_clusters}); "
            f"the first is X[{short[0]}]. They may have too few distinct rows.",
            ConvergenceWarning,
        )
    return found


@dataclass(frozen=True)
class _Work:
    """Solves problems, and writes their parts of `found` and `n_used`."""

    weights: HostArray | None
    init: Any
    seed: Any
    limit: float
    rules: dict[str, Any]
    found: BatchedResult
    n_used: HostArray

    def check(self, backend: Backend, matrices: Array, first: int) -> None:
        for index in range(len(matrices)):
            load_checked(backend, matrices[index], EUCLIDEAN, self.limit, f"X[{first + index}]")

    def solve_alone(self, matrices: HostArray, backend: Backend, index: int) -> None:
        found, weights = self.found, None if self.weights is None else self.weights[index]
        data = Dataset.whole(backend, matrices[index], weights, found.centers.shape[1])
        start = self._seeded(data) if isinstance(self.init, str) else self.init[index].copy()
        data.restart()
        run = lloyd(data, LloydState(start), **self.rules)
        run = fill_empty_clusters(data, run) if self.rules["relocate"] else run
        found.centers[index], found.inertia[index] = run.centers, float(run.inertia)
        found.labels[index], self.n_used[index] = data.labels(), np.count_nonzero(data.sizes())

    def solve_together(self, backend: Backend, matrices: Array, group: slice) -> None:
        found, weights = self.found, None if self.weights is None else self.weights[group]
        stack = Stack(backend, matrices, weights, found.centers.shape[1])
        if not stack.rows.largest <= self.limit:
            self.check(backend, matrices, group.start)
        if isinstance(self.init, str):
            starts = np.stack([self._seeded(stack.alone(i)) for i in range(len(matrices))])
        else:
            starts = self.init[group]
        found.centers[group] = lloyd_together(stack, starts, **self.rules)
        found.inertia[group] = [float(problem.inertia()) for problem in stack.problems()]
        labels, stay = stack.labels(), not isinstance(found.labels, np.ndarray)
        found.labels[group] = labels if stay else backend.to_host(labels)
        self.n_used[group] = np.count_nonzero(stack.sizes(), axis=1)

    def _seeded(self, data: Dataset) -> HostArray:
        return data.backend.to_host(SEEDERS[self.init](data, np.random.RandomState(self.seed)))


def _groups(backend: Backend, job: selection.Job, n_problems: int) -> list[slice]:
    """Return runs of as many problems as a GPU has room for, beside one that is being seeded."""
    n_rows, n_features = job.matrix.shape
    needs = memory.needs_of(job, backend)
    each = n_rows * needs.per_row + memory.CENTER_BYTES * job.n_clusters * (n_features + 8)
    room = memory.budget_of(job, backend, needs.of(n_rows) + n_problems * each) - needs.of(n_rows)
    return list(row_chunks(n_problems, 1, min(room // each, MAX_ROWS // n_rows)))


def _as_matrices(data: Any, name: str) -> Array:
    """Return a [b, n, d] array that backends read, without a copy where possible."""
    data = np.asarray(data) if isinstance(data, np.memmap) else tensors.unwrap(data)
    shape = getattr(data, "shape", None)
    if sparse.issparse(data):
        raise TypeError(f"kmeans_batched needs dense rows, but {name} is sparse.")
    if not (len(shape) == 3 and shape[0] if shape else isinstance(data, list | tuple) and data):
        got = f"shape {shape}" if shape else repr(data)[:80]
        raise ValueError(f"{name} must be [problems, rows, features] and not empty; got {got}.")
    first = data[0]
    if shape and as_matrix(first, f"{name}[0]") is first and type(first) is type(data):
        return data
    parts = [
        tensors.to_host(as_matrix(data[index], f"{name}[{index}]"))
        for index in range(shape[0] if shape else len(data))
    ]
    for index, part in enumerate(parts):
        if (part.shape, part.dtype) != (parts[0].shape, parts[0].dtype):
            raise ValueError(
                f"All problems must have one shape and dtype, but {name}[0] is {parts[0].dtype} "
                f"{parts[0].shape} and {name}[{index}] is {part.dtype} {part.shape}."
            )
    return np.stack(parts)


def _as_weights(sample_weight: Any, n_problems: int, n_rows: int) -> HostArray | None:
    given = tensors.to_host(sample_weight)
    if np.ndim(given) < 2:
        shared = as_weights(given, n_rows)
        return None if shared is None else np.broadcast_to(shared, (n_problems, n_rows))
    if (shape := np.shape(given)) != (n_problems, n_rows):
        raise ValueError(
            f"sample_weight has shape {shape}, not {n_problems, n_rows} or {(n_rows,)}."
        )
    weights = np.empty(shape)
    for index, own in enumerate(given if isinstance(given, list) else np.asanyarray(given)):
        try:
            weights[index] = as_weights(own, n_rows)
        except ValueError as error:
            raise ValueError(f"In problem {index}: {error}") from None
    return weights


def _as_starts(init: Any, shape: tuple[int, ...], dtype: np.dtype[Any], limit: float) -> HostArray:
    given = tensors.to_host(init)
    is_shared = np.ndim(given) == 2
    starts = tensors.to_host(_as_matrices([given] if is_shared else given, "init"))
    if starts.shape[is_shared:] != shape[is_shared:]:
        raise ValueError(f"init has shape {starts.shape[is_shared:]}, not {shape} or {shape[1:]}.")
    limit = min(limit, float(np.finfo(dtype).max))
    for index, start in enumerate(starts):
        load_checked(
            ArrayBackend(), start, EUCLIDEAN, limit, "init" + f"[{index}]" * (not is_shared)
        )
    return np.broadcast_to(starts.astype(dtype).astype(np.float64, order="C"), shape)
