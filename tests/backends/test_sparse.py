"""Sparse rows: equal to a sparse oracle on every backend, in every form, and never made dense."""

import math
import pickle
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gpukmeans
from gpukmeans import KMeans
from gpukmeans.algorithms import effort
from gpukmeans.backends.sparse.matrix import working_columns
from gpukmeans.inputs.sparse import as_sparse
from tests.support import oracle
from tests.support.checks import assert_same_fit, plainly
from tests.support.data import thinned

on_the_cpu = pytest.mark.parametrize("engine", ["plain", "cpu"], indirect=True)
both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])
quietly = pytest.mark.filterwarnings("ignore:.*(no direction|distinct clusters)")


def sparse_distance(X, centers):
    """The contract for sparse rows. A zero adds nothing, so X may be spelled out."""
    X, centers = X.astype(np.float64), centers.astype(np.float64)
    return np.maximum(oracle.total(centers * centers) + oracle.total(X * (X - 2 * centers)), 0)


def sparse_matrix(X, centers, metric):
    return np.stack([sparse_distance(X, center) for center in centers], axis=1)


def sparse_spread(X, w, centers, metric):
    return math.fsum(w * sparse_distance(X, centers)) / math.fsum(w)


def assert_equals_oracle(X, init, weights, metric):
    """The cosine's oracle is the dense one."""
    model = KMeans(len(init), init=init, max_iter=3, metric=metric)
    model.fit(sparse.csr_array(X), sample_weight=weights)
    swapped = {"distance_matrix": sparse_matrix, "spread": sparse_spread}
    with mock.patch.dict(vars(oracle), swapped if metric == "euclidean" else {}):
        assert_same_fit(model, oracle.fit(X, init, weights, max_iter=3, metric=metric))
        return model, oracle.distance_matrix(X, model.cluster_centers_, metric)


@quietly
@both_metrics
def test_equals_the_oracle(engine, metric):
    X, weights = thinned(45, 19), np.arange(45) % 4 / 3
    X[[0, 20, -1]] = 0
    model, distances = assert_equals_oracle(X, X[[1, 2, 2]], weights, metric)
    wanted = (np.sqrt(distances) if metric == "euclidean" else distances).astype(np.float32)
    rows = sparse.csc_matrix(X)
    assert_array_equal(model.transform(rows), wanted, strict=True)
    assert_array_equal(model.assign(rows), [model.labels_, wanted.min(axis=1)])
    assert model.score(rows, sample_weight=weights) == -model.inertia_


@quietly
@on_the_cpu
@given(
    shape=st.tuples(st.integers(12, 60), st.integers(1, 40)),
    k=st.integers(1, 11),
    seed=st.integers(0, 999),
    dtype=st.sampled_from([np.float32, np.float64, np.int8]),
    orders=st.sampled_from([0, 30]),
    is_weighted=st.booleans(),
    metric=st.sampled_from(["euclidean", "cosine"]),
)
def test_random_problems(engine, shape, k, seed, dtype, orders, is_weighted, metric):
    rng, X = np.random.default_rng(seed), thinned(*shape, seed, dtype)
    X[:k, 0] = 1
    if dtype != np.int8:
        X *= 10 ** rng.uniform(-orders, orders, shape).astype(dtype)
    weights = np.append(1, rng.integers(4, size=len(X) - 1) / 3) if is_weighted else None
    assert_equals_oracle(X, X[:k], weights, metric)


@on_the_cpu
def test_more_centers_than_a_block(engine):
    X = thinned(300, 30, dtype=np.float64)
    assert_equals_oracle(X, X[:267], None, "euclidean")


@quietly
@both_metrics
@pytest.mark.parametrize("engine", ["cpu", "cublas"], indirect=True)
@pytest.mark.parametrize("method", ["k-means++", "cells", "sample"])
def test_seeding_and_refinement_give_the_same_bits(engine, method, metric, monkeypatch):
    if method != "k-means++":
        monkeypatch.setattr(effort, "MAX_SMALL_WORK", 0)
    if method == "sample":
        monkeypatch.setattr(effort, "SAMPLED_ROWS", 2)
    X, weights = sparse.csr_array(thinned(260, 9)), 1 + np.arange(260) % 3

    def fit():
        model = KMeans(4, metric=metric, random_state=0, max_iter=30, tol=0.01)
        return model.fit(X, sample_weight=weights)

    assert_same_fit(fit(), plainly(fit))


@on_the_cpu
@both_metrics
def test_agrees_with_dense_rows(engine, metric):
    X = thinned(400, 60, dtype=np.float64)
    dense, found = (
        KMeans(9, metric=metric, random_state=0).fit(rows) for rows in (X, sparse.csr_array(X))
    )
    assert_array_equal(found.labels_, dense.labels_)
    assert_array_equal(found.cluster_centers_, dense.cluster_centers_)
    assert found.inertia_ == pytest.approx(dense.inertia_, rel=1e-14)
    assert_array_equal(found.predict(X), dense.predict(sparse.csr_array(X)))


