"""The CPU's screen over sorted strips equals the oracle, also where it gives way to another."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukmeans import KMeans
from gpukmeans.backends import memory
from gpukmeans.backends.cpu import cells
from tests.checks import assert_equals_oracle, assert_same_fit, blobs
from tests.test_screens import KINDS, make_data, problems

pytestmark = pytest.mark.parametrize("engine", ["cpu"], indirect=True)


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Let the screen serve the smallest problems, and count the chunks that it assigns."""
    calls, assign = [], cells.CellScreen.assign
    monkeypatch.setattr(cells, "FEWEST_CLUSTERS", 1)
    monkeypatch.setattr(cells, "FEWEST_CELL_ROWS", 1)
    monkeypatch.setattr(cells.CellScreen, "assign", lambda *a: calls.append(1) or assign(*a))
    return calls


@pytest.mark.parametrize("kind", KINDS)
def test_hard_data(engine, passes, monkeypatch, kind):
    monkeypatch.setattr(cells, "EXACT_REGRET", 0)
    X = make_data(kind, 1300, 6, 1, np.float64)
    assert_equals_oracle(X, X[:70], max_iter=6)
    assert passes


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_hold_to_convergence(engine, metric):
    X = blobs(4000, 2 + (metric == "cosine"))
    assert assert_equals_oracle(X, X[:40], max_iter=300, tol=0, metric=metric).n_iter_ > 20


def test_the_most_centers(engine, passes):
    X = blobs(1100, 3)
    assert_equals_oracle(X, X[: cells.MOST_CLUSTERS], max_iter=3)
    assert passes


@settings(max_examples=30)
@given(problem=problems(300, st.integers(1, 16)))
def test_random_problems(engine, problem):
    assert_equals_oracle(**problem)


def test_restarts_refinement_and_streaming(engine, monkeypatch):
    X, model = blobs(3000, 3), KMeans(20, n_init=2, random_state=0, max_iter=8)
    found = [KMeans(**model.get_params()).fit(X)]
    with monkeypatch.context() as patch:  # room for the bounds, but not for every copy
        patch.setattr(memory, "budget_of", lambda job, backend, wanted: wanted - 500_000)
        found.append(KMeans(**model.get_params()).fit(X))
    monkeypatch.setattr(cells, "FEWEST_CLUSTERS", 999)
    for other in found:
        assert_same_fit(other, model.fit(X))
