"""MiniBatchKMeans: scikit-learn's behavior, with the same bits on every backend."""

import inspect
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs

from gpukmeans import MiniBatchKMeans
from gpukmeans.algorithms import minibatch
from gpukmeans.execution import memory
from gpukmeans.numerics import limbs
from tests.support import oracle
from tests.support.checks import blobs, column, plainly
from tests.support.fixtures import on_the_cpu, passed_checks

X = blobs(600, 5)


def model(n_clusters=4, **parameters):
    return MiniBatchKMeans(n_clusters, **{"random_state": 0, "batch_size": 40} | parameters)


def assert_same(found, wanted):
    assert_array_equal(found.cluster_centers_, wanted.cluster_centers_, strict=True)
    assert_array_equal(found.labels_, wanted.labels_)
    assert_array_equal(found._counts, wanted._counts)
    assert (found.inertia_, found.n_steps_) == (wanted.inertia_, wanted.n_steps_)


def test_parameters_are_scikit_learns_and_two_more():
    ours, theirs = (
        {name: found.default for name, found in inspect.signature(kind).parameters.items()}
        for kind in (MiniBatchKMeans, sklearn.cluster.MiniBatchKMeans)
    )
    assert ours == theirs | {"device": "auto", "n_threads": None}


@pytest.mark.filterwarnings("ignore")
def test_passes_every_check_that_scikit_learns_passes():
    options = {"n_init": 2, "max_iter": 5, "batch_size": 10}
    theirs, _ = passed_checks(sklearn.cluster.MiniBatchKMeans(2, **options))
    ours, failed = plainly(lambda: passed_checks(MiniBatchKMeans(2, **options)))
    assert len(theirs) > 40
    assert theirs <= ours, failed


def test_every_backend_gives_the_same_bits(engine):
    weights = np.arange(60) % 4 / 3

    def run():
        start = np.r_[X[:3], X[:1] + 50]  # the last center starves, and is reassigned
        fitted = model(init=start, max_iter=1, batch_size=30, tol=1e-6).fit(X[:60], None, weights)
        return fitted.partial_fit(X[60:80] * 1e-6, sample_weight=weights[:20])

    found = run()
    assert_same(found, plainly(run))
    assert found.n_steps_ == 3 and np.abs(found.cluster_centers_).max() < 10


@on_the_cpu
@pytest.mark.parametrize("init", ["k-means++", "random", lambda X, k, random_state: X[:k]])
def test_a_fit_is_consistent_and_repeatable(engine, init):
    data = blobs(3000, 70)
    fitted = model(20, init=init, batch_size=300, max_iter=2).fit(data)
    assert_same(fitted, plainly(lambda: model(20, init=init, batch_size=300, max_iter=2).fit(data)))
    labels, distances = oracle.assign(data, fitted.cluster_centers_)
    assert_array_equal(fitted.labels_, labels)
    assert fitted.inertia_ == math.fsum(distances) == -fitted.score(data)
    assert (fitted.n_steps_, fitted.n_iter_) == (20, 2)


@on_the_cpu
@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    n_features=st.integers(1, 10),
    sizes=st.lists(st.integers(1, 30), min_size=1, max_size=4),
    dtype=st.sampled_from([np.float32, np.float64]),
    is_weighted=st.booleans(),
)
def test_a_step_is_the_exact_mean_of_center_and_rows(
    engine, seed, n_features, sizes, dtype, is_weighted
):
    rng = np.random.default_rng(seed)
    centers, counts = blobs(3, n_features, seed, dtype), np.zeros(3)
    found = model(3, init=centers.copy(), reassignment_ratio=0)
    for size in [3, *sizes]:
        batch = (rng.normal(size=(size, n_features)) * 10.0 ** rng.integers(-20, 20)).astype(dtype)
        weights = rng.random(size) if is_weighted else np.ones(size)
        labels = oracle.assign(batch, centers)[0]
        for j in np.unique(labels):
            w = np.r_[counts[j], weights[labels == j]]
            centers[j] = oracle.mean(np.r_[centers[[j]], batch[labels == j]].astype(float), w)
            counts[j] = math.fsum(w)
        found.partial_fit(batch, sample_weight=weights if is_weighted else None)
        assert_array_equal(found.cluster_centers_, centers, strict=True)


