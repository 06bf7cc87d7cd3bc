"""Reference data: rows that are spread like the given ones, but have no clusters.

Continuous columns are replaced by uniform or normal ones of the same covariance. Discrete columns,
and those of sparse rows, are shuffled. Products are of small integers, so BLAS adds them exactly.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gpukmeans.numerics.types import HostArray

MAX_DISCRETE_VALUES, MIN_ROWS_PER_VALUE = 12, 5
MAX_FACTORS = 48  # what they leave of each column's variance is independent
LEVELS = 1 << 10  # of a column's range, and of a random factor
NORMAL_TERMS = 8  # the sum of so many uniform numbers is nearly normal


class ReferenceData:
    """`spans` are the runs of columns that encode one variable each, if that is known."""

    def __init__(self, X: Any, spans: Sequence[slice] | None = None) -> None:
        self.X = X
        if sparse.issparse(X):
            self.continuous = np.empty(0, int)
            return
        n_distinct = 1 + np.count_nonzero(np.diff(np.sort(X, axis=0), axis=0), axis=0)
        is_discrete = n_distinct <= max(min(MAX_DISCRETE_VALUES, len(X) // MIN_ROWS_PER_VALUE), 1)
        spans = list(_indicator_spans(X, n_distinct == 2)) if spans is None else spans
        self.discrete = [s for s in spans if s.stop - s.start > 1 or is_discrete[s.start]]
        self.continuous = np.array([s.start for s in spans if s not in self.discrete], int)
        if len(self.continuous):
            values = X[:, self.continuous]
            self.units = (values.max(axis=0) - values.min(axis=0)) / LEVELS
            codes = np.round((values - values.min(axis=0)) / self.units)
            self.factors, self.residuals = _factors(codes, self.units / self.units.max())

    @property
    def shapes(self) -> tuple[int, ...]:
        """What `draw` can be asked for: uniform numbers, or sums of them."""
        return (1, NORMAL_TERMS) if len(self.continuous) else (1,)

    def draw(self, n_terms: int, random_state: np.random.RandomState) -> Any:
        X, n_rows = self.X, self.X.shape[0]
        if sparse.issparse(X):
            return _shuffled_columns(X, random_state)
        drawn = np.empty(X.shape)
        for span in self.discrete:
            drawn[:, span] = X[random_state.permutation(n_rows), span]
        if len(self.continuous):
            shape = n_rows, len(self.factors) + len(self.continuous)
            noise = sum(random_state.randint(LEVELS, size=shape) for _ in range(n_terms))
            common, own = np.split(np.asarray(noise, float), [len(self.factors)], axis=1)
            codes = common @ self.factors + own * self.residuals
            drawn[:, self.continuous] = codes * (self.units / (LEVELS**2 * np.sqrt(n_terms / 12)))
        return drawn


def _factors(codes: HostArray, units: HostArray) -> tuple[HostArray, HostArray]:
    """Return a pivoted Cholesky factor of the covariance, and the deviations that it leaves.

    Both are whole numbers of 1 / LEVELS codes.
    """
    codes = codes - np.round(codes.sum(axis=0) / len(codes))
    variances, lines = (codes * codes).sum(axis=0) / len(codes), []  # type: HostArray, list[Any]
    for _ in range(min(MAX_FACTORS, codes.shape[1])):
        pivot = int((variances * units * units).argmax())
        if variances[pivot] < 1:  # the rest is rounding
            break
        line = codes[:, pivot] @ codes / len(codes)
        for earlier in lines:
            line -= earlier * earlier[pivot]
        lines.append(line / np.sqrt(variances[pivot]))
        variances = np.maximum(variances - lines[-1] * lines[-1], 0)
    return np.round(np.array(lines) * LEVELS), np.round(np.sqrt(variances) * LEVELS)


def _indicator_spans(X: HostArray, is_binary: HostArray) -> Iterator[slice]:
    """Neighboring binary columns that are never high together are taken for a one-hot code."""
    is_high, start = X.min(axis=0) < X, 0
    is_taken = is_high[:, 0].copy()
    for column in range(1, X.shape[1]):
        if not (is_binary[start] and is_binary[column]) or (is_taken & is_high[:, column]).any():
            yield slice(start, start := column)
            is_taken[:] = False
        is_taken |= is_high[:, column]
    yield slice(start, X.shape[1])


def _shuffled_columns(X: Any, random_state: np.random.RandomState) -> Any:
    columns = X.tocsc()
    n_rows, counts = X.shape[0], np.diff(columns.indptr)
    # Each column's rows go through one permutation, from a place of its own.
    shifts = np.repeat(random_state.randint(n_rows, size=len(counts)), counts)
    rows = (random_state.permutation(n_rows)[columns.indices] + shifts) % n_rows
    return sparse.csc_array((columns.data, rows, columns.indptr), shape=X.shape).tocsr()
