"""The state of k-means++ on the CPU.

A candidate cannot take a row that is nearer to its own center than half the way from that center
to the candidate, so most rows are never read. Tickets are counted per block of rows, which makes
a draw short.
"""

from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.backends.chunks import ceil_div
from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.distance import distance, eight_distances, pad, transpose
from gpukmeans.backends.cpu.reading import WIDTH, Reader, read, reader_of
from gpukmeans.backends.metrics import Metric
from gpukmeans.backends.protocol import HostArray, Rows

if TYPE_CHECKING:
    from gpukmeans.backends.cpu.backend import CpuBackend

BLOCK = 1024
# Far more than a canonical distance can be off
SAFE_SHARE = 1 - 2.0**-20
COSINE_ERROR = 2.0**-48  # for each column
UNDERFLOW = 2.0**-1000


class CpuLottery:
    """See `protocol.Lottery`."""

    def __init__(
        self, backend: "CpuBackend", rows: Rows, weights: HostArray, first_center: HostArray
    ) -> None:
        self.backend = backend
        self.matrix, self.metric = rows.values, rows.metric
        self.weights = weights
        n_rows = len(self.matrix)
        self.centers = first_center.copy()  # with room to grow
        self.n_centers = 1
        self.owners = np.zeros(n_rows, np.int32)
        self.closest = backend.label_distances(rows, first_center, self.owners)
        self.takers = np.empty(n_rows, np.int32)  # a bit for each candidate that is closer
        self.block_tickets = np.empty(ceil_div(n_rows, BLOCK), np.int64)

    def potential(self) -> Fraction:
        return self.backend.total(self.closest, self.weights)

    def issue(self, rate: float) -> int:
        self.rate = rate
        tickets = self.closest * self.weights if len(self.weights) else self.closest
        starts = np.arange(0, len(tickets), BLOCK)
        np.add.reduceat((tickets * rate).astype(np.int64), starts, out=self.block_tickets)
        return int(self.block_tickets.sum())

    def holders(self, tickets: HostArray) -> HostArray:
        rows = np.empty_like(tickets)
        _find_holders(self.closest, self.weights, self.rate, self.block_tickets, tickets, rows)
        return rows

    def gains(self, candidates: HostArray) -> HostArray:
        self.candidates = candidates
        metric, transposed = self.metric, transpose(self.metric, candidates)
        chosen = Rows(self.centers[: self.n_centers], 0, 0, metric)
        ways = self.backend.distance_matrix(chosen, candidates, np.dtype(np.float64), False)
        error = COSINE_ERROR * candidates.shape[1] if metric.is_cosine else UNDERFLOW
        safe = ways.min(axis=1) * (0.5 ** (metric.p or 2) * SAFE_SHARE) - error

        def work(start: int, stop: int) -> HostArray:
            gains = np.zeros(WIDTH * len(transposed), np.int64)
            _try_candidates(
                self.metric, reader_of(self.matrix), start, stop, transposed, safe, self.owners,
                self.closest, self.weights, self.rate, self.takers, gains,
            )  # fmt: skip
            return gains

        row_cost = 1 + self.matrix.shape[1] / 4
        gains: HostArray = np.sum(self.backend.spread(work, len(self.matrix), row_cost), axis=0)
        return gains[: len(candidates)]

    def accept(self, index: int) -> None:
        if self.n_centers == len(self.centers):
            self.centers = np.concatenate([self.centers, self.centers])
        owner = self.n_centers
        self.centers[owner] = self.candidates[index]
        self.n_centers += 1
        padded = pad(self.candidates)

        def work(start: int, stop: int) -> None:
            _take_rows(
                self.metric, reader_of(self.matrix), start, stop, padded, index, owner, self.takers,
                self.weights, self.rate, self.owners, self.closest, self.block_tickets,
            )  # fmt: skip

        row_cost = 0.5 + self.matrix.shape[1] / self.n_centers
        self.backend.spread(work, len(self.matrix), row_cost, BLOCK)


@inline
def _tickets(squared: float, weights: HostArray, row: int, rate: float) -> np.int64:
    return np.int64((squared * weights[row] if len(weights) else squared) * rate)


@kernel
def _find_holders(
    closest: HostArray,
    weights: HostArray,
    rate: float,
    block_tickets: HostArray,
    tickets: HostArray,
    rows: HostArray,  # OUT
) -> None:
    for i in range(len(tickets)):
        left, block = tickets[i], 0
        while left >= block_tickets[block]:
            left -= block_tickets[block]
            block += 1
        row = block * BLOCK - 1
        while left >= 0:
            row += 1
            left -= _tickets(closest[row], weights, row, rate)
        rows[i] = row


@kernel
def _try_candidates(
    metric: Metric,
    reader: Reader,
    start: int,
    stop: int,
    transposed: HostArray,
    safe: HostArray,  # for each center, the distance within which it keeps its rows
    owners: HostArray,
    closest: HostArray,
    weights: HostArray,
    rate: float,
    takers: HostArray,  # OUT
    gains: HostArray,  # INOUT
) -> None:
    row = start
    while row < stop:
        count = 0
        while row < stop and count < len(reader.ids):
            takers[row] = 0
            reader.ids[count] = row
            count += closest[row] > safe[np.uint32(owners[row])]
            row += 1
        read(reader, count)
        for octet in range(len(transposed)):
            gained = simd.load(gains, octet * WIDTH, WIDTH)
            for i in range(count):
                at = reader.ids[i]
                found = eight_distances(metric, reader.values, i, transposed, octet)
                takers[at] |= simd.bits(found < closest[at]) << (octet * WIDTH)
                left = simd.minimum(found, closest[at]) * (weights[at] if len(weights) else 1.0)
                held = _tickets(closest[at], weights, at, rate)
                gained = gained + (held - simd.convert(left * rate, np.int64))
            simd.store(gains, octet * WIDTH, gained)


@kernel
def _take_rows(
    metric: Metric,
    reader: Reader,
    start: int,
    stop: int,
    padded: HostArray,
    index: int,
    owner: int,
    takers: HostArray,
    weights: HostArray,
    rate: float,
    owners: HostArray,  # INOUT
    closest: HostArray,  # INOUT
    block_tickets: HostArray,  # INOUT
) -> None:
    row = start
    while row < stop:
        count = 0
        while row < stop and count < len(reader.ids):
            reader.ids[count] = row
            count += (takers[row] >> index) & 1
            row += 1
        read(reader, count)
        for i in range(count):
            at = reader.ids[i]
            found = distance(metric, reader.values, i, padded, index)
            lost = _tickets(closest[at], weights, at, rate) - _tickets(found, weights, at, rate)
            block_tickets[at // BLOCK] -= lost
            owners[at], closest[at] = owner, found
