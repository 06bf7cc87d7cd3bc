"""Starting centers: the same on every backend, and drawn as they should be."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal

from gpukmeans.algorithms.seeding import kmeans_plusplus, random_rows
from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.shard import Shard
from tests.checks import blobs, column
from tests.test_screens import KINDS, make_data


def seed_on(backend, method, X, n_clusters, weights=None, seed=0):
    with backend.active():
        shard = Shard(backend, backend.load(X), weights, n_clusters, X.dtype)
        return backend.to_host(method(shard, np.random.RandomState(seed)))


@pytest.mark.parametrize("weighted", [False, True])
def test_plusplus_picks_scikit_learns_rows(engine, weighted):
    n_rows, n_clusters = (300, 6) if engine.is_interpreted else (3000, 420)  # 8 and more candidates
    X = blobs(n_rows, 17, dtype=np.float64)
    weights = np.random.default_rng(0).integers(0, 3, n_rows).astype(float) if weighted else None
    n_clusters = n_clusters // 8 if weighted and n_clusters > 8 else n_clusters
    wanted, _ = sklearn.cluster.kmeans_plusplus(
        X, n_clusters, sample_weight=weights, random_state=0
    )
    assert_array_equal(seed_on(engine(), kmeans_plusplus, X, n_clusters, weights), wanted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ["cpu", "triton", "cublas"], indirect=True)
def test_plusplus_is_the_same_on_hard_data(engine, kind):
    n_rows, n_clusters = (60, 4) if engine.is_interpreted else (2500, 40)
    X = make_data(kind, n_rows, 3, 0, np.float32)
    weights = 10.0 ** np.random.default_rng(0).uniform(-3, 3, n_rows)
    assert_array_equal(
        seed_on(engine(), kmeans_plusplus, X, n_clusters, weights),
        seed_on(ArrayBackend(), kmeans_plusplus, X, n_clusters, weights),
    )


@pytest.mark.parametrize("engine", ["cpu"], indirect=True)
def test_plusplus_with_more_candidates_than_lanes(engine):
    X = blobs(1500, 2)
    found = seed_on(engine(), kmeans_plusplus, X, 1100)
    assert_array_equal(found, seed_on(ArrayBackend(), kmeans_plusplus, X, 1100))


def test_fill_value_does_not_blind_later_draws(engine):
    X = column(0, 0.001, 50, 50.001, 100, 100.001, 1e37)
    centers = seed_on(engine(), kmeans_plusplus, X, 4)
    assert np.sort(centers.ravel()).round()[:3].tolist() == [0, 50, 100]


@pytest.mark.parametrize(
    "weights", [None, np.array([0.0, 1, 2, 0, 3, 1e-3, 5, 1])], ids=["no", "w"]
)
def test_random_rows_are_numpys_choice(weights):
    X = column(*range(8))
    share = np.full(8, 1 / 8) if weights is None else weights / weights.sum()
    for seed in range(30):
        wanted = np.random.RandomState(seed).choice(8, 6, replace=False, p=share)
        assert_array_equal(
            seed_on(ArrayBackend(), random_rows, X, 6, weights, seed).ravel(), wanted
        )


def test_random_rows_repeat_when_too_few_have_weight():
    centers = seed_on(ArrayBackend(), random_rows, column(1, 2, 3), 3, np.array([0.0, 1, 0]))
    assert centers.ravel().tolist() == [2, 2, 2]
