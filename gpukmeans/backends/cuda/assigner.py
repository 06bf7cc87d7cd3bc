"""Assignment on the GPU: four launches, and no waiting."""

from typing import Any

import cupy
import numpy as np

from gpukmeans.backends.cuda import tiles
from gpukmeans.backends.cuda.checks import known_answers
from gpukmeans.backends.cuda.checks.first_use import verify
from gpukmeans.backends.cuda.cupy_backend import CupyBackend
from gpukmeans.backends.cuda.fallback import give_up_kernels
from gpukmeans.backends.cuda.kernels import decision, encoding, screens
from gpukmeans.backends.cuda.launcher import (
    Aligned,
    Launch,
    current_stream,
    launch,
    matrix_arguments,
    prepare,
)
from gpukmeans.backends.cuda.tiles import BYTES, DIRECT, HALF, POWERS, SINGLE
from gpukmeans.backends.cuda.transfer.download import Download
from gpukmeans.backends.protocol import Assigner, Footprint, Rows
from gpukmeans.numerics import frame
from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.numerics.frame import Frame
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.errors import KernelError

PROBE_ROWS = 1024
# A probe costs a wait. Below this, deciding every pair exactly would take only some milliseconds.
MIN_PROBED_ROWS, MIN_PROBED_PRODUCTS = 32 * PROBE_ROWS, 1 << 36  # times the float64 slowdown
REPORT_INTERVAL = 32  # assignments between two looks at how much a screen leaves open
CHECKED_CLUSTERS = 263  # more than two tiles
SELECTED_ROWS = 2048
DIRECT_ROWS = 512
POWER_CENTERS = 16
DECIDING_WARPS = 32  # for each multiprocessor
DECIDED_PAIRS = 4  # of a row and a center, in one step of a warp
MAX_FEW_TILES = 16  # with more, the pairs of a step are those of one row

HALF_CLAMP = 2.0**15
# The typical ratio of a copy's error to its length. Any value is safe, and this one is tightest.
BALANCES = {BYTES: 2.0**-7, HALF: 2.0**-12}
SINGLE_BALANCE = 2.0**-25
KEY_TERMS = 32  # a key of `screen_dots` loses no more than so many terms of a product do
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
    balance = BALANCES.get(screen, SINGLE_BALANCE)
    share = balance + frame.gamma_of(KEY_TERMS + (0 if screen == BYTES else n_features))
    terms[encoding.NORM_FACTOR.value] = share * (1 + balance)
    terms[encoding.ERROR_FACTOR.value] = share * (1 + 1 / balance) + 1 / balance
    terms[encoding.OFFSET.value :] = points.offset
    return terms


def verify_screen(
    backend: CupyBackend, values: Array, metric: Metric, n_clusters: int, screen: str
) -> None:
    is_narrow = screen in (BYTES, HALF) and n_clusters <= tiles.NARROW_CENTERS
    n_checked = 19 if screen in (DIRECT, POWERS) or is_narrow else CHECKED_CLUSTERS
    verify(backend, known_answers.check_assignment, values, metric, n_checked, screen)


