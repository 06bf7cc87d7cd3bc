"""Sums over a table's rows that come out the same on every machine and in any row order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpukmeans.numerics import limbs
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import HostArray

MIN_TO_SLICE = 512  # values; `fsum` alone is faster on fewer, and gives the same
SLICED_VALUES = 1 << 17  # at a time, so that they stay in the cache


def weighted_mean(values: HostArray, weights: HostArray | None) -> float:
    """Return the exact sum of weight · value over the exact sum of the weights."""
    values, exponent = normalized(values)
    if weights is None:
        return math.ldexp(exact_sum(values) / len(values), exponent)
    return math.ldexp(exact_sum(values * weights) / exact_sum(weights), exponent)


def exact_sum(values: HostArray) -> float:
    """Return the sum, rounded once. Magnitudes must be below 1e300."""
    if len(values) < MIN_TO_SLICE:
        return math.fsum(values.tolist())
    chunks = row_chunks(len(values), 1, SLICED_VALUES)
    return math.fsum(total for chunk in chunks for total in _slice_sums(values[chunk]))


def normalized(values: HostArray) -> tuple[HostArray, int]:
    """Divide by the power of two, also returned, after which no sum or square can overflow."""
    exponent = math.frexp(_largest(values))[1]
    return np.ldexp(values, np.int32(-exponent)), exponent


def present(values: HostArray, weights: HostArray | None) -> tuple[HostArray, HostArray | None]:
    """Drop the rows that are missing or weigh nothing."""
    counts = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
    if counts.all():
        return values, weights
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
        cells = np.multiply(first, width, dtype=np.int64)
        cells += second
        if (last := cells.max()) < len(cells):  # then counting needs no sort
            pairs = np.arange(last + 1)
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


def _largest(values: HostArray) -> float:
    return max(float(values.max()), -float(values.min()))


def _slice_sums(values: HostArray) -> Iterator[float]:
    """Cut off the values' leading bits, few enough that they add up exactly; and so on."""
    rest, leading = values.astype(np.float64), np.empty(len(values))
    while largest := _largest(rest):
        # Adding it rounds each value to a grid on which no partial sum needs over 53 bits.
        anchor = math.ldexp(2.0, math.frexp(largest)[1] + len(values).bit_length())
        np.add(rest, anchor, out=leading)
        leading -= anchor
        rest -= leading
        yield float(leading.sum())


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