def test_partial_fit_follows_scikit_learn():
    data = X.astype(np.float64)
    ours = model(init=data[:4], reassignment_ratio=0)
    theirs = sklearn.cluster.MiniBatchKMeans(4, init=data[:4], reassignment_ratio=0)
    for batch in np.split(data, 6):
        ours.partial_fit(batch), theirs.partial_fit(batch)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-12)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_) and ours.n_steps_ == theirs.n_steps_ == 6


def test_finds_the_blobs_and_stops_early():
    data, _, truth = make_blobs(20_000, 4, centers=6, random_state=1, return_centers=True)
    fitted = MiniBatchKMeans(6, random_state=0).fit(data)
    assert fitted.transform(truth).min(axis=1).max() < 0.1
    assert 10 < fitted.n_steps_ < 200
    quick = MiniBatchKMeans(6, random_state=0, compute_labels=False).fit(data)
    assert not hasattr(quick, "labels_")
    assert quick.inertia_ == pytest.approx(fitted.inertia_, rel=0.03)
    assert_array_equal(quick.fit_predict(data), fitted.labels_)


def test_each_rule_for_stopping():
    assert model(max_iter=3, max_no_improvement=None).fit(X).n_steps_ == 45
    assert model(max_no_improvement=0).fit(X).n_steps_ == 2
    loose, tight = (model(max_no_improvement=None, tol=t).fit(X).n_steps_ for t in (0.1, 0.001))
    assert 2 <= loose < tight < 1500


def test_a_lucky_early_batch_does_not_end_the_fit():
    progress = minibatch.Progress(rate=0.001)
    for inertia in [9, 1, *[5, 4] * 20]:
        progress.record(inertia)
    assert progress.n_idle == 0


def test_a_rare_and_far_cluster_keeps_its_center():
    rows = np.r_[X, np.full((1, 5), 1000, np.float32)]
    for fit in model(batch_size=601).partial_fit, model(init_size=601).fit:
        assert fit(rows).inertia_ < model(1).fit(X).inertia_


def test_rows_without_weight_have_no_say():
    data, weights = column(*[0, 1, 10, 11, 1e6] * 40), [1, 1, 1, 1, 0] * 40
    for init_size in 20, 200:
        fitted = model(2, init_size=init_size).fit(data, sample_weight=weights)
        assert_allclose(np.sort(fitted.cluster_centers_[:, 0]), [0.5, 10.5], atol=0.15)
    starved = model(3, init=column(0, 10, -99)).partial_fit(data, sample_weight=weights)
    assert starved.cluster_centers_[2, 0] in (1, 11)


def test_rows_are_drawn_by_weight():
    fitted = model(1, max_no_improvement=None).fit(column(*[0, 4] * 20), None, [3, 1] * 20)
    assert fitted.cluster_centers_[0, 0] == pytest.approx(1, abs=0.1)


def test_sums_start_afresh_before_a_limb_is_full(monkeypatch):
    wanted = model(max_iter=2).fit(X).cluster_centers_
    monkeypatch.setattr(limbs, "MAX_ROWS", 100)
    assert_allclose(model(max_iter=2).fit(X).cluster_centers_, wanted, atol=1e-5)


def test_layout_and_streaming_change_no_bit(monkeypatch):
    data = blobs(3000, 5)
    wanted = model(max_iter=1).fit(data)
    assert_same(model(max_iter=1).fit(np.asfortranarray(data).astype(">f4")), wanted)
    monkeypatch.setattr(memory, "budget_of", lambda *job: 0)
    assert_same(model(max_iter=1).fit(data), wanted)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_sparse_rows_give_the_centers_of_dense_ones(engine, init):
    rows, weights = np.where(abs(X[:90]) > 1.6, X[:90], 0), np.arange(90) % 3
    options = {"init": init, "batch_size": 20, "max_iter": 1, "tol": 1e-9, "reassignment_ratio": 1}

    def fitted(form):
        first = model(**options).fit(form(rows), sample_weight=weights)
        first.partial_fit(form(rows[:9] * 0)).partial_fit(rows[:9])
        return first.partial_fit(form(rows), sample_weight=weights)

    found, dense = fitted(sparse.csc_array), plainly(lambda: fitted(np.asarray))
    assert_same(found, plainly(lambda: fitted(sparse.csr_matrix)))
    assert_array_equal(found.cluster_centers_, dense.cluster_centers_, strict=True)
    assert_array_equal(found.predict(sparse.csr_array(rows)), dense.labels_)


