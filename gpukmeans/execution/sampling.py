"""Drawing rows by their cost, across shards; see `fixed_point.py`."""

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Costs, OneMore
from gpukmeans.execution.shard import Labeling, Shard
from gpukmeans.numerics import fixed_point
from gpukmeans.numerics.types import Array, HostArray

Drawn = tuple[HostArray, float]  # rows, and the sum of all rows' costs
_sum = partial(reduce, operator.add)  # `sum` would have a GPU add 0 to the only term


def draw(data: Dataset, costs: Costs, uniforms: HostArray) -> Drawn:
    """Return rows drawn with replacement, or row 0 if none has a cost."""
    if shard := data.executor.shard:  # one pass does it
        return ops.draw(data.backend, costs.evaluate(shard), uniforms)
    scale = _scale(data, costs)
    totals = data.executor.map(partial(_total, costs, scale))
    return _inverse_cdf(data, costs, scale, totals, uniforms), float(sum(totals)) / float(scale)


def d2_sampler(data: Dataset, first_center: Array) -> ops.D2Sampler:
    shard = data.executor.shard
    own = shard and ops.d2_sampler(data.backend, shard.rows, shard.weights, first_center)
    return own or _D2Sampler(data, first_center)


class _D2Sampler:
    """See `ops.D2Sampler`. On a single GPU it never waits."""

    def __init__(self, data: Dataset, first_center: Array) -> None:
        self.data, self.closest = data, OneMore((first_center,), before=0)
        self.totals: list[Array] = []  # each shard's cost in fixed point

    def draw(self, uniforms: Array) -> Array:
        data, costs = self.data, Costs(self.closest)
        if self.totals and data.backend.gpu is not None:  # it decides there, since asking is a wait
            is_low = _sum(self.totals) < fixed_point.MIN_TOTAL
            self._rescale(data.backend.xp.where(is_low, _scale(data, costs), self.scale))
        elif sum(self.totals) < fixed_point.MIN_TOTAL:
            self._rescale(_scale(data, costs))
        return _inverse_cdf(data, costs, self.scale, self.totals, uniforms)

    def accept_best(self, candidates: Array) -> Array:
        left = self.data.executor.map(partial(_costs_left, self.closest, self.scale, candidates))
        best = _sum(left).argmin()
        self.totals = [each[best] for each in left]
        self.closest = OneMore((*self.closest.centers, candidates[best[None]]), self.closest.token)
        return best

    def _rescale(self, scale: Array) -> None:
        self.scale: Array = scale
        self.totals = self.data.executor.map(partial(_total, Costs(self.closest), scale))


def _scale(data: Dataset, costs: Costs) -> Array:
    return fixed_point.scale_for(data.backend.xp, data.largest_of(costs), data.n_rows)


def _inverse_cdf(
    data: Dataset, costs: Costs, scale: Array, totals: list[Array], uniforms: Array
) -> Array:
    """The row that a number draws is the count of rows whose cumulative cost does not exceed it."""
    drawn = fixed_point.below(data.backend.xp, _sum(totals), uniforms)
    before = dict(zip(data.executor.starts, np.cumsum([0, *totals[:-1]]).tolist(), strict=True))
    task = partial(_count_rows, costs, scale, drawn, before)
    return data.executor.reduce(task, operator.add)


def _total(costs: Costs, scale: Array, shard: Shard) -> Array:
    return fixed_point.quantize(costs.evaluate(shard), scale).sum()


def _count_rows(costs: Costs, scale: Array, drawn: Array, before: Any, shard: Shard) -> Array:
    ends, backend = fixed_point.quantize(costs.evaluate(shard), scale).cumsum(), shard.backend
    return backend.xp.searchsorted(ends, backend.put(drawn) - before[shard.first], side="right")


def _costs_left(labeling: Labeling, scale: Array, new: Array, shard: Shard) -> Array:
    backend, closest = shard.backend, shard.distances(labeling)
    return ops.costs_left(backend, shard.rows, shard.weights, closest, backend.put(new), scale)
