"""Sums, means and distances equal `math.fsum` and the oracle over the whole range of float64."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from gpukmeans import KMeans, pairwise_distances
from gpukmeans.backends import ops
from tests.support import oracle
from tests.support.checks import blobs

HALFWAY = [
    [2.0**53, 1.0],  # a tie, to even
    [2.0**53 + 2, 1.0],
    [2.0**53, 1.0, 2.0**-200],  # just above a tie, by a digit far below
    [2.0**53 + 2, 1.0, -(2.0**-200)],
    [-(2.0**53), -1.0, -5e-324],
    [1e150, 1.0, -1e150],
    [5e-324, 5e-324, 1e-310],
    [255.0] * 3 + [-(2.0**-24)],  # a carry out of the top limb, and a borrow
    [1.0, -1.0],
]


def mean_of(values):
    X = np.array(values)[:, None]
    return KMeans(1, init=[[0.0]], max_iter=1, tol=0).fit(X).cluster_centers_.item()


@pytest.mark.parametrize("values", HALFWAY, ids=str)
def test_sum_is_rounded_once(engine, values):
    assert mean_of(values) == math.fsum(values) / len(values)


def test_random_sums(engine):
    @settings(max_examples=settings().max_examples // (5 if engine.is_emulated else 1))
    @given(st.lists(st.floats(-1e150, 1e150), min_size=1, max_size=20), st.floats(0, 1e308))
    def check(values, large):
        assert mean_of(values) == math.fsum(values) / len(values)
        backend, terms = engine(), np.abs([*values, large])
        with backend.active():
            assert ops.total(backend, backend.put(terms)) == sum(map(Fraction, terms))

    check()


@pytest.mark.parametrize("n_features", [1, 3, 17])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distance_matrix(engine, n_features, dtype):
    X, Y = blobs(70, n_features, 0, dtype), blobs(19, n_features, 1, dtype)
    found = pairwise_distances(X, Y)
    assert_array_equal(found, np.sqrt(oracle.distance_matrix(X, Y)).astype(dtype), strict=True)
    np.testing.assert_allclose(found, cdist(X, Y), rtol=4 * np.finfo(dtype).eps)
    assert not pairwise_distances(Y).diagonal().any()


def test_chunks_of_a_query_join_up(engine, monkeypatch):
    X, weights = blobs(100, 3), np.arange(100.0)
    model = KMeans(5, init=X[:5], max_iter=1).fit(X)
    labels, squared = oracle.assign(X, model.cluster_centers_)
    monkeypatch.setattr("gpukmeans.execution.planning.PASS_BYTES", 2000)
    found_labels, distances = model.assign(X)
    assert_array_equal(found_labels, labels)
    assert_array_equal(distances, np.sqrt(squared).astype(np.float32), strict=True)
    assert_array_equal(model.transform(X).min(axis=1), distances)
    assert model.score(X, sample_weight=weights) == -math.fsum(weights * squared)
