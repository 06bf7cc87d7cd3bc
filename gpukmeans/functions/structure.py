"""Whether rows have clusters at all, by comparison with reference data that has none."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukmeans.algorithms.scores.reference import ReferenceData
from gpukmeans.backends.sparse.matrix import SparseMatrix, working_columns
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.inputs.datasets import Loaded
from gpukmeans.numerics.arithmetic import widen

MIN_ROWS, MAX_ROWS, MAX_VALUES, ROWS_PER_CLUSTER = 500, 2000, 1 << 17, 20
N_DRAWS = 4  # of each shape of reference data
# A gap must exceed so many standard errors, and this share of what the reference explains.
STANDARD_ERRORS, MIN_GAIN = 3.0, 0.04


def has_structure(source: Loaded, ks: Sequence[int], spans: Sequence[slice] | None) -> bool:
    """Whether some k explains more of the variance than it does in each kind of reference data.

    This is the gap statistic (Tibshirani et al., 2001), on a sample of the rows.
    """
    X, random_state = _sample(source, max(ks)), np.random.RandomState(0)
    total, reference = _inertia(X, 1), ReferenceData(X, spans)
    if not total:
        return False
    draws = [
        [reference.draw(shape, random_state) for _ in range(N_DRAWS)] for shape in reference.shapes
    ]
    totals = [[_inertia(draw, 1) for draw in some] for some in draws]
    for k in (k for k in ks if 1 < k < X.shape[0]):
        left = _inertia(X, k) / total
        if all(
            _is_below(left, [_inertia(draw, k) / own for draw, own in zip(*kind, strict=True)])
            for kind in zip(draws, totals, strict=True)
        ):
            return True
    return False


def _is_below(left: float, others: list[float]) -> bool:
    mean = math.fsum(others) / len(others)
    variance = math.fsum((each - mean) * (each - mean) for each in others) / (len(others) - 1)
    return mean - left > STANDARD_ERRORS * math.sqrt(variance) + MIN_GAIN * mean * (1 - mean)


def _inertia(X: Any, n_clusters: int) -> float:
    model = KMeans(n_clusters, random_state=0, empty_cluster="keep", device="cpu")
    return float(model.fit(X).inertia_)


def _sample(source: Loaded, n_clusters: int) -> Any:
    """Return rows of positive weight on the host, or for cosine their directions."""
    data, weights = source.data, source.weights
    values = data.only_shard.rows.values
    size = min(max(MAX_VALUES // working_columns(values), MIN_ROWS), MAX_ROWS)
    rows = np.random.RandomState(0).permutation(data.n_rows)
    rows = rows if weights is None else rows[weights[rows] > 0]
    rows = np.sort(rows[: max(size, ROWS_PER_CLUSTER * n_clusters)])
    found = data.backend.to_host(values[data.backend.put(rows)])
    if isinstance(found, SparseMatrix):
        csr = found.csr.astype(np.float64)
        if data.metric.is_angular:
            divisors = data.backend.to_host(data.only_shard.rows.divisors)[rows]
            csr.data /= np.repeat(divisors, np.diff(csr.indptr))
        return csr
    return data.metric.project(np, widen(np, found))
