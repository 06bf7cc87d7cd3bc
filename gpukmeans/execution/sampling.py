"""Drawing rows across shards. The tickets are those of `tickets.py`, so the rows are the same."""

import operator
from functools import partial

import numpy as np

from gpukmeans.backends.protocol import D2Sampler
from gpukmeans.execution import tasks
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Labeling, Shares
from gpukmeans.numerics import fixed_point
from gpukmeans.numerics.types import Array, HostArray


def draw(data: Dataset, shares: Shares, uniforms: HostArray) -> HostArray:
    """Draw rows in proportion to their shares, with replacement; row 0 if none has any."""
    return draw_with_total(data, shares, uniforms)[0]


def draw_with_total(data: Dataset, shares: Shares, uniforms: HostArray) -> tuple[HostArray, float]:
    """Also return the sum of the shares, as their tickets give it."""
    if data.solo is None:
        rate = _rate(data, shares)
        rows, n_tickets = _holders(data, shares, rate, uniforms)
        return rows, float(n_tickets) / rate
    return data.backend.draw(shares.evaluate(data.solo), uniforms)


def lottery(data: Dataset, first_center: Array) -> D2Sampler:
    if data.solo is None:
        return _SplitLottery(data, first_center)
    return data.backend.lottery(data.solo.rows, data.solo.weights, first_center)


class _SplitLottery:
    """See `protocol.D2Sampler`."""

    def __init__(self, data: Dataset, first_center: Array) -> None:
        self.data, self.closest = data, Labeling(first_center)
        self.n_tickets = 0

    def draw(self, uniforms: HostArray) -> HostArray:
        shares = Shares(self.closest)
        if self.n_tickets < fixed_point.MIN_TOTAL:
            self.rate = _rate(self.data, shares)
        return _holders(self.data, shares, self.rate, uniforms)[0]

    def accept_best(self, candidates: HostArray) -> int:
        question = partial(tasks.tickets_left, self.closest, self.rate, candidates)
        left = self.data.executor.fold(question, operator.add)
        best = int(left.argmin())
        self.n_tickets = int(left[best])
        self.closest = Labeling(np.vstack([self.closest.centers, candidates[best]]))
        return best


def _rate(data: Dataset, shares: Shares) -> float:
    largest = data.executor.fold(partial(tasks.largest, shares), max)
    return float(fixed_point.scale_for(np, largest, data.n_rows))


def _holders(
    data: Dataset, shares: Shares, rate: float, uniforms: HostArray
) -> tuple[HostArray, int]:
    """Return the rows drawn, and the number of tickets."""
    counts = np.array(data.executor.each(partial(tasks.count_tickets, shares, rate)), np.int64)
    ends, rows = counts.cumsum(), np.zeros(len(uniforms), np.int64)
    if ends[-1]:
        drawn = fixed_point.drawn(np, ends[-1], uniforms)
        owners = np.searchsorted(ends, drawn, side="right")
        local = drawn - (ends - counts)[owners]
        wanted = {
            data.executor.starts[owner]: local[owners == owner] for owner in np.unique(owners)
        }
        found = data.executor.each(partial(tasks.holders, shares, rate, wanted), list(wanted))
        rows[np.argsort(owners, kind="stable")] = np.concatenate(found)
    return rows, int(ends[-1])
