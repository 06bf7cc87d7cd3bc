"""The sum on the host gives the bits of `math.fsum`."""

import math

import numpy as np
import pytest

from gpukmeans.numerics import limbs


@pytest.mark.parametrize(
    "n_values", [1023, 1024, limbs.MIN_VALUES_TO_SPLIT, limbs.SUMMED_VALUES + 5]
)
@pytest.mark.parametrize("exponents", [(0, 1), (-40, 40), (-1074, -1000), (-1074, 900)])
def test_long_sums_are_exact(n_values, exponents):
    rng = np.random.default_rng(0)
    values = np.ldexp(rng.uniform(0.9, 1, n_values), rng.integers(*exponents, n_values))
    for terms in (values, -values, np.r_[values, -values[:0:-1]]):
        assert limbs.exact_sum(terms) == math.fsum(terms.tolist())


def test_zeros_among_the_terms():
    values = np.zeros(3 * limbs.SUMMED_VALUES)
    assert limbs.exact_sum(values) == 0
    values[[1, -2, -1]] = 5e-324, 1e299, -1e299
    assert limbs.exact_sum(values) == 5e-324
