"""Sums over a table's rows that come out the same on every machine and in any row order."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpukmeans.backends import limbs
from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.protocol import HostArray

FEWEST_FOR_LIMBS = 4096  # values; `fsum` is faster on fewer, and gives the same


def weighted_mean(values: HostArray, weights: HostArray | None) -> float:
    """Return the exact sum of weight · value over the exact sum of the weights."""
    values, exponent = normalized(values)
    if weights is None:
        return math.ldexp(exact_sum(values) / len(values), exponent)
    return math.ldexp(exact_sum(values * weights) / exact_sum(weights), exponent)


def exact_sum(values: HostArray) -> float:
    if len(values) < FEWEST_FOR_LIMBS:
        return math.fsum(values.tolist())
    total = ArrayBackend().total
    return float(total(np.maximum(values, 0.0)) - total(np.maximum(-values, 0.0)))


def normalized(values: HostArray) -> tuple[HostArray, int]:
    """Divide by the power of two, also returned, after which no sum or square can overflow."""
    exponent = math.frexp(float(np.abs(values).max()))[1]
    return np.ldexp(values, np.int32(-exponent)), exponent


def present(values: HostArray, weights: HostArray | None) -> tuple[HostArray, HostArray | None]:
    """Drop the rows that are missing or weigh nothing."""
    counts = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
    return values[counts], None if weights is None else weights[counts]


@dataclass(frozen=True)
class Crosstab:
    """The weight of each pair of indices that occurs, such as a category and a cluster.

    Only such pairs are held, in sorted order, so there are never more of them than rows.
    """

    first: HostArray
    second: HostArray
    weights: HostArray

    @classmethod
    def of(cls, first: HostArray, second: HostArray, weights: HostArray | None) -> Self:
        width = int(second.max()) + 1
        cells = first.astype(np.int64, copy=False) * width + second
        if cells.max() < len(cells):  # then counting needs no sort
            pairs = np.arange(cells.max() + 1)
        else:
            pairs, cells = np.unique(cells, return_inverse=True)
        totals = _totals(cells, len(pairs), weights)
        return cls(*np.divmod(pairs[totals > 0], width), totals[totals > 0])

    def transposed(self) -> "Crosstab":
        return Crosstab(self.second, self.first, self.weights)

    def as_matrix(self, shape: tuple[int, int]) -> HostArray:
        matrix = np.zeros(shape)
        matrix[self.first, self.second] = self.weights
        return matrix

    def totals(self, count: int) -> HostArray:
        """Return the weight of each first index."""
        return self._add_up(self.weights, count)

    def sums(self, vectors: HostArray, count: int) -> HostArray:
        """Return for each first index the weighted sum of the vectors of its second indices."""
        sums = [self._add_up(self.weights * entries[self.second], count) for entries in vectors.T]
        return np.stack(sums, axis=1)

    def means(self, vectors: HostArray, count: int) -> HostArray:
        """Return `sums` over `totals`, or zeros for a first index that never occurs."""
        totals = self.totals(count)
        return self.sums(vectors, count) / np.where(totals > 0, totals, 1.0)[:, None]

    def commonest(self, count: int) -> tuple[HostArray, HostArray]:
        """Return each first index's heaviest second, the lowest in a tie, and its share; or NaN."""
        order = np.lexsort((self.second, -self.weights, self.first))
        firsts, starts = np.unique(self.first[order], return_index=True)
        seconds, shares = np.full((2, count), np.nan)
        seconds[firsts] = self.second[order[starts]]
        shares[firsts] = self.weights[order[starts]] / self.totals(count)[firsts]
        return seconds, shares

    def _add_up(self, terms: HostArray, count: int) -> HostArray:
        """`bincount` adds one term after another, and the order of the pairs is fixed."""
        return np.bincount(self.first, terms, minlength=count)


def _totals(cells: HostArray, n_cells: int, weights: HostArray | None) -> HostArray:
    """Return the exact weight in each cell, rounded once."""
    if weights is None:
        return np.bincount(cells, minlength=n_cells).astype(np.float64)
    span = limbs.limb_span(float(weights[weights > 0].min()), float(weights.max()))
    sums = np.zeros((1, len(span), n_cells), np.int64)
    for limb, digits in limbs.split(np, weights, span):
        np.add.at(sums[0, limb - span.start], cells, digits.astype(np.int64))
    totals: HostArray = limbs.to_float(np, sums, span.start)[0]
    return totals
