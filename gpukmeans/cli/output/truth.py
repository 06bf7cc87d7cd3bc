"""Comparing the clusters with the known classes in the column that `--truth` names."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from gpukmeans import infer_types
from gpukmeans.cli.files.source import Source
from gpukmeans.numerics.types import HostArray

MAX_CLASSES = 2000


@dataclass(frozen=True)
class Truth:
    name: str
    classes: list[Any]
    indices: HostArray  # into `classes`; one past them for a row that has no class

    @classmethod
    def read(cls, source: Source, name: str) -> Self:
        typed = infer_types(source.table([name]), categorical="all", keep_all=True)
        classes = [each for each in typed.categories[name] if each is not None]
        if not 0 < len(classes) <= MAX_CLASSES:
            raise ValueError(
                f"--truth takes a column of 1 to {MAX_CLASSES:,} classes, but {name!r} has "
                f"{len(classes):,} different values."
            )
        return cls(name, classes, typed.values[0])

    def compare(self, labels: HostArray, n_clusters: int) -> dict[str, Any]:
        """A row is wrong unless the best one-to-one pairing joins its class and its cluster."""
        has_class = self.indices < len(self.classes)
        indices, labels = self.indices[has_class], labels[has_class]
        counts = np.zeros((len(self.classes), n_clusters), np.int64)
        np.add.at(counts, (indices, labels), 1)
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
