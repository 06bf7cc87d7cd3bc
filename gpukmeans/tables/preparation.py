"""From a typed table to the coordinates that `MixedKMeans` clusters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime import threads
from gpukmeans.tables import encoding, statistics
from gpukmeans.tables.columns import Column, NominalColumn
from gpukmeans.tables.encoding import Encoder, Flag, Scale
from gpukmeans.tables.statistics import Crosstab

# Over two standard deviations a number varies as much as an even flag does (Gelman, 2008).
DEVIATIONS_BESIDE_CATEGORIES = 2.0
MIN_THREADED_ROWS = 50_000


class Variable:
    """A column that VDM serves: a nominal one, or any other that holds only two values.

    A flag's two codes go by their first appearance, so no bit depends on how they are spelled.
    """

    def __init__(self, column: Column, values: HostArray, threshold: float | None) -> None:
        self.threshold, self.codes = threshold, values
        if isinstance(column, NominalColumn):
            self.count = len(column.categories)
            is_flag = self.count - (column.categories[-1] is None) == 2
        else:
            self.codes, is_flag = Flag(threshold, np.empty(0)).codes(values), True
            self.count = int(self.codes.max()) + 1
        self.order = np.arange(self.count + 1, dtype=self.codes.dtype)
        if is_flag and self.codes[(self.codes < 2).argmax()] == 1:
            self.order[:2] = 1, 0
            self.codes = self.order[self.codes]

    def encoder(self, vectors: HostArray) -> Encoder:
        """`vectors` has a row for each code, and a last one for what is unseen."""
        vectors = vectors[self.order]
        return vectors if self.threshold is None else Flag(self.threshold, vectors[:3])


class Preparation:
    """`factors` multiply the columns' coordinates. `may_be_flags` says so for each column."""

    def __init__(
        self,
        columns: Sequence[Column],
        values: Sequence[HostArray],
        weights: HostArray | None,
        *,
        p: float,
        factors: HostArray,
        standardize: bool,
        compress_skew: bool,
        may_be_flags: Sequence[bool],
        n_threads: int,
    ) -> None:
        self.values, self.weights, self.p, self.factors = values, weights, p, factors
        self.variables: dict[int, Variable] = {}
        for index, (column, own) in enumerate(zip(columns, values, strict=True)):
            if isinstance(column, NominalColumn):
                self.variables[index] = Variable(column, own, None)
            elif may_be_flags[index] and (threshold := _between_two(own, weights)) is not None:
                self.variables[index] = Variable(column, own, threshold)

        deviations = DEVIATIONS_BESIDE_CATEGORIES if self.variables and standardize else 1.0

        def encoder_of(index: int) -> Encoder:
            if variable := self.variables.get(index):
                return variable.encoder(encoding.one_hot_table(variable.count, p) * factors[index])
            may_compress = standardize and compress_skew and columns[index].kind == "numeric"
            scale = Scale.of(values[index], weights, standardize, may_compress)
            return replace(scale, unit=scale.unit * deviations / float(factors[index]))

        n_threads = n_threads if len(values[0]) >= MIN_THREADED_ROWS else 1
        found = dict(threads.spread(lambda i, _: (i, encoder_of(i)), len(columns), 1, n_threads))
        self.one_hot = [found[index] for index in range(len(columns))]

    def with_vdm(
        self, groups: HostArray, smoothing: float, centers: HostArray | None = None
    ) -> tuple[list[Encoder], HostArray | None]:
        """Return encoders with VDM tables, and the groups' one-hot `centers` under them."""
        encoders, n_groups = self.one_hot.copy(), int(groups.max()) + 1
        smoothing = encoding.smoothing_weight(smoothing, self.weights)
        parts = [] if centers is None else [centers[:, s] for s in encoding.spans(encoders)]
        for index, variable in self.variables.items():
            pairs = Crosstab.of(variable.codes, groups, self.weights)
            vectors = encoding.compact_vdm_table(variable.count, pairs, n_groups, smoothing, self.p)
            encoders[index] = variable.encoder(vectors := vectors * self.factors[index])
            if centers is not None:
                parts[index] = pairs.means_by_second(vectors, len(centers))
        return encoders, np.hstack(parts) if parts else None


def without_vdm(
    columns: Sequence[Column], encoders: Sequence[Encoder], p: float, factors: HostArray
) -> list[Encoder]:
    """Return a fit's encoders with one-hot categories, which know nothing of its clusters."""
    neutral = list(encoders)
    for index, (column, encoder) in enumerate(zip(columns, encoders, strict=True)):
        if isinstance(encoder, Flag):
            vectors = encoding.one_hot_table(3, p)[:3] * factors[index]
            neutral[index] = replace(encoder, vectors=vectors)
        elif isinstance(column, NominalColumn):
            neutral[index] = encoding.one_hot_table(len(column.categories), p) * factors[index]
    return neutral


def _between_two(values: HostArray, weights: HostArray | None) -> float | None:
    """Return the middle of a column's two values, or None if it has more."""
    head = values[:64] if weights is None else values[:64][weights[:64] > 0]
    if len(np.unique(head[~np.isnan(head)])) > 2:
        return None
    values = statistics.present(values, weights)[0]
    low, high = float(values.min()), float(values.max())
    if low == high or ((values != low) & (values != high)).any():
        return None
    return middle if low <= (middle := low / 2 + high / 2) < high else low
