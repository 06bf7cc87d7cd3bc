"""The sums behind a silhouette. A thread adds one row's distances, in order."""

import triton
import triton.language as tl


@triton.jit
def add_distances(
    distances: tl.tensor,
    seen_stride: tl.tensor,
    seeing_stride: tl.tensor,
    n_seen: tl.tensor,
    n_seeing: tl.tensor,
    seen_labels: tl.tensor,
    weights: tl.tensor,
    closing: tl.tensor,
    labels: tl.tensor,
    running: tl.tensor,  # INOUT
    own: tl.tensor,  # INOUT
    other: tl.tensor,  # INOUT
    ROWS: tl.constexpr,
) -> None:
    """See `protocol.Backend.add_distances`."""
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(places, n_seeing - 1)
    label, total = tl.load(labels + rows), tl.load(running + rows)
    within, nearest = tl.load(own + rows), tl.load(other + rows)
    for j in tl.range(n_seen, loop_unroll_factor=4):
        total += tl.load(weights + j) * tl.load(distances + j * seen_stride + rows * seeing_stride)
        cluster_weight = tl.load(closing + j)
        if cluster_weight > 0:
            is_own = label == tl.load(seen_labels + j)
            within = tl.where(is_own, total, within)
            nearest = tl.where(is_own, nearest, tl.minimum(nearest, total / cluster_weight))
            total = tl.zeros((ROWS,), tl.float64)
    tl.store(running + rows, total, mask=places < n_seeing)
    tl.store(own + rows, within, mask=places < n_seeing)
    tl.store(other + rows, nearest, mask=places < n_seeing)
