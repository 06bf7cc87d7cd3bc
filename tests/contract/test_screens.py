"""Every screen equals the oracle, also on data that is made to defeat it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import KMeans
from tests.support import oracle
from tests.support.checks import assert_equals_oracle, blobs
from tests.support.data import KINDS, make_data, problems, width_for


@pytest.mark.parametrize("kind", KINDS)
def test_hard_data(screen, kind):
    n_rows, n_clusters, max_iter = (160, 140, 1) if screen.is_emulated else (2500, 300, 8)
    X = make_data(kind, n_rows, width_for(screen), 1, np.float64)
    if screen.is_emulated and kind not in ("blobs", "ties"):
        X, n_clusters = X[:32], 7  # the interpreter needs milliseconds for each exact distance
    assert_equals_oracle(X, X[:n_clusters], max_iter=max_iter)


def test_bounds_hold_to_convergence(screen):
    """Late iterations skip most rows, so a bound that is updated wrongly shows here."""
    n_rows, n_clusters = (400, 6) if screen.is_emulated else (4000, 600)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, width_for(screen)))
    model = assert_equals_oracle(X, X[:n_clusters], max_iter=300, tol=0)
    assert model.converged_ and model.n_iter_ > 6


@pytest.mark.parametrize("scale", [1e-170, 1e-160, 1e-310])
def test_distances_that_underflow(screen, scale):
    X = blobs(40, width_for(screen), dtype=np.float64) * scale
    with pytest.raises(ValueError, match=r"would underflow float64\. Rescale"):
        KMeans(5).fit(X)
    X[-1] = 1
    assert_equals_oracle(X, X[:5], max_iter=2)


def test_queries_far_from_all_centers(screen):
    X = blobs(24, width_for(screen), dtype=np.float64)
    model = KMeans(7, init=X[:7], max_iter=1).fit(X)
    queries = X * 10.0 ** np.arange(-4, 44, 2)[:, None]
    assert_array_equal(model.predict(queries), oracle.assign(queries, model.cluster_centers_)[0])


@pytest.mark.parametrize("length", [0, 1.5 * 2.0**-480])
def test_an_assigned_center_that_is_too_short_for_a_screen(screen, length):
    X, model = blobs(40, width_for(screen), dtype=np.float64), KMeans(3, metric="cosine")
    model.cluster_centers_ = X[:3] / oracle.length(X[:3])[:, None] * [[1], [length], [7]]
    labels, distances = oracle.assign(X, model.cluster_centers_, "cosine")
    assert_array_equal(model.predict(X), labels)
    assert_array_equal(model.assign(X), (labels, distances))
    assert model.score(X) == -math.fsum(distances)


@pytest.mark.parametrize("n_features", [130, 256, 330])
@pytest.mark.parametrize("screen", ["cpu-int8", "triton-float16", "triton-int8"], indirect=True)
def test_many_columns(screen, n_features):
    X = blobs(30 if screen.is_emulated else 1500, n_features)
    assert_equals_oracle(X, X[: len(X) // 2], max_iter=2)


def test_random_problems(screen):
    few = screen.is_emulated
    on_triton = screen.name.startswith("triton")  # where each width is compiled anew
    widths = st.just(width_for(screen)) if on_triton else st.integers(1, 70)

    @settings(max_examples=settings().max_examples // (15 if few else 1))
    @given(problems(24 if few else 400, widths))
    def check(problem):
        assert_equals_oracle(**problem)

    check()
