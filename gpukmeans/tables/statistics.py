"""Means and contingency tables that are the same on every machine and in any row order."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpukmeans.numerics import limbs
from gpukmeans.numerics.limbs import exact_sum
from gpukmeans.numerics.types import HostArray


def weighted_mean(values: HostArray, weights: HostArray | None) -> float:
    """Return the exact sum of weight · value over the exact sum of the weights."""
    values, exponent = normalized(values)
    if weights is None:
        return math.ldexp(exact_sum(values) / len(values), exponent)
    return math.ldexp(exact_sum(values * weights) / exact_sum(weights), exponent)


def quantile(values: HostArray, weights: HostArray | None, share: float) -> float:
    """Return the least value up to which that share of the weight lies."""
    if weights is None:
        place = max(math.ceil(share * len(values)) - 1, 0)
        return float(np.partition(values, place)[place])
    order = np.lexsort((weights, values))
    ends = weights[order].cumsum()  # strictly in order
    return float(values[order[np.searchsorted(ends, share * ends[-1])]])


def normalized(values: HostArray) -> tuple[HostArray, int]:
    """Scale by a power of two so that no sum or square overflows. Return its exponent too."""
    exponent = math.frexp(max(float(values.max()), -float(values.min())))[1]
    half = exponent // 2  # two products are faster than `ldexp`, and neither factor overflows
    scaled = values * 2.0**-half
    return np.multiply(scaled, 2.0 ** (half - exponent), out=scaled), exponent


def present(values: HostArray, weights: HostArray | None) -> tuple[HostArray, HostArray | None]:
    """Drop the rows that are missing or have zero weight."""
    is_kept = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
    if is_kept.all():
        return values, weights
    return values[is_kept], None if weights is None else weights[is_kept]


@dataclass(frozen=True)
class Crosstab:
    """A sparse contingency table: the total weight of each pair, such as (category, cluster).

    Only pairs that occur are stored, in sorted order, so there are never more of them than rows.
    """

    first: HostArray
    second: HostArray
    weights: HostArray

    @classmethod
    def of(cls, first: HostArray, second: HostArray, weights: HostArray | None) -> Self:
        width = int(second.max()) + 1
        keys = np.multiply(first, width, dtype=np.int64)
        keys += second
        if (last := keys.max()) < len(keys):  # then counting needs no sort
            pairs = np.arange(last + 1)
        else:
            pairs, keys = np.unique(keys, return_inverse=True)
        totals = _totals(keys, len(pairs), weights)
        return cls(*np.divmod(pairs[totals > 0], width), totals[totals > 0])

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

    def means_by_second(self, vectors: HostArray, count: int) -> HostArray:
        """Return for each second index the mean vector of its first ones; zeros if it has none."""
        flipped = Crosstab(self.second, self.first, self.weights)
        totals = flipped.totals(count)
        return flipped.sums(vectors, count) / np.where(totals > 0, totals, 1.0)[:, None]

    def most_frequent(self, count: int) -> tuple[HostArray, HostArray]:
        """Return each first index's mode (the lowest in a tie) and its share, or else NaN."""
        order = np.lexsort((self.second, -self.weights, self.first))
        firsts, starts = np.unique(self.first[order], return_index=True)
        seconds, shares = np.full((2, count), np.nan)
        seconds[firsts] = self.second[order[starts]]
        shares[firsts] = self.weights[order[starts]] / self.totals(count)[firsts]
        return seconds, shares

    def _add_up(self, terms: HostArray, count: int) -> HostArray:
        """`bincount` adds one term after another, and the order of the pairs is fixed."""
        return np.bincount(self.first, terms, minlength=count)


def _totals(keys: HostArray, n_keys: int, weights: HostArray | None) -> HostArray:
    """Return the exact weight of each key, rounded once."""
    if weights is None:
        return np.bincount(keys, minlength=n_keys).astype(np.float64)
    span = limbs.limb_span(float(weights[weights > 0].min()), float(weights.max()))
    sums = np.zeros((1, len(span), n_keys), np.int64)
    for limb, digits in limbs.split(np, weights, span):
        np.add.at(sums[0, limb - span.start], keys, digits.astype(np.int64))
    totals: HostArray = limbs.to_float(np, sums, span.start)[0]
    return totals
