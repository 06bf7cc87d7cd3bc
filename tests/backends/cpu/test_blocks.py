"""The CPU's screen over sorted cells equals the oracle, however its centers are grouped."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans
from gpukmeans.backends.cpu.assign.blocked import block_layout, block_screen
from gpukmeans.execution import memory
from tests.support import oracle
from tests.support.checks import assert_equals_oracle, assert_same_fit, blobs, plainly
from tests.support.data import KINDS, make_data

pytestmark = pytest.mark.parametrize("screen", ["cpu-float32", "cpu-int8"], indirect=True)


@pytest.mark.parametrize("kind", KINDS)
def test_groups_that_share_their_slack(screen, monkeypatch, kind):
    monkeypatch.setattr(block_screen, "MAX_GROUPS", 16)
    X = make_data(kind, 1300, 6, 1, np.float64)
    assert_equals_oracle(X, X[:70], max_iter=6)


@pytest.mark.parametrize("most_groups", [7, 40])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_hold_to_convergence(screen, monkeypatch, metric, most_groups):
    monkeypatch.setattr(block_screen, "MAX_GROUPS", most_groups)
    X = blobs(4000, 2 + (metric == "cosine"))
    assert assert_equals_oracle(X, X[:40], max_iter=300, tol=0, metric=metric).n_iter_ > 20


@pytest.mark.parametrize("kind", ["blobs", "ties"])
def test_more_centers_than_a_block(screen, kind):
    X = make_data(kind, 2 * block_layout.BLOCK + 100, 9, 0, np.float32)
    assert_equals_oracle(X, X[: 2 * block_layout.BLOCK + 9], max_iter=3, empty_cluster="keep")


@pytest.mark.parametrize("kind", ["blobs", "offset", "fill values", "near ties", "wild rows"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_many_columns(screen, kind, dtype):
    X = make_data(kind, 300, 133, 2, dtype)
    assert_equals_oracle(X, X[:11], max_iter=5)


def test_any_sequence_of_centers(screen):
    """A few centers jump or creep at a time, and the others stay exactly where they are."""
    rng, X, backend = np.random.default_rng(0), blobs(3000, 2), screen()
    rows, centers = backend.load(X), X[:30].astype(np.float64)
    assigner = backend.assigner(rows, len(centers))
    for step in 10.0 ** rng.uniform(-3, 0.5, 60):
        centers = centers + step * rng.normal(size=centers.shape) * (rng.random((30, 1)) < 0.1)
        assert_array_equal(assigner.assign(rows, centers), oracle.assign(X, centers)[0])


def test_slack_does_not_outlive_its_groups(screen, monkeypatch):
    """Each run groups its centers anew, after a first pass with the groups of the run before."""
    monkeypatch.setattr(block_screen, "MAX_GROUPS", 50)
    rng, X, backend = np.random.default_rng(0), blobs(3000, 2), screen()
    rows = backend.load(X)
    assigner = backend.assigner(rows, 100)
    for _ in range(3):
        assigner.restart()
        centers = X[rng.choice(len(X), 100, replace=False)].astype(np.float64)
        for _ in range(3):
            centers = centers + 1e-3 * rng.normal(size=centers.shape)
            assert_array_equal(assigner.assign(rows, centers), oracle.assign(X, centers)[0])


def test_restarts_refinement_and_streaming(screen, monkeypatch):
    X, options = blobs(3000, 3), {"n_init": 2, "random_state": 0, "max_iter": 8}
    wanted = plainly(lambda: KMeans(20, **options).fit(X))
    assert_same_fit(KMeans(20, **options).fit(X), wanted)
    monkeypatch.setattr(memory, "budget_of", lambda job, backend, wanted: wanted - 200_000)
    assert_same_fit(KMeans(20, **options).fit(X), wanted)
