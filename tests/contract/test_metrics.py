"""Manhattan, Minkowski and cosine: their distances, their centers, and the same bits everywhere."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from gpukmeans import KMeans, pairwise_distances
from gpukmeans.numerics.arithmetic import power
from tests.support import oracle
from tests.support.checks import assert_equals_oracle, assert_same_fit, blobs, column, plainly
from tests.support.data import KINDS, METRICS, make_data, width_for

on_the_cpu = pytest.mark.parametrize("engine", ["plain", "cpu"], indirect=True)


@pytest.mark.parametrize("p", [1, 1.5, 2, 2.7, 3, np.inf, None])
def test_distances_agree_with_scipy(engine, p):
    options = {"metric": "minkowski", "p": p} if p else {"metric": "cosine"}
    X, Y = blobs(33, 17, 0, np.float64), blobs(19, 17, 1, np.float64)
    found = pairwise_distances(X, Y, **options)
    assert_allclose(found, cdist(X, Y, **options), rtol=1e-14)
    assert_array_equal(found, plainly(lambda: pairwise_distances(X, Y, **options)))
    assert pairwise_distances(Y, **options).diagonal().max() <= (0 if p else 2.0**-51)


def test_named_metrics():
    found = [
        pairwise_distances([[1, 0]], [[4, 4]], metric=metric).item()
        for metric in ("euclidean", "manhattan", "minkowski", "chebyshev", "cosine")
    ]
    assert found == [5, 7, 5, 4, 1 - 4 / 32**0.5]


@given(st.floats(1e-100, 1e100), st.floats(0.001, 3))
def test_power_is_accurate(x, p):
    assert power(np, np.array([x, 0, 1]), p) == pytest.approx([x**p, 0, 1], rel=2.0**-43, abs=0)


@pytest.mark.parametrize("kind", KINDS)
def test_cosine_on_hard_data(screen, kind):
    n_rows, n_clusters, max_iter = (10, 3, 1) if screen.is_emulated else (1000, 70, 6)
    X = make_data(kind, n_rows, width_for(screen), 1, np.float64)
    X[-2:] = 0
    assert_equals_oracle(X, X[:n_clusters], max_iter=max_iter, metric="cosine")


@pytest.mark.parametrize("kind", KINDS)
def test_manhattan_on_hard_data(engine, kind):
    n_rows, n_clusters, max_iter = (30, 5, 2) if engine.is_emulated else (600, 21, 6)
    X = make_data(kind, n_rows, 5, 1, np.float32)
    assert_equals_oracle(X, X[:n_clusters], max_iter=max_iter, metric="manhattan")


@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
def test_bounds_hold_to_convergence(engine, metric):
    X = np.random.default_rng(0).normal(size=(200 if engine.is_emulated else 2000, 5)) + 1
    model = assert_equals_oracle(X, X[: len(X) // 50], max_iter=300, tol=0, metric=metric)
    assert model.converged_ and model.n_iter_ > 4


@on_the_cpu
@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
def test_random_problems(engine, metric):
    @given(st.data(), st.sampled_from(list(KINDS)), st.integers(1, 150), st.integers(0, 2**31))
    def check(data, kind, n_rows, seed):
        X = make_data(kind, n_rows, data.draw(st.integers(1, 50)), seed, np.float32)
        rng = np.random.default_rng(seed)
        weights = data.draw(st.sampled_from([None, np.r_[1, rng.integers(0, 4, n_rows - 1)]]))
        init = X[rng.integers(n_rows, size=data.draw(st.integers(1, min(n_rows, 20))))]
        tol = data.draw(st.sampled_from([0, 1e-4, 0.05]))
        assert_equals_oracle(X, init, weights, max_iter=8, tol=tol, metric=metric)

    check()


@pytest.mark.parametrize("kind", ["near ties", "wild rows"])
@pytest.mark.parametrize("options", METRICS, ids=str)
@pytest.mark.parametrize("engine", ["cpu", "triton", "cublas"], indirect=True)
def test_seeded_fits_are_the_same_everywhere(engine, options, kind):
    n_rows, n_clusters, max_iter = (12, 3, 1) if engine.is_emulated else (500, 11, 5)
    X = make_data(kind, n_rows, 5, 0, np.float64)
    weights = np.random.default_rng(0).uniform(0, 3, n_rows)

    def fit():
        model = KMeans(n_clusters, random_state=0, max_iter=max_iter, **options)
        return model.fit(X, sample_weight=weights)

    model = fit()
    assert_same_fit(model, plainly(fit))
    assert_array_equal(model.predict(X), model.labels_)
    assert model.score(X, sample_weight=weights) == -model.inertia_
    assert_array_equal(model.assign(X)[1], model.transform(X).min(axis=1))


@on_the_cpu
@pytest.mark.parametrize("p", [1.01, 1.3, 1.5, 3, 4, 7.7, 60])
def test_center_is_the_minimizer(engine, p):
    rng = np.random.default_rng(0)
    X = np.c_[rng.exponential(size=(99, 2)), rng.integers(0, 3, 99), np.full(99, 7)]
    weights = rng.uniform(0, 2, 99)
    model = KMeans(1, metric="minkowski", p=p, random_state=0).fit(X, sample_weight=weights)

    def slope(c, x):
        return weights @ (np.sign(c - x) * np.abs(c - x) ** (p - 1))

    wanted = [brentq(slope, 0, 20, args=(x,), xtol=1e-15, maxiter=999) for x in X[:, :3].T]
    assert_allclose(model.cluster_centers_[0], [*wanted, 7], rtol=1e-12)
    cost = weights @ (np.abs(X - model.cluster_centers_) ** p).sum(axis=1)
    assert model.inertia_ == pytest.approx(cost, rel=1e-12)


@on_the_cpu
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_objective_never_rises(engine):
    @settings(max_examples=settings().max_examples // 2)
    @given(st.sampled_from(METRICS), st.integers(0, 2**31), st.integers(1, 6), st.booleans())
    def check(options, seed, n_features, weighted):
        rng = np.random.default_rng(seed)
        X = rng.standard_t(2, size=(60, n_features))
        weights = rng.uniform(0, 5, 60) if weighted else None
        costs = [
            KMeans(5, init=X[:5], max_iter=n, tol=0, **options).fit(X, None, weights).inertia_
            for n in range(1, 6)
        ]
        assert all(new <= old * (1 + 1e-12) + 1e-12 for old, new in itertools.pairwise(costs))

    check()


def test_median_ignores_the_outlier(engine):
    model = KMeans(1, metric="manhattan", random_state=0).fit(column(0, 1, 2, 3, 100))
    assert (model.cluster_centers_.item(), model.inertia_) == (2, 102)
    assert model.transform(column(5)) == [[3]]


@pytest.mark.parametrize("options", METRICS, ids=str)
def test_whole_weights_equal_repeated_rows(options):
    X, weights = blobs(80, 3, dtype=np.float64), np.arange(80) % 4
    weighted = KMeans(4, init=X[1:5], **options).fit(X, sample_weight=weights)
    repeated = KMeans(4, init=X[1:5], **options).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-11)


@pytest.mark.parametrize("p", [1, 1.02])
def test_an_outlier_inside_a_cluster_does_not_stop_the_fit(p):
    X = blobs(1000, 2)
    options = {"init": X[:4], "metric": "minkowski", "p": p}
    alone, beside = (KMeans(4, **options).fit(rows) for rows in (X, np.r_[X, [[1e9, 0]]]))
    assert beside.n_iter_ > 5
    assert -beside.score(X) < 1.02 * alone.inertia_


def test_padding_does_not_win(screen):
    centers = np.eye(3, width_for(screen)) + 1
    model = KMeans(3, metric="cosine", init=centers, max_iter=1).fit(centers)
    assert model.predict(-centers[[0, 1]] - centers[2]).tolist() == [1, 0]


def test_zero_row(engine):
    X = np.array([[2.0, 0], [0, 0], [5, 0], [0, 3], [0, 1]])
    with pytest.warns(UserWarning, match="1 row.* zero") as caught:
        model = KMeans(2, metric="cosine", random_state=0).fit(X)
    labels, distances = model.assign(X)
    assert len(caught) == 1 and model.labels_[1] == labels[1] == 0
    assert distances.tolist() == [0, 1, 0, 0, 0] and model.inertia_ == 1
    assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [1, 0]]


def test_opposed_rows_keep_their_center(engine):
    model = KMeans(1, metric="cosine", init=[[0, 2]]).fit([[3, 0], [-1, 0]])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[0, 1]], 2)


def test_cosine_ignores_lengths():
    X = blobs(300, 9, dtype=np.float64)
    scaled = X * 2.0 ** np.random.default_rng(0).integers(-200, 200, (300, 1))
    fits = [KMeans(6, metric="cosine", random_state=0).fit(rows) for rows in (X, scaled)]
    assert_array_equal(fits[0].labels_, fits[1].labels_)
    assert_allclose(fits[0].cluster_centers_, fits[1].cluster_centers_, atol=1e-14)
    assert_allclose(oracle.length(fits[0].cluster_centers_), 1)


@pytest.mark.parametrize("options", METRICS, ids=str)
def test_too_few_distinct_rows(options):
    with pytest.warns(ConvergenceWarning) as caught:
        model = KMeans(5, random_state=0, **options).fit(np.tile([[1, 2], [3, 1], [7, 7]], (4, 1)))
    assert len(caught) == 1 and model.inertia_ < 1e-14 and model.n_iter_ < 5


def test_queries_use_the_metric_of_the_fit():
    model = KMeans(1, metric="manhattan").fit([[0, 0]]).set_params(metric="euclidean")
    assert pickle.loads(pickle.dumps(model)).transform([[3, 4]]) == [[7]]


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"metric": "chebyshev"}, [[1], [2]], "'metric'"),
        ({"metric": "minkowski", "p": 0.5}, [[1], [2]], "'p'"),
        ({"metric": "minkowski", "p": np.inf}, [[1], [2]], "'p'"),
        ({"p": 3}, [[1], [2]], "p=3 needs metric='minkowski'"),
        ({"metric": "minkowski", "p": 200}, [[1], [2e3]], "2000 at row 1.*overflow"),
        ({"metric": "minkowski", "p": 200}, [[0], [1e-3], [9e-3]], "underflow"),
        ({"metric": "cosine"}, [[0], [0]], "every row of positive weight is zero"),
        ({"metric": "cosine", "init": [[1], [0]]}, [[1], [2]], "Row 1 of init is zero"),
    ],
    ids=str,
)
def test_refusals(options, X, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **options).fit(X)


@pytest.mark.parametrize("options", [{"metric": "l7"}, {"metric": "minkowski", "p": np.nan}])
def test_refusals_of_the_matrix(options):
    with pytest.raises(ValueError, match=r"got ('l7'|nan)"):
        pairwise_distances([[1]], **options)
