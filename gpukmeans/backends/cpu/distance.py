"""The canonical distance, to one center or to eight at once.

`padded` centers are float64 [k, d rounded up to a vector]. `transposed` centers are
[k / 8, d rounded up, 8]. Padding columns are zero on both sides, and add nothing.
"""

import numpy as np

from gpukmeans.backends.chunks import round_up
from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.reading import WIDTH, Reader, aligned_empty, read_range
from gpukmeans.backends.cpu.simd import Vec
from gpukmeans.backends.protocol import HostArray


def pad(centers: HostArray, row_multiple: int = 1) -> HostArray:
    n_clusters, n_features = centers.shape
    shape = round_up(n_clusters, row_multiple), round_up(n_features, WIDTH)
    if shape == centers.shape and centers.flags.carray:
        return centers
    padded = aligned_empty(shape, np.float64)
    padded.fill(0)
    padded[:n_clusters, :n_features] = centers
    return padded


def transpose(centers: HostArray) -> HostArray:
    padded = pad(centers, WIDTH)
    transposed = aligned_empty((len(padded) // WIDTH, padded.shape[1], WIDTH), np.float64)
    transposed[:] = padded.reshape(-1, WIDTH, padded.shape[1]).transpose(0, 2, 1)
    return transposed


@inline
def distance(values: HostArray, i: int, padded: HostArray, center: int) -> float:
    """Return the distance from `values[i]` to one center."""
    lanes = simd.splat(0.0, WIDTH)
    for j in range(0, padded.shape[1], WIDTH):
        difference = simd.load(values, (i, j), WIDTH) - simd.load(padded, (center, j), WIDTH)
        lanes = lanes + difference * difference
    total: float = simd.fold(lanes)
    return total


@inline
def two_nearest(values: HostArray, i: int, padded: HostArray) -> tuple[int, float, float]:
    """Try every center. Return the nearest, its distance, and the next smallest distance."""
    label, best, second = 0, np.inf, np.inf
    for center in range(len(padded)):
        found = distance(values, i, padded, center)
        label = center if found < best else label
        second = simd.minimum(second, simd.maximum(best, found))
        best = simd.minimum(best, found)
    return label, best, second


@inline
def eight_distances(values: HostArray, i: int, transposed: HostArray, octet: int) -> Vec:
    """Return the distances from `values[i]` to eight centers."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = simd.splat(0.0, WIDTH)
    for j in range(0, transposed.shape[1], WIDTH):
        s0 = s0 + _squares(values, i, transposed, octet, j)
        s1 = s1 + _squares(values, i, transposed, octet, j + 1)
        s2 = s2 + _squares(values, i, transposed, octet, j + 2)
        s3 = s3 + _squares(values, i, transposed, octet, j + 3)
        s4 = s4 + _squares(values, i, transposed, octet, j + 4)
        s5 = s5 + _squares(values, i, transposed, octet, j + 5)
        s6 = s6 + _squares(values, i, transposed, octet, j + 6)
        s7 = s7 + _squares(values, i, transposed, octet, j + 7)
    return ((s0 + s1) + (s2 + s3)) + ((s4 + s5) + (s6 + s7))


@inline
def _squares(values: HostArray, i: int, transposed: HostArray, octet: int, j: int) -> Vec:
    difference = simd.load(transposed, (octet, j), WIDTH) - values[i, j]
    return difference * difference


@kernel
def label_distances(
    reader: Reader, start: int, stop: int, padded: HostArray, labels: HostArray, out: HostArray
) -> None:
    for first in range(start, stop, len(reader.ids)):
        for i in range(read_range(reader, first, stop)):
            out[first + i] = distance(reader.values, i, padded, labels[first + i])


@kernel
def distance_matrix(
    reader: Reader, start: int, stop: int, transposed: HostArray, out: HostArray
) -> None:
    """Fill `out[start:stop]` with square roots of distances."""
    roots = simd.scratch(np.float64, WIDTH)
    n_clusters = out.shape[1]
    for first in range(start, stop, len(reader.ids)):
        count = read_range(reader, first, stop)
        for octet in range(len(transposed)):
            center = octet * WIDTH
            for i in range(count):
                found = simd.sqrt(eight_distances(reader.values, i, transposed, octet))
                if center + WIDTH <= n_clusters:
                    simd.store(out, (first + i, center), simd.convert(found, out.dtype))
                else:
                    simd.store(roots, 0, found)
                    for lane in range(n_clusters - center):
                        out[first + i, center + lane] = roots[lane]
