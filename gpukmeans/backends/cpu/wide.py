"""The screen for many columns or many centers, in bytes or float32. Lanes are centers.

Centers form up to 16 groups of neighbors. Each row keeps an upper bound on the distance to its
own center, and a lower bound on the distances to the others of each group (Ding et al., "Yinyang
k-means", 2015). A group is scored only where the bounds meet. The centers that the scores cannot
rule out are decided by the canonical distance.
"""

import numpy as np

from gpukmeans.backends.chunks import ceil_div, round_up
from gpukmeans.backends.cpu import encoding, wide_kernel
from gpukmeans.backends.cpu.encoding import (
    ERROR,
    LENGTH,
    NORM,
    ROW_OFFSET,
    SHORT_RUN,
    STEP,
    Encoded,
)
from gpukmeans.backends.cpu.grouping import group_neighbors
from gpukmeans.backends.cpu.reading import Reader, aligned_empty, reader_of
from gpukmeans.backends.cpu.target import LANES, PANEL
from gpukmeans.backends.cpu.wide_layout import GROUPS, WideCenters, WideRows, allocate_block
from gpukmeans.backends.frame import SLACK, Frame, gamma_of
from gpukmeans.backends.protocol import Array, HostArray

SMALLEST_GROUP = 32
FEWEST_GROUP_PRODUCTS = 1024  # of words; a smaller group costs more to track than to score
BLOCK_BYTES = 1 << 18
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 128, 512
CACHED_BYTES = 1 << 15
MOST_CANDIDATES = 1 << 17
MOVER_SHARE = 16  # one in so many centers of a group counts as a mover
EXACT_COST = 48  # of a canonical distance, in scores from bytes; one from float32 costs 4


