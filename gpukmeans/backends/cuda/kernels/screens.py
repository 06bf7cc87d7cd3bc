"""Choosing the rows to score, and the screens: by tensor cores, and by direct differences.

Each row keeps its slack: how much further away every other center is than its own, at least
(Hamerly, 2010). A screen labels the active rows, renews their slack, and lists as open those
for which more than one center is left.
"""

import triton
import triton.language as tl

from gpukmeans.backends.cuda.kernels.distance import INFINITY, power, read, root
from gpukmeans.backends.cuda.kernels.encoding import (
    CLAMP,
    FASTEST,
    FLOOR,
    N_ACTIVE,
    N_OPEN,
    NORM,
    STEP,
    UP,
    WIDTH,
    factors_of,
    framed,
)
from gpukmeans.numerics import frame

DOWN = tl.constexpr(1 - frame.RELATIVE_MARGIN)
FAR = tl.constexpr(frame.FAR)
UNIT_ROUNDOFF = tl.constexpr(frame.UNIT_ROUNDOFF)
HIT_BITS = tl.constexpr(16)
POWER_ERROR = tl.constexpr(2.0**-13)  # the share by which a rough float32 power can move a distance


@triton.jit
def _append(items: tl.tensor, count: tl.tensor, values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    """Append the chosen values to a list, with one atomic for the program. Return their count."""
    ones = chosen.to(tl.int32)
    n_chosen = tl.sum(ones)
    if n_chosen > 0:
        start = tl.atomic_add(count, n_chosen, sem="relaxed")
        tl.store(items + start + tl.cumsum(ones, 0) - 1, values, mask=chosen)
    return n_chosen


@triton.jit
def select_rows(
    n_rows: tl.tensor,
    labels: tl.tensor,
    drifts: tl.tensor,
    slack: tl.tensor,  # INOUT
    counts: tl.tensor,  # INOUT
    active: tl.tensor,  # OUT: the rows whose slack is used up
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    before = tl.load(slack + rows, mask=rows < n_rows, other=0)
    had_slack = before > 0
    own = tl.load(drifts + tl.load(labels + rows, mask=had_slack, other=0))
    loss = (own + tl.load(counts + FASTEST).to(tl.float32, bitcast=True)) * UP
    left = (before - loss) * DOWN
    tl.store(slack + rows, left, mask=had_slack)
    _append(active, counts + N_ACTIVE, rows, (rows < n_rows) & ~(left > 0))


@triton.jit
def _gather(floats: tl.tensor) -> tl.tensor:
    """Like `tl.load`, which would pass a product's results through shared memory first."""
    code: tl.constexpr = "ld.global.b32 $0, [$1];"
    return tl.inline_asm_elementwise(code, "=f,l", [floats.to(tl.int64)], tl.float32, True, 1)


@triton.jit
def _scatter(targets: tl.tensor, words: tl.tensor, mask: tl.tensor) -> None:
    """Like `tl.store`, for 32-bit words. Threads that hold the same word each store it."""
    code: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $3, 0; @p st.global.b32 [$1], $2; }"
    given = [targets.to(tl.int64), words.to(tl.int32, bitcast=True), mask.to(tl.int32)]
    tl.inline_asm_elementwise(code, "=r,l,r,r", given, tl.int32, False, 1)


@triton.jit
def _slack(near: tl.tensor, far: tl.tensor, error: tl.tensor) -> tl.tensor:
    """From bounds on two distances, which may each be off by `error` more."""
    return (tl.minimum(far * DOWN - error, FAR) - (near + error) * UP) * DOWN


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, dots: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float32:
        dots = tl.dot(a, b, dots, input_precision="ieee")
    else:
        dots = tl.dot(a, b, dots, out_dtype=dots.dtype)
    return dots


@triton.jit
def screen_dots(
    row_copy: tl.tensor,
    row_measures: tl.tensor,
    row_stride: tl.tensor,
    center_copy: tl.tensor,
    center_measures: tl.tensor,
    n_tiles: tl.tensor,
    terms: tl.tensor,
    active: tl.tensor,
    counts: tl.tensor,  # INOUT
    labels: tl.tensor,  # OUT
    slack: tl.tensor,  # OUT
    open_rows: tl.tensor,  # OUT
    candidates: tl.tensor,  # OUT: [n, CLASSES], for the open rows
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    CLASSES: tl.constexpr,
    ONE_TILE: tl.constexpr,  # then nothing is carried, which halves the registers
) -> None:
    """Score ROWS active rows against every tile of CENTERS centers.

    Tracking the best center and the runner-up directly costs more than the products do. Instead
    we keep each column's least score over the tiles, and for each class of columns (those equal
    modulo CLASSES, which one thread holds) its best tile and its best score in any other tile. The
    winner lies where the two cross, and any rival shows in one of them.

    A word of `candidates` has a bit for each of the class's columns that holds one, and above
    them 1 + the tile in which they are, or 0 if they are in several.
    """
    n_active = tl.load(counts + N_ACTIVE)
    if tl.program_id(0) * ROWS >= n_active:
        return
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.load(active + tl.minimum(places, n_active - 1))
    columns, depths = tl.arange(0, CENTERS), tl.arange(0, DEPTH)
    row_words = row_copy + rows[:, None].to(tl.int64) * PADDED + depths[None, :]
    center_words = center_copy + columns[None, :] * PADDED + depths[:, None]
    center_stride = n_tiles * CENTERS
    IN_BYTES: tl.constexpr = row_copy.dtype.element_ty == tl.int8
    MEMBERS: tl.constexpr = CENTERS // CLASSES
    norm = tl.load(row_measures + NORM * row_stride + rows)[:, None]
    widths = tl.load(row_measures + WIDTH * row_stride + rows)
    if IN_BYTES:
        factor = -2.0 * tl.load(row_measures + STEP * row_stride + rows)[:, None]
    if DEPTH == PADDED:
        resident = tl.load(row_words)

    column_least = tl.full((ROWS, CENTERS), INFINITY, tl.float32)
    class_least = tl.full((ROWS, CLASSES), INFINITY, tl.float32)
    class_second = tl.full((ROWS, CLASSES), INFINITY, tl.float32)
    class_tile = tl.zeros((ROWS, CLASSES), tl.int32)
    tl.assume(n_tiles > 0)
    for tile in range(1 if ONE_TILE else n_tiles):
        dots = tl.zeros((ROWS, CENTERS), tl.int32 if IN_BYTES else tl.float32)
        if DEPTH == PADDED:
            dots = _dot(resident, tl.load(center_words), dots)
        else:
            for depth in range(0, PADDED, DEPTH):
                dots = _dot(tl.load(row_words + depth), tl.load(center_words + depth), dots)
        center_words += CENTERS * PADDED
        measures = center_measures + tile * CENTERS + columns
        norms = tl.load(measures + NORM * center_stride)[None, :]
        if IN_BYTES:
            steps = tl.load(measures + STEP * center_stride)[None, :]
            scores = tl.fma(dots.to(tl.float32) * steps, factor, norms)
        else:
            scores = tl.fma(dots, -2.0, norms)
        if ONE_TILE:
            column_least = scores
        else:
            least = tl.min(tl.reshape(scores, (ROWS, MEMBERS, CLASSES)), axis=1)
            column_least = tl.minimum(column_least, scores)
            class_tile = tl.where(least < class_least, tile, class_tile)
            class_second = tl.minimum(class_second, tl.maximum(class_least, least))
            class_least = tl.minimum(class_least, least)

    # A key is a lower bound on the distance, with the member in its lowest bits.
    members, classes = tl.arange(0, MEMBERS)[None, :, None], tl.arange(0, CLASSES)[None, :]
    bounds = tl.reshape(column_least + norm, (ROWS, MEMBERS, CLASSES))
    key_mask = -MEMBERS | (row_stride >> 63).to(tl.int32)  # as a constant it costs an instruction
    keys = bounds.to(tl.int32, bitcast=True) & key_mask | members
    first_key = tl.min(keys, axis=1)
    # The least key wraps round to the greatest unsigned number.
    excess = (keys + ~first_key[:, None, :]).to(tl.uint32, bitcast=True)
    rival_key = tl.min(excess, axis=1).to(tl.int32, bitcast=True) - ~first_key
    first = (first_key & -MEMBERS).to(tl.float32, bitcast=True)
    rival = (rival_key & -MEMBERS).to(tl.float32, bitcast=True)
    ids = class_tile * CENTERS + (first_key & (MEMBERS - 1)) * CLASSES + classes
    upper = first + _gather(center_measures + WIDTH * center_stride + ids)
    if not ONE_TILE:
        # Where keys cannot order two members, the best tile may be that of the other.
        upper = tl.where(rival > tl.maximum(first, 0.0), upper, INFINITY)
        class_second += norm
        rival = tl.minimum(rival, class_second)

    limit = tl.min(upper, axis=1) + widths
    label = tl.min(tl.where(first == tl.min(first, axis=1)[:, None], ids, center_stride), axis=1)
    second = tl.min(tl.where(ids == label[:, None], rival, first), axis=1)
    floor = tl.load(terms + FLOOR).to(tl.float32)
    exists = places < n_active
    _scatter(labels + rows, label, exists)
    near, far = tl.sqrt(tl.maximum(limit, 0.0)), tl.sqrt(tl.maximum(second, 0.0))
    _scatter(slack + rows, _slack(near, far, floor), exists)

    is_open = exists & (second <= limit)
    if _append(open_rows, counts + N_OPEN, rows, is_open) > 0:
        is_hit = keys.to(tl.float32, bitcast=True) <= limit[:, None, None]
        hits = tl.sum(tl.where(is_hit, tl.full(members.shape, 1, tl.int32) << members, 0), axis=1)
        words = tl.where(class_second <= limit[:, None], 0, class_tile + 1) << HIT_BITS | hits
        targets = candidates + rows[:, None].to(tl.int64) * CLASSES + classes
        _scatter(targets, words, is_open[:, None])


@triton.jit
def _rounding_error(length: tl.tensor, terms: tl.tensor) -> tl.tensor:
    """Rounding the two points moves a distance r by u (|x| + |c|) <= u (2 |x| + r)."""
    error = 4 * UNIT_ROUNDOFF * length + tl.load(terms + FLOOR).to(tl.float32)
    return tl.where(length < tl.load(terms + CLAMP).to(tl.float32) / 2, error, INFINITY)


@triton.jit
def screen_direct(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    center_copy: tl.tensor,
    n_clusters: tl.tensor,
    terms: tl.tensor,
    active: tl.tensor,
    counts: tl.tensor,  # INOUT
    labels: tl.tensor,  # OUT
    slack: tl.tensor,  # OUT
    open_rows: tl.tensor,  # OUT
    D: tl.constexpr,
    METRIC: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Score by direct differences in float32, a few rows to a thread, with no copy of the rows."""
    n_active = tl.load(counts + N_ACTIVE)
    if tl.program_id(0) * ROWS >= n_active:
        return
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.load(active + tl.minimum(places, n_active - 1))
    factors = tl.reshape(
        factors_of(X, row_stride, column_stride, rows[:, None], D, METRIC), (ROWS,)
    )
    values = ()  # type: tuple[tl.tensor, ...]
    norm = tl.zeros((ROWS,), tl.float32)
    for j in tl.static_range(D):
        column = tl.full((1,), j, tl.int32)
        value = read(X, row_stride, column_stride, rows, column, D)
        value = framed(value * factors, column, terms, D)
        values = values + (value.to(tl.float32),)  # noqa: RUF005 - Triton has no unpacking
        norm = tl.fma(values[j], values[j], norm)

    best, second = tl.full((ROWS,), INFINITY, tl.float32), tl.full((ROWS,), INFINITY, tl.float32)
    label = tl.zeros((ROWS,), tl.int32)
    for center in range(n_clusters):
        score = tl.zeros((ROWS,), tl.float32)
        for j in tl.static_range(D):
            difference = values[j] - tl.load(center_copy + center * PADDED + j)
            score = tl.fma(difference, difference, score)
        label = tl.where(score < best, center, label)
        second = tl.minimum(second, tl.maximum(best, score))
        best = tl.minimum(best, score)

    share = 2 * (D + 8) * UNIT_ROUNDOFF
    near, far = tl.sqrt(best * (1 + share)), tl.sqrt(second * (1 - share))
    left = _slack(near, far, _rounding_error(tl.sqrt(norm), terms))
    _record(rows, places < n_active, label, left, counts, labels, slack, open_rows)


@triton.jit
def screen_powers(
    row_copy: tl.tensor,
    row_measures: tl.tensor,
    row_stride: tl.tensor,
    center_copy: tl.tensor,
    center_stride: tl.tensor,
    n_clusters: tl.tensor,
    terms: tl.tensor,
    active: tl.tensor,
    counts: tl.tensor,  # INOUT
    labels: tl.tensor,  # OUT
    slack: tl.tensor,  # OUT
    open_rows: tl.tensor,  # OUT
    D: tl.constexpr,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """Score Minkowski distances in float32. A thread holds a few rows against CENTERS centers."""
    n_active = tl.load(counts + N_ACTIVE)
    if tl.program_id(0) * ROWS >= n_active:
        return
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.load(active + tl.minimum(places, n_active - 1))
    best, second = tl.full((ROWS,), INFINITY, tl.float32), tl.full((ROWS,), INFINITY, tl.float32)
    label = tl.zeros((ROWS,), tl.int32)
    for first in range(0, n_clusters, CENTERS):
        scores = (tl.zeros((ROWS,), tl.float32),) * CENTERS
        row_values, center_values = row_copy + rows, center_copy + first
        for _ in range(D):
            values = tl.load(row_values)
            sums = ()  # type: tuple[tl.tensor, ...]
            for c in tl.static_range(CENTERS):
                term = power(tl.abs(values - tl.load(center_values + c)), METRIC.p)
                sums = sums + (scores[c] + term,)  # noqa: RUF005 - Triton has no unpacking
            scores = sums
            row_values += row_stride
            center_values += center_stride
        for c in tl.static_range(CENTERS):
            score = tl.where(first + c < n_clusters, scores[c], INFINITY)
            label = tl.where(score < best, first + c, label)
            second = tl.minimum(second, tl.maximum(best, score))
            best = tl.minimum(best, score)

    # The powers may have left float32's range, at either end.
    near = root(best.to(tl.float64) + D * 2.0**-120, METRIC.p).to(tl.float32)
    far = root(tl.minimum(second, 2.0**120).to(tl.float64), METRIC.p).to(tl.float32)
    near = tl.where(best < INFINITY, near, INFINITY)
    measures = row_measures + rows
    norm = tl.load(measures + NORM * row_stride) + tl.load(measures + WIDTH * row_stride)
    error = _rounding_error(tl.sqrt(D * norm), terms)  # no p-norm exceeds that length
    share = 2 * (D + 8) * UNIT_ROUNDOFF + (POWER_ERROR if METRIC.p % 0.5 != 0 else 0)
    left = _slack(near * (1 + share), far * (1 - share), error)
    _record(rows, places < n_active, label, left, counts, labels, slack, open_rows)


@triton.jit
def _record(
    rows: tl.tensor,
    exists: tl.tensor,
    label: tl.tensor,
    left: tl.tensor,
    counts: tl.tensor,
    labels: tl.tensor,
    slack: tl.tensor,
    open_rows: tl.tensor,
) -> None:
    tl.store(labels + rows, label, mask=exists)
    tl.store(slack + rows, left, mask=exists)
    _append(open_rows, counts + N_OPEN, rows, exists & ~(left > 0))
