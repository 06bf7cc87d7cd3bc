"""A power made of exactly rounded steps, since each library's `pow` has last bits of its own.

NumPy and CuPy run this source, and Numba and Triton compile it. Triton is why it holds nothing but
operators and literals, and why its annotations are quoted.
"""

from collections.abc import Callable
from typing import Any

SMALLEST_NORMAL = 2.0**-1022


def fractional_power(
    x: "Any", fraction: "float", bits_of: "Callable[[Any], Any]", float_of: "Callable[[Any], Any]"
) -> "Any":
    """Return x ** fraction for normal float64 x > 0 and 0 < fraction < 1, to 2^-42 or better.

    `bits_of` views float64 as int64, and `float_of` undoes it.
    """
    # x = 2^exponent · m, with m from sqrt(1/2) to sqrt(2); the first constant is the former's bits.
    bits = bits_of(x) - 0x3FE6A09E667F3BCD
    m = float_of((bits & 0xFFFFFFFFFFFFF) + 0x3FE6A09E667F3BCD)
    # Around 1.5 · 2^52 floats are whole numbers, and count up as their bits do.
    exponent = float_of((bits >> 52) + 0x4338000000000000) - 6755399441055744.0

    # log2(m) = 2 atanh(z) / ln 2
    z = (m - 1.0) / (m + 1.0)
    square = z * z
    series = square * 0.15186263588304877 + 0.16972882833987804
    series = series * square + 0.19235933878519512
    series = series * square + 0.22195308321368667
    series = series * square + 0.2623081892525388
    series = series * square + 0.3205988979753252
    series = series * square + 0.4121985831111324
    series = series * square + 0.5770780163555853
    series = series * square + 0.9617966939259756
    series = series * square + 2.8853900817779268
    y = (exponent + series * z) * fraction

    # 2^y = 2^whole · exp(rest · ln 2)
    whole = y + 6755399441055744.0
    rest = y - (whole - 6755399441055744.0)
    series = rest * 2.5678435993488196e-11 + 4.44553827187081e-10
    series = series * rest + 7.054911620801121e-09
    series = series * rest + 1.0178086009239696e-07
    series = series * rest + 1.3215486790144305e-06
    series = series * rest + 1.5252733804059838e-05
    series = series * rest + 0.00015403530393381606
    series = series * rest + 0.0013333558146428441
    series = series * rest + 0.009618129107628477
    series = series * rest + 0.055504108664821576
    series = series * rest + 0.2402265069591007
    series = series * rest + 0.6931471805599453
    series = series * rest + 1.0
    return float_of(bits_of(series) + (bits_of(whole) << 52))
