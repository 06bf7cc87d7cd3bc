"""Choosing a screen, and running it over threads: once, or iteration after iteration."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gpukmeans.backends import threads
from gpukmeans.backends.cpu import cells, narrow
from gpukmeans.backends.cpu.bounds import measure_drifts
from gpukmeans.backends.cpu.direct import DirectScreen
from gpukmeans.backends.cpu.distance import pad
from gpukmeans.backends.cpu.reading import Reader, reader_of
from gpukmeans.backends.cpu.target import BYTE_DOT
from gpukmeans.backends.cpu.wide import WideScreen
from gpukmeans.backends.frame import Frame, frame_of, sample_indices
from gpukmeans.backends.protocol import Footprint, HostArray, Rows

if TYPE_CHECKING:
    from gpukmeans.backends.cpu.backend import CpuBackend

MOST_NARROW_WORK = 8192  # k (d + 5)
FEWEST_BYTE_FEATURES = 40
MOST_BYTE_FEATURES = 1 << 14  # a row's error then stays below its length
ONE_PASS_BYTES = 1 << 20  # of screening copy for each thread, when it is used only once

NO_DRIFTS = np.empty(0, np.float32)


class Screen(Protocol):
    """A way to rule centers out, with its own layout for rows and for centers."""

    row_cost: float  # rough nanoseconds
    row_bytes: int
    row_multiple: int
    copy_fields: tuple[str, ...]  # those of its rows that `encode` fills

    def allocate(self, n_rows: int) -> Any:
        """Return room for the screening copy, the `labels` and the bounds."""

    def encode(self, reader: Reader, start: int, stop: int, rows: Any) -> None: ...

    def regroup(self, padded: HostArray) -> None:
        """Prepare for centers that will stay near these."""

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> Any:
        """Without drifts, the rows' bounds are taken to be void."""

    def assign(self, reader: Reader, start: int, stop: int, rows: Any, centers: Any) -> float:
        """Label the rows. A positive result says that plain float32 would have been faster."""


def choose_screen(n_features: int, n_clusters: int, frame: Frame, allow_bytes: bool) -> Screen:
    if not frame.metric.has_means:
        return DirectScreen(n_features, n_clusters, frame)
    if n_features <= narrow.MOST_FEATURES and n_clusters * (n_features + 5) <= MOST_NARROW_WORK:
        return narrow.NarrowScreen(n_features, n_clusters, frame)
    suits_bytes = BYTE_DOT is not None and FEWEST_BYTE_FEATURES <= n_features <= MOST_BYTE_FEATURES
    return WideScreen(n_features, n_clusters, frame, allow_bytes and suits_bytes)


def nearest(backend: "CpuBackend", rows: Rows, centers: HostArray) -> HostArray:
    """Assign rows a chunk at a time, keeping no screening copy."""
    matrix, padded = rows.values, pad(centers)
    frame = frame_of(padded[sample_indices(len(padded))], rows.metric)
    screen, encoded = _probed_screen(matrix, padded, frame)
    encoded = encoded or screen.encode_centers(padded, NO_DRIFTS)
    labels = np.empty(len(matrix), np.int32)

    def work(start: int, stop: int) -> None:
        labels[start:stop] = _assign_once(screen, matrix[start:stop], encoded)[0]

    length = threads.chunk_length(len(matrix), screen.row_cost, backend.n_threads)
    length = min(length, max(ONE_PASS_BYTES // screen.row_bytes, 64))
    threads.spread(work, len(matrix), length, backend.n_threads)
    return labels


class CpuAssigner:
    """See `protocol.Assigner`."""

    def __init__(self, backend: "CpuBackend", rows: Rows) -> None:
        self.backend = backend
        sample = backend.take(rows, sample_indices(len(rows.values)))
        self.frame = frame_of(pad(sample), rows.metric)
        self.screen: Screen | None = None
        self.rows: Any = None
        self.is_encoded = False
        self.previous: HostArray | None = None
        self.may_sort = True

    def restart(self) -> None:
        self.previous = None

    def footprint(self) -> Footprint:
        if self.screen is None or self.rows is None:
            return Footprint(0, 0)
        sizes = {
            name: array.nbytes for name, array in self.rows._asdict().items() if array is not None
        }
        copy = sum(sizes.pop(name, 0) for name in self.screen.copy_fields)
        return Footprint(sum(sizes.values()) + getattr(self.previous, "nbytes", 0), copy)

    def rest(self, keep_copy: bool) -> None:
        if self.screen and self.rows and not keep_copy:
            self.rows = self.rows._replace(**dict.fromkeys(self.screen.copy_fields))
            self.is_encoded = False

    def assign(self, rows: Rows, centers: HostArray) -> HostArray:
        matrix, padded = rows.values, pad(centers)
        if self.previous is not None and self.may_sort:  # a run goes on, so sorting may repay
            self.may_sort = False
            if isinstance(self.screen, narrow.NarrowScreen) and cells.suits(matrix, len(padded)):
                labels = self.rows.labels[: len(matrix)]
                self._change_to(cells.CellScreen(matrix.shape[1], len(padded), self.frame, labels))
        screen = self.screen = self.screen or _probed_screen(matrix, padded, self.frame)[0]
        held, is_encoded = self.rows, self.is_encoded
        if not is_encoded:
            fresh = screen.allocate(len(matrix))
            copy = {name: getattr(fresh, name) for name in screen.copy_fields}
            held = fresh if held is None else held._replace(**copy)
            del fresh
        drifts = NO_DRIFTS
        if self.previous is None:
            screen.regroup(padded)
        else:
            drifts = np.empty(len(padded), np.float32)
            measure_drifts(self.previous, padded, self.frame, drifts)
        encoded = screen.encode_centers(padded, drifts)

        def work(start: int, stop: int) -> float:
            reader = reader_of(matrix)
            if not is_encoded:
                screen.encode(reader, start, stop, held)
            return screen.assign(reader, start, stop, held, encoded)

        regret = sum(self.backend.spread(work, len(matrix), screen.row_cost, screen.row_multiple))
        self.rows, self.previous, self.is_encoded = held, padded, True
        if regret > len(matrix) * len(padded) / 4:
            self._change_to(choose_screen(matrix.shape[1], len(padded), self.frame, False))
        found: HostArray = held.labels[: len(matrix)]
        return found

    def _change_to(self, screen: Screen) -> None:
        self.screen, self.rows, self.previous, self.is_encoded = screen, None, None, False


def _probed_screen(matrix: HostArray, padded: HostArray, frame: Frame) -> tuple[Screen, Any]:
    """Choose a screen, trying bytes on a few rows: some data leaves them too many candidates.

    If that has encoded the centers for it, they are returned too.
    """
    screen, encoded = choose_screen(matrix.shape[1], len(padded), frame, allow_bytes=True), None
    if isinstance(screen, WideScreen) and screen.as_bytes:
        sample = matrix[sample_indices(len(matrix))[::4]]
        encoded = screen.encode_centers(padded, NO_DRIFTS)
        if _assign_once(screen, sample, encoded)[1] > 0:
            return choose_screen(matrix.shape[1], len(padded), frame, allow_bytes=False), None
    return screen, encoded


def _assign_once(screen: Screen, matrix: HostArray, encoded: Any) -> tuple[HostArray, float]:
    rows, reader = screen.allocate(len(matrix)), reader_of(matrix)
    screen.encode(reader, 0, len(matrix), rows)
    regret = screen.assign(reader, 0, len(matrix), rows, encoded)
    return rows.labels[: len(matrix)], regret
