"""The metrics. They are tuples, so that CPU kernels can take them and be compiled for each class.

| Metric    | Canonical distance     | Its root, which users see | Center         |
|-----------|------------------------|---------------------------|----------------|
| Euclidean | sum of (x - c)²        | square root               | mean           |
| Manhattan | sum of abs(x - c)      | itself                    | median         |
| Minkowski | sum of abs(x - c) ** p | p-th root                 | minimizer      |
| Chebyshev | largest abs(x - c)     | itself                    | none           |
| Cosine    | 1 - x·c / (|x| |c|)    | itself                    | mean direction |

Bounds need the triangle inequality, so they work on the p-norm of the difference between two
projected points. For cosine that is the Euclidean distance between directions, sqrt(2 · distance).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.numerics import arithmetic
from gpukmeans.numerics.arithmetic import CANONICAL_LANES, lane_sum, narrow, power, widen
from gpukmeans.numerics.powers import SMALLEST_NORMAL
from gpukmeans.numerics.types import Array


class _Power(NamedTuple):
    p: float


class Metric(_Power):
    """The defaults are those of a Minkowski metric. Subclasses say what is different."""

    has_means = False  # whether centers come from sums, and scores from dot products
    is_angular = False  # whether only a row's direction counts

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    @property
    def parameters(self) -> dict[str, Any]:
        """The public parameters that choose it."""
        return {"metric": "minkowski", "p": self.p}

    def distances(self, xp: Any, a: Array, b: Array) -> Array:
        """Return canonical distances along the first axis, which is the one of the columns."""
        return lane_sum(lambda a, b: power(xp, xp.abs(a - b), self.p), a, b)

    def root(self, xp: Any, distances: Array) -> Array:
        return distances

    def project(self, xp: Any, points: Array) -> Array:
        """Return the points between which it measures a p-norm."""
        return points

    def to_centers(self, xp: Any, points: Array, dtype: np.dtype[Any], bound: float) -> Array:
        """Return the nearest valid centers, rounded to `dtype`."""
        return widen(xp, narrow(xp, xp.clip(points, -bound, bound), dtype))

    def distance_error(self, n_features: int) -> float:
        """Return twice the largest error in that p-norm from underflow or cancellation."""
        return 4 * math.pow(n_features * SMALLEST_NORMAL, 1 / self.p)


class Minkowski(Metric):
    def root(self, xp: Any, distances: Array) -> Array:
        return power(xp, distances, 1 / self.p)


class Manhattan(Metric): ...


class Euclidean(Metric):
    has_means = True

    def distances(self, xp: Any, a: Array, b: Array) -> Array:
        return lane_sum(arithmetic.squared_difference, a, b)

    def root(self, xp: Any, distances: Array) -> Array:
        return xp.sqrt(distances)


class Chebyshev(Metric):
    def distances(self, xp: Any, a: Array, b: Array) -> Array:
        largest = xp.abs(a[0] - b[0])
        for start in range(1, len(a), CANONICAL_LANES):
            part = slice(start, start + CANONICAL_LANES)
            largest = xp.maximum(largest, xp.abs(a[part] - b[part]).max(axis=0))
        return largest


class Cosine(Metric):
    has_means = is_angular = True

    @property
    def parameters(self) -> dict[str, Any]:
        return {"metric": "cosine", "p": 2}

    def distances(self, xp: Any, a: Array, b: Array) -> Array:
        lengths = arithmetic.divisors(xp, a) * arithmetic.divisors(xp, b)
        return arithmetic.from_cosines(xp, lane_sum(lambda a, b: a * b, a, b) / lengths)

    def project(self, xp: Any, points: Array) -> Array:
        """A point that has no direction becomes zero."""
        return points / arithmetic.divisors(xp, points.T)[:, None]

    def to_centers(self, xp: Any, points: Array, dtype: np.dtype[Any], bound: float) -> Array:
        """A point that has no direction becomes the first axis."""
        centers = widen(xp, narrow(xp, self.project(xp, points), dtype))
        centers[:, 0] = xp.where(centers.any(axis=1), centers[:, 0], 1.0)
        return centers

    def distance_error(self, n_features: int) -> float:
        return math.sqrt(n_features + 64) * 2.0**-25


EUCLIDEAN, MANHATTAN = Euclidean(2.0), Manhattan(1.0)
CHEBYSHEV, COSINE = Chebyshev(math.inf), Cosine(2.0)


def minkowski(p: float) -> Metric:
    return {1: MANHATTAN, 2: EUCLIDEAN, math.inf: CHEBYSHEV}.get(p, Minkowski(float(p)))
