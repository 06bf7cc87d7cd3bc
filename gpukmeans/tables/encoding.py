"""Turning columns into coordinates: numbers by a scale, categories by a table of vectors."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from itertools import accumulate, pairwise
from typing import Any, Self, TypeAlias

import numpy as np

from gpukmeans.numerics.limbs import exact_sum
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime import threads
from gpukmeans.runtime.errors import InputError
from gpukmeans.tables import cells, statistics
from gpukmeans.tables.cells import Category
from gpukmeans.tables.columns import NominalColumn
from gpukmeans.tables.frames import read_labels
from gpukmeans.tables.statistics import Crosstab

MAX_COORDINATES = 32  # for one nominal column, however many categories or clusters there are
# Standardized values are clipped here, so they fit float32 and still have a nearest center.
MAX_Z_SCORE = 1e12
MAX_SKEWNESS = 2.0  # that of an exponential distribution
TAIL_SHARE = 0.01  # of the rows, beyond the anchor
N_ROOTS = 4  # a 16th root is close to a logarithm, and every machine rounds it alike
ENCODED_ROWS = 1 << 14  # at a time: each column passes over them, so they should stay in the cache
ROUNDING_NOISE = 1e-14  # in a difference of probabilities


@dataclass(frozen=True)
class Scale:
    """Maps x to (x - offset) / unit, up to ±limit, and a missing x as it would map `fill`.

    With a `knee`, x is compressed first, and the other numbers refer to the result.
    """

    fill: float = math.nan
    offset: float = 0.0
    unit: float = 1.0
    limit: float = math.inf
    anchor: float = 0.0
    knee: float = 0.0

    @classmethod
    def of(
        cls, values: HostArray, weights: HostArray | None, standardize: bool, may_compress: bool
    ) -> Self:
        values, weights = statistics.present(values, weights)
        mean = statistics.weighted_mean(values, weights)
        if not standardize:
            return cls(mean)
        small, exponent = statistics.normalized(values)
        small -= math.ldexp(mean, -exponent)
        variance = statistics.weighted_mean(squares := np.square(small), weights)
        if may_compress:
            third = statistics.weighted_mean(np.multiply(squares, small, out=squares), weights)
            if abs(third) > MAX_SKEWNESS * variance * math.sqrt(variance):
                anchor, knee = _anchor_and_knee(values, weights, is_right_skewed=third > 0)
                scale = cls.of(_compressed(values, anchor, knee), weights, True, False)
                return replace(scale, anchor=anchor, knee=knee)
        # No distance depends on the offset. It is the median, because one huge outlier would move
        # the mean so far that all other rows round to the same number.
        median = float(np.partition(values, len(values) // 2)[len(values) // 2]) + 0.0
        return cls(mean, median, math.ldexp(math.sqrt(variance), exponent) or 1.0, MAX_Z_SCORE)

    def apply(self, values: HostArray) -> HostArray:
        values = _compressed(values, self.anchor, self.knee) if self.knee else values
        with np.errstate(over="ignore"):
            scaled = (np.where(np.isnan(values), self.fill, values) - self.offset) / self.unit
        return np.clip(scaled, -self.limit, self.limit, out=scaled)


@dataclass(frozen=True, eq=False)
class Flag:
    """Takes numbers for two categories. `vectors` are those of low, high and missing ones."""

    threshold: Any
    vectors: HostArray

    def codes(self, values: HostArray) -> HostArray:
        codes: HostArray = (values > self.threshold).astype(np.uint8)
        codes[np.isnan(values)] = 2
        return codes


# A table has a row for each category, and a last one for those that the fit has not seen.
Encoder: TypeAlias = Scale | Flag | HostArray


def spans(encoders: Sequence[Encoder]) -> list[slice]:
    """Return the coordinates that each column takes."""
    widths = (1 if isinstance(each, Scale) else _vectors(each).shape[1] for each in encoders)
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def encode(
    encoders: Sequence[Encoder], columns: Sequence[HostArray], dtype: Any, n_threads: int = 1
) -> HostArray:
    coordinates = spans(encoders)
    matrix = np.empty((len(columns[0]), coordinates[-1].stop), dtype)
    tables: list[Any] = [
        None if isinstance(each, Scale) else _whole_rows(_vectors(each).astype(dtype, "C"))
        for each in encoders
    ]

    def fill(start: int, stop: int) -> None:
        for encoder, table, column, span in zip(
            encoders, tables, columns, coordinates, strict=True
        ):
            values = column[start:stop]
            if isinstance(encoder, Scale):
                matrix[start:stop, span.start] = encoder.apply(values)
            else:
                codes = encoder.codes(values) if isinstance(encoder, Flag) else values
                _whole_rows(matrix[start:stop, span])[:] = np.take(table, codes)

    threads.spread(fill, len(matrix), ENCODED_ROWS, n_threads)
    return matrix


def missing_numbers(
    encoders: Sequence[Encoder], columns: Sequence[HostArray]
) -> tuple[HostArray, HostArray]:
    """Return the coordinates that `encode` fills in for some rows, and which rows those are."""
    masks = {
        span.start: is_missing
        for encoder, values, span in zip(encoders, columns, spans(encoders), strict=True)
        if isinstance(encoder, Scale) and (is_missing := np.isnan(values)).any()
    }
    by_column = np.array(list(masks.values()), bool).reshape(len(masks), len(columns[0]))
    return np.array(list(masks), int), by_column.T


def indicators(count: int, p: float, distance_power: int) -> HostArray:
    """Return `count` vectors whose p-th powers of distance are all `distance_power`.

    They are one-hot while that takes at most MAX_COORDINATES. Beyond, they are fixed strings of
    random bits, of which any two differ in about half, so the distances hold on average.
    """
    if count <= MAX_COORDINATES:
        return np.eye(count) * root(distance_power / 2, p)
    bits = np.random.RandomState(0).random_sample((count, MAX_COORDINATES)) < 0.5
    return bits * root(distance_power / (MAX_COORDINATES // 2), p)


def one_hot_table(count: int, p: float) -> HostArray:
    """Place different categories at distance 1."""
    vectors = indicators(count, p, distance_power=1)
    return np.vstack([vectors, np.zeros_like(vectors[0])])


def vdm_table(count: int, pairs: Crosstab, n_groups: int, smoothing: float) -> HostArray:
    """Return P(group | category). `pairs` holds categories against groups."""
    return _smoothed(pairs.as_matrix((count, n_groups)), pairs.totals(count), smoothing)


def compact_vdm_table(
    count: int, pairs: Crosstab, n_groups: int, smoothing: float, p: float
) -> HostArray:
    """Return at most MAX_COORDINATES columns in which distances are those of `vdm_table`.

    They are estimates above MAX_COORDINATES groups, unless p = 2 and the categories are few.
    """
    if p == 2 and count <= min(n_groups, MAX_COORDINATES):
        return _in_orthonormal_basis(vdm_table(count, pairs, n_groups, smoothing))
    sums = pairs.sums(indicators(n_groups, p, distance_power=2), count)
    return _smoothed(sums, pairs.totals(count), smoothing)


def smoothing_weight(smoothing: float, weights: HostArray | None) -> float:
    """Scale the smoothing down for weights that average below 1, which it would overwhelm."""
    if weights is None:
        return smoothing
    return smoothing * min(1.0, statistics.weighted_mean(weights[weights > 0], None))


def read_classes(classes: Any, name: str, n_rows: int) -> tuple[tuple[Category, ...], HostArray]:
    """Return the distinct classes in sorted order, and each row's index into them."""
    coded = read_labels(classes, name)
    if len(coded.codes) != n_rows:
        raise ValueError(f"{name} has {len(coded.codes)} entries, but X has {n_rows} rows.")
    if (is_missing := coded.codes == cells.MISSING).any():
        template = "$parameter is missing (None or NaN) at row $row."
        raise InputError(template, parameter=name, row=int(is_missing.argmax()))
    column = NominalColumn.of(name, coded)
    for value in column.categories:
        if isinstance(value, float):
            raise ValueError(f"{name} must hold classes, but {value} looks continuous.")
    return column.categories, column.indices(coded)


