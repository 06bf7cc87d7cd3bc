"""From a screen's float32 scores to bounds on true distances, for scalars and vectors alike.

A score is (1 - gamma)(|x|² + |c|²) - 2 x·c, where gamma (|x|² + |c|²) exceeds all its rounding
errors. So it lies below the squared distance, and above it less 2 gamma (|x|² + |c|²). As
|c|² <= 2 |x|² + 2 |x - c|², the upper bound needs to know only the row's norm.
"""

import numpy as np

from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.distance import distance
from gpukmeans.backends.cpu.reading import WIDTH
from gpukmeans.backends.cpu.simd import Vec
from gpukmeans.backends.frame import CLAMP, FAR, SLACK, Frame
from gpukmeans.backends.protocol import HostArray

UP, DOWN = np.float32(1 + SLACK), np.float32(1 - SLACK)
ZERO, ONE, EIGHT = np.float32(0), np.float32(1), np.float32(8)
INFINITY = np.float32(np.inf)


@inline
def framed(values: HostArray, i: int, j: int, frame: Frame) -> Vec:
    moved = (simd.load(values, (i, j), WIDTH) - simd.load(frame.offset, j, WIDTH)) * frame.scale
    return simd.minimum(simd.maximum(moved, -CLAMP), CLAMP)


@inline
def lower_bound(score: Vec, floor: float) -> Vec:
    return simd.minimum(simd.sqrt(simd.maximum(score, ZERO)) * DOWN - floor, FAR)


@inline
def upper_bound(score: Vec, floor: float, row_norm: Vec, gamma: float) -> Vec:
    squared = (simd.maximum(score, ZERO) + row_norm * (EIGHT * gamma)) * (ONE + EIGHT * gamma)
    return (simd.sqrt(squared) + floor) * UP


@inline
def score_limit(upper: np.float32, floor: np.float32) -> np.float32:
    """Return the score from which on a center is surely further away than `upper`."""
    reach = (upper + floor) * (UP * UP)
    return reach * reach if upper < FAR else INFINITY


@inline
def exact_bounds(squared: float, frame: Frame) -> tuple[np.float32, np.float32]:
    """Return the lower and upper bound that follow from a canonical distance."""
    root = np.sqrt(squared) * frame.scale
    lower = min(root * (1 - SLACK) - frame.floor, FAR)
    return np.float32(lower), np.float32((root + frame.floor) * (1 + SLACK))


@kernel
def measure_drifts(old: HostArray, new: HostArray, frame: Frame, drifts: HostArray) -> None:
    """Bound how far each center has moved, in the frame."""
    for center in range(len(new)):
        drift = exact_bounds(distance(old, center, new, center), frame)[1]
        drifts[center] = simd.minimum(drift, CLAMP)
