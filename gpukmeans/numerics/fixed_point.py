"""Shares as whole numbers of tickets, which add up exactly in any order.

A draw is an inverse CDF over the tickets in row order, so it falls on the same row on every device.
Nothing here waits for a device.
"""

from typing import Any

import numpy as np

from gpukmeans.numerics.types import Array

TOTAL_BITS = 62
# A lottery's tickets are issued afresh once so few are left.
MIN_TOTAL = 1 << 44


def scale_for(xp: Any, largest: Array, n_rows: int, bits: int = TOTAL_BITS) -> Array:
    """Return a power of two that keeps the tickets of so many shares below 2^bits."""
    exponent = bits - n_rows.bit_length() - xp.frexp(largest)[1]
    return xp.ldexp(1.0, xp.minimum(exponent, 1023).astype(np.int32))


def issue(shares: Array, rate: Array) -> Array:
    return (shares * rate).astype(np.int64)


def drawn(xp: Any, n_tickets: Array, uniforms: Array) -> Array:
    """Return the ticket that each number from [0, 1) draws."""
    return xp.minimum((uniforms * n_tickets).astype(np.int64), n_tickets - 1)


def holders(xp: Any, tickets: Array, uniforms: Array) -> Array:
    """Return the row that each number draws; row 0 if none has a ticket."""
    ends = tickets.cumsum()
    return xp.searchsorted(ends, drawn(xp, ends[-1], uniforms), side="right")
