"""Clusters in the user's own terms: typical values, column by column."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime import threads
from gpukmeans.tables import statistics
from gpukmeans.tables.columns import Column, NominalColumn
from gpukmeans.tables.statistics import Crosstab

MIN_THREADED_ROWS = 20_000  # for each cluster


@dataclass(frozen=True)
class Profiles:
    """Both arrays are [clusters, columns], with NaN where a cluster has no value."""

    centers: HostArray  # a number as the column reads it, or the index of the mode
    shares: HostArray  # of that category in the cluster's weight

    @classmethod
    def of(
        cls,
        columns: Sequence[Column],
        arrays: Sequence[HostArray],
        labels: HostArray,
        sizes: HostArray,
        weights: HostArray | None,
        center_rules: Sequence[Callable[[HostArray, HostArray | None], float]],
        n_threads: int = 1,
    ) -> Self:
        """Use the original values, so that neither imputation nor rounding shows."""
        centers, shares = np.full((2, len(sizes), len(columns)), np.nan)
        narrow_labels = labels.astype(np.min_scalar_type(len(sizes)))  # these sort in linear time
        members = np.split(np.argsort(narrow_labels, kind="stable"), sizes.cumsum()[:-1])

        def profile(start: int, stop: int) -> None:
            for index, values in enumerate(arrays[start:stop], start):
                if isinstance(columns[index], NominalColumn):
                    pairs = Crosstab.of(labels, values, weights)
                    centers[:, index], shares[:, index] = pairs.most_frequent(len(sizes))
                    continue
                for cluster, rows in enumerate(members):
                    own_weights = None if weights is None else weights[rows]
                    known = statistics.present(values.take(rows), own_weights)
                    if len(known[0]):
                        centers[cluster, index] = center_rules[index](*known)

        # With small clusters, threads would only wait for the GIL.
        is_long = len(labels) >= MIN_THREADED_ROWS * len(sizes)
        threads.spread(profile, len(columns), 1, n_threads if is_long else 1)
        return cls(centers, shares)

    def as_array(self, columns: Sequence[Column], names: Sequence[Hashable]) -> HostArray:
        """Return one column for each name; objects unless all in use are plain numbers."""
        is_plain = all(column.kind == "numeric" for column in columns)
        array = np.full((len(self.centers), len(names)), np.nan if is_plain else None)
        positions = {name: position for position, name in enumerate(names)}
        for column, centers in zip(columns, self.centers.T, strict=True):
            array[:, positions[column.name]] = list(map(column.decode, centers.tolist()))
        return array

    def as_columns(self, columns: Sequence[Column], sizes: HostArray) -> dict[str, list[Any]]:
        """Return the columns of a report. Where names clash, the added columns get a `_`."""
        report: dict[str, list[Any]] = {}
        reserved = {str(column.name) for column in columns}

        def add(name: str, values: list[Any]) -> None:
            while name in reserved or name in report:
                name += "_"
            report[name] = values

        add("cluster", list(range(len(sizes))))
        add("cluster_size", sizes.tolist())
        for column, centers, shares in zip(columns, self.centers.T, self.shares.T, strict=True):
            report[str(column.name)] = _of_one_type(list(map(column.decode, centers.tolist())))
            if isinstance(column, NominalColumn):
                add(f"{column.name}_share", shares.tolist())
        return report


def _of_one_type(values: list[Any]) -> list[Any]:
    """Convert to a common type, since Polars and Arrow refuse a column of mixed types."""
    types = set(map(type, values)) - {type(None)}
    if len(types) <= 1:
        return values
    common = float if types == {int, float} else str
    return [None if value is None else common(value) for value in values]
