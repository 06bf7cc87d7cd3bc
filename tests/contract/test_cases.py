"""Inputs that break k-means libraries, with their right answers, on every backend."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpukmeans import KMeans
from tests.support.checks import assert_equals_oracle, assert_same_fit, blobs, column
from tests.support.data import FILL, LAYOUTS

pytestmark = pytest.mark.usefixtures("engine")


def fit(X, starts, weights=None, **parameters):
    return KMeans(len(starts), init=starts, **parameters).fit(X, sample_weight=weights)


def test_cancellation():
    X = column(*(sign * (1e5 + step) for sign in (1, -1) for step in (0, 0.25, 2, 2.25)))
    model = fit(X, X[::2])
    assert model.labels_.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert model.inertia_ == 0.125


def test_tight_clusters_far_apart():
    X = column(-1024.125, -1023.875, 1023.875, 1024.125)
    assert KMeans(2, random_state=0).fit(X).inertia_ == 0.0625


def test_fill_value_leaves_the_other_sums_exact():
    X = column(1, 2, 11, 12, FILL)
    model = fit(X, X[::2], tol=0)
    assert_array_equal(model.cluster_centers_, column(1.5, 11.5, FILL))
    assert model.inertia_ == 1


def test_fill_value_does_not_stop_the_fit():
    X = np.random.default_rng(0).normal(size=(1000, 1)).astype(np.float32)
    starts = X[:4]
    alone, beside = fit(X, starts), fit(np.r_[X, column(FILL)], np.r_[starts, column(FILL)])
    assert beside.n_iter_ > 5
    assert beside.inertia_ < 1.05 * alone.inertia_


@pytest.mark.parametrize("exponent", [-140, -100, 100])
def test_scale_changes_no_label(exponent):
    scale = 2.0**exponent
    X = column(scale, 2 * scale, 11 * scale, 12 * scale)
    model = fit(X, X[::2])
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert_array_equal(model.cluster_centers_, column(1.5 * scale, 11.5 * scale))
    assert model.inertia_ == scale**2
    assert_array_equal(model.assign(X)[1], np.full(4, scale / 2, np.float32))


def test_long_sums(engine):
    n_rows = 2**16 if engine.is_emulated else 2**25
    X = np.tile(column(0, 2), (n_rows // 2, 1))
    model = fit(X, X[:1], tol=0, max_iter=1)
    assert (model.cluster_centers_.item(), model.inertia_) == (1, n_rows)


@pytest.mark.parametrize("values", [(300, 400), (59_968, 60_000)])
def test_half_precision(values):
    X = np.repeat(column(*values, dtype=np.float16), 1000, axis=0)
    assert fit(X, X[[0, -1]]).cluster_centers_.ravel().tolist() == list(values)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_row_of_zero_weight_affects_nothing(init):
    X = column(0, 1, 10, 11, 1e6)
    for seed in range(3):
        model = KMeans(2, init=init, n_init=1, random_state=seed)
        without = pickle.loads(pickle.dumps(model.fit(X[:4])))
        model.fit(X, sample_weight=[1, 1, 1, 1, 0])
        assert sorted(model.cluster_centers_.ravel()) == [0.5, 10.5]
        assert_array_equal(model.cluster_centers_, without.cluster_centers_)
        assert (model.n_iter_, model.inertia_) == (without.n_iter_, 1)


def test_weights_equal_repeated_rows():
    X, weights = column(0, 4), [3, 1]
    model = KMeans(1, random_state=0).fit(X, sample_weight=weights)
    repeated = KMeans(1, random_state=0).fit(column(0, 0, 0, 4))
    assert model.cluster_centers_.item() == repeated.cluster_centers_.item() == 1
    assert model.inertia_ == repeated.inertia_ == -model.score(X, sample_weight=weights) == 12


def test_tied_restarts_keep_the_first():
    X = column(*(1000 * blob + step for blob in range(4) for step in (0, 1, 2)))
    many = KMeans(4, n_init=10, random_state=0).fit(X)
    assert_same_fit(many, KMeans(4, n_init=1, random_state=0).fit(X))
    assert_array_equal(many.labels_, sklearn.cluster.KMeans(4, random_state=0).fit(X).labels_)


def test_empty_cluster_is_relocated():
    model = fit(column(50, 51, 60, 61), column(50, 60, 900))
    assert model.cluster_centers_.ravel().tolist() == [50, 60.5, 51]
    assert model.inertia_ == 0.5


def test_empty_cluster_is_kept():
    model = fit(column(50, 51, 60, 61), column(50, 60, 900), empty_cluster="keep")
    assert model.cluster_centers_.ravel().tolist() == [50.5, 60.5, 900]
    assert model.cluster_sizes_.tolist() == [2, 2, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "init", ["k-means++", "random", column(0, 5, 6, 7, 8)], ids=["++", "r", "a"]
)
def test_too_few_distinct_rows(init, dtype):
    # In float64 the mean of three times 0.1 is not 0.1, which could keep relocation going.
    X = np.repeat(column(0.1, 0.7, 3.3, dtype=dtype), 3, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)") as caught:
        model = KMeans(5, init=init, n_init=1, random_state=0).fit(X)
    assert len(caught) == 1
    assert model.n_iter_ < 10
    assert model.inertia_ <= (0 if dtype == np.float32 or "++" in str(init) else 1e-30)


@pytest.mark.parametrize(
    "stop", [{"max_iter": 1}, {"max_iter": 2}, {"tol": 0.1}, {"tol": 0}], ids=str
)
def test_labels_are_never_stale(stop):
    X = blobs(200, 3)
    model = fit(X, np.r_[X[:3], np.full((1, 3), 1e3)], **stop)  # the last start is relocated
    assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == -model.score(X)
    assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_, minlength=4))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_clusters"),
    [(1025, 1, 1), (513, 3, 257), (127, 17, 127), (257, 17, 257), (129, 17, 1), (9, 4097, 3)],
)
def test_edge_shapes(engine, n_rows, n_features, n_clusters):
    X = blobs(n_rows, n_features)
    assert_equals_oracle(X, X[:n_clusters], max_iter=1 if engine.is_emulated else 2)


@pytest.mark.parametrize("layout", [*LAYOUTS, "memmap"])
@pytest.mark.parametrize("n_features", [3, 17])
def test_layout_changes_no_bit(layout, n_features, tmp_path):
    X = blobs(150, n_features)
    np.save(tmp_path / "X.npy", X)
    view = LAYOUTS[layout](X) if layout in LAYOUTS else np.load(tmp_path / "X.npy", mmap_mode="r")
    model = assert_equals_oracle(X, X[:5], max_iter=2)
    assert_same_fit(fit(view, view[:5], max_iter=2), model)
    assert_array_equal(model.transform(view), model.transform(X))


@pytest.mark.parametrize("dtype", ["f2", "bfloat16", "u1", "i1", "i2", "u4", "i8", "u8", "bool"])
def test_dtype_is_widened_exactly(dtype):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    X = rng.integers(0, 256, (100, 3 * dtype.itemsize), np.uint8).view(dtype)  # any bit pattern
    X = rng.random((100, 3)) < 0.5 if dtype.kind == "b" else X
    with np.errstate(invalid="ignore"):
        X = X[np.isfinite(X.astype(np.float64)).all(axis=1)]
    assert_equals_oracle(X, X[:3], max_iter=2)


def test_mixed_widths():
    narrow, wide = column(0, 2), column(0, 2, dtype=np.float64)
    just_past_half = column(1 + 1e-12, dtype=np.float64)
    assert fit(narrow, narrow).predict(just_past_half).tolist() == [1]
    assert fit(wide, wide).predict(column(1, 1.5)).tolist() == [0, 1]
    assert fit(narrow, narrow).transform(wide).dtype == np.float64
    assert fit(narrow, wide).transform(narrow).dtype == np.float32


def test_nothing_of_the_callers_is_changed():
    X, weights, init = blobs(60, 3, dtype=np.float64), np.arange(60.0), blobs(4, 3, 1, np.float64)
    before = [array.tobytes() for array in (X, weights, init)]
    model = fit(X, init, weights, copy_x=False, max_iter=3)
    model.predict(X), model.assign(X), model.transform(X), model.score(X, sample_weight=weights)
    KMeans(4, init=lambda X, k, random_state: X.__imul__(2)[:k], n_init=1, max_iter=1).fit(X)
    assert [array.tobytes() for array in (X, weights, init)] == before
    assert not np.shares_memory(model.cluster_centers_, init)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_value_is_named_and_the_earlier_fit_survives(value, word, dtype, monkeypatch):
    monkeypatch.setattr("gpukmeans.execution.planning.PASS_BYTES", 10_000)
    model = fit(blobs(20, 3), blobs(2, 3), max_iter=1)
    before = pickle.dumps(model)
    X = blobs(700, 3).astype(dtype)
    X[699, 2] = value
    for call in (model.fit, model.predict):
        with pytest.raises(ValueError, match=f"{word} at row 699, column 2"):
            call(X)
    with pytest.raises(ValueError, match=word):
        model.fit(X[:, 2:])
    assert pickle.dumps(model) == before


def test_overflowing_distances_are_refused():
    with pytest.raises(ValueError, match=r"1e\+160 at row 1, column 0.*overflow"):
        KMeans(1).fit(column(0, 1e160, dtype=np.float64))
    X = column(1, 2, 11, 12, dtype=np.float64) * 2.0**500
    assert fit(X, X[::2]).inertia_ == 2.0**1000


def test_transform_is_not_squared():
    model = KMeans(1).fit(np.zeros((1, 3), np.float32))
    assert model.transform([[3, 4, 0]]).item() == 5
    assert [part.item() for part in model.assign([[3, 4, 0]])] == [0, 5]