class WideScreen:
    """See `assigner.Screen`."""

    row_multiple = 1
    copy_fields: tuple[str, ...] = Encoded._fields

    def __init__(self, n_features: int, n_clusters: int, frame: Frame, as_bytes: bool) -> None:
        self.n_features = n_features
        self.frame = frame
        self.as_bytes = as_bytes
        self.gamma = gamma_of(0 if as_bytes else n_features)  # bytes multiply exactly
        n_words = ceil_div(n_features, 4) if as_bytes else n_features
        self.row_cost = 20 + n_clusters * (n_words + 4) / (8 * LANES)
        self.row_bytes = 4 * (n_words + GROUPS + 6)
        # A large block reuses centers that the first-level cache cannot hold; others gain nothing.
        most_rows = MOST_BLOCK_ROWS // (2 if 4 * n_words * n_clusters <= CACHED_BYTES else 1)
        self.block_rows = min(max(BLOCK_BYTES // (4 * n_words), FEWEST_BLOCK_ROWS), most_rows)

        size = max(ceil_div(n_clusters, GROUPS), FEWEST_GROUP_PRODUCTS // n_words, SMALLEST_GROUP)
        n_groups = ceil_div(n_clusters, round_up(size, PANEL))
        self.group_size = round_up(ceil_div(n_clusters, n_groups), PANEL)
        self.n_groups = ceil_div(n_clusters, self.group_size)
        self.order = np.arange(n_clusters)

    def allocate(self, n_rows: int) -> WideRows:
        return WideRows(
            *encoding.allocate(n_rows, self.n_features, self.as_bytes),
            labels=np.empty(n_rows, np.int32),
            upper=np.empty(n_rows, np.float32),
            lower=aligned_empty((n_rows, GROUPS), np.float32),
        )

    def encode(self, reader: Reader, start: int, stop: int, rows: WideRows) -> None:
        out = Encoded(rows.words, rows.measures)
        encoding.encode(reader, start, stop, self.frame, self.gamma, ROW_OFFSET, out)

    def regroup(self, padded: HostArray) -> None:
        self.order = group_neighbors(padded, self.group_size)

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> WideCenters:
        n_clusters = len(padded)
        encoded = encoding.allocate(n_clusters, self.n_features, self.as_bytes)
        reader = reader_of(padded[:, : self.n_features])
        encoding.encode(reader, 0, n_clusters, self.frame, self.gamma, 0, encoded)

        # The centers of each group; `n_clusters` stands for none.
        members = np.full((GROUPS, self.group_size), n_clusters)
        members.flat[:n_clusters] = self.order
        group_bits = np.empty(n_clusters + 1, np.uint16)
        group_bits[members] = 1 << np.arange(GROUPS)[:, None]
        movers, group_drifts, spared = self._movers(members, drifts)

        slots = np.concatenate([members[: self.n_groups].ravel(), movers])
        ids = np.minimum(slots, n_clusters - 1).astype(np.uint32)
        measures = encoded.measures[ids]
        measures[slots == n_clusters, NORM] = np.inf
        return WideCenters(
            padded=padded,
            panels=self._panels(encoded.words[ids], measures),
            ids=ids,
            slot_groups=np.arange(len(ids), dtype=np.uint32) // self.group_size,
            group_bits=group_bits,
            drifts=drifts,
            group_drifts=group_drifts,
            spared=spared,
            n_groups=self.n_groups,
            group_size=self.group_size,
            gamma=np.float32(self.gamma),
            floor=np.float32(self.frame.floor),
        )

    def assign(
        self, reader: Reader, start: int, stop: int, rows: WideRows, centers: WideCenters
    ) -> float:
        room = min(self.block_rows * max(32, len(self.order) // 8), MOST_CANDIDATES)
        block = allocate_block(self.block_rows, room + 2 * self.group_size, self.group_size)
        n_scored, n_exact = wide_kernel.assign(
            reader, start, stop, self.frame, rows, centers, block
        )
        return float(EXACT_COST * n_exact - 3 * n_scored) if self.as_bytes else 0.0

    def _movers(self, members: HostArray, drifts: HostArray) -> tuple[HostArray, ...]:
        """Return the movers' slots, each group's drift, and how much of it they account for."""
        zeros = np.zeros(GROUPS, np.float32)
        if not len(drifts):
            return members[0, :0], zeros, zeros
        member_drifts = np.append(drifts, np.float32(0))[members]
        order = np.argsort(-member_drifts, axis=1)
        ranked = np.take_along_axis(member_drifts, order, axis=1)
        count = round_up(self.group_size // MOVER_SHARE, 2) if self.n_groups > GROUPS // 2 else 0
        spared = np.maximum(ranked[:, 0] * np.float32(1 - 4 * SLACK) - ranked[:, count], 0)
        if spared.sum() < ranked[:, 0].sum() / 4:
            count = 0
        movers = np.take_along_axis(members, order[:, :count], axis=1).T.ravel()
        return movers, ranked[:, 0].copy(), spared

    def _panels(self, words: HostArray, measures: HostArray) -> HostArray:
        measures[:, [STEP, ERROR, LENGTH]] *= np.array([-2, 2, 2], np.float32)
        lines = np.hstack([measures.view(words.dtype), words, self._starts(words)])
        panels = aligned_empty((len(lines) // PANEL, lines.shape[1], PANEL), words.dtype)
        panels[:] = lines.reshape(len(panels), PANEL, -1).transpose(0, 2, 1)
        return panels

    def _starts(self, words: HostArray) -> Array:
        """Return what takes the rows' offset out of the dot products again."""
        if not self.as_bytes:
            return np.zeros((len(words), 1), words.dtype)
        codes: Array = words.view(np.int8)
        if not SHORT_RUN:
            return -ROW_OFFSET * codes.sum(axis=1, dtype=np.int32, keepdims=True)
        pairs = np.add(codes[:, 0::2], codes[:, 1::2], dtype=np.int16)
        runs = pairs.reshape(len(words), -1, SHORT_RUN, 2)
        halves: Array = -ROW_OFFSET * sum(runs[:, :, word] for word in range(SHORT_RUN))
        return halves.view(np.int32)[:, :, 0]
