"""The state of k-means++ on the CPU.

A candidate cannot take a row that is nearer to its own center than half the way from that center
to the candidate, so most rows are never read. Tickets are counted per block of rows, which makes
a draw short.
"""

from functools import reduce
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.ops.distance import distance, eight_distances, pad, transpose
from gpukmeans.backends.cpu.read.reader import WIDTH, Reader, read, reader_of
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.fixed_point import MIN_TOTAL, quantize, scale_for
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import HostArray

BLOCK = 1024
# Far more than a canonical distance can be off
SAFE_SHARE = 1 - 2.0**-20
COSINE_ERROR = 2.0**-48  # for each column
UNDERFLOW = 2.0**-1000


class CpuD2Sampler:
    """See `ops.D2Sampler`."""

    def __init__(
        self, backend: Backend, spread: Any, rows: Rows, weights: HostArray, first: HostArray
    ) -> None:
        self.spread = spread
        self.matrix, self.metric = rows.values, rows.metric
        self.weights = weights
        n_rows, n_features = self.matrix.shape
        self.centers = pad(first).copy()  # with room to grow
        self.n_centers = 1
        self.owners = np.zeros(n_rows, np.int32)
        self.closest = ops.label_distances(backend, rows, first, self.owners)
        self.takers = np.empty(n_rows, np.int32)  # bit i mod 32 is set if candidate i is closer
        self.block_tickets = np.zeros(ceil_div(n_rows, BLOCK), np.int64)
        self.n_tickets = 0
        self.share = 0.5**self.metric.p * SAFE_SHARE
        self.error = COSINE_ERROR * n_features if self.metric.is_angular else UNDERFLOW

    def draw(self, uniforms: HostArray) -> HostArray:
        if self.n_tickets < MIN_TOTAL:
            shares = self.closest * self.weights if len(self.weights) else self.closest
            self.rate = float(scale_for(np, shares.max(), len(shares)))
            starts = np.arange(0, len(shares), BLOCK)
            np.add.reduceat(quantize(shares, self.rate), starts, out=self.block_tickets)
            self.n_tickets = int(self.block_tickets.sum())
        rows = np.zeros(len(uniforms), np.int64)
        if self.n_tickets:
            _find_holders(
                self.closest, self.weights, self.rate, self.block_tickets, self.n_tickets,
                uniforms, rows,
            )  # fmt: skip
        return rows

    def accept_best(self, candidates: HostArray) -> int:
        metric, padded, owner = self.metric, pad(candidates), self.n_centers
        transposed, safe = transpose(metric, padded), np.empty(owner)
        _safe_distances(metric, self.centers, transposed, self.share, self.error, safe)

        def try_candidates(start: int, stop: int) -> HostArray:
            gains = np.zeros(WIDTH * len(transposed), np.int64)
            _try_candidates(
                metric, reader_of(self.matrix), start, stop, transposed, safe, self.owners,
                self.closest, self.weights, self.rate, self.takers, gains,
            )  # fmt: skip
            return gains

        def take_rows(start: int, stop: int) -> None:
            _take_rows(
                metric, reader_of(self.matrix), start, stop, padded, best, owner, self.takers,
                self.weights, self.rate, self.owners, self.closest, self.block_tickets,
            )  # fmt: skip

        n_rows, n_features = self.matrix.shape
        gains = reduce(np.add, self.spread(try_candidates, n_rows, 1 + n_features / 4))
        best = int(gains.argmax())
        self.spread(take_rows, n_rows, 0.5 + n_features / owner, BLOCK)
        self.n_tickets -= int(gains[best])
        if owner == len(self.centers):
            self.centers = np.concatenate([self.centers, self.centers])
        self.centers[owner] = padded[best]
        self.n_centers += 1
        return best


@kernel
def _safe_distances(
    metric: Metric,
    centers: HostArray,
    transposed: HostArray,
    share: float,
    error: float,
    safe: HostArray,  # OUT: for each center, the distance within which it keeps its rows
) -> None:
    for center in range(len(safe)):
        nearest = simd.splat(np.inf, WIDTH)
        for octet in range(len(transposed)):
            found = eight_distances(metric, centers, center, transposed, octet)
            nearest = simd.minimum(nearest, found)
        safe[center] = simd.least(nearest) * share - error


@inline
def _tickets(squared: float, weights: HostArray, row: int, rate: float) -> np.int64:
    return np.int64((squared * weights[row] if len(weights) else squared) * rate)


@kernel
def _find_holders(
    closest: HostArray,
    weights: HostArray,
    rate: float,
    block_tickets: HostArray,
    n_tickets: int,
    uniforms: HostArray,
    rows: HostArray,  # OUT
) -> None:
    for i in range(len(uniforms)):
        left, block = simd.minimum(np.int64(uniforms[i] * n_tickets), n_tickets - 1), 0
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
    safe: HostArray,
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
                takers[at] |= simd.bits(found < closest[at]) << (octet * WIDTH & 31)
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
            count += (takers[row] >> (index & 31)) & 1
            row += 1
        read(reader, count)
        for i in range(count):
            at = reader.ids[i]
            found = distance(metric, reader.values, i, padded, index)
            if found < closest[at]:
                lost = _tickets(closest[at], weights, at, rate) - _tickets(found, weights, at, rate)
                block_tickets[at // BLOCK] -= lost
                owners[at], closest[at] = owner, found
