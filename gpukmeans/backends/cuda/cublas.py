"""Assignment by array operations: cuBLAS screens in float32, and the rest is decided exactly."""

import os

import cupy
import numpy as np

from gpukmeans.backends.protocol import Backend, Footprint, Rows
from gpukmeans.numerics import frame
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import Array

TF32_ERROR = 2.0**-8  # both factors cut to 11 bits, with room to spare
SCORES_PER_CHUNK_VALUE = 8  # they are float32, and have no temporaries


class CublasAssigner:
    """See `protocol.Assigner`. It encodes the rows once."""

    def __init__(self, backend: Backend, points: frame.Frame) -> None:
        self.chunk_size, self.frame = backend.chunk_size, points
        self.offset = backend.put(points.offset)
        self.gamma = frame.gamma_of(len(points.offset)) + (TF32_ERROR if _may_use_tf32() else 0)
        self.encoded: tuple[Array, Array] | None = None  # the rows' copy and widths

    def restart(self) -> None:
        """It keeps no bounds."""

    def footprint(self) -> Footprint:
        return Footprint(0, sum(array.nbytes for array in self.encoded or ()))

    def evict(self, keep_copy: bool) -> None:
        self.encoded = self.encoded if keep_copy else None

    def assign(self, rows: Rows, centers: Array) -> Array:
        self.encoded = copy, widths = self.encoded or self._encode_rows(rows.values)
        center_copy, center_norms, center_widths = self._encode(centers)
        doubled, center_norms = -2 * center_copy, center_norms.astype(np.float32)[:, None]
        labels = cupy.empty(len(copy), np.int32)
        for chunk in row_chunks(len(copy), len(centers), SCORES_PER_CHUNK_VALUE * self.chunk_size):
            scores = doubled @ copy[chunk].T  # a line for each center, so that reads coalesce
            scores += center_norms
            labels[chunk] = best = scores.argmin(axis=0)
            winners = best, cupy.arange(len(best))
            limits = scores[winners] + (widths[chunk] + center_widths[best])
            scores[winners] = np.inf
            open_rows = cupy.flatnonzero(scores.min(axis=0) <= limits)
            scores[winners] = -np.inf
            for part in row_chunks(len(open_rows), len(centers), self.chunk_size):
                some = open_rows[part]
                is_candidate = (scores[:, some] <= limits[some]).T
                some += chunk.start
                labels[some] = self._decide(rows.values, some, centers, is_candidate)
        return labels

    def _encode_rows(self, values: Array) -> tuple[Array, Array]:
        copy, widths = cupy.empty(values.shape, np.float32), cupy.empty(len(values))
        for chunk in row_chunks(len(values), values.shape[1], self.chunk_size):
            copy[chunk], _, widths[chunk] = self._encode(widen(cupy, values[chunk]))
        return copy, widths

    def _encode(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the points in the frame, their norms less their margins, and twice the margins."""
        points = self.frame
        values = points.metric.project(cupy, values)
        moved = cupy.clip((values - self.offset) * points.scale, -frame.CLAMP, frame.CLAMP)
        norms = (moved * moved).sum(axis=1)
        margins = self.gamma * norms + points.floor**2
        widths = cupy.where(norms < frame.CLAMP**2, 2 * margins, np.inf)
        return moved.astype(np.float32), cupy.maximum(norms - margins, -1e36), widths

    def _decide(self, values: Array, rows: Array, centers: Array, is_candidate: Array) -> Array:
        places, ids = cupy.nonzero(is_candidate)
        exact = cupy.full(is_candidate.shape, np.inf)
        for pairs in row_chunks(len(ids), values.shape[1], self.chunk_size):
            place, center = places[pairs], ids[pairs]
            exact[place, center] = self.frame.metric.distances(
                cupy, widen(cupy, values[rows[place]]).T, centers[center].T
            )
        return exact.argmin(axis=1)


def _may_use_tf32() -> bool:
    return any(os.environ.get(name, "0") != "0" for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"))