class CudaAssigner:
    """See `protocol.Assigner`. It steps down to a finer screen when one leaves too much open."""

    def __init__(self, backend: CupyBackend, n_clusters: int, points: Frame, screens: list[str]):
        self.backend, self.n_clusters, self.frame = backend, n_clusters, points
        self.screens = screens
        self.current: ScreenedRows | None = None
        self.fallback: Assigner | None = None

    def restart(self) -> None:
        if self.current is not None:
            self.current.restart()

    def footprint(self) -> Footprint:
        if self.fallback:
            return self.fallback.footprint()
        return Footprint(0, self.current.n_bytes if self.current else 0)

    def evict(self, keep_copy: bool) -> None:
        self.current = self.fallback = None  # its launches hold the rows' address

    def assign(self, rows: Rows, centers: Array) -> Array:
        can_step_down = len(self.screens) > 1
        if self.current and can_step_down and self._leaves_too_much(self.current.report()):
            self.screens.pop(0)
            self.current = None  # frees its copy before the next is made
        if self.current:
            return self.current.assign(rows, centers)
        if not self.fallback:
            try:
                while self._fails_probe(rows, centers):
                    self.screens.pop(0)
                self.current = self._screened(rows.values)
                return self.current.assign(rows, centers)
            except KernelError as error:
                give_up_kernels(self.backend, error)
                self.fallback = self.backend._assigner_in(rows, self.n_clusters, self.frame)
        return self.fallback.assign(rows, centers)

    def _screened(self, values: Array) -> "ScreenedRows":
        verify_screen(self.backend, values, self.frame.metric, self.n_clusters, self.screens[0])
        return ScreenedRows(self.backend, values, self.n_clusters, self.frame, self.screens[0])

    def _fails_probe(self, rows: Rows, centers: Array) -> bool:
        values = rows.values
        work = values.size * self.n_clusters * self.backend.card.float64_slowdown
        if len(self.screens) == 1 or len(values) < MIN_PROBED_ROWS or work < MIN_PROBED_PRODUCTS:
            return False
        sample = values[:: len(values) // PROBE_ROWS].copy(order="C")
        probe = self._screened(sample)
        probe.assign(rows, centers)
        return self._leaves_too_much(probe.counters.get())

    def _leaves_too_much(self, counters: HostArray | None) -> bool:
        if counters is None:
            return False
        step_cost = STEP_COST * max(1, self.backend.card.float64_slowdown // 8)
        n_rows = max(int(counters[decision.N_SCORED.value]), PROBE_ROWS)
        scoring = n_rows * max(self.n_clusters, 256) * STEP_DOWN_COSTS[self.screens[0]]
        return int(counters[decision.N_STEPS.value]) * step_cost > scoring


class ScreenedRows:
    """Rows under one screen: its copies and bounds, and the launches that use them."""

    def __init__(
        self, backend: CupyBackend, values: Array, n_clusters: int, points: Frame, screen: str
    ) -> None:
        self.card, self.values, self.screen = backend.card, values, screen
        (self.n_rows, self.n_features), self.n_clusters = values.shape, n_clusters
        self.tile, self.padded = tiles.choose_tile(self.card, screen, self.n_features, n_clusters)
        self.terms = cupy.asarray(frame_terms(screen, points))
        self.metric = points.metric
        self.previous: Array | None = None
        self.arrays: list[Array] = []
        self.n_assigned, self.reported = 0, np.zeros(2, np.int64)
        self.download: Download | None = None

        self.n_slots = round_up(n_clusters, self.tile.centers)
        self.center_copy, self.center_measures = self._allocate_copy(self.n_slots)
        drifts = self._allocate(self.n_slots, np.float32)
        self.counts, self.counters = backend.zeros(2).view(np.int32), backend.zeros(2)
        self.slack = self._allocate(self.n_rows, np.float32)
        self.labels, self.active, self.open_rows = (
            self._allocate(self.n_rows, np.int32) for _ in range(3)
        )
        self.restart()

        any_centers = self.terms  # of the same dtype; each run is given the real ones
        rows, columns, warps = tiles.block_for("encode_centers", self.padded)
        self.encode = prepare(
            self.card, encoding.encode_centers, self.n_slots // rows,
            any_centers, any_centers, np.int32(n_clusters), self.terms, Aligned(self.center_copy),
            self.center_measures, np.int64(self.n_slots), drifts, self.counts,
            self.n_features, self.metric, self.padded, rows, columns, warps=warps,
        )  # fmt: skip
        self.select = prepare(
            self.card, screens.select_rows, ceil_div(self.n_rows, SELECTED_ROWS),
            np.int32(self.n_rows), self.labels, drifts, self.slack, self.counts, self.active,
            SELECTED_ROWS, warps=8,
        )  # fmt: skip
        preparers = {DIRECT: self._prepare_direct, POWERS: self._prepare_powers}
        self.score = preparers.get(screen, self._prepare_dots)()
        self.decide = self._prepare_decision(
            any_centers, DECIDING_WARPS * backend.n_multiprocessors
        )

    @property
    def n_bytes(self) -> int:
        return sum(int(array.nbytes) for array in self.arrays)

    def restart(self) -> None:
        self.slack.fill(0)

    def assign(self, rows: Rows, centers: Array) -> Array:
        """The rows are those that it was made for."""
        stream, previous = current_stream(), centers if self.previous is None else self.previous
        self.encode.run(stream, centers=centers, previous=previous)
        self.select.run(stream)
        self.score.run(stream)
        self.decide.run(stream, centers=centers)
        self.previous, self.n_assigned = centers, self.n_assigned + 1
        return self.labels

    def report(self) -> HostArray | None:
        """Now and then, return what `counters` has gained. This never waits, so it is late."""
        counters = self.download.poll() if self.download else None
        if counters is not None:
            counters, self.reported = counters - self.reported, counters.copy()
        if self.n_assigned % REPORT_INTERVAL == 1:
            self.download = self.download or Download((2,), np.int64)
            self.download.start(self.counters, current_stream())
        return counters

    def _allocate(self, shape: int | tuple[int, int], dtype: Any) -> Array:
        """Launches hold no arrays, so all are kept here."""
        self.arrays.append(cupy.empty(shape, dtype))
        return self.arrays[-1]

    def _allocate_copy(self, n_points: int) -> tuple[Array, Array]:
        dtype = SINGLE if self.screen in (DIRECT, POWERS) else self.screen
        return self._allocate((n_points, self.padded), dtype), self._allocate((3, n_points), SINGLE)

    def _prepare_direct(self) -> Launch:
        return prepare(
            self.card, screens.screen_direct, ceil_div(self.n_rows, DIRECT_ROWS),
            *matrix_arguments(self.values), Aligned(self.center_copy), np.int32(self.n_clusters),
            self.terms, self.active, self.counts, self.labels, self.slack, self.open_rows,
            self.n_features, self.metric, self.padded, DIRECT_ROWS,
        )  # fmt: skip

    def _encode_rows(self) -> tuple[Aligned, Array, np.int64]:
        rows, columns, warps = tiles.block_for("encode_rows", self.padded)
        n_places = round_up(self.n_rows, rows)
        copy, self.row_measures = self._allocate_copy(n_places)
        encoded = Aligned(copy), self.row_measures, np.int64(n_places)
        launch(
            self.card, encoding.encode_rows, n_places // rows,
            *matrix_arguments(self.values), np.int32(self.n_rows), Aligned(self.terms), *encoded,
            self.n_features, self.metric, self.padded, rows, columns, warps=warps,
        )  # fmt: skip
        return encoded

    def _prepare_powers(self) -> Launch:
        return prepare(
            self.card, screens.screen_powers, ceil_div(self.n_rows, DIRECT_ROWS),
            *self._encode_rows(), Aligned(self.center_copy), np.int64(self.n_slots),
            np.int32(self.n_clusters), self.terms, self.active, self.counts, self.labels,
            self.slack, self.open_rows, self.n_features, self.metric, DIRECT_ROWS, POWER_CENTERS,
        )  # fmt: skip

    def _prepare_dots(self) -> Launch:
        tile = self.tile
        self.candidates = self._allocate((self.n_rows, tile.classes), np.int32)
        centers = Aligned(self.center_copy), Aligned(self.center_measures)
        rest = self.active, self.counts, self.labels, self.slack, self.open_rows, self.candidates
        return prepare(
            self.card, screens.screen_dots, ceil_div(self.n_rows, tile.rows),
            *self._encode_rows(), *centers, np.int32(self.n_slots // tile.centers), self.terms,
            *map(Aligned, rest), self.padded, tile.rows, tile.centers, tile.depth, tile.classes,
            self.screen != SINGLE and self.n_clusters <= tiles.NARROW_CENTERS,
            warps=tile.warps, stages=tile.stages,
        )  # fmt: skip

    def _prepare_decision(self, centers: Array, n_programs: int) -> Launch:
        inputs = *matrix_arguments(self.values), centers, np.int32(self.n_clusters), self.open_rows
        outputs = self.counts, self.labels, self.counters, self.n_features, self.metric
        if self.screen in (DIRECT, POWERS):
            return prepare(
                self.card, decision.decide_among_all, n_programs // 4, *inputs, *outputs, 16, 16
            )
        n_rows = DECIDED_PAIRS if self.n_slots <= MAX_FEW_TILES * self.tile.centers else 1
        return prepare(
            self.card, decision.decide_candidates, n_programs, *inputs, self.candidates,
            *outputs, self.tile.centers, self.tile.classes, n_rows, DECIDED_PAIRS // n_rows,
            warps=1,
        )  # fmt: skip
