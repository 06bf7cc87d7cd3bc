"""Assignment on the GPU: four launches, and no waiting."""

from typing import TYPE_CHECKING

import cupy
import numpy as np

from gpukmeans.backends import frame
from gpukmeans.backends.chunks import ceil_div, round_up
from gpukmeans.backends.cuda import status, tiles
from gpukmeans.backends.cuda.kernels import decision, encoding, screens
from gpukmeans.backends.cuda.launcher import matrix_arguments, prepare
from gpukmeans.backends.cuda.tiles import BYTES, DIRECT, HALF, POWERS, SINGLE
from gpukmeans.backends.frame import Frame
from gpukmeans.backends.protocol import Array, Footprint, HostArray, Rows

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.backend import TritonBackend

PROBE_ROWS = 1024
FEWEST_PROBED_ROWS = 32 * PROBE_ROWS
ENCODED_ROWS = 16
SELECTED_ROWS = 2048
DIRECT_ROWS = 512
POWER_CENTERS = 16
DECIDING_WARPS = 32  # for each multiprocessor

HALF_CLAMP = 2.0**15
# The typical ratio of a copy's error to its length. Any value is safe, and this one is tightest.
BALANCES = {BYTES: 2.0**-7, HALF: 2.0**-12}
SINGLE_BALANCE = 2.0**-25
# What the next screen would cost more, in float16 scores. A step of the exact decision costs
# about STEP_COST of them on a card with fast float64.
STEP_DOWN_COSTS = {BYTES: 0.4, HALF: 8.0}
STEP_COST = 500


def frame_terms(screen: str, points: Frame) -> HostArray:
    """Return what the kernels need to know of the frame and the margins, as `encoding.py` wants."""
    n_features = len(points.offset)
    terms = np.zeros(encoding.OFFSET.value + n_features)
    terms[encoding.SCALE.value], terms[encoding.FLOOR.value] = points.scale, points.floor
    terms[encoding.CLAMP.value] = HALF_CLAMP if screen == HALF else frame.CLAMP
    terms[encoding.GAMMA.value] = frame.gamma_of(0 if screen == BYTES else n_features)
    terms[encoding.BALANCE.value] = BALANCES.get(screen, SINGLE_BALANCE)
    terms[encoding.OFFSET.value :] = points.offset
    return terms


