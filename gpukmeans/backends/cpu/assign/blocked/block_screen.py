"""The screen for many columns or many centers, in int8 or float32, with one row in each lane.

After the first pass, rows are sorted by label into blocks of 32. For every center a block keeps its
slack: a lower bound on how much further that center is from each of its rows than the row's own
(Elkan, 2003, with blocks for rows). Only centers without slack are scored, which includes the rows'
own. Where the scores leave a row several candidates, the canonical distance decides. With thousands
of centers, groups of neighbors share one slack. docs/exactness.md derives the bounds.
"""

import numpy as np

from gpukmeans.backends.cpu.assign.blocked import block_kernel, block_layout, encoding
from gpukmeans.backends.cpu.assign.blocked.block_layout import BlockCenters, BlockRows
from gpukmeans.backends.cpu.assign.blocked.grouping import group_neighbors
from gpukmeans.backends.cpu.assign.screen import Outcome
from gpukmeans.backends.cpu.jit.target import BLOCK_ROWS, LANES
from gpukmeans.backends.cpu.read.reader import aligned_empty, reader_of
from gpukmeans.backends.cpu.read.transposing import copier_of, suits_float32
from gpukmeans.backends.protocol import Footprint
from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.numerics.frame import Frame
from gpukmeans.numerics.types import HostArray

MAX_GROUPS = 1536  # their slack then takes 96 bytes a row
NEIGHBORS = 32  # centers are split into groups of neighbors down to about this size
FULL_BLOCKS = 8  # if clusters fill so many blocks on average, their order hardly matters
SAMPLED_LABELS = 4096
MAX_ORDINARY = 4  # in the frame; centers beyond it are taken for outliers
PATIENCE = 0.25  # int8 gives up once it has lost this fraction of a pass against float32


class BlockScreen:
    """See `screen.Screen`. The schedule hands out positions in the sorted order, not rows."""

    row_multiple = BLOCK_ROWS

    def __init__(self, n_features: int, n_clusters: int, frame: Frame, as_bytes: bool) -> None:
        self.n_features, self.n_clusters, self.frame = n_features, n_clusters, frame
        self.form = encoding.Format.of(n_features, as_bytes)
        self.row_cost = 5 + n_features / 8 + n_clusters * (self.form.n_words + 8) / (8 * LANES)
        self.suits_float32 = suits_float32(frame)
        self._group(np.arange(n_clusters))

    def allocate(self, n_rows: int) -> BlockRows:
        order = np.arange(round_up(n_rows, BLOCK_ROWS) + BLOCK_ROWS, dtype=np.uint32)
        order[n_rows:] = n_rows - 1
        own = np.full(len(order) - BLOCK_ROWS, self.n_clusters, np.uint32)
        return BlockRows(np.empty(n_rows, np.int32), order, own, self._slack(0), *self._copy(0))

    def footprint(self, n_rows: int) -> Footprint:
        n_padded = round_up(n_rows, BLOCK_ROWS)
        per_block = 12 * BLOCK_ROWS + 2 * round_up(len(self.members), BLOCK_ROWS)
        return Footprint(n_padded // BLOCK_ROWS * per_block, 4 * n_padded * self.form.strip_lines)

    def prepare_bounds(self, matrix: HostArray, rows: BlockRows, padded: HostArray) -> BlockRows:
        n_rows, size = len(matrix), self.members.shape[1]
        clusters = np.arange(self.n_clusters)
        if size > 1 or n_rows < FULL_BLOCKS * BLOCK_ROWS * self.n_clusters:
            clusters = group_neighbors(padded, round_up(NEIGHBORS, size))
        if size > 1:
            self._group(clusters)
        if len(rows.slack):  # an earlier run has sorted the rows
            rows.slack.fill(0)
            return rows
        self._center_frame(rows.labels, padded)
        # With int8, undecided rows are read again. Out of order, that needs contiguous rows.
        if not self.form.as_bytes or matrix.strides[1] == matrix.itemsize:
            ranks = clusters.argsort().astype(np.min_scalar_type(self.n_clusters - 1))
            rows.order[:n_rows] = ranks[rows.labels].argsort(kind="stable")
            rows.order[n_rows:] = rows.order[n_rows - 1]
            rows.own[:] = rows.labels[rows.order[:-BLOCK_ROWS]]
        return rows._replace(slack=self._slack(len(rows.own) // BLOCK_ROWS))

    def with_copy(self, rows: BlockRows, has_copy: bool) -> BlockRows:
        n_blocks = len(rows.own) // BLOCK_ROWS * has_copy
        is_same = len(rows.strips) == n_blocks
        return rows if is_same else BlockRows(*rows[:-2], *self._copy(n_blocks))

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> BlockCenters:
        lines = encoding.encode_centers(padded, self.n_features, self.frame, self.form)
        group_drifts = np.zeros(round_up(len(self.members), BLOCK_ROWS), np.float32)
        if len(drifts):
            group_drifts[: len(self.members)] = drifts.take(self.members, mode="clip").max(axis=1)
        overhead = np.zeros(1, np.int64)
        return BlockCenters(padded, lines, self.form, self.members, drifts, group_drifts, overhead)

    def assign(
        self, matrix: HostArray, rows: BlockRows, centers: BlockCenters, schedule: HostArray
    ) -> Outcome:
        copier = copier_of(matrix, self.suits_float32)
        work = block_layout.new_workspace(self.n_features, centers)
        arguments = reader_of(matrix), schedule, self.frame, rows, centers, work, PATIENCE
        return Outcome(*block_kernel.assign(copier, *arguments))

    def _center_frame(self, labels: HostArray, padded: HostArray) -> None:
        """Move the origin to the centers' mean, since margins grow with their norms."""
        offset, scale = self.frame[:2]
        moves = padded - offset
        sizes = np.bincount(labels[:: len(labels) // SAMPLED_LABELS + 1], minlength=len(padded))
        sizes[np.abs(moves).max(axis=1) * scale > MAX_ORDINARY] = 0
        if self.form.is_measured and sizes.any():
            offset = offset + np.einsum("i,ij->j", sizes / sizes.sum(), moves)
            if self.suits_float32:
                offset = offset.astype(np.float32).astype(np.float64)
            self.frame = self.frame._replace(offset=offset)
            self.suits_float32 = suits_float32(self.frame)

    def _group(self, clusters: HostArray) -> None:
        size = ceil_div(self.n_clusters, MAX_GROUPS)
        self.members = np.full((ceil_div(self.n_clusters, size), size), self.n_clusters, np.uint32)
        self.members.flat[: self.n_clusters] = clusters

    def _slack(self, n_blocks: int) -> HostArray:
        return np.zeros((n_blocks, round_up(len(self.members), BLOCK_ROWS)), np.uint16)

    def _copy(self, n_blocks: int) -> tuple[HostArray, HostArray]:
        strips = aligned_empty((n_blocks, self.form.strip_lines, BLOCK_ROWS), np.float32)
        return strips, np.zeros(n_blocks, np.bool_)
