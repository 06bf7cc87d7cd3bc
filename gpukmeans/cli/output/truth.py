"""Comparing the clusters with the known classes in the column that `--truth` names."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from gpukmeans.cli.files.source import Source
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.inference import TypedTable, infer_types

MAX_CLASSES = 2000


def read_classes(source: Source, name: str) -> TypedTable:
    typed = infer_types(source.table([name]), categorical="all", keep_all=True)
    count = sum(each is not None for each in typed.categories[name])
    if not 0 < count <= MAX_CLASSES:
        raise ValueError(
            f"--truth takes a column of 1 to {MAX_CLASSES:,} classes, but {name!r} has "
            f"{count:,} different values."
        )
    return typed


def compare(known: TypedTable, labels: HostArray, n_clusters: int) -> dict[str, Any]:
    """A row is wrong unless the best one-to-one pairing joins its class and its cluster."""
    [(name, categories)], [indices] = known.categories.items(), known.values
    classes = [each for each in categories if each is not None]
    counts_in = (indices < len(classes)) & (labels >= 0)  # the category for "missing" comes last
    indices, labels = indices[counts_in], labels[counts_in]
    counts = np.zeros((len(classes), n_clusters), np.int64)
    np.add.at(counts, (indices, labels), 1)
    rows, paired = linear_sum_assignment(counts, maximize=True)
    order = np.concatenate([paired, np.setdiff1d(np.arange(n_clusters), paired)])
    return {
        "column": name,
        "classes": classes,
        "clusters": order.tolist(),
        "counts": counts[:, order].tolist(),
        "rows": len(labels),
        "wrong": len(labels) - int(counts[rows, paired].sum()),
        "adjusted_rand_index": float(adjusted_rand_score(indices, labels)),
    }
