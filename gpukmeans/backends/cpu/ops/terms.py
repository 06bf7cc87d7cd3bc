"""What differs between the metrics, for vectors of any length. See `metrics.py`."""

import numpy as np

from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import by_metric, inline
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.numerics import powers
from gpukmeans.numerics.metrics import Metric

_fractional_power = inline(powers.fractional_power)


@inline
def _bits_of(floats: Vec) -> Vec:
    return simd.reinterpret(floats, np.int64)


@inline
def _float_of(bits: Vec) -> Vec:
    return simd.reinterpret(bits, np.float64)


@inline
def power(x: Vec, p: float) -> Vec:
    """Return x ** p, step for step as `arithmetic.power` does."""
    whole = np.int64(simd.minimum(p, 2.0**62))  # from there on, only 0, 1 and infinity are left
    fraction = p - np.floor(p)
    if fraction == 0:
        while not whole & 1:
            x, whole = x * x, whole >> 1
        result, whole = x, whole - 1
    elif fraction == 0.5:
        result = simd.sqrt(x)
    else:
        normal = simd.maximum(x, powers.SMALLEST_NORMAL)
        result = simd.where(x == 0, 0.0, _fractional_power(normal, fraction, _bits_of, _float_of))
    if whole & 1:
        result = result * x
    while whole > 1:
        x, whole = x * x, whole >> 1
        if whole & 1:
            result = result * x
    return result


def _square(metric: Metric, a: Vec, b: Vec) -> Vec:
    return (a - b) * (a - b)


def _absolute(metric: Metric, a: Vec, b: Vec) -> Vec:
    return simd.absolute(a - b)


def _power(metric: Metric, a: Vec, b: Vec) -> Vec:
    return power(simd.absolute(a - b), metric.p)


# What one column adds to a distance, or for cosine to the dot product.
term = by_metric(_absolute, Euclidean=_square, Minkowski=_power, Cosine=lambda _, a, b: a * b)
combine = by_metric(lambda _, a, b: a + b, Chebyshev=lambda _, a, b: simd.maximum(a, b))
fold = by_metric(lambda _, lanes: simd.fold(lanes), Chebyshev=lambda _, lanes: simd.greatest(lanes))
root = by_metric(
    lambda _, distances: distances,
    Euclidean=lambda _, distances: simd.sqrt(distances),
    Minkowski=lambda metric, distances: power(distances, 1 / metric.p),
)
# From a scalar canonical distance to the p-norm, for which the triangle inequality holds.
norm = by_metric(
    lambda metric, distance: simd.least(root(metric, simd.splat(distance, 1))),
    Cosine=lambda _, distance: simd.sqrt(2 * distance),
)
