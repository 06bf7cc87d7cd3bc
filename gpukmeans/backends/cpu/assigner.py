"""Choosing a screen, and running it over threads: once, or iteration after iteration."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukmeans.backends import threads
from gpukmeans.backends.cpu import narrow
from gpukmeans.backends.cpu.bounds import measure_drifts
from gpukmeans.backends.cpu.cells import CellScreen
from gpukmeans.backends.cpu.direct import DirectScreen
from gpukmeans.backends.cpu.distance import pad
from gpukmeans.backends.cpu.screen import Screen
from gpukmeans.backends.cpu.target import BYTE_DOT, CELL
from gpukmeans.backends.frame import Frame, frame_of, sample_indices
from gpukmeans.backends.protocol import Footprint, HostArray, Rows

if TYPE_CHECKING:
    from gpukmeans.backends.cpu.backend import CpuBackend

MOST_NARROW_WORK = 1024  # k (d + 5)
FEWEST_BYTE_FEATURES = 40
MOST_BYTE_FEATURES = 1 << 14  # a row's error then stays below its length
ONE_PASS_ROWS = 1 << 16  # for each thread at a time

NO_DRIFTS = np.empty(0, np.float32)


def choose_screen(n_features: int, n_clusters: int, frame: Frame, allow_bytes: bool) -> Screen:
    if not frame.metric.has_means:
        return DirectScreen(n_features, n_clusters, frame)
    if n_features <= narrow.MOST_FEATURES and n_clusters * (n_features + 5) <= MOST_NARROW_WORK:
        return narrow.NarrowScreen(n_features, n_clusters, frame)
    suits_bytes = BYTE_DOT is not None and FEWEST_BYTE_FEATURES <= n_features <= MOST_BYTE_FEATURES
    return CellScreen(n_features, n_clusters, frame, allow_bytes and suits_bytes)


def nearest(backend: "CpuBackend", rows: Rows, centers: HostArray) -> HostArray:
    """Assign rows a chunk at a time, keeping nothing."""
    matrix, padded = rows.values, pad(centers)
    frame = frame_of(padded[sample_indices(len(padded))], rows.metric)
    screen, encoded = _probed_screen(matrix, padded, frame)
    encoded = encoded or screen.encode_centers(padded, NO_DRIFTS)
    labels = np.empty(len(matrix), np.int32)

    def work(start: int, stop: int) -> None:
        labels[start:stop] = _assign_once(screen, matrix[start:stop], encoded)[0]

    length = threads.chunk_length(len(matrix), screen.row_cost, backend.n_threads, CELL)
    threads.spread(work, len(matrix), min(length, ONE_PASS_ROWS), backend.n_threads)
    return labels


class CpuAssigner:
    """See `protocol.Assigner`. What only repeated passes repay waits for a run's second."""

    def __init__(self, backend: "CpuBackend", rows: Rows) -> None:
        self.backend, self.n_rows = backend, len(rows.values)
        self.frame = frame_of(pad(backend.take(rows, sample_indices(self.n_rows))), rows.metric)
        self.screen: Screen | None = None
        self.rows: Any = None
        self.keeps_copy = True
        self.restart()

    def restart(self) -> None:
        self.previous: HostArray | None = None
        self.n_passes = 0

    def footprint(self) -> Footprint:
        state, copy = self.screen.footprint(self.n_rows) if self.screen else (0, 0)
        return Footprint(state + getattr(self.previous, "nbytes", 0), copy)

    def rest(self, keep_copy: bool) -> None:
        self.keeps_copy = keep_copy
        if self.screen and self.rows and not keep_copy:
            self.rows = self.screen.with_copy(self.rows, False)

    def assign(self, rows: Rows, centers: HostArray) -> HostArray:
        matrix, padded, drifts = rows.values, pad(centers), NO_DRIFTS
        screen = self.screen = self.screen or _probed_screen(matrix, padded, self.frame)[0]
        held = self.rows or screen.allocate(self.n_rows)
        if self.previous is not None:
            if self.n_passes == 1:
                held = screen.prepare_bounds(matrix, held, padded)
            held, drifts = (
                screen.with_copy(held, self.keeps_copy),
                np.empty(len(padded), np.float32),
            )
            measure_drifts(self.previous, padded, self.frame, drifts)
        encoded = screen.encode_centers(padded, drifts)

        def work(start: int, stop: int) -> float:
            return screen.assign(matrix, start, stop, held, encoded)

        regret = sum(self.backend.spread(work, self.n_rows, screen.row_cost, screen.row_multiple))
        self.rows, self.previous, self.n_passes = held, padded, self.n_passes + 1
        if regret > self.n_rows * len(padded) / 4:
            self.screen = choose_screen(matrix.shape[1], len(padded), self.frame, False)
            self.rows = None
            self.restart()
        found: HostArray = held.labels[: self.n_rows]
        return found


def _probed_screen(matrix: HostArray, padded: HostArray, frame: Frame) -> tuple[Screen, Any]:
    """Choose a screen, trying bytes on a few rows: some data leaves them too many candidates.

    If that has encoded the centers for it, they are returned too.
    """
    screen, encoded = choose_screen(matrix.shape[1], len(padded), frame, allow_bytes=True), None
    if isinstance(screen, CellScreen) and screen.form.as_bytes:
        sample = matrix[sample_indices(len(matrix))[::4]]
        encoded = screen.encode_centers(padded, NO_DRIFTS)
        if _assign_once(screen, sample, encoded)[1] > 0:
            return choose_screen(matrix.shape[1], len(padded), frame, allow_bytes=False), None
    return screen, encoded


def _assign_once(screen: Screen, matrix: HostArray, encoded: Any) -> tuple[HostArray, float]:
    rows = screen.allocate(len(matrix))
    regret = screen.assign(matrix, 0, len(matrix), rows, encoded)
    return rows.labels[: len(matrix)], regret
