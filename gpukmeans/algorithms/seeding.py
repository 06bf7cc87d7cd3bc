"""Choosing starting centers.

Every draw is an inverse CDF over whole tickets, so it falls on the same row on every device.
Random numbers are consumed as scikit-learn consumes them, so a seed usually picks the same rows.
"""

import math

import numpy as np

from gpukmeans.backends.protocol import Array, HostArray
from gpukmeans.backends.shard import Shard

TICKET_BITS = 62
# Tickets are issued afresh before they become coarser than the random numbers that pick them.
FEWEST_TICKETS = 1 << 52


def random_rows(shard: Shard, random_state: np.random.RandomState) -> Array:
    """Return distinct rows, drawn in proportion to their weights."""
    indices = _draw_distinct(shard, shard.n_clusters, random_state)
    return shard.take(np.resize(indices, shard.n_clusters))


def kmeans_plusplus(shard: Shard, random_state: np.random.RandomState) -> Array:
    """Greedy k-means++: draw a few rows by their distance, keep the one that helps most."""
    n_candidates = 2 + int(math.log(shard.n_clusters))  # no logarithm of a count is nearly whole
    centers = shard.take(_draw_distinct(shard, 1, random_state)).repeat(shard.n_clusters, axis=0)
    lottery = shard.lottery(centers[:1])
    n_tickets = 0

    for index in range(1, shard.n_clusters):
        if n_tickets < FEWEST_TICKETS:
            n_tickets = lottery.issue(_ticket_rate(float(lottery.potential())))
            if n_tickets == 0:  # every row is on a center, and the rest stay copies of the first
                break
        candidates = shard.take(lottery.holders(_draw(n_tickets, n_candidates, random_state)))
        gains = lottery.gains(candidates)
        best = int(gains.argmax())
        lottery.accept(best)
        n_tickets -= int(gains[best])
        centers[index] = candidates[best]
    return centers


def _ticket_rate(total: float) -> float:
    """Return the power of two that brings `total` just under 2^TICKET_BITS."""
    return math.ldexp(1.0, min(TICKET_BITS - math.frexp(total)[1], 1023))


def _draw(n_tickets: int, count: int, random_state: np.random.RandomState) -> HostArray:
    tickets = (random_state.random_sample(count) * n_tickets).astype(np.int64)
    return np.minimum(tickets, n_tickets - 1)


def _draw_distinct(shard: Shard, count: int, random_state: np.random.RandomState) -> HostArray:
    """Draw rows without replacement; fewer than `count` if so few have any weight."""
    chosen = np.empty(0, np.int64)
    while len(chosen) < count:
        wanted = count - len(chosen)
        if shard.weights is None:
            drawn = _draw(shard.n_rows - len(chosen), wanted, random_state)
            drawn += np.searchsorted(np.sort(chosen) - np.arange(len(chosen)), drawn, side="right")
        else:
            weights = shard.backend.to_host(shard.weights).copy()
            weights[chosen] = 0
            total = float(shard.backend.total(shard.backend.put(weights)))
            ends = (weights * _ticket_rate(total)).astype(np.int64).cumsum()
            if ends[-1] == 0:
                break
            drawn = np.searchsorted(ends, _draw(int(ends[-1]), wanted, random_state), side="right")
        first_seen = np.sort(np.unique(drawn, return_index=True)[1])
        chosen = np.concatenate([chosen, drawn[first_seen]])
    return chosen
