"""The vectors that stand for categories."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from gpukmeans.tables import encoding
from gpukmeans.tables.statistics import Crosstab


@pytest.mark.parametrize("p", [1, 1.5, np.int64(2), np.float32(3)])
def test_different_categories_start_at_distance_one(p):
    def distances(count):
        table = encoding.one_hot_table(count, p)
        return pdist(table[:-1], "minkowski", p=p) ** p

    assert_allclose(distances(encoding.MAX_COORDINATES), 1)
    assert_allclose(distances(300).mean(), 1, rtol=0.01)
    assert distances(300).min() > 0


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 50)), min_size=1, max_size=40),
    st.sampled_from([0, 1]),
)
def test_few_categories_keep_their_distances_among_many_groups(rows, smoothing):
    codes, groups = np.array([*rows, *((code, 50) for code in range(6))]).T
    arguments = 6, Crosstab.of(codes, groups, None), 51, smoothing
    narrow = encoding.compact_vdm_table(*arguments, p=2)
    assert narrow.shape == (7, 5)
    assert_allclose(pdist(narrow), pdist(encoding.vdm_table(*arguments)), atol=1e-13)