def test_a_pickle_continues_the_same_stream():
    first = model(reassignment_ratio=0.9).partial_fit(X[:100])
    second = pickle.loads(pickle.dumps(first))
    for batch in np.split(X[100:], 5):
        assert_same(first.partial_fit(batch), second.partial_fit(batch))


def test_later_batches_may_be_small_and_of_another_dtype():
    fitted = model(2, init=column(0, 10)).partial_fit(column(0, 2, 10, 12))
    fitted.partial_fit(column(4, dtype=np.uint8))
    assert_array_equal(fitted.cluster_centers_, column(2, 11), strict=True)
    fitted.cluster_centers_ = column(-1, 11)
    assert_array_equal(fitted.partial_fit(column(3)).cluster_centers_, column(0, 11))


@pytest.mark.parametrize(
    ("method", "bad", "message"),
    [
        ("fit", np.where(np.arange(600)[:, None] == 599, np.nan, X), "NaN at row 599, column 0"),
        ("partial_fit", np.r_[X[:2], X[:1] * np.inf], "infinity at row 2, column 0"),
        ("partial_fit", np.full((1, 5), 1e60), "1e[+]60 at row 0"),
        ("partial_fit", X[:, :3], "X has 3 features"),
        ("fit", X[:3, :2], "n_samples=3 should be >= n_clusters=4"),
        ("partial_fit", sparse.csr_array(X[:1] * np.nan), "NaN at row 0, column 0"),
        ("partial_fit", sparse.csr_array(X[:, :3]), "X has 3 features"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(method, bad, message):
    fitted, untouched = (model(reassignment_ratio=0.9).partial_fit(X) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        getattr(fitted, method)(bad)
    assert_same(fitted.partial_fit(X), untouched.partial_fit(X))


def test_n_clusters_cannot_change_between_batches():
    with pytest.raises(ValueError, match=r"shape \(4, 5\) with n_clusters=3"):
        model().partial_fit(X).set_params(n_clusters=3).partial_fit(X)


def test_warnings_names_and_verbose(capsys):
    with pytest.warns(RuntimeWarning, match="init_size=2 should be larger") as caught:
        model(init_size=2, max_iter=1).fit(X)
    with pytest.warns(RuntimeWarning, match="one run instead of n_init=2") as also:
        model(init=X[:4], n_init=2).partial_fit(X)
    assert caught[0].filename == also[0].filename == __file__
    table = pd.DataFrame(X, columns=list("abcde"))
    fitted = model(max_iter=1, verbose=1).set_output(transform="pandas").fit(table)
    assert list(fitted.transform(table).columns) == [f"minibatchkmeans{j}" for j in range(4)]
    assert "Minibatch step 15/15: mean batch inertia: " in capsys.readouterr().out


@pytest.mark.parametrize("last_weight", [0, 1])
def test_a_fit_leaves_no_cluster_empty_among_enough_distinct_rows(last_weight):
    X, weights = np.array([[0.0], [1], [5], [9], [9], [9], [900]]), [*[1] * 6, last_weight]
    # The fit is over before any reassignment.
    options = {"init": [[0], [900], [-50], [-60]], "max_iter": 1, "random_state": 0}
    model, unmoved = (
        MiniBatchKMeans(4, **options, reassignment_ratio=ratio).fit(X, sample_weight=weights)
        for ratio in (0.01, 0)
    )
    assert not np.bincount(unmoved.labels_, weights, 4).all()
    assert np.bincount(model.labels_, weights, 4).all()
    assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == -model.score(X, sample_weight=weights) < unmoved.inertia_
