"""The silhouette, and choosing k."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.datasets import load_wine, make_blobs
from sklearn.preprocessing import scale

from gpukmeans import KMeans, select_k, silhouette_samples, silhouette_score
from gpukmeans.algorithms.scores.stratified import StratifiedSampler
from gpukmeans.backends import ops
from tests.support.checks import assert_same_fit, blobs, column, plainly
from tests.support.fixtures import peak_bytes


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "chebyshev"])
def test_agrees_with_scikit_learn_whatever_the_tiles(engine, metric, monkeypatch):
    n_rows = 24 if engine.is_emulated else 200
    X, labels = (
        blobs(n_rows, 5, dtype=np.float64),
        np.random.default_rng(0).integers(5, size=n_rows),
    )
    labels[3] = -1  # alone
    whole = plainly(lambda: silhouette_samples(X, labels, metric=metric))
    assert_allclose(whole, metrics.silhouette_samples(X, labels, metric=metric), atol=1e-12)
    monkeypatch.setattr(type(engine()), "tile_side", n_rows // 3 + 1)
    assert_array_equal(silhouette_samples(X, labels, metric=metric), whole)


def test_labels_of_any_kind_and_samples():
    X = blobs(300, 3)
    labels = pd.Series(np.array(["a", "b", "c"])[np.arange(300) % 3])
    assert silhouette_samples(X, labels).dtype == np.float32
    for options in {}, {"sample_size": 50, "random_state": 1}, {"sample_size": 999}:
        wanted = metrics.silhouette_score(X, labels, **options)
        assert silhouette_score(X, labels, **options) == pytest.approx(wanted, abs=1e-6)


def test_weights(engine):
    X, labels = column(0, 1, 4, 10, 20, 99, dtype=np.float64), [0, 0, 0, 1, 1, 2]
    weights = [1, 3, 1, 1, 4, 0]
    found = silhouette_samples(X, labels, sample_weight=weights)
    assert found[0] == pytest.approx(1 - (7 / 4) / 18) and found[5] == 0
    mean = silhouette_score(X, labels, sample_weight=weights)
    assert mean == pytest.approx(np.average(found, weights=weights))


def test_equal_rows_and_fill_values():
    assert silhouette_samples(column(1, 1, 1, 1), [0, 0, 1, 1]).tolist() == [0] * 4
    found = silhouette_samples(column(0, 1, 4, 5, 1e37), [0, 0, 1, 1, 2])
    assert_allclose(found, [7 / 9, 5 / 7, 5 / 7, 7 / 9, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 0, 0], "Number of labels is 1"),
        ([0, 1, 2], "Number of labels is 3"),
        ([0, 1], "2 values, but X has 3 rows"),
        ([0, 1, np.nan], "labels contains NaN"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(column(1, 2, 3), labels)


@pytest.mark.parametrize("engine", ["cpu"], indirect=True)
def test_memory_is_bounded(engine):
    X = blobs(6000, 2)
    assert peak_bytes(lambda: silhouette_score(X, np.arange(6000) % 1000)) < 20 << 20


def test_select_k_on_wine(monkeypatch):
    X, loads = scale(load_wine().data), []
    load = ops.load
    monkeypatch.setattr(ops, "load", lambda *a: loads.append(a[1] is X) or load(*a))
    found = select_k(X, [4, 1, 2, 3, 3], random_state=0)
    assert found.best_k == 3 and list(found.models) == [1, 2, 3, 4] and sum(loads) == 1
    assert_same_fit(found.best_model, KMeans(3, random_state=0).fit(X))
    assert not found.sampled and "best" in repr(found).splitlines()[3]
    table = pd.DataFrame(found.table).set_index("k")
    assert table.loc[1].isna().tolist() == [False, True, True, True]
    for k in 2, 3, 4:
        for name in table.columns[1:]:
            wanted = getattr(metrics, f"{name}_score")(X, found.models[k].labels_)
            assert table.loc[k, name] == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize("engine", ["cpu", "cublas"], indirect=True)
def test_select_k_says_that_it_sampled(engine):
    X = make_blobs(
        400, centers=[[1, 0], [0, 1], [-1, 0], [0, -1]], cluster_std=0.1, random_state=0
    )[0]

    def select():
        options = {"sample_size": 100, "metric": "cosine", "random_state": 0}
        return select_k(X, range(3, 6), sample_weight=np.arange(400) % 3, **options)

    found = select()
    assert (found.best_k, found.sampled, found.silhouette_rows) == (4, True, 100)
    assert "100 of 400 rows" in repr(found)
    assert pd.DataFrame(found.table).equals(pd.DataFrame(plainly(select).table))


@pytest.mark.parametrize(
    ("ks", "message"),
    [(5, "must list"), ([], "at least 2"), ([0, 2], "== 0"), ([9], "n_samples=4"), ([4], "No k")],
)
def test_bad_ks(ks, message):
    with pytest.raises(ValueError, match=message):
        select_k(column(1, 2, 3, 4), ks)


def with_one_far_row():
    return np.vstack([np.random.default_rng(0).normal(size=(3000, 2)), [1e4, 1e4]])


def test_select_k_sees_a_cluster_of_one_row():
    found = select_k(with_one_far_row(), [2, 3], sample_size=200, random_state=0)
    assert (found.best_k, found.silhouette_rows) == (2, 200)
    for k, estimate in zip([2, 3], found.table["silhouette"], strict=True):
        exact = silhouette_score(with_one_far_row(), found.models[k].labels_)
        assert estimate == pytest.approx(exact, abs=0.05 if k == 3 else 1e-4)


def rare_clusters(rng):
    """Without the rare ones, the common ones would look well apart."""
    labels = np.repeat([0, 1, 2, 3, 4], [700, 500, 3, 2, 1])
    return rng.normal(size=(1206, 2)) + np.array([[0], [50], [4], [54], [900]])[labels], labels


@pytest.mark.parametrize("weighting", ["none", "heavy tail", "mostly zero", "a heavy cluster"])
def test_a_sampled_score_is_near_the_exact_one(weighting):
    X, labels = rare_clusters(rng := np.random.default_rng(0))
    weights = {
        "none": None,
        "heavy tail": rng.pareto(0.7, len(X)),
        "mostly zero": (np.arange(len(X)) % 10 == 0) | (labels > 1),
        "a heavy cluster": np.where(labels == 4, 1000, 1),
    }[weighting]
    exact = silhouette_score(X, labels, sample_weight=weights)
    for seed in range(5):
        options = {"sample_size": 150, "random_state": seed, "sample_weight": weights}
        assert silhouette_score(X, labels, **options) == pytest.approx(exact, abs=0.05)


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 120), st.booleans())
def test_a_sample_holds_every_cluster_with_its_weight(seed, n_clusters, size, is_weighted):
    rng = np.random.default_rng(seed)
    labels = (rng.random(200) ** 4 * n_clusters).astype(int)
    weights = np.ones(200)
    if is_weighted:
        weights[1:] = rng.integers(3, size=199) * 10 ** rng.uniform(-9, 9, 199)
    sampler = StratifiedSampler(rng.permutation(200), weights if is_weighted else None)
    rows, found, _ = sampler.sample(labels, size)
    sizes, taken = np.bincount(labels, weights > 0), np.bincount(labels[rows], minlength=30)
    assert (np.diff(rows) > 0).all() and (weights[rows] > 0).all()
    assert (taken[: len(sizes)] >= np.minimum(sizes, 2)).all()
    assert len(rows) == max(min(size, sizes.sum()), np.minimum(sizes, 2).sum())
    assert_allclose(np.bincount(labels[rows], found, 30), np.bincount(labels, weights, 30))


def test_a_row_that_outweighs_its_cluster():
    X, labels = column(0, 1, 10, 11, dtype=np.float64), [0, 0, 1, 1]
    found = silhouette_score(X, labels, sample_weight=[1e20, 1, 1, 1])
    assert found == pytest.approx(1 - 1 / 10.5)
