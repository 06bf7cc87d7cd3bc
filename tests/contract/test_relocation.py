"""Empty clusters take distinct rows, and none is left while there are enough of those."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import KMeans, kmeans_batched
from gpukmeans.algorithms.batched import lloyd_together
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.execution.batch import Batch
from tests.support.checks import assert_equals_oracle, assert_same_fit, column
from tests.support.fixtures import in_chunks

pytestmark = pytest.mark.filterwarnings("ignore:.*have no direction")
too_few_rows = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
on_the_cpu = pytest.mark.parametrize("engine", ["plain", "cpu"], indirect=True)


def repeated_rows(seed):
    """Return few values with many copies and ties, weights, and starts that are mostly useless."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, (rng.integers(2, 30), rng.integers(2, 4))).astype(np.float32)
    X = X[rng.integers(len(X), size=150)] * rng.choice(np.float32([1, 1, 1, 3]), (150, 1))
    X[0], X[1::2] = 1, np.where(X[1::2] == 0, -0.0, X[1::2])
    weights = np.r_[1, rng.integers(3, size=149)] if seed % 2 else None
    return X, weights, rng.integers(1, 3, (rng.integers(2, 20), X.shape[1])).astype(np.float32)


def test_copies_fill_one_cluster(engine):
    X = column(0, 0, 0, 5, 5, 7, 7, *[9] * 30)
    model = assert_equals_oracle(X, column(0, -50, -60, -70), max_iter=1)
    assert model.cluster_centers_[1:].ravel().tolist() == [9, 7, 5]


def test_multiples_are_copies_for_cosine(engine):
    X = np.float32([[1, 0]] * 9 + [[0, 1], [0, 2], [0, 3], [1, 1], [3, 3]])
    model = assert_equals_oracle(X, X[[0, 0, 0]], max_iter=1, metric="cosine")
    assert model.labels_.tolist() == [0] * 9 + [1, 1, 1, 2, 2]


def test_the_last_step_leaves_no_cluster_empty(engine):
    X, init = column(3, 4, 10, 12), column(0, 7, 15)
    model = assert_equals_oracle(X, init, max_iter=1)  # the means 3, 7 and 12 leave 7 no row
    assert model.cluster_centers_.ravel().tolist() == [3, 10, 12]
    starts = np.stack([init, X[:3]])
    together = kmeans_batched(np.stack([X, X]), 3, init=starts, max_iter=1)
    assert_array_equal(together.centers[0], model.cluster_centers_)
    assert_array_equal(together.labels[0], model.labels_)
    batch = Batch(ArrayBackend(), np.stack([X, X]), np.ones((2, 4)))  # as a GPU solves them
    centers, _ = lloyd_together(batch, starts.astype(float), max_iter=1, tol=0, relocate=True)
    assert_array_equal(centers, together.centers)


@on_the_cpu
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_relocation_equals_the_oracle(engine, metric):
    @given(st.integers(0, 9999), st.sampled_from([1, 2, 30]))
    def check(seed, max_iter):
        X, weights, init = repeated_rows(seed)
        assert_equals_oracle(X, init, weights, max_iter, metric=metric)

    check()


@too_few_rows
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(6))
def test_split_and_sparse_rows_relocate_alike(seed, metric, monkeypatch):
    X, weights, init = repeated_rows(seed)

    def fit(rows):
        return KMeans(len(init), init=init, metric=metric, max_iter=1).fit(rows, None, weights)

    whole, stored = fit(X), scipy.sparse.csr_array(np.ones_like(X))
    stored.data[:] = X.ravel()
    mixed = scipy.sparse.vstack([stored[:70], scipy.sparse.csr_array(X[70:])])
    assert_array_equal(fit(mixed).cluster_centers_, whole.cluster_centers_)
    in_chunks(monkeypatch, 11, 0)
    assert_same_fit(fit(X), whole)


@too_few_rows
@pytest.mark.parametrize("options", [{}, {"metric": "manhattan"}, {"init": "random", "n_init": 1}])
def test_no_cluster_is_empty_while_rows_are_distinct(method, options):
    @given(st.integers(0, 9999), st.sampled_from([1, 300]), st.sampled_from([1e-4, 10]))
    def check(seed, max_iter, tol):
        X, weights, init = repeated_rows(seed)
        model = KMeans(len(init), max_iter=max_iter, tol=tol, random_state=seed, **options)
        counts = np.ones(len(X), bool) if weights is None else weights > 0
        n_used = len(set(model.fit(X, None, weights).labels_[counts]))
        assert n_used == min(len(init), len(np.unique(X[counts] + 0.0, axis=0)))

    check()
