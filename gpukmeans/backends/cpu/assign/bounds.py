"""From a screen's float32 scores to bounds on true distances, for scalars and vectors alike.

A score is (1 - gamma)(|x|² + |c|²) - 2 x·c, where gamma (|x|² + |c|²) exceeds all its rounding
errors. So score <= |x - c|² <= score + 2 gamma (|x|² + |c|²). As |c|² <= 2 |x|² + 2 |x - c|², the
upper bound needs only the row's norm. A center's drift is how far it moved since the last pass.
"""

import numpy as np

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.backends.cpu.ops import terms
from gpukmeans.backends.cpu.ops.distance import distance
from gpukmeans.numerics.frame import CLAMP, FAR, RELATIVE_MARGIN, Frame
from gpukmeans.numerics.types import HostArray

UP, DOWN = np.float32(1 + RELATIVE_MARGIN), np.float32(1 - RELATIVE_MARGIN)
ZERO, ONE, EIGHT = np.float32(0), np.float32(1), np.float32(8)
INFINITY = np.float32(np.inf)


@inline
def lower_bound(score: Vec, floor: float) -> Vec:
    return simd.minimum(simd.sqrt(simd.maximum(score, ZERO)) * DOWN - floor, FAR)


@inline
def upper_bound(score: Vec, floor: float, row_norm: Vec, gamma: float) -> Vec:
    squared = (simd.maximum(score, ZERO) + row_norm * (EIGHT * gamma)) * (ONE + EIGHT * gamma)
    return (simd.sqrt(squared) + floor) * UP


@inline
def exact_bounds(found: float, frame: Frame) -> tuple[np.float32, np.float32]:
    """Return the lower and upper bound that follow from a canonical distance."""
    norm = terms.norm(frame.metric, found) * frame.scale
    lower = min(norm * (1 - RELATIVE_MARGIN) - frame.floor, FAR)
    return np.float32(lower), np.float32((norm + frame.floor) * (1 + RELATIVE_MARGIN))


@inline
def exact_slack(best: float, second: float, frame: Frame) -> np.float32:
    slack: np.float32 = (exact_bounds(second, frame)[0] - exact_bounds(best, frame)[1]) * DOWN
    return slack


def slack_losses(drifts: HostArray) -> HostArray:
    """Return the slack that each center's rows lose: its drift plus the largest other drift."""
    if len(drifts) < 2:
        return drifts
    *_, runner_up, fastest = drifts.argsort()
    losses: HostArray = (drifts + drifts[fastest]) * UP
    losses[fastest] = losses[runner_up]
    return losses


@kernel
def measure_drifts(old: HostArray, new: HostArray, frame: Frame, drifts: HostArray) -> None:
    """Bound how far each center has moved, in the frame. The bound is 0 only if it is unchanged."""
    for center in range(len(new)):
        has_moved = False
        for j in range(new.shape[1]):
            has_moved |= old[center, j] != new[center, j]
        drift = exact_bounds(distance(frame.metric, old, center, new, center), frame)[1]
        drifts[center] = simd.minimum(drift, CLAMP) if has_moved else ZERO
