"""Putting neighboring centers in the same group. This affects only speed, never a result."""

import numpy as np

from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.types import HostArray

POWER_STEPS = 2


def group_neighbors(centers: HostArray, group_size: int) -> HostArray:
    """Order centers so that each run of `group_size` is compact, by splitting along main axes."""
    with np.errstate(all="ignore"):  # values beyond float32 only make for poor groups
        points = (centers - centers[0]).astype(np.float32)
        return _split(points, np.arange(len(centers), dtype=np.int32), group_size)


def _split(points: HostArray, ids: HostArray, group_size: int) -> HostArray:
    if len(ids) <= group_size:
        return ids
    # `einsum` rather than BLAS, whose idle threads would spin against ours.
    points = points - points.mean(axis=0)
    heights = np.einsum("ij,j->i", points, points[0])
    for _ in range(POWER_STEPS):
        axis = np.einsum("i,ij->j", heights / np.abs(heights).max(), points)
        heights = np.einsum("ij,j->i", points, axis)
    order = heights.argsort()
    cut = ceil_div(len(ids), group_size) // 2 * group_size
    return np.concatenate([_split(points[p], ids[p], group_size) for p in np.split(order, [cut])])
