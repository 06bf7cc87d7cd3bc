"""Choosing a screen, and running it over threads: once, or iteration after iteration."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpukmeans.backends.cpu.assign import narrow
from gpukmeans.backends.cpu.assign.blocked.block_screen import BlockScreen
from gpukmeans.backends.cpu.assign.bounds import measure_drifts
from gpukmeans.backends.cpu.assign.direct import DirectScreen
from gpukmeans.backends.cpu.assign.screen import Outcome, Screen
from gpukmeans.backends.cpu.jit.scheduling import rounds
from gpukmeans.backends.cpu.jit.target import BYTE_DOT
from gpukmeans.backends.cpu.ops.distance import pad
from gpukmeans.backends.protocol import Footprint, Rows
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.frame import FAR, Frame, frame_of, sample_indices
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime import threads

MAX_NARROW_WORK = 2600  # k (d + 5)
MIN_BYTE_FEATURES = 40
MAX_BYTE_FEATURES = 1 << 14  # so that a row's rounding error stays below its length
ONE_PASS_ROWS = 1 << 20  # at a time
FRAMING_CENTERS = 32

NO_DRIFTS = np.empty(0, np.float32)


def choose_screen(n_features: int, n_clusters: int, frame: Frame, allow_bytes: bool) -> Screen:
    if not frame.metric.has_means:
        return DirectScreen(n_features, n_clusters, frame)
    if n_features <= narrow.MAX_FEATURES and n_clusters * (n_features + 5) <= MAX_NARROW_WORK:
        return narrow.NarrowScreen(n_features, n_clusters, frame)
    suits_bytes = BYTE_DOT is not None and MIN_BYTE_FEATURES <= n_features <= MAX_BYTE_FEATURES
    return BlockScreen(n_features, n_clusters, frame, allow_bytes and suits_bytes)


def nearest(
    metric: Metric, matrix: HostArray, centers: HostArray, n_threads: int
) -> tuple[HostArray, float]:
    """Assign rows once. Also return a bound on their magnitudes, which may well be infinite."""
    padded, parts, are_near = pad(centers), [], metric == EUCLIDEAN
    frame = frame_of(padded[:: len(padded) // FRAMING_CENTERS + 1], metric)
    screen = choose_screen(matrix.shape[1], len(padded), frame, allow_bytes=True)
    encoded = screen.encode_centers(padded, NO_DRIFTS)
    for chunk in row_chunks(len(matrix), 1, ONE_PASS_ROWS):
        part = matrix[chunk]
        while True:
            rows = screen.allocate(len(part))
            outcome = _run(screen, part, rows, encoded, n_threads)
            if not outcome.has_given_up:
                break
            screen = choose_screen(matrix.shape[1], len(padded), frame, allow_bytes=False)
            encoded = screen.encode_centers(padded, NO_DRIFTS)
        parts.append(rows.labels[: len(part)])
        are_near &= outcome.are_near
    bound = float(np.abs(frame.offset).max()) + FAR / frame.scale if are_near else math.inf
    return parts[0] if len(parts) == 1 else np.concatenate(parts), bound


class CpuAssigner:
    """See `protocol.Assigner`. Sorting and copying rows wait until a run's second pass."""

    def __init__(self, rows: Rows, n_clusters: int, n_threads: int) -> None:
        (self.n_rows, n_features), self.n_threads = rows.values.shape, n_threads
        sample = widen(np, rows.values[sample_indices(self.n_rows)[::4]])
        self.frame = frame_of(pad(sample), rows.metric)
        self.screen = choose_screen(n_features, n_clusters, self.frame, allow_bytes=True)
        self.rows: Any = None
        self.keeps_copy = True
        self.restart()

    def restart(self) -> None:
        self.previous: HostArray | None = None
        self.n_passes = 0

    def footprint(self) -> Footprint:
        state, copy = self.screen.footprint(self.n_rows)
        offsets = 2 * self.frame.offset.nbytes  # the screen may have moved its own
        return Footprint(state + offsets + getattr(self.previous, "nbytes", 0), copy)

    def evict(self, keep_copy: bool) -> None:
        self.keeps_copy = keep_copy
        if self.rows and not keep_copy:
            self.rows = self.screen.with_copy(self.rows, False)

    def assign(self, rows: Rows, centers: HostArray) -> HostArray:
        return self._label(rows.values, pad(centers))

    def _label(self, matrix: HostArray, padded: HostArray) -> HostArray:
        screen, drifts = self.screen, NO_DRIFTS
        self.rows = self.rows or screen.allocate(self.n_rows)
        if self.previous is not None:
            if self.n_passes == 1:
                self.rows = screen.prepare_bounds(matrix, self.rows, padded)
            self.rows = screen.with_copy(self.rows, self.keeps_copy)
            drifts = np.empty(len(padded), np.float32)
            measure_drifts(self.previous, padded, self.frame, drifts)
        encoded = screen.encode_centers(padded, drifts)
        if _run(screen, matrix, self.rows, encoded, self.n_threads).has_given_up:
            self.screen = choose_screen(matrix.shape[1], len(padded), self.frame, False)
            self.rows = None
            self.restart()
            return self._label(matrix, padded)
        self.previous, self.n_passes = padded, self.n_passes + 1
        found: HostArray = self.rows.labels[: self.n_rows]
        return found


def _run(screen: Screen, matrix: HostArray, rows: Any, centers: Any, n_threads: int) -> Outcome:
    work, outcomes = partial(screen.assign, matrix, rows, centers), []
    for schedule, count in rounds(len(matrix), screen.row_cost, n_threads, screen.row_multiple):
        with threads.helpers(partial(work, schedule), count) as others:
            outcomes.append(work(schedule))
        outcomes += others
    given_up, near = zip(*outcomes, strict=True)
    return Outcome(any(given_up), all(near))
