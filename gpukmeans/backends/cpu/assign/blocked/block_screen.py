"""The screen for many columns or many centers, in bytes or float32. Lanes are rows.

After the first pass, rows are sorted by their labels into cells of neighbors. For every center, a
cell keeps its slack: how much further away than their own it is from all the cell's rows, at least
(Elkan, 2003, with cells for rows). Only the centers without slack are scored; those include the
rows' own. Where the scores leave a row several candidates, the canonical distance decides.
With thousands of centers, groups of neighbors share one slack. docs/exactness.md has the bounds.
"""

import numpy as np

from gpukmeans.backends.cpu.assign.blocked import block_kernel, encoding
from gpukmeans.backends.cpu.assign.blocked.block_layout import CellCenters, CellRows, new_workspace
from gpukmeans.backends.cpu.assign.blocked.grouping import group_neighbors
from gpukmeans.backends.cpu.assign.screen import Outcome
from gpukmeans.backends.cpu.jit.target import CELL, LANES
from gpukmeans.backends.cpu.read.reader import aligned_empty, reader_of
from gpukmeans.backends.cpu.read.transposing import copier_of, suits_float32
from gpukmeans.backends.protocol import Footprint
from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.numerics.frame import Frame
from gpukmeans.numerics.types import HostArray

MAX_GROUPS = 1536  # their slack then takes 96 bytes a row
NEIGHBORS = 32  # centers are ordered down to runs of about so many
FULL_CELLS = 8  # where a cluster fills so many on average, the order of the clusters hardly matters
SAMPLED_LABELS = 4096
ORDINARY_REACH = 4  # in the frame; centers beyond it may be those of fill values
PATIENCE = 0.25  # bytes give up once they have lost so much of a pass against float32


class BlockScreen:
    """See `screen.Screen`. Its turns count places."""

    row_multiple = CELL

    def __init__(self, n_features: int, n_clusters: int, frame: Frame, as_bytes: bool) -> None:
        self.n_features, self.n_clusters, self.frame = n_features, n_clusters, frame
        self.form = encoding.Format.of(n_features, as_bytes)
        self.row_cost = 5 + n_features / 8 + n_clusters * (self.form.n_words + 8) / (8 * LANES)
        self.suits_float32 = suits_float32(frame)
        self._group(np.arange(n_clusters))

    def allocate(self, n_rows: int) -> CellRows:
        order = np.arange(round_up(n_rows, CELL) + CELL, dtype=np.uint32)
        order[n_rows:] = n_rows - 1
        own = np.full(len(order) - CELL, self.n_clusters, np.uint32)
        return CellRows(np.empty(n_rows, np.int32), order, own, self._slack(0), *self._copy(0))

    def footprint(self, n_rows: int) -> Footprint:
        n_places = round_up(n_rows, CELL)
        per_cell = 12 * CELL + 2 * round_up(len(self.members), CELL)
        return Footprint(n_places // CELL * per_cell, 4 * n_places * self.form.strip_lines)

    def prepare_bounds(self, matrix: HostArray, rows: CellRows, padded: HostArray) -> CellRows:
        n_rows, size = len(matrix), self.members.shape[1]
        clusters = np.arange(self.n_clusters)
        if size > 1 or n_rows < FULL_CELLS * CELL * self.n_clusters:
            clusters = group_neighbors(padded, round_up(NEIGHBORS, size))
        if size > 1:
            self._group(clusters)
        if len(rows.slack):  # an earlier run has sorted the rows
            rows.slack.fill(0)
            return rows
        self._center_frame(rows.labels, padded)
        # Bytes leave rows to be read again, which is slow out of order unless each is in one piece.
        if not self.form.as_bytes or matrix.strides[1] == matrix.itemsize:
            ranks = clusters.argsort().astype(np.min_scalar_type(self.n_clusters - 1))
            rows.order[:n_rows] = ranks[rows.labels].argsort(kind="stable")
            rows.order[n_rows:] = rows.order[n_rows - 1]
            rows.own[:] = rows.labels[rows.order[:-CELL]]
        return rows._replace(slack=self._slack(len(rows.own) // CELL))

    def with_copy(self, rows: CellRows, has_copy: bool) -> CellRows:
        n_cells = len(rows.own) // CELL * has_copy
        return rows if len(rows.strips) == n_cells else CellRows(*rows[:-2], *self._copy(n_cells))

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> CellCenters:
        lines = encoding.encode_centers(padded, self.n_features, self.frame, self.form)
        group_drifts = np.zeros(round_up(len(self.members), CELL), np.float32)
        if len(drifts):
            group_drifts[: len(self.members)] = drifts.take(self.members, mode="clip").max(axis=1)
        regret = np.zeros(1, np.int64)
        return CellCenters(padded, lines, self.form, self.members, drifts, group_drifts, regret)

    def assign(
        self, matrix: HostArray, rows: CellRows, centers: CellCenters, turns: HostArray
    ) -> Outcome:
        copier = copier_of(matrix, self.suits_float32)
        work = new_workspace(self.n_features, centers)
        arguments = reader_of(matrix), turns, self.frame, rows, centers, work, PATIENCE
        return Outcome(*block_kernel.assign(copier, *arguments))

    def _center_frame(self, labels: HostArray, padded: HostArray) -> None:
        """Margins grow with the centers' norms, and a sample's median is far from the mean."""
        offset, scale = self.frame[:2]
        moves = padded - offset
        sizes = np.bincount(labels[:: len(labels) // SAMPLED_LABELS + 1], minlength=len(padded))
        sizes[np.abs(moves).max(axis=1) * scale > ORDINARY_REACH] = 0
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

    def _slack(self, n_cells: int) -> HostArray:
        return np.zeros((n_cells, round_up(len(self.members), CELL)), np.uint16)

    def _copy(self, n_cells: int) -> tuple[HostArray, HostArray]:
        strips = aligned_empty((n_cells, self.form.strip_lines, CELL), np.float32)
        return strips, np.zeros(n_cells, np.bool_)
