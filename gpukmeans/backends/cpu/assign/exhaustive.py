"""Trying every center, for jobs that would end before a screen is set up."""

import numpy as np

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import kernel
from gpukmeans.backends.cpu.ops.distance import distance
from gpukmeans.backends.cpu.read.reader import MAX_BATCH_ROWS, Reader, read_range, reader_of
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import HostArray

MAX_WORK = 10**6  # rows · centers · (columns + 32)
ENCODING_ROWS = 8  # encoding the centers takes as long as trying them on so many rows


def suits(matrix: HostArray, n_clusters: int) -> bool:
    work = matrix.size + 32 * len(matrix) - ENCODING_ROWS * int(matrix.shape[1])
    return n_clusters * work < MAX_WORK


def nearest(metric: Metric, matrix: HostArray, centers: HostArray) -> tuple[HostArray, float]:
    """Return the labels, and the sum of all the distances. Centers may be of any dtype."""
    labels = np.empty(len(matrix), np.int32)
    readers = reader_of(matrix), reader_of(centers, is_second=True)
    return labels, _try_all(metric, *readers, len(centers), labels)


@kernel
def _try_all(
    metric: Metric, rows: Reader, centers: Reader, n_clusters: int, labels: HostArray
) -> float:
    least, total = simd.scratch(np.float64, MAX_BATCH_ROWS), 0.0
    for first in range(0, len(labels), len(rows.ids)):
        count = read_range(rows, first, len(labels))
        for base in range(0, n_clusters, len(centers.ids)):
            n_read = read_range(centers, base, n_clusters)
            for i in range(count):
                best, label = (least[i], labels[first + i]) if base else (np.inf, np.int32(0))
                for at in range(n_read):
                    found = distance(metric, rows.values, i, centers.values, at)
                    label = np.int32(base + at) if found < best else label
                    best, total = simd.minimum(found, best), total + found
                least[i], labels[first + i] = best, label
    return total
