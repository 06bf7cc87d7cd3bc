"""kmeans_batched: each problem equals its own KMeans fit, alone or in a stack."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from gpukmeans import KMeans, kmeans_batched
from gpukmeans.algorithms.batched import lloyd_together
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.execution import memory
from gpukmeans.execution.batch import Batch, Problem
from tests.support import oracle
from tests.support.checks import blobs, plainly

X = np.stack([blobs(35, 3, seed) for seed in range(3)])


def assert_equals_own_fits(found, data, inits, weights=(None,) * 3, **options):
    options = {"n_clusters": found.centers.shape[1]} | options
    fits = plainly(
        lambda: [
            KMeans(init=init, **options).fit(rows, sample_weight=w)
            for rows, init, w in zip(data, inits, weights, strict=True)
        ]
    )
    assert_array_equal(found.centers, np.stack([f.cluster_centers_ for f in fits]), strict=True)
    assert_array_equal(found.labels, np.stack([f.labels_ for f in fits]), strict=True)
    assert found.inertia.tolist() == [f.inertia_ for f in fits]
    return [f.n_iter_ for f in fits]


def test_each_problem_stops_and_relocates_by_itself(engine):
    data = X * np.float32([1, 2.0**-140, 1e20])[:, None, None]
    init, weights = data[:, :4].copy(), np.arange(105).reshape(3, 35) % 4 / 3
    init[0, 1] = 900  # its cluster is empty
    init[1] = oracle.fit(data[1], init[1], weights[1]).cluster_centers_  # it stops at once
    options = {"tol": 0.2, "max_iter": 3}
    found = kmeans_batched(data, 4, init=init, sample_weight=weights, **options)
    assert len(set(assert_equals_own_fits(found, data, init, weights, **options))) > 1
    assert found.centers[0].max() < 10


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 4), st.integers(5, 40), st.integers(1, 9)),
    n_clusters=st.integers(1, 5),
    n_values=st.sampled_from([2, 1000]),
    dtype=st.sampled_from([np.float32, np.float64, np.int16]),
    tol=st.sampled_from([0, 1e-4, 0.02, 0.3]),
    relocate=st.booleans(),
    is_weighted=st.booleans(),
)
def test_a_batch_equals_the_oracle(
    seed, shape, n_clusters, n_values, dtype, tol, relocate, is_weighted
):
    rng = np.random.default_rng(seed)
    data = rng.integers(n_values, size=shape).astype(dtype)
    data[0, -1] = 30_000  # so that the second test for stopping has a say
    starts = rng.integers(2 * n_values, size=(shape[0], n_clusters, shape[2])).astype(float)
    weights = rng.integers(3, size=shape[:2]) + np.eye(1, shape[1]) / 3 if is_weighted else None
    rules = {"max_iter": 8, "tol": tol, "relocate": relocate}
    centers, assignment = lloyd_together(Batch(ArrayBackend(), data, weights), starts, **rules)
    for i in range(len(data)):
        wanted = oracle.fit(data[i], starts[i], weights[i] if is_weighted else None, **rules)
        assert_array_equal(centers[i], wanted.cluster_centers_)
        assert_array_equal(assignment.labels()[i], wanted.labels_)
        assert float(Problem(assignment, i).inertia) == wanted.inertia_


@pytest.mark.parametrize("engine", ["cpu", "cublas"], indirect=True)
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_each_problem_is_seeded_as_kmeans_seeds_it(engine, init):
    options = {"random_state": 5, "max_iter": 2}
    found = kmeans_batched(X, 4, init=init, **options)
    assert_equals_own_fits(found, X, [init] * 3, n_init=1, refine=False, **options)


def test_launches_and_reads_do_not_grow_with_the_problems(machine):
    def cost(n_problems, max_iter):
        machine.clear_log()
        data = np.repeat(X[:1, :30], n_problems, axis=0)
        kmeans_batched(data, 4, init=X[0, :4], max_iter=max_iter, device="cuda")
        ours = [name for name in machine.launches if not name.startswith("cupy")]
        return np.array([len(ours), machine.counts["wait"], machine.counts["device call"]])

    cost(1, 1)  # the checks
    few = cost(1, 2)
    assert cost(4, 2).tolist() == few.tolist()
    assert (few - cost(1, 1))[:2].tolist() == [4, 1]


@pytest.mark.parametrize("engine", ["cublas"], indirect=True)
def test_arrays_on_a_card_and_more_problems_than_it_holds(engine, monkeypatch):
    cupy = sys.modules["cupy"]
    monkeypatch.setattr(memory, "budget_of", lambda *job: 0)
    found = kmeans_batched(cupy.asarray(X), 4, init=cupy.asarray(X[:, :4]), max_iter=2)
    assert_equals_own_fits(found._replace(labels=found.labels.get()), X, X[:, :4], max_iter=2)
    with pytest.raises(ValueError, match=r"X\[2\] contains NaN at row 0, column 0"):
        kmeans_batched(np.r_[X[:2], X[:1] * np.nan], 4, init=X[0, :4], max_iter=1)


def test_kinds_of_input(tmp_path):
    np.save(tmp_path / "X.npy", X)
    before, wanted = X.copy(), kmeans_batched(X, 4, init=X[:, :4])
    view = np.ascontiguousarray(X.transpose(1, 0, 2)).transpose(1, 0, 2)
    for data in view, X.astype(">f4"), list(X), np.load(tmp_path / "X.npy", mmap_mode="r"):
        for part, same in zip(kmeans_batched(data, 4, init=X[:, :4].tolist()), wanted, strict=True):
            assert_array_equal(part, same, strict=True)
    assert_array_equal(X, before)


def test_one_start_and_one_set_of_weights_for_all():
    data = [[[0], [4], [100]], [[1], [5], [90]]]
    found = kmeans_batched(data, 2, init=[[0], [80]], sample_weight=[3, 1, 1])
    assert found.centers.tolist() == [[[1], [100]], [[2], [90]]]
    assert found.labels.tolist() == [[0, 0, 1]] * 2 and found.inertia.tolist() == [12, 12]


def test_too_few_distinct_rows_warn_once():
    data = np.r_[X[:1], np.ones_like(X[:2])]
    with pytest.warns(ConvergenceWarning, match=r"2 problem.*first is X\[1\]") as caught:
        assert kmeans_batched(data, 3, random_state=0).inertia[1:].tolist() == [0, 0]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[0]}, r"\[problems, rows, features\].*shape \(35, 3\)"),
        ({"X": X[:0]}, "not empty"),
        ({"X": X[:, :3]}, "n_samples=3 should be >= n_clusters=4"),
        ({"X": [X[0], X[1, :9]]}, r"X\[1\] is float32 \(9, 3\)"),
        ({"X": np.r_[X[:1], X[:1] * np.inf]}, r"X\[1\] contains infinity at row 0"),
        ({"X": np.ma.masked_equal(X, X[2, 7, 1])}, r"X\[2\] has masked cells, first at \(7, 1\)"),
        ({"X": sparse.csr_array(X[0])}, "X is sparse"),
        ({"init": X[:2, :4]}, r"init has shape \(2, 4, 3\), not \(3, 4, 3\)"),
        ({"init": X[:, :4] * np.float32([1, 1, np.nan])[:, None, None]}, r"init\[2\] contains NaN"),
        ({"init": "best"}, "'init' parameter"),
        ({"sample_weight": np.ones((2, 35))}, r"shape \(2, 35\)"),
        ({"sample_weight": np.ones((3, 35)) * [[1], [0], [1]]}, "problem 1: .* zero for every row"),
        ({"n_clusters": 0}, "'n_clusters' parameter"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kmeans_batched(**{"X": X, "n_clusters": 4} | changes)
