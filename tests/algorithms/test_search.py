"""Default fits find the true clusters, within their bounds, and the same way on every backend."""

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from gpukmeans import KMeans
from tests.support.checks import assert_same_fit, blobs, column, plainly
from tests.support.data import KINDS, METRICS, grid, make_data
from tests.support.fixtures import tuned

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def finds_all(centers, true):
    distances = cdist(centers, true)
    return len(set(distances.argmin(axis=0))) == len(set(distances.argmin(axis=1))) == len(true)


def test_wine_is_right_the_first_time():
    X = scale(load_wine().data)
    found = [round(KMeans(3, random_state=seed).fit(X).inertia_, 4) for seed in range(100)]
    assert found.count(1277.9285) >= 98


@tuned
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_finds_a_grid_of_clusters(engine, method, metric):
    X, true = grid(6, 80)
    for seed in range(5):
        model = KMeans(len(true), metric=metric, random_state=seed).fit(X)
        assert finds_all(model.cluster_centers_, true) and model.converged_


@tuned
def test_small_distant_clusters_survive_sampling(engine):
    X = blobs(140_000, 2)
    X[[5, 777, 50_000]] = [[300, 0], [0, -500], [9e36, 9e36]]
    sizes = KMeans(8, random_state=0, refine=False).fit(X).cluster_sizes_
    assert sorted(sizes)[:3] == [1, 1, 1]


def test_given_centers_are_refined_only_on_request(engine):
    X, init = column(0, 1, 100, 101, 200, 201), [[0], [1], [150]]
    assert KMeans(3, init=init).fit(X).inertia_ == 10001
    assert KMeans(3, init=lambda *_, random_state: init, n_init=1).fit(X).inertia_ == 10001
    assert KMeans(3, init=init, refine=True).fit(X).inertia_ == 1.5


def test_a_single_row_moves():
    X, init = column(0, 4, 7), [[2], [7]]
    assert [KMeans(2, init=init, refine=r).fit(X).inertia_ for r in (False, True)] == [8, 4.5]


def test_unrefined_small_fits_are_scikit_learns():
    X = blobs(500, 4, dtype=np.float64)
    for seed in range(5):
        ours = KMeans(7, random_state=seed, refine=False).fit(X)
        assert_array_equal(
            ours.labels_, sklearn.cluster.KMeans(7, random_state=seed).fit_predict(X)
        )


@tuned
def test_refining_never_hurts_and_keeps_its_bounds(engine, method):
    @given(
        st.data(), st.sampled_from(list(KINDS)), st.sampled_from(METRICS[:5]), st.integers(0, 99)
    )
    def check(data, kind, options, seed):
        X = make_data(kind, data.draw(st.integers(1, 80)), data.draw(st.integers(1, 4)), seed, "f4")
        X = X + (kind == "tiny") * (X == 0)
        weights = data.draw(st.sampled_from([None, np.r_[1, np.arange(len(X) - 1) % 3]]))
        max_iter = data.draw(st.sampled_from([1, 3, 20, 300]))
        n_clusters = data.draw(st.integers(1, min(len(X), 12)))
        plain, refined = (
            KMeans(n_clusters, max_iter=max_iter, refine=refine, random_state=seed, **options)
            for refine in (False, "auto")
        )
        assert refined.fit(X, None, weights).inertia_ <= plain.fit(X, None, weights).inertia_
        assert plain.n_iter_ <= refined.n_iter_ <= max_iter
        assert_array_equal(refined.labels_, refined.predict(X))
        assert refined.inertia_ == -refined.score(X, sample_weight=weights)
        assert np.isfinite(refined.cluster_centers_).all()

    check()


@pytest.mark.parametrize("options", [{}, *METRICS[:2], METRICS[-2]], ids=str)
@pytest.mark.parametrize("engine", ["cpu", "cublas"], indirect=True)
def test_the_same_bits_everywhere(engine, method, options):
    X = grid(3, 25)[0].astype(np.float32) + 1
    weights = np.random.default_rng(0).integers(0, 4, len(X)) / 3

    def fit():
        return KMeans(11, random_state=0, **options).fit(X, sample_weight=weights)

    assert_same_fit(fit(), plainly(fit))


@pytest.mark.parametrize("engine", ["triton"], indirect=True)
def test_the_same_bits_from_triton(engine, method):
    X = grid(2, 8)[0]

    def fit():
        return KMeans(3, random_state=0).fit(X)

    assert_same_fit(fit(), plainly(fit))


@tuned
def test_momentum_ends_at_a_fixed_point_sooner(engine):
    X = np.random.default_rng(0).normal(size=(20_000, 16))
    hurried = KMeans(30, init="random", n_init=1, random_state=0, refine=False, tol=0).fit(X)
    plain = KMeans(30, init=X[:30], tol=0, max_iter=1000).fit(X)
    assert hurried.converged_ and hurried.n_iter_ < plain.n_iter_
    again = KMeans(30, init=hurried.cluster_centers_, tol=0).fit(X)
    assert_array_equal(again.cluster_centers_, hurried.cluster_centers_)


def test_values_at_the_end_of_float32(method):
    X = np.float32(3.4e38) * np.random.default_rng(0).uniform(-1, 1, (60, 2)).astype(np.float32)
    assert np.isfinite(KMeans(5, random_state=0).fit(X).cluster_centers_).all()