@on_the_cpu
@both_metrics
def test_finds_topics_from_a_sketch_of_the_centers(engine, metric, monkeypatch):
    """Each row has 10 of its topic's 16 words, which are spread over all columns."""
    monkeypatch.setattr(effort, "MAX_SMALL_WORK", 0)
    rng, topics = np.random.default_rng(0), np.arange(400) % 5
    words = rng.permuted(rng.choice(3000, (5, 16), replace=False)[topics], axis=1)[:, :10]
    X = sparse.csr_array((np.ones(4000), words.ravel(), np.arange(401) * 10), (400, 3000))
    labels = KMeans(5, metric=metric, refine=False, max_iter=1, random_state=0).fit_predict(X)
    assert len(set(labels)) == len(set(zip(labels, topics, strict=True))) == 5


def test_functions(engine):
    X = thinned(30, 11)
    centers, rows = gpukmeans.kmeans_plusplus(sparse.csr_array(X), 3, random_state=0)
    assert_array_equal(rows, plainly(lambda: gpukmeans.kmeans_plusplus(X, 3, random_state=0))[1])
    assert_array_equal(centers, X[rows], strict=True)
    pairs = sparse.csr_array([[0, 1], [0, 3], [8, 0], [10, 0]])
    centers, labels, inertia = gpukmeans.k_means(pairs, 2, init=[[0, 0], [9, 9]])
    assert (centers.tolist(), labels.tolist(), inertia) == ([[0, 2], [9, 0]], [0, 0, 1, 1], 4)


def scrambled(X):
    """Each entry as two halves, in falling order, with 64-bit indices and a flag that lies."""
    csr = sparse.csr_array(X[:, ::-1])
    csr.data, csr.indptr = csr.data.repeat(2) / 2, 2 * csr.indptr.astype(np.int64)
    csr.indices = X.shape[1] - 1 - csr.indices.repeat(2).astype(np.int64)
    csr.has_canonical_format = True
    return csr


def wide_and_read_only(X):
    csr = sparse.csr_array(X)
    csr.indices, csr.indptr = csr.indices.astype(np.int64), csr.indptr.astype(np.int64)
    csr.data = csr.data.repeat(2)[::2]
    for array in csr.data, csr.indices, csr.indptr:
        array.flags.writeable = False
    return csr


def with_stored_zeros(X):
    csr = sparse.csr_array(np.ones_like(X))
    csr.data[:] = X.ravel()
    return csr


FORMS = {
    **{
        name: getattr(sparse, name)
        for kind in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
        for name in (f"{kind}_array", f"{kind}_matrix")
    },
    "scrambled": scrambled,
    "scrambled columns": lambda X: scrambled(X.T).T,
    "wide and read only": wide_and_read_only,
    "stored zeros": with_stored_zeros,
}


@on_the_cpu
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits_and_stays_as_it_was(engine, form):
    X = thinned(40, 20)
    rows, model = FORMS[form](X), KMeans(3, random_state=0, refine=False)
    before = pickle.dumps(rows)
    wanted = KMeans(**model.get_params()).fit(sparse.csr_array(X))
    assert_same_fit(model.fit(rows), wanted)
    assert_array_equal(model.predict(rows), wanted.labels_)
    assert pickle.dumps(rows) == before


def test_too_few_distinct_rows_are_at_distance_zero(engine):
    X = sparse.csr_array(np.tile(thinned(2, 20) / np.float32(7), (3, 1)))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert KMeans(3, random_state=0).fit(X).inertia_ == 0


def test_no_entries_at_all(engine):
    model = KMeans(1).fit(sparse.csr_array((3, 2)))
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[0, 0]], 0)
    model.cluster_centers_ = np.array([[3.0, 4.0]])
    assert model.transform(sparse.csr_array((1, 2))).tolist() == [[5]]


@pytest.mark.parametrize("scale", [2.0**-140, 2.0**100])
def test_extreme_scales(engine, scale):
    X = np.float32([[1], [2], [11], [12]]) * np.float32(scale)
    model = KMeans(2, init=X[::2]).fit(sparse.csr_array(X))
    assert_array_equal(model.cluster_centers_, [[1.5 * scale], [11.5 * scale]])
    assert model.inertia_ == scale**2


def test_a_callable_init_gets_a_sparse_copy():
    def first_rows(rows, n_clusters, random_state):
        centers, rows.data[:] = rows[:n_clusters].toarray(), 0
        return centers

    X = sparse.csr_array(thinned(30, 11))
    found = KMeans(2, init=first_rows, n_init=1).fit(X)
    assert_same_fit(found, KMeans(2, init=X[:2].toarray(), refine=False).fit(X))


