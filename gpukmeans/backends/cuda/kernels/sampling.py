"""Drawing rows in proportion to their costs, step for step as `numerics/fixed_point.py` does."""

import triton
import triton.language as tl


@triton.jit
def _scale(largest: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """Return the power of two that keeps the largest cost below 2^bits."""
    exponent = (tl.load(largest).to(tl.int64, bitcast=True) >> 52 & 0x7FF) - 1022
    return ((tl.minimum(bits - exponent, 1023) + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def quantize_costs(
    costs: tl.tensor,
    n_rows: tl.tensor,
    largest: tl.tensor,
    bits: tl.tensor,
    units: tl.tensor,  # OUT
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    scaled = tl.load(costs + rows, mask=rows < n_rows, other=0) * _scale(largest, bits)
    tl.store(units + rows, scaled.to(tl.int64), mask=rows < n_rows)


@triton.jit
def inverse_cdf(
    ends: tl.tensor,  # the cumulative sum of the fixed-point costs
    n_rows: tl.tensor,
    n_steps: tl.tensor,  # of a binary search
    largest: tl.tensor,
    bits: tl.tensor,
    uniforms: tl.tensor,
    n_draws: tl.tensor,
    out: tl.tensor,  # OUT: the rows, and then the bits of the sum of the costs
    DRAWS: tl.constexpr,
) -> None:
    places = tl.program_id(0) * DRAWS + tl.arange(0, DRAWS)
    n_units = tl.load(ends + n_rows - 1)
    drawn = tl.load(uniforms + places, mask=places < n_draws, other=0) * n_units.to(tl.float64)
    drawn = tl.minimum(drawn.to(tl.int64), n_units - 1)
    rows = tl.zeros((DRAWS,), tl.int64)
    for step in range(n_steps):
        further = rows + (1 << (n_steps - 1 - step))
        rows = tl.where(tl.load(ends + tl.minimum(further, n_rows) - 1) <= drawn, further, rows)
    tl.store(out + places, rows, mask=places < n_draws)
    if tl.program_id(0) == 0:
        total = n_units.to(tl.float64) / _scale(largest, bits)
        tl.store(out + n_draws, total.to(tl.int64, bitcast=True))