def _anchor_and_knee(
    values: HostArray, weights: HostArray | None, is_right_skewed: bool
) -> tuple[float, float]:
    """Return where the short tail ends, and the median distance of other values from there."""
    anchor = statistics.quantile(values, weights, TAIL_SHARE if is_right_skewed else 1 - TAIL_SHARE)
    differs = values != anchor
    halves = np.abs(values[differs] / 2 - anchor / 2)
    typical = statistics.quantile(halves, None if weights is None else weights[differs], 0.5)
    return anchor, max(2 * typical, sys.float_info.min)


def _compressed(values: HostArray, anchor: float, knee: float) -> HostArray:
    """Nearly linear within `knee` of the anchor, and nearly logarithmic beyond."""
    with np.errstate(over="ignore"):
        steps = (values / 2 - anchor / 2) / (knee / 2)
    roots = np.minimum(np.abs(steps), MAX_Z_SCORE**2) + 1
    for _ in range(N_ROOTS):
        np.sqrt(roots, out=roots)
    compressed: HostArray = np.copysign(roots - 1, steps, out=roots)
    return compressed


def _vectors(encoder: Flag | HostArray) -> HostArray:
    return encoder.vectors if isinstance(encoder, Flag) else encoder


def _whole_rows(matrix: HostArray) -> HostArray:
    """View each row as one item, which NumPy copies at once and not number by number."""
    return matrix.view(f"V{matrix.shape[1] * matrix.itemsize}")[:, 0]


def _smoothed(sums: HostArray, totals: HostArray, smoothing: float) -> HostArray:
    """Each category gains `smoothing` rows at the overall mean; an unseen one has only those."""
    prior = np.array([exact_sum(each) for each in sums.T]) / exact_sum(totals)
    return np.vstack([(sums + smoothing * prior) / (totals + smoothing)[:, None], prior])


def _in_orthonormal_basis(table: HostArray) -> HostArray:
    """Keep all Euclidean distances in one coordinate for each category but the first.

    This is Gram-Schmidt, with `fsum` since LAPACK's last bits differ between machines. The last
    row is a mean of the others, so it needs no coordinate.
    """
    rest = table - table[0]
    coordinates = np.zeros((len(table), len(table) - 2))
    for axis, row in enumerate(rest[1:-1]):
        length = math.sqrt(math.fsum((row * row).tolist()))
        if length > ROUNDING_NOISE:
            direction = row / length
            coordinates[:, axis] = list(map(math.fsum, (rest * direction).tolist()))
            rest -= coordinates[:, [axis]] * direction
    return coordinates


def root(value: float, p: float) -> float:
    """In decimal arithmetic, since the last bit of `pow` differs between machines."""
    context = Context(prec=30)
    return float(context.power(Decimal(value), context.divide(1, Decimal(float(p)))))
