"""The plain backend on CuPy, with a cuBLAS screen. It serves where Triton is absent or unfit."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np

from gpukmeans.backends import frame
from gpukmeans.backends.array.arithmetic import canonical_distance, directions, widen
from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.cuda.card import Card
from gpukmeans.backends.cuda.upload import upload
from gpukmeans.backends.errors import DeviceMemoryError
from gpukmeans.backends.metrics import EUCLIDEAN, Metric
from gpukmeans.backends.protocol import Array, Rows

TF32_ERROR = 2.0**-8  # both factors cut to 11 bits, with room to spare


class CupyBackend(ArrayBackend):
    """See `protocol.Backend`."""

    xp = cupy
    chunk_size = 1 << 21
    tile_side = 4096

    def __init__(self, card: Card) -> None:
        self.card = card
        self.device = f"cuda:{card.number}"

    @contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self.card.number):
            try:
                yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                total = cupy.cuda.runtime.memGetInfo()[1]
                raise DeviceMemoryError(
                    f"{self.device} ({self.card.name}, {total / 1e9:.1f} GB) ran out of memory. "
                    "Free some, set max_memory so that the rows are streamed, or use device='cpu'. "
                    "All give the same result."
                ) from error
            # The caller may use the results on any stream, and may free the inputs.
            cupy.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        with cupy.cuda.Device(self.card.number):
            free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        return int(free)

    def put(self, array: Array, on_arrival: Callable[[Array], None] = lambda part: None) -> Array:
        """`on_arrival` is given each run of rows as soon as its transfer is queued."""
        if isinstance(array, np.ndarray):
            return upload(array, on_arrival)
        array = cupy.asarray(array)  # copies only from another card
        on_arrival(array)
        return array

    def fetch(self, read: Callable[[], Array]) -> Array:
        values = read()
        with self.active(), _side_stream(self.card.number) as stream:
            values = self.put(values)
            stream.synchronize()
        return values

    def frame_of(self, points: Array, metric: Metric = EUCLIDEAN) -> frame.Frame:
        indices = cupy.asarray(frame.sample_indices(len(points)))
        return frame.frame_of(self.to_host(widen(cupy, points[indices])), metric)

    def _screen_once(self, rows: Rows, centers: Array) -> Array:
        """Screen in float32, a chunk at a time, and decide among the pairs that are left."""
        if not rows.metric.has_means:
            return self.try_every_center(rows, centers)
        (n_rows, n_features), points = rows.values.shape, self.frame_of(centers, rows.metric)
        offset = cupy.asarray(points.offset)
        gamma = frame.gamma_of(n_features) + (TF32_ERROR if _may_use_tf32() else 0)

        def encode(values: Array) -> tuple[Array, Array, Array]:
            values = directions(cupy, values) if rows.metric.is_cosine else values
            moved = cupy.clip((values - offset) * points.scale, -frame.CLAMP, frame.CLAMP)
            norms = (moved * moved).sum(axis=1)
            margins = gamma * norms + points.floor**2
            widths = cupy.where(norms < frame.CLAMP**2, 2 * margins, np.inf)
            return moved.astype(np.float32), cupy.maximum(norms - margins, -1e36), widths

        center_copy, center_norms, center_widths = encode(centers)
        doubled, center_norms = -2 * center_copy.T, center_norms.astype(np.float32)
        labels = cupy.empty(n_rows, np.int32)
        for chunk in self._chunks(n_rows, n_features + len(centers) // 8):
            values = widen(cupy, rows.values[chunk])
            copy, _, widths = encode(values)
            scores = copy @ doubled
            scores += center_norms
            best = scores.argmin(axis=1)
            limits = scores.min(axis=1) + (widths + center_widths[best])
            is_candidate = scores <= limits[:, None]
            labels[chunk] = self._decide(rows.metric, values, centers, is_candidate, best)
        return labels

    def _decide(
        self, metric: Metric, values: Array, centers: Array, is_candidate: Array, labels: Array
    ) -> Array:
        open_rows = cupy.flatnonzero(is_candidate.sum(axis=1) > 1)
        for chunk in self._chunks(len(open_rows), len(centers)):
            some_rows = open_rows[chunk]
            places, ids = cupy.nonzero(is_candidate[some_rows])
            exact = cupy.full((len(some_rows), len(centers)), np.inf)
            for pairs in self._chunks(len(ids), values.shape[1]):
                place, center = places[pairs], ids[pairs]
                exact[place, center] = canonical_distance(
                    cupy, metric, values[some_rows[place]].T, centers[center].T
                )
            labels[some_rows] = exact.argmin(axis=1)
        return labels


@cache
def _side_stream(number: int) -> Any:
    """One for each card, since CuPy reuses memory only within a stream."""
    with cupy.cuda.Device(number):
        return cupy.cuda.Stream(non_blocking=True)


def _may_use_tf32() -> bool:
    return any(os.environ.get(name, "0") != "0" for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"))
