"""A sample with rows of every cluster, weighted to stand for all rows.

Rows are put in one random order, and each cluster gives its first few. With weights that is the
order of priority sampling (Duffield, Lund and Thorup, 2007), so the heavy rows are always there.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.numerics.types import HostArray

# Each cluster's quota is a share of an even split, within these bounds. Two rows have a distance.
QUOTA_DIVISOR, MIN_QUOTA, MAX_QUOTA = 4, 2, 32


class WeightedSample(NamedTuple):
    rows: HostArray  # rising
    weights: HostArray
    is_simple: bool = False  # whether the quotas changed nothing in a sample of unweighted rows


class StratifiedSampler:
    """Its samples for different labels share most rows, so their scores can be compared."""

    def __init__(self, permutation: HostArray, weights: HostArray | None = None) -> None:
        self.order, self.weights = permutation, weights
        if weights is not None:
            priorities = weights[permutation] * (len(weights) / np.arange(1, len(weights) + 1))
            ranks = np.argsort(-priorities, kind="stable")[: np.count_nonzero(weights)]
            self.order, self.priorities = permutation[ranks], priorities[ranks]

    def sample(self, labels: HostArray, size: int) -> WeightedSample:
        """Return `size` rows, or more if the quotas take more. Labels count from 0."""
        labels = labels[self.order]
        sizes = np.bincount(labels)
        starts = sizes.cumsum() - sizes
        # Places in the order, cluster by cluster. Short integers are sorted in linear time.
        members = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
        quota = size // (QUOTA_DIVISOR * int(np.count_nonzero(sizes)))
        quotas = np.minimum(sizes, min(max(quota, MIN_QUOTA), MAX_QUOTA))
        owed = members[np.repeat(starts - (quotas.cumsum() - quotas), quotas) + range(quotas.sum())]
        others = np.setdiff1d(np.arange(min(size, len(labels))), owed)[: max(size - len(owed), 0)]

        places = np.concatenate([owed, others])
        places = places[np.argsort(self.order[places])]
        rows, clusters = self.order[places], labels[places]
        counts = np.bincount(clusters, minlength=len(sizes))
        if self.weights is None:
            return WeightedSample(rows, sizes[clusters] / counts[clusters], owed.max() < size)

        # A light row stands for as much as the priority of its cluster's first row left out.
        left_out = members[np.minimum(starts + counts, len(members) - 1)]
        thresholds = np.where(counts < sizes, self.priorities[left_out], 0.0)
        weights = np.maximum(self.weights[rows], thresholds[clusters])
        totals = np.bincount(labels, self.weights[self.order])  # it adds in order, on any machine
        held = np.bincount(clusters, weights)
        return WeightedSample(rows, weights * (totals[clusters] / held[clusters]))
