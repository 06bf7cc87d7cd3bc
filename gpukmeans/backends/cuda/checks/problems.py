"""The data of the checks in `known_answers.py`. Each problem takes NumPy a few milliseconds."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from gpukmeans.backends.protocol import ClusterSums, Rows
from gpukmeans.numerics import limbs
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import Array, HostArray

MIN_ROWS, MAX_ROWS = 8, 300  # the most is more than any kernel takes in one program
MAX_VALUES, MAX_PRODUCTS = 1 << 14, 1 << 21
POWER_COST = 16  # of a fractional power, in products
MAX_PLAIN_POWER = 40
# With these in its limbs, a sum has carries, borrows, leading zeros, ties, and digits below a tie.
DIGITS = [0, 0, 0, 1, 1, -1, 1 << 11, 1 << 11, 3 << 11, 1 << 31, (1 << 32) - 1, 1 << 40, -(1 << 45)]


def matrices(
    values: Array, metric: Metric, n_clusters: int = 1, is_wild: bool = False
) -> Iterator[tuple[str, HostArray]]:
    """Yield made-up rows of the dtype and width of `values`, and a sample of its own rows."""
    n_features, cost = values.shape[1], 1 if metric.p % 0.5 == 0 else POWER_COST
    n_rows = min(MAX_VALUES // n_features, MAX_PRODUCTS // (n_features * n_clusters * cost))
    n_rows = min(max(n_rows // 2 * 2, MIN_ROWS), MAX_ROWS)
    X = made_up(values.dtype, n_features, n_rows, is_wild)
    if MAX_PLAIN_POWER < metric.p < np.inf:  # its powers would overflow
        X = (widen(np, X) % 2 >= 1).astype(X.dtype)
    yield "made-up rows", X

    is_array = isinstance(values, np.ndarray | cupy.ndarray)
    some = values[:: ceil_div(len(values), n_rows)] if is_array else values[:n_rows]
    sample = cupy.asnumpy(some)
    # They may not have been validated yet.
    limit = 10.0 ** (100 / max(metric.p, 1)) if metric.p < np.inf else 1e100
    if len(sample := sample[(np.abs(widen(np, sample)) < limit).all(axis=1)]):
        yield "a sample of X", np.resize(sample, (n_rows, n_features))


def made_up(dtype: np.dtype[Any], n_features: int, n_rows: int, is_wild: bool = False) -> HostArray:
    """The last row is zero. Wild floats have either sign and span many limbs."""
    rng, shape = np.random.default_rng(0), (n_rows, n_features)
    X = rng.uniform(0, 100, shape) if dtype.kind != "b" else rng.integers(2, size=shape) * 1.0
    if is_wild and dtype.kind in "iu":
        X = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    elif is_wild and dtype.kind != "b":
        lowest, highest = (-30, 9) if dtype == np.float16 else (-60, 40)
        X = np.ldexp(X - 50, rng.integers(lowest, highest, shape))
        X[0, 0] = 2.0**-130  # a subnormal in float32
    X[-1] = 0
    return X.astype(dtype)


def weights(n_rows: int) -> HostArray:
    found = np.random.default_rng(0).lognormal(0, 4, n_rows)
    found[1::5] = 0
    return found


def centers(rows: Rows, n_clusters: int) -> HostArray:
    """Return points near rows. Some tie, and some differ by less than any screen can tell.

    The close ones lie side by side, at both ends, and a whole number of tiles apart.
    """
    rng, X = np.random.default_rng(0), widen(np, rows.values)
    some, others = X[rng.integers(len(X) // 2, size=(2, n_clusters))]
    found: HostArray = some + (others - some) * rng.uniform(0.05, 0.5, (n_clusters, 1))
    for row, places in enumerate([[0, -1], [1, 2], [3, 131, 259], [4, -2], [5, 13]]):
        places = [place for place in places if -n_clusters <= place < n_clusters]
        nudges = 2.0**-10 + 2.0**-40 * (row > 0) * np.arange(len(places), 0, -1)[:, None]
        found[places] = X[row] + (X[row + 1] - X[row]) * nudges
    if rows.metric.is_angular:
        found[np.abs(found).max(axis=1) < 1e-100, 0] = 1.0
    return found


def steps(rows: Rows, n_clusters: int) -> Iterator[HostArray]:
    """Yield centers, then nearly the same, and then the same but for two that change places."""
    yield (first := centers(rows, n_clusters))
    yield (second := first * (1 + 2.0**-12))
    second = second.copy()
    second[[0, n_clusters // 2]] = second[[n_clusters // 2, 0]]
    yield second


def sums(n_features: int) -> Iterator[ClusterSums]:
    """Yield sums in many limbs and in few. One has no weight, and one is zero."""
    rng, width = np.random.default_rng(0), limbs.sum_columns(n_features)
    n_clusters = max(2048 // n_features, 3) | 1
    for first_limb, n_limbs in (31, 5), (28, 2):
        shape = n_clusters, n_limbs, width
        found = np.where(
            rng.random(shape) < 0.1, rng.integers(1 << 36, size=shape), rng.choice(DIGITS, shape)
        )
        weight = found[:, :, n_features]
        weight[:] = np.abs(weight)
        weight[:, -1] |= 1
        weight[::2] = np.eye(n_limbs, dtype=np.int64)[-1] << 20  # a power of two hides no rounding
        found[1], found[n_clusters // 2 + 1, :, :n_features] = 0, 0
        yield ClusterSums(found, first_limb, np.zeros(1, np.int32), np.array([7]))
