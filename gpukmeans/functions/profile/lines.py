"""One column's line of a profile: a statistic for each cluster, beside that of all rows."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables import statistics
from gpukmeans.tables.columns import Column, NominalColumn
from gpukmeans.tables.encoding import MAX_SKEWNESS, Scale
from gpukmeans.tables.statistics import Crosstab

SCALE_ROWS = 50_000  # enough to find a skewed column's scale
AFFIRMATIVE = {"yes", "y", "true", "t", "1", "on", "ja", "oui", "si", "sí", "sim", "是"}


@dataclass(frozen=True)
class Line:
    """Each list has an entry for each cluster, and a last one for all rows."""

    column: Hashable
    statistic: str  # "mean", "median", "rate" or "share"
    values: list[Any]  # in the column's units, or from 0 to 1; None where there is no value
    deviations: HostArray  # of each cluster from all rows, in standard deviations; NaN for none
    strength: float  # the share of the column's variance that lies between the clusters
    categories: list[Any] | None = None  # whose rate or share the values are
    baselines: list[float | None] | None = None  # those categories' shares in all rows
    opposite: Any = None  # a flag's other value


class Members:
    """The rows of each cluster, and their weights. Every row has a cluster."""

    def __init__(self, labels: HostArray, weights: HostArray | None, n_clusters: int) -> None:
        self.labels, self.weights, self.n_clusters = labels, weights, n_clusters
        self.totals = self.sums(None)

    def where(self, is_kept: HostArray) -> "Members":
        weights = None if self.weights is None else self.weights[is_kept]
        return Members(self.labels[is_kept], weights, self.n_clusters)

    def sums(self, values: HostArray | None) -> HostArray:
        if self.weights is not None:
            values = self.weights if values is None else values * self.weights
        return np.bincount(self.labels, values, self.n_clusters).astype(np.float64)

    def means(self, values: HostArray) -> HostArray:
        sums = self.sums(values)
        return _ratio(np.append(sums, sums.sum()), np.append(self.totals, self.totals.sum()))

    def overall_mean(self, values: HostArray) -> float:
        return float(np.average(values, weights=self.weights))

    def medians(self, values: HostArray) -> HostArray:
        narrow = self.labels.astype(np.min_scalar_type(self.n_clusters))  # sorts in linear time
        ends = np.bincount(self.labels, minlength=self.n_clusters).cumsum()
        groups: list[Any] = [*np.split(np.argsort(narrow, kind="stable"), ends[:-1]), slice(None)]
        found = np.full(len(groups), np.nan)
        for index, rows in enumerate(groups):
            if len(own := values[rows]):
                weights = None if self.weights is None else self.weights[rows]
                found[index] = statistics.quantile(own, weights, 0.5)
        return found

    def compare(self, means: HostArray, variance: float) -> tuple[HostArray, float]:
        """Return a line's `deviations` and `strength`."""
        deviations = (means[:-1] - means[-1]) / (math.sqrt(variance) or math.inf)
        return deviations, float(np.nansum(self.totals * deviations**2) / self.totals.sum())


def line_of(column: Column, values: HostArray, members: Members) -> Line:
    if isinstance(column, NominalColumn):
        named = [each for each in column.categories if each is not None]
        if len(named) != 2:
            return _shares(column, values, members)
        if len(column.categories) > 2:
            members, values = members.where(values < 2), values[values < 2]
        return _rates(column.name, named, values == 1, members)
    if (is_missing := np.isnan(values)).any():
        members, values = members.where(~is_missing), values[~is_missing]
    if not len(values):
        return _blank(column.name, members)
    low, high = float(values.min()), float(values.max())
    if low < high and _has_only(values[:64], low, high) and _has_only(values, low, high):
        return _rates(column.name, list(map(column.decode, (low, high))), values > low, members)
    return _averages(column, values, members, is_constant=low == high)


def _has_only(values: HostArray, low: float, high: float) -> bool:
    return bool(((values == low) | (values == high)).all())


def _blank(name: Hashable, members: Members) -> Line:
    count = members.n_clusters
    return Line(name, "mean", [None] * (count + 1), np.full(count, np.nan), 0.0)


def _averages(column: Column, values: HostArray, members: Members, is_constant: bool) -> Line:
    small, exponent = statistics.normalized(values)
    means = members.means(small)
    typical, statistic = np.ldexp(means, exponent), "mean"
    small -= means[-1]
    squares = np.square(small)
    variance = 0.0 if is_constant else members.overall_mean(squares)
    third = members.overall_mean(np.multiply(squares, small, out=squares))
    if variance and column.kind == "numeric" and abs(third) > MAX_SKEWNESS * variance**1.5:
        typical, statistic = members.medians(values), "median"
        # In plain units a few huge values would dwarf all differences between the others.
        some = slice(None, None, len(values) // SCALE_ROWS + 1)
        weights = None if members.weights is None else members.weights[some]
        scaled = Scale.of(values[some], weights, True, True).apply(values)
        means = members.means(scaled)
        variance = members.overall_mean(np.square(scaled - means[-1]))
    shown = [None if math.isnan(each) else column.decode(each) for each in typical.tolist()]
    return Line(column.name, statistic, shown, *members.compare(means, variance))


def _rates(name: Hashable, pair: list[Any], is_second: HostArray, members: Members) -> Line:
    """Give the rate of the value that means yes, or else of the one that sorts last."""
    if not len(is_second):
        return _blank(name, members)
    if str(pair[0]).casefold() in AFFIRMATIVE and isinstance(pair[0], str):
        pair, is_second = pair[::-1], ~is_second
    pair = [
        int(v) if isinstance(v, float) and v.is_integer() and abs(v) < 1e15 else v for v in pair
    ]
    rates = members.means(is_second)
    comparison = members.compare(rates, max(rates[-1] * (1 - rates[-1]), 0))
    return Line(name, "rate", _listed(rates), *comparison, [pair[1]] * len(rates), None, pair[0])


def _shares(column: NominalColumn, codes: HostArray, members: Members) -> Line:
    """Pick the category that gains most points on its share in all rows.

    A ratio would favor rare categories, which say little about a cluster.
    """
    pairs, count = Crosstab.of(members.labels, codes, members.weights), members.n_clusters
    overall = np.bincount(pairs.second, pairs.weights) / pairs.weights.sum()
    shares, expected = pairs.weights / pairs.totals(count)[pairs.first], overall[pairs.second]
    order = np.lexsort((-shares, expected - shares, pairs.first))
    clusters, starts = np.unique(pairs.first[order], return_index=True)
    picked, values, baselines = np.full((3, count + 1), np.nan)
    for target, source in (picked, pairs.second), (values, shares), (baselines, expected):
        target[clusters] = source[order[starts]]
    picked[-1], values[-1], baselines[-1] = overall.argmax(), overall.max(), overall.max()

    spreads = np.sqrt(np.maximum(baselines * (1 - baselines), 0))
    deviations = _ratio(values - baselines, np.where(spreads > 0, spreads, np.inf))[:-1]
    # Goodman and Kruskal's tau: the share of the one-hot variance that the clusters explain.
    chance, within = overall @ overall, shares @ pairs.weights / pairs.weights.sum()
    strength = float(max(within - chance, 0) / (1 - chance)) if chance < 1 else 0.0
    categories = list(map(column.decode, picked.tolist()))
    return Line(
        column.name, "share", _listed(values), deviations, strength, categories, _listed(baselines)
    )


def _ratio(parts: HostArray, wholes: HostArray) -> HostArray:
    with np.errstate(invalid="ignore"):
        ratio: HostArray = parts / wholes
    return ratio


def _listed(values: HostArray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
