"""The frame, or the coordinates in which screens work, and the margins that all screens share.

A screen sees clamp((x - offset) · scale), where for cosine x is a direction. Clamping brings no two
points further apart, so lower bounds on distances stay true. Lower bounds are cut off at FAR, and
any upper bound that involves a clamped point lies beyond FAR, so it rules nothing out.
docs/exactness.md has the derivation.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import HostArray

CLAMP = 2.0**40
FAR = 2.0**30
UNIT_ROUNDOFF = 2.0**-24
# Bounds are widened by this fraction, for their own rounding and that of the canonical distance.
RELATIVE_MARGIN = 2.0**-20
SAMPLE_ROWS = 255
MAX_SCREENED_CLUSTERS = 2_000_000  # the GPU numbers their tiles in 15 bits
MAX_GAMMA = 1 / 16  # the derivation of the bounds assumes this


class Frame(NamedTuple):
    offset: HostArray
    scale: float  # a power of two
    floor: float  # a bound on how much underflow can change a distance
    metric: Metric = EUCLIDEAN


def gamma_of(n_terms: int) -> float:
    """Return the fraction of |x|² + |c|² that exceeds all float32 rounding in a score.

    Each term may lose two units of roundoff twice, as when a tensor core truncates.
    """
    return (4 * n_terms + 64) * UNIT_ROUNDOFF


def can_screen(n_features: int, n_clusters: int) -> bool:
    """With some 260,000 columns, float32 rounding leaves a screen little to rule out."""
    return gamma_of(n_features) < MAX_GAMMA and n_clusters <= MAX_SCREENED_CLUSTERS


def sample_indices(n_rows: int, count: int = SAMPLE_ROWS) -> HostArray:
    """Return rows spread over the data. They affect only speed, never a result."""
    count = min(n_rows, count)
    return np.arange(count) * n_rows // count


def frame_of(sample: HostArray, metric: Metric) -> Frame:
    """Center and scale by medians, so that an outlier does not squash the ordinary rows."""
    sample = metric.project(np, sample)
    offset = _median(sample.T)
    deviations = np.abs(sample - offset).max(axis=1)
    deviations = deviations[deviations > 0]
    exponent = math.frexp(_median(deviations))[1] if len(deviations) else 0
    error = metric.distance_error(len(offset))
    scale = math.ldexp(1.0, -max(exponent, math.frexp(error)[1] - 20, -600))  # all within float32
    return Frame(offset, scale, 2.0**-48 + error * scale, metric)


def _median(values: HostArray) -> HostArray:
    return np.sort(values, axis=-1)[..., values.shape[-1] // 2].copy()