class CudaAssigner:
    """See `protocol.Assigner`. It steps down to a finer screen when one leaves too much open."""

    def __init__(
        self, backend: "TritonBackend", rows: Rows, n_clusters: int, points: Frame
    ) -> None:
        self.backend = backend
        self.n_clusters = n_clusters
        self.frame = points
        self.screens = (
            backend.screens_for(rows.values.shape[1], n_clusters)
            if rows.metric.has_means
            else [POWERS]
        )
        self.current: ScreenedRows | None = None

    def restart(self) -> None:
        if self.current is not None:
            self.current.restart()

    def footprint(self) -> Footprint:
        return Footprint(0, self.current.n_bytes if self.current else 0)

    def rest(self, keep_copy: bool) -> None:
        self.current = None  # its launches hold the rows' address

    def assign(self, rows: Rows, centers: Array) -> Array:
        if self.current is None:
            while len(rows.values) >= FEWEST_PROBED_ROWS and self._fails_probe(
                rows.values, centers
            ):
                self.screens.pop(0)
        elif self._leaves_too_much(self.backend.status.latest):
            self.backend.status.latest.fill(0)  # it says nothing about the next screen
            self.screens.pop(0)
            self.current = None  # frees its copy before the next is made
        if self.current is None:
            self.current = self._screened(rows.values)
        return self.current.assign(centers)

    def _screened(self, values: Array) -> "ScreenedRows":
        self.backend.verify(values, self.frame.metric, self.n_clusters, self.screens[0])
        return ScreenedRows(self.backend, values, self.n_clusters, self.frame, self.screens[0])

    def _fails_probe(self, values: Array, centers: Array) -> bool:
        if len(self.screens) == 1:
            return False
        sample = values[:: len(values) // PROBE_ROWS].copy(order="C")
        self.backend.status.read()
        self._screened(sample).assign(centers)
        return self._leaves_too_much(self.backend.status.read())

    def _leaves_too_much(self, counters: HostArray) -> bool:
        if len(self.screens) == 1:
            return False
        step_cost = STEP_COST * max(1, self.backend.card.float64_slowdown // 8)
        n_rows = max(int(counters[status.N_SCORED]), PROBE_ROWS)
        scoring = n_rows * max(self.n_clusters, 256) * STEP_DOWN_COSTS[self.screens[0]]
        return int(counters[status.N_STEPS]) * step_cost > scoring


class ScreenedRows:
    """Rows under one screen: its copies and bounds, and the launches that use them."""

    def __init__(
        self, backend: "TritonBackend", values: Array, n_clusters: int, points: Frame, screen: str
    ) -> None:
        self.card, self.counters = backend.card, backend.status.counters
        self.matrix, self.screen = matrix_arguments(values), screen
        (self.n_rows, self.n_features), self.n_clusters = values.shape, n_clusters
        self.tile, self.padded = tiles.choose_tile(self.card, screen, self.n_features, n_clusters)
        self.terms = cupy.asarray(frame_terms(screen, points))
        self.p = points.metric.p
        self.previous: Array | None = None

        self.n_slots = round_up(n_clusters, self.tile.centers)
        self.center_copy, self.center_measures = self._allocate_copy(self.n_slots)
        self.drifts = cupy.empty(self.n_slots, np.float32)
        self.counts = cupy.zeros(4, np.int32)
        self.slack = cupy.zeros(self.n_rows, np.float32)
        self.labels, self.active, self.open_rows = (
            cupy.empty(self.n_rows, np.int32) for _ in range(3)
        )
        self.select = prepare(
            self.card, screens.select_rows, ceil_div(self.n_rows, SELECTED_ROWS),
            np.int32(self.n_rows), self.labels, self.drifts, self.slack, self.counts, self.active,
            SELECTED_ROWS, warps=8,
        )  # fmt: skip
        if screen == DIRECT:
            self._prepare_direct()
        elif screen == POWERS:
            self._prepare_powers()
        else:
            self._prepare_dots()

    @property
    def n_bytes(self) -> int:
        passed = (*self.select.arguments, *self.score.arguments)
        held = {id(array): array for array in passed if array is not self.matrix[0]}
        return sum(int(array.nbytes) for array in held.values())

    def restart(self) -> None:
        self.slack.fill(0)

    def assign(self, centers: Array) -> Array:
        prepare(
            self.card, encoding.encode_centers, self.n_slots // ENCODED_ROWS,
            centers, centers if self.previous is None else self.previous, np.int32(self.n_clusters),
            self.terms, self.center_copy, self.center_measures, np.int64(self.n_slots), self.drifts,
            self.counts, *self._encoding_constants(),
        ).run()  # fmt: skip
        self.previous = centers
        self.select.run()
        self.score.run()
        self._decide(centers)
        return self.labels

    def _allocate_copy(self, n_points: int) -> tuple[Array, Array]:
        dtype = SINGLE if self.screen in (DIRECT, POWERS) else self.screen
        return cupy.empty((n_points, self.padded), dtype), cupy.empty((3, n_points), np.float32)

    def _encoding_constants(self) -> tuple[float, ...]:
        return self.n_features, self.p, self.padded, ENCODED_ROWS, min(self.tile.depth, 64)

    def _prepare_direct(self) -> None:
        self.score = prepare(
            self.card, screens.screen_direct, ceil_div(self.n_rows, DIRECT_ROWS),
            *self.matrix, self.center_copy, np.int32(self.n_clusters), self.terms, self.active,
            self.counts, self.labels, self.slack, self.open_rows,
            self.n_features, self.p, self.padded, DIRECT_ROWS,
        )  # fmt: skip

    def _encode_rows(self) -> tuple[Array, Array, np.int64]:
        n_places = round_up(self.n_rows, ENCODED_ROWS)
        copy, measures = self._allocate_copy(n_places)
        prepare(
            self.card, encoding.encode_rows, n_places // ENCODED_ROWS,
            *self.matrix, np.int32(self.n_rows), self.terms, copy, measures, np.int64(n_places),
            *self._encoding_constants(),
        ).run()  # fmt: skip
        return copy, measures, np.int64(n_places)

    def _prepare_powers(self) -> None:
        self.score = prepare(
            self.card, screens.screen_powers, ceil_div(self.n_rows, DIRECT_ROWS),
            *self._encode_rows(), self.center_copy, np.int64(self.n_slots),
            np.int32(self.n_clusters), self.terms, self.active, self.counts, self.labels,
            self.slack, self.open_rows, self.n_features, self.p, DIRECT_ROWS, POWER_CENTERS,
        )  # fmt: skip

    def _prepare_dots(self) -> None:
        tile = self.tile
        self.candidates = cupy.empty((self.n_rows, tile.classes), np.int32)
        self.score = prepare(
            self.card, screens.screen_dots, ceil_div(self.n_rows, tile.rows),
            *self._encode_rows(), self.center_copy, self.center_measures,
            np.int32(self.n_slots // tile.centers), self.terms, self.active, self.counts,
            self.labels, self.slack, self.open_rows, self.candidates,
            self.padded, tile.rows, tile.centers, tile.depth, tile.classes,
            warps=tile.warps, stages=tile.stages,
        )  # fmt: skip

    def _decide(self, centers: Array) -> None:
        n_programs = DECIDING_WARPS * self.card.n_multiprocessors
        inputs = (*self.matrix, centers, np.int32(self.n_clusters), self.open_rows)
        outputs = (self.counts, self.labels, self.counters, self.n_features, self.p)
        if self.screen in (DIRECT, POWERS):
            launch = prepare(
                self.card, decision.decide_among_all, n_programs // 4, *inputs, *outputs, 16, 16
            )
        else:
            launch = prepare(
                self.card, decision.decide_candidates, n_programs, *inputs, self.candidates,
                *outputs, self.tile.centers, self.tile.classes, 4, warps=1,
            )  # fmt: skip
        launch.run()
