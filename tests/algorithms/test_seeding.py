"""Starting centers: the same on every backend, and drawn as they should be."""

import inspect

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal

from gpukmeans import KMeans, k_means, kmeans_plusplus
from gpukmeans.algorithms.seeding.rows import plusplus_rows, random_rows
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.execution.dataset import Dataset
from tests.support.checks import blobs, column
from tests.support.data import KINDS, make_data


def seed_on(backend, method, X, n_clusters, weights=None, seed=0):
    with backend.active():
        data = Dataset.whole(backend, X, weights)
        return backend.to_host(data.take(method(data, n_clusters, np.random.RandomState(seed))))


@pytest.mark.parametrize("weighted", [False, True])
def test_plusplus_picks_scikit_learns_rows(engine, weighted):
    n_rows, n_clusters = (300, 6) if engine.is_emulated else (3000, 420)  # 8 and more candidates
    X = blobs(n_rows, 17, dtype=np.float64)
    weights = np.random.default_rng(0).integers(0, 3, n_rows).astype(float) if weighted else None
    n_clusters = n_clusters // 8 if weighted and n_clusters > 8 else n_clusters
    wanted, _ = sklearn.cluster.kmeans_plusplus(
        X, n_clusters, sample_weight=weights, random_state=0
    )
    assert_array_equal(seed_on(engine(), plusplus_rows, X, n_clusters, weights), wanted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ["cpu", "triton", "cublas"], indirect=True)
def test_plusplus_is_the_same_on_hard_data(engine, kind):
    n_rows, n_clusters = (60, 4) if engine.is_emulated else (2500, 40)
    X = make_data(kind, n_rows, 3, 0, np.float32)
    weights = 10.0 ** np.random.default_rng(0).uniform(-3, 3, n_rows)
    assert_array_equal(
        seed_on(engine(), plusplus_rows, X, n_clusters, weights),
        seed_on(ArrayBackend(), plusplus_rows, X, n_clusters, weights),
    )


@pytest.mark.parametrize("engine", ["cpu"], indirect=True)
def test_plusplus_with_more_candidates_than_lanes(engine):
    X = blobs(1500, 2)
    found = seed_on(engine(), plusplus_rows, X, 1100)
    assert_array_equal(found, seed_on(ArrayBackend(), plusplus_rows, X, 1100))


def test_fill_value_does_not_blind_later_draws(engine):
    X = column(0, 0.001, 50, 50.001, 100, 100.001, 1e37)
    centers = seed_on(engine(), plusplus_rows, X, 4)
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


@pytest.mark.parametrize("function", [k_means, kmeans_plusplus])
def test_functions_have_scikit_learns_signatures(function):
    theirs = inspect.signature(getattr(sklearn.cluster, function.__name__)).parameters
    ours = list(inspect.signature(function).parameters.values())
    assert ours[: len(theirs)] == [
        p.replace(annotation=o.annotation) for p, o in zip(theirs.values(), ours, strict=False)
    ]


@pytest.mark.parametrize("n_local_trials", [None, 1, 70])
@pytest.mark.parametrize("engine", ["plain", "cpu"], indirect=True)
def test_kmeans_plusplus(engine, n_local_trials):
    X, options = blobs(400, 3), {"random_state": 1, "n_local_trials": n_local_trials}
    centers, indices = kmeans_plusplus(X, 9, **options)
    assert_array_equal(centers, X[indices], strict=True)
    assert_array_equal(indices, sklearn.cluster.kmeans_plusplus(X.astype(float), 9, **options)[1])


def test_k_means():
    X = blobs(100, 3)
    model = KMeans(4, random_state=0, metric="manhattan").fit(X)
    centers, labels, *rest = k_means(X, 4, random_state=0, metric="manhattan", return_n_iter=True)
    assert_array_equal(centers, model.cluster_centers_)
    assert_array_equal(labels, model.labels_)
    assert rest == [model.inertia_, model.n_iter_] and len(k_means(X, 2)) == 3


def test_a_weightless_first_row_is_never_chosen(engine):
    centers, _ = kmeans_plusplus(column(9, 1, 1, 2), 4, sample_weight=[0, 1, 1, 1], random_state=0)
    assert set(centers.ravel()) == {1, 2}


def test_plusplus_does_not_wait_for_each_center(machine):
    def waits(n_clusters):
        machine.clear_log()
        kmeans_plusplus(blobs(40, 3), n_clusters, random_state=0, device="cuda")
        return machine.counts["wait"]

    waits(2)  # the checks
    assert waits(3) == waits(9)
