"""Known classes against the clusters that were found without them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from gpukmeans.cli.files.source import Source
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.cells import Category
from gpukmeans.tables.columns import NominalColumn
from gpukmeans.tables.exact_sums import Crosstab
from gpukmeans.tables.frames import as_table

MAX_CLASSES = 2000


@dataclass(frozen=True)
class Truth:
    name: str
    classes: list[Category]
    indices: HostArray  # into `classes`; one past them for a row that has no class

    @classmethod
    def read(cls, source: Source, name: str) -> Self:
        coded = as_table(source.table([name])).read_coded(name)
        if not 0 < len(coded.values) <= MAX_CLASSES:
            raise ValueError(
                f"--truth takes a column of 1 to {MAX_CLASSES:,} classes, but {name!r} has "
                f"{len(coded.values):,} different values."
            )
        column = NominalColumn.of(name, coded)
        classes = [each for each in column.categories if each is not None]
        return cls(name, list(classes), column.indices(coded))

    def compare(self, labels: HostArray, n_clusters: int) -> dict[str, Any]:
        """A row is wrong unless the best one-to-one pairing joins its class and its cluster."""
        has_class = self.indices < len(self.classes)
        indices, labels = self.indices[has_class], labels[has_class]
        shape = len(self.classes), n_clusters
        counts = Crosstab.of(indices, labels, None).as_matrix(shape).astype(np.int64)
        rows, paired = linear_sum_assignment(counts, maximize=True)
        order = np.concatenate([paired, np.setdiff1d(np.arange(n_clusters), paired)])
        return {
            "column": self.name,
            "classes": self.classes,
            "clusters": order.tolist(),
            "counts": counts[:, order].tolist(),
            "rows": len(labels),
            "wrong": len(labels) - int(counts[rows, paired].sum()),
            "adjusted_rand_index": float(adjusted_rand_score(indices, labels)),
        }
