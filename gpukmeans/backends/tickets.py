"""Shares as whole numbers of tickets, which add up exactly in any order.

A draw is an inverse CDF over the tickets in row order, so it falls on the same row on every device.
Nothing here waits for a device.
"""

from typing import Any

import numpy as np

from gpukmeans.backends.protocol import Array

TICKET_BITS = 62
# A lottery's tickets are issued afresh once so few are left.
FEWEST_TICKETS = 1 << 44


def ticket_rate(xp: Any, shares: Array, bits: int = TICKET_BITS) -> Array:
    """Return a power of two that keeps the sum of the shares times it below 2^bits."""
    exponent = bits - len(shares).bit_length() - xp.frexp(shares.max())[1]
    return xp.ldexp(1.0, xp.minimum(exponent, 1023).astype(np.int32))


def holders(xp: Any, tickets: Array, uniforms: Array) -> Array:
    """Return the row that each number from [0, 1) draws; row 0 if none has a ticket."""
    ends = tickets.cumsum()
    drawn = xp.minimum((uniforms * ends[-1]).astype(np.int64), ends[-1] - 1)
    return xp.searchsorted(ends, drawn, side="right")


def draw(xp: Any, shares: Array, uniforms: Array) -> Array:
    """Draw rows in proportion to their shares, with replacement."""
    return holders(xp, (shares * ticket_rate(xp, shares)).astype(np.int64), uniforms)


def group_totals(xp: Any, shares: Array, groups: Array, n_groups: int) -> Array:
    """Add up the shares of each group. `bincount` is exact for whole floats up to 2^53."""
    rate = ticket_rate(xp, shares, 52)
    return xp.bincount(groups, weights=xp.ceil(shares * rate), minlength=n_groups) / rate
