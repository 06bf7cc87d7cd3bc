"""Rows that repeat are assigned once on the CPU, which changes no bit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpukmeans import KMeans
from gpukmeans.backends.cpu.assign import repeats
from tests.support.checks import assert_equals_oracle, assert_same_fit, blobs, plainly
from tests.support.data import problems
from tests.support.fixtures import in_chunks

pytestmark = pytest.mark.parametrize("engine", ["cpu"], indirect=True)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(repeats, "MIN_PART_ROWS", 500)


def pixels(n_features, dtype):
    return np.clip(blobs(4000, n_features).round(), -2, 2).astype(dtype)


def is_collapsed(backend, X):
    return isinstance(backend.assigner(backend.load(X), 9), repeats.RepeatsAssigner)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n_features", "dtype"), [(2, "f8"), (3, "f4"), (3, "i1")])
def test_repeated_rows(engine, n_features, dtype, metric):
    X = np.asfortranarray(pixels(n_features, dtype))
    assert is_collapsed(engine(), X)
    weights = np.arange(len(X)) % 3
    assert_equals_oracle(X, blobs(9, n_features), weights, max_iter=8, metric=metric)


def test_random_problems(engine, monkeypatch):
    monkeypatch.setattr(repeats, "MIN_CLUSTERS", 1)

    @given(problems(60, st.integers(1, repeats.MAX_FEATURES)))
    def check(problem):
        rows = np.arange(1100) % len(problem["X"])
        X, weights = problem.pop("X")[rows], problem.pop("weights")
        assert is_collapsed(engine(), X)
        assert_equals_oracle(X, weights=None if weights is None else weights[rows], **problem)

    check()


def test_rows_that_differ_in_one_last_bit(engine):
    X = np.ones((4000, 4))
    X[:, 3] += np.arange(4000) % 20 * 2.0**-52
    assert is_collapsed(engine(), X)
    assert_equals_oracle(X, X[:18:2], max_iter=3)


def test_too_few_repeats_in_one_part(engine):
    X = pixels(3, "f4")
    X[-1000:] = blobs(1000, 3)
    assert not is_collapsed(engine(), X)


@pytest.mark.parametrize("spare", [0, 10**9])
def test_a_default_fit_in_chunks(engine, monkeypatch, spare):
    X = pixels(3, "f4")
    wanted = plainly(lambda: KMeans(9, random_state=0).fit(X))
    in_chunks(monkeypatch, 1500, spare)
    assert_same_fit(KMeans(9, random_state=0).fit(X), wanted)