@pytest.mark.parametrize("engine", ["cpu"], indirect=True)
def test_memory_follows_the_centers_not_the_shape(engine):
    n_rows, n_features, k = 50_000, 100_000, 32  # more than 2^32 cells
    columns = n_features - 1 - np.arange(n_rows, dtype=np.int32) % k
    X = sparse.csr_array((np.ones(n_rows, np.float32), columns, np.arange(n_rows + 1)))
    model = KMeans(k, init=X[:k].toarray() / 2)
    KMeans(1, init=model.init[:1]).fit(X[:2])  # compiles
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(model.labels_, np.arange(n_rows) % k)
    assert model.inertia_ == 0
    assert peak < 5 * 8 * k * n_features


def test_size_counts_entries_and_centers():
    assert working_columns(as_sparse(sparse.eye_array(6400))) == 1 + 64
    assert working_columns(as_sparse(sparse.csr_array(np.ones((9, 5))))) == 5


def test_cupy_matrices_stay_on_their_card(machine):
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    with cupy.cuda.Device(1):
        X = csr_matrix(sparse.csr_matrix(np.float32([[1], [2], [11], [12]])))
    model = KMeans(2, init=[[1], [11]]).fit(X)
    assert (model.device_, model.inertia_) == ("cuda:1", 1)
    for labels in model.labels_, model.predict(X):
        assert (labels.device.id, labels.get().tolist()) == (1, [0, 0, 1, 1])
    with pytest.raises(TypeError, match="dense data is required"):
        gpukmeans.pairwise_distances(X)


GOOD = sparse.csr_array(np.float32([[0, 1, 0], [0, 0, 0], [2, 0, 3], [0, 4, 0]]))


def altered(**arrays):
    X = GOOD.copy()
    vars(X).update({name: np.array(new, getattr(X, name).dtype) for name, new in arrays.items()})
    return X


BAD_ROWS = {
    "NaN at row 2, column 0": altered(data=[1, np.nan, 3, 4]).tocsc(),
    "infinity at row 3, column 1": altered(data=[1, 2, 3, -np.inf]),
    r"1e\+200 at row 0, column 1": GOOD.astype(float) * 1e200,
    "valid CSR matrix: .*< 3": altered(indices=[1, 0, 3, 1]),
    "valid CSC matrix: .*>= 0": altered(indices=[1, 0, -1, 1]).T,
    "valid CSR matrix: .*decreas": altered(indptr=[0, 3, 1, 3, 4]),
    "indptr must not decrease": altered(indptr=[0, 3, 1, 3, 0]),
    "Complex": GOOD.astype(complex),
    r"got shape \(3,\)": sparse.coo_array(np.ones(3)),
    r"got shape \(0, 3\)": GOOD[:0],
}
UNSUPPORTED = {
    "p=1 needs dense rows": {"metric": "manhattan"},
    "p=3 needs dense rows": {"metric": "minkowski", "p": 3},
    "max_memory needs dense rows": {"max_memory": "1GB"},
    "checkpoint needs dense rows": {"checkpoint": "never-written"},
    "Sparse X .* several devices": {"device": ["cuda:0", "cuda:1"]},
}


@both_metrics
@pytest.mark.parametrize("message", BAD_ROWS)
def test_bad_rows(message, metric):
    with pytest.raises(ValueError, match=message):
        KMeans(2, metric=metric).fit(BAD_ROWS[message])


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_unsupported_parameters(message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **UNSUPPORTED[message]).fit(GOOD)


def test_unsupported_calls():
    with pytest.raises(ValueError, match="p=1 needs dense rows"):
        KMeans(2, metric="manhattan").fit(GOOD.toarray()).predict(GOOD)
    blocks = pytest.importorskip("dask.array").ones((4, 3)).map_blocks(sparse.csr_array, meta=GOOD)
    with pytest.raises(ValueError, match="Dask needs dense rows"):
        KMeans(2).fit(blocks)


def with_stored_zeros(X, form):
    if form == "bsr":
        return sparse.csr_array(X).tobsr(blocksize=(4, 8))
    rows, columns = np.indices(X.shape).reshape(2, -1)
    if form == "cancelling":
        values = np.concatenate([X.ravel(), (X == 0).ravel(), -1.0 * (X == 0).ravel()])
        return sparse.coo_array((values, (np.tile(rows, 3), np.tile(columns, 3))))
    return sparse.coo_array((X.ravel(), (rows, columns))).asformat(form)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "cancelling"])
def test_stored_zeros_change_nothing(form, monkeypatch):
    X = thinned(400, 24, dtype=np.float64)
    lean, padded = sparse.csr_array(X), with_stored_zeros(X, form)
    # So that one more column of work would make it a large problem
    monkeypatch.setattr(effort, "MAX_SMALL_WORK", 400 * 6 * (working_columns(as_sparse(lean)) + 8))
    before = padded.data.copy()
    assert_same_fit(*(KMeans(6, random_state=0).fit(rows) for rows in (padded, lean)))
    assert_array_equal(padded.data, before)
