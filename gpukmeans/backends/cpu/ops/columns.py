"""The two slow steps of `minimizers.py`, which finds the centers for Minkowski distances.

Values are float64 [clusters, columns, members]. Terms are rounded to integers before they are
added, so their order changes no bit.
"""

import numpy as np

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import kernel
from gpukmeans.backends.cpu.ops import terms
from gpukmeans.backends.cpu.read.loads import load_some
from gpukmeans.backends.cpu.read.reader import Reader, read
from gpukmeans.numerics.types import HostArray

RUN = 32


@kernel
def gather_columns(reader: Reader, indices: HostArray, out: HostArray) -> None:
    """Copy the rows in `indices[cluster]` into `out[cluster]`, transposed."""
    for cluster in range(len(indices)):
        for first in range(0, indices.shape[1], len(reader.ids)):
            count = min(len(reader.ids), indices.shape[1] - first)
            for i in range(count):
                reader.ids[i] = indices[cluster, first + i]
            read(reader, count)
            for j in range(reader.n_features):
                for i in range(count):
                    out[cluster, j, np.uint64(first + i)] = reader.values[i, j]


@kernel
def gradient_terms(
    values: HostArray,
    weights: HostArray,
    lines: HostArray,
    points: HostArray,
    reach: HostArray,
    q: float,
    out: HostArray,  # [2, lines]
) -> None:
    """See `minimizers.gradient_terms`."""
    size, n_columns = values.shape[1], len(values) // len(weights)
    for i in range(len(lines)):
        line = lines[i]
        up = total = simd.splat(0, RUN)
        for j in range(0, size, RUN):
            offsets = load_some(simd.address(values, (line, j)), size - j, np.float64, RUN)
            weight = simd.address(weights, (line // n_columns, j))
            weight = load_some(weight, size - j, np.float64, RUN)
            offsets = simd.where(weight > 0, offsets - points[i], 0.0)
            term = terms.power(simd.absolute(offsets) / reach[i], q)
            found = simd.convert(term * weight, np.int64)
            up, total = up + simd.where(offsets > 0, found, 0), total + found
        out[0, i], out[1, i] = simd.fold(up), simd.fold(total - up)
