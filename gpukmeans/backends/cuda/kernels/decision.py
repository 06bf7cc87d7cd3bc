"""The exact decision for the rows that a screen left open. It ends an assignment."""

import triton
import triton.language as tl

from gpukmeans.backends.cuda.kernels.distance import INFINITY, canonical
from gpukmeans.backends.cuda.kernels.encoding import FASTEST, N_ACTIVE, N_OPEN
from gpukmeans.backends.cuda.kernels.screens import HIT_BITS
from gpukmeans.backends.cuda.kernels.summing import lowest_bit

# Elements of `counters`: the rows that went through a screen, and the steps of the exact decision
N_SCORED, N_STEPS = tl.constexpr(0), tl.constexpr(1)
HIT_MASK = tl.constexpr((1 << HIT_BITS.value) - 1)
NO_CENTER = tl.constexpr(2**31 - 1)


@triton.jit
def _keep_nearer(
    best: tl.tensor, label: tl.tensor, found: tl.tensor, ids: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    wins = (found < best) | ((found == best) & (ids < label))
    return tl.where(wins, found, best), tl.where(wins, ids, label)


@triton.jit
def _winner(best: tl.tensor, label: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(best == tl.min(best, axis=1)[:, None], label, NO_CENTER), axis=1)


@triton.jit
def _try_all(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,
    centers: tl.tensor,
    n_clusters: tl.tensor,
    D: tl.constexpr,
    METRIC: tl.constexpr,
    CENTERS: tl.constexpr,
) -> tl.tensor:
    best = tl.full((rows.shape[0], CENTERS), INFINITY, tl.float64)
    label = tl.full((rows.shape[0], CENTERS), NO_CENTER, tl.int32)
    for first in range(0, n_clusters, CENTERS):
        ids = tl.minimum(first + tl.arange(0, CENTERS)[None, :], n_clusters - 1)
        found = canonical(X, row_stride, column_stride, rows, centers, ids, D, METRIC)
        best, label = _keep_nearer(best, label, found, ids)
    return _winner(best, label)


@triton.jit
def _end_assignment(counts: tl.tensor, counters: tl.tensor) -> None:
    if tl.program_id(0) == 0:
        tl.store(counts + FASTEST, 0)
        tl.atomic_add(counters + N_SCORED, tl.load(counts + N_ACTIVE).to(tl.int64), sem="relaxed")


@triton.jit
def decide_candidates(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    centers: tl.tensor,
    n_clusters: tl.tensor,
    open_rows: tl.tensor,
    candidates: tl.tensor,  # see `screen_dots`
    counts: tl.tensor,  # INOUT
    labels: tl.tensor,  # OUT
    counters: tl.tensor,  # INOUT
    D: tl.constexpr,
    METRIC: tl.constexpr,
    CENTERS: tl.constexpr,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """One warp takes ROWS rows. In a step each tries one of its columns, in up to TILES tiles."""
    n_open, n_steps = tl.load(counts + N_OPEN), tl.zeros((), tl.int64)
    classes = tl.arange(0, CLASSES)[None, :]
    for start in range(tl.program_id(0) * ROWS, n_open, tl.num_programs(0) * ROWS):
        places = start + tl.arange(0, ROWS)
        rows = tl.load(open_rows + tl.minimum(places, n_open - 1))
        words = tl.load(candidates + rows[:, None].to(tl.int64) * CLASSES + classes)
        hits, only_tile = words & HIT_MASK, (words >> HIT_BITS) - 1
        last_tile = tl.where(only_tile < 0, (n_clusters - 1) // CENTERS, only_tile)
        tile = tl.maximum(only_tile, 0)
        best = tl.full((ROWS, TILES), INFINITY, tl.float64)
        label = tl.full((ROWS, TILES), NO_CENTER, tl.int32)
        while tl.max(hits) != 0:
            member = lowest_bit(hits)
            waiting = tl.where(hits != 0, tile * CENTERS + member * CLASSES + classes, NO_CENTER)
            chosen = tl.min(waiting, axis=1)[:, None]
            # Spare lanes try some other real center, which can do no harm.
            ids = tl.minimum(chosen, n_clusters) + tl.arange(0, TILES)[None, :] * CENTERS
            ids = tl.minimum(ids, n_clusters - 1)
            found = canonical(X, row_stride, column_stride, rows, centers, ids, D, METRIC)
            best, label = _keep_nearer(best, label, found, ids)
            tile = tl.where(waiting == chosen, tile + TILES, tile)
            hits = tl.where(tile > last_tile, hits & (hits - 1), hits)
            tile = tl.where(tile > last_tile, tl.maximum(only_tile, 0), tile)
            n_steps += 1
        tl.store(labels + rows, _winner(best, label), mask=places < n_open)
    tl.atomic_add(counters + N_STEPS, n_steps, mask=n_steps > 0, sem="relaxed")
    _end_assignment(counts, counters)


@triton.jit
def decide_among_all(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    centers: tl.tensor,
    n_clusters: tl.tensor,
    open_rows: tl.tensor,
    counts: tl.tensor,  # INOUT
    labels: tl.tensor,  # OUT
    counters: tl.tensor,  # INOUT
    D: tl.constexpr,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """Try every center: with few columns that is cheaper than listing candidates."""
    n_open = tl.load(counts + N_OPEN)
    for tile in range(tl.program_id(0), tl.cdiv(n_open, ROWS), tl.num_programs(0)):
        places = tile * ROWS + tl.arange(0, ROWS)
        rows = tl.load(open_rows + tl.minimum(places, n_open - 1))
        label = _try_all(
            X, row_stride, column_stride, rows, centers, n_clusters, D, METRIC, CENTERS
        )
        tl.store(labels + rows, label, mask=places < n_open)
    _end_assignment(counts, counters)


@triton.jit
def decide_in_batch(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,  # of one problem
    centers: tl.tensor,
    n_clusters: tl.tensor,  # of one problem
    problems: tl.tensor,
    labels: tl.tensor,  # OUT: see `execution/batch.py`
    D: tl.constexpr,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """Try every center of the row's own problem. The grid is [problems, tiles], laid flat."""
    n_tiles = tl.cdiv(n_rows, ROWS)
    problem = tl.load(problems + tl.program_id(0) // n_tiles)
    places = tl.program_id(0) % n_tiles * ROWS + tl.arange(0, ROWS)
    rows, first = problem * n_rows + tl.minimum(places, n_rows - 1), problem * n_clusters
    own = centers + first.to(tl.int64) * D
    label = _try_all(X, row_stride, column_stride, rows, own, n_clusters, D, METRIC, CENTERS)
    tl.store(labels + rows, first + label, mask=places < n_rows)
