"""Refusing a fit whose distances were lost to underflow, as happens with a large p."""

from dataclasses import replace

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.execution.assignment import Assignment
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.metrics import CHEBYSHEV, Minkowski
from gpukmeans.runtime.errors import InputError

UNDERFLOW_BITS = 1000  # a distance below 2^-1000 has few digits left, or none


def check_resolution(assignment: Assignment) -> None:
    """Raise if a row is so near its center, and that to another, that its label is a guess."""
    data, centers = assignment.data, assignment.centers
    if not isinstance(data.metric, Minkowski):
        return
    backend, shard = data.backend, data.only_shard
    resolution = 2.0 ** (-UNDERFLOW_BITS / data.metric.p)
    if shard.rows.smallest * 2.0**-80 > resolution:  # no two values are that close
        return
    labels = shard.labels(assignment.labeling)
    offsets = ops.label_distances(backend, replace(shard.rows, metric=CHEBYSHEV), centers, labels)
    clusters = np.unique(backend.to_host(labels[(offsets > 0) & (offsets < resolution)]))
    for chunk in row_chunks(len(clusters), len(centers), 1 << 20):
        some = ops.load(backend, centers[backend.put(clusters[chunk])], CHEBYSHEV)
        distances = backend.distance_matrix(some, centers, np.dtype(np.float64))
        if int((distances < 2 * resolution).sum()) > len(distances):
            raise InputError(
                f"With p={data.metric.p:g}, differences below {resolution:.3g} underflow float64, "
                "and the clusters$of_data lie closer than that. Rescale the data, or lower p."
            )
