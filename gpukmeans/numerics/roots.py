"""The roots of many increasing functions at once, by Chandrupatla's method (1997).

It interpolates where the last three points look smooth, and otherwise halves the bracket. Every
step is exactly rounded, so all devices take the same steps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.numerics.types import Array

MAX_STEPS = 300  # enough to bisect from a huge outlier down to the last bit of an ordinary value


def find_roots(
    xp: Any, function: Callable[[Array, Array], Array], low: Array, high: Array, precision: float
) -> Array:
    """`function(ids, points)` evaluates some of the functions. Each is -1 at low and 1 at high."""
    roots = low.copy()
    ids = xp.flatnonzero(low < high)
    # a is the latest point, b the other end of the bracket, and c the end that was dropped.
    a, b = low[ids], high[ids]
    fa, fb = xp.full(len(ids), -1.0), xp.full(len(ids), 1.0)
    x = (a + b) / 2
    for _ in range(MAX_STEPS):
        if not len(ids):
            break
        fx = function(ids, x)
        same_side = (fx < 0) == (fa < 0)
        c, fc = xp.where(same_side, a, b), xp.where(same_side, fa, fb)
        b, fb = xp.where(same_side, b, a), xp.where(same_side, fb, fa)
        a, fa = x, fx
        roots[ids] = best = xp.where(xp.abs(fa) <= xp.abs(fb), a, b)

        with np.errstate(all="ignore"):  # NaN fails each comparison below
            least_step = (precision * xp.abs(best) + 5e-324) / xp.abs(b - a)
            place, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
            is_smooth = (rise * rise < place) & ((1 - rise) * (1 - rise) < 1 - place)
            step = fa / (fb - fa) * fc / (fb - fc)
            step = step + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
            step = xp.maximum(xp.where(is_smooth, step, 0.5), least_step)
            x = a + xp.minimum(step, 1 - least_step) * (b - a)
        left = xp.flatnonzero((fa != 0) & (least_step < 0.5))
        ids, a, b, fa, fb, x = (array[left] for array in (ids, a, b, fa, fb, x))
    return roots
