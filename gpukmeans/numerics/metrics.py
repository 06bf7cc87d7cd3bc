"""The metrics. They are tuples, so that CPU kernels can take them and be compiled for each class.

| Metric    | Canonical distance     | Its root, which users see | Center         |
|-----------|------------------------|---------------------------|----------------|
| Euclidean | sum of (x - c)²        | square root               | mean           |
| Manhattan | sum of abs(x - c)      | itself                    | median         |
| Minkowski | sum of abs(x - c) ** p | p-th root                 | minimizer      |
| Chebyshev | largest abs(x - c)     | itself                    | none           |
| Cosine    | 1 - x·c / (|x| |c|)    | itself                    | mean direction |

Bounds need the triangle inequality, so they work on the *gap*: the root, or for cosine the
Euclidean distance between the two directions, which is sqrt(2 · distance).
"""

import math
from typing import NamedTuple

from gpukmeans.numerics.powers import SMALLEST_NORMAL

SHORTEST = 2.0**-480  # below this length squares lose digits, and a vector has no direction


class Metric(NamedTuple):
    p: float  # 0 stands for cosine

    @property
    def is_cosine(self) -> bool:
        return self.p == 0

    @property
    def has_means(self) -> bool:
        """Whether centers come from sums, and scores from dot products."""
        return self.p in (0, 2)

    def distance_error(self, n_features: int) -> float:
        """Return twice what underflow, or cancellation in a cosine, can do to a gap."""
        if self.is_cosine:
            return math.sqrt(n_features + 64) * 2.0**-25
        return 4 * math.pow(n_features * SMALLEST_NORMAL, 1 / self.p)


class Euclidean(Metric): ...


class Manhattan(Metric): ...


class Minkowski(Metric): ...


class Chebyshev(Metric): ...


class Cosine(Metric): ...


EUCLIDEAN, MANHATTAN = Euclidean(2.0), Manhattan(1.0)
CHEBYSHEV, COSINE = Chebyshev(math.inf), Cosine(0.0)


def minkowski(p: float) -> Metric:
    return {1: MANHATTAN, 2: EUCLIDEAN, math.inf: CHEBYSHEV}.get(p, Minkowski(float(p)))
