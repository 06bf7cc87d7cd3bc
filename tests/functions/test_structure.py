"""Whether there are clusters at all, and how stable they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from gpukmeans import KMeans, MiniBatchKMeans, select_k, silhouette_samples, stability
from gpukmeans.algorithms.scores import silhouette
from gpukmeans.algorithms.scores.reference import ReferenceData
from tests.support.checks import plainly

NOISE = {
    "uniform": lambda rng: rng.random((400, 2)),
    "a slanted box": lambda rng: rng.random((400, 2)) @ [[5, 5], [-1, 1]],
    "normal": lambda rng: rng.normal(size=(400, 6)) @ rng.normal(size=(6, 6)),
    "ratings": lambda rng: rng.integers(5, size=(400, 6)),
    "one-hot": lambda rng: np.hstack([np.eye(m)[rng.integers(m, size=400)] for m in (3, 4, 2, 5)]),
    "sparse": lambda rng: sparse.csr_array(rng.random((200, 60)) * (rng.random((200, 60)) < 0.1)),
}


def topics(rng):
    return sparse.csr_array(rng.poisson(rng.gamma(0.1, 1, (3, 200))[np.arange(150) % 3]) * 1.0)


CLUSTERED = {
    "wine": lambda rng: scale(load_wine().data),
    "iris": lambda rng: load_iris().data,
    "one column": lambda rng: rng.normal(size=(300, 1)) + 6 * (np.arange(300) % 2)[:, None],
    "answers": lambda rng: (rng.random((300, 8)) < 0.15) ^ (np.arange(300) % 2 == 0)[:, None],
    "topics": topics,
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", [*NOISE, *CLUSTERED])
def test_structure_is_found_only_where_there_is_some(name, seed):
    X = (NOISE | CLUSTERED)[name](np.random.default_rng(seed))
    found = select_k(X, range(2, 6), random_state=seed)
    assert found.has_structure is (name in CLUSTERED)
    assert ("no better than random" in repr(found)) is (name in NOISE)


@pytest.mark.parametrize("n_terms", [1, 8])
def test_reference_data_has_the_same_covariance(n_terms):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 4)) @ rng.normal(size=(4, 4)) * [1, 1e-3, 50, 1] + 1e6
    drawn = ReferenceData(X).draw(n_terms, np.random.RandomState(0))
    assert_allclose(drawn.std(axis=0), X.std(axis=0), rtol=0.03)
    assert_allclose(np.corrcoef(drawn.T), np.corrcoef(X.T), atol=0.03)


def test_a_k_that_only_splits_off_outliers_is_remarked():
    X = np.r_[np.random.default_rng(0).normal(size=(600, 2)), [[500, 500]] * 3]
    found = select_k(X, [2, 3], random_state=0)
    assert found.best_k == 2 and "only splits off 3 outlying row(s)" in repr(found)
    assert not select_k(scale(load_wine().data), [2, 3], random_state=0).notes


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_silhouettes_of_sparse_rows(engine, metric, monkeypatch):
    X, labels = topics(np.random.default_rng(0))[:60], np.arange(60) % 3
    wanted = plainly(lambda: silhouette_samples(X, labels, metric=metric))
    assert_allclose(wanted, metrics.silhouette_samples(X, labels, metric=metric), atol=1e-9)
    monkeypatch.setattr(silhouette, "MAX_SPARSE_SIDE", 19)
    assert_array_equal(silhouette_samples(X, labels, metric=metric), wanted)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_select_k_scores_sparse_rows_as_dense_ones(metric):
    X = topics(np.random.default_rng(0))
    found, wanted = (select_k(x, [3], metric=metric, random_state=0) for x in (X, X.toarray()))
    for name, values in wanted.table.items():
        assert_allclose(found.table[name], values, rtol=1e-9)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_true_clusters_are_stable_and_halves_of_one_are_not(estimator):
    X, truth = make_blobs([600, 100, 100], 8, centers=np.eye(3, 8) * 30, random_state=0)
    model = KMeans(4, random_state=0).fit(X)
    scores = stability(model, X, sample_size=500)
    is_half = np.isin(range(4), model.labels_[truth == 0])
    assert is_half.sum() == 2 and scores[is_half].max() < 0.7 and scores[~is_half].min() == 1
    assert_array_equal(stability(estimator(3, random_state=0).fit(X), X, n_resamples=3), 1)


def test_stability_is_repeatable_and_leaves_the_model_alone():
    X = load_wine().data
    pipeline = make_pipeline(StandardScaler(), KMeans(5, random_state=1)).fit(X)
    labels = pipeline[-1].labels_.copy()
    found = stability(pipeline, X, n_resamples=4)
    assert_array_equal(found, stability(pipeline[-1], pipeline[0].transform(X), n_resamples=4))
    assert_array_equal(pipeline[-1].labels_, labels)
    assert pipeline[-1].random_state == 1 and 0 < found.min() < 1


def test_a_cluster_without_weight_has_no_stability():
    X = np.repeat([[0.0], [10], [20]], 30, axis=0) + np.arange(90)[:, None] / 100
    model = KMeans(3, init=[[0], [10], [20]]).fit(X)
    found = stability(model, X, sample_weight=X[:, 0] < 15, n_resamples=3)
    assert np.isnan(found).tolist() == [False, False, True]
