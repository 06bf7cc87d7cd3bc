"""`nan_policy="omit"`: the result is that of the complete rows, whatever holds them."""

import pickle

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from gpukmeans import KMeans, MiniBatchKMeans, select_k
from gpukmeans.inputs import missing
from tests.support.checks import blobs

FULL = blobs(300, 4)
KEPT = (np.arange(300) % 7 > 0) & ((np.arange(300) < 100) | (np.arange(300) >= 150))
HOLES = ~KEPT[:, None] & (np.arange(300)[:, None] % 4 == np.arange(4))
X = np.where(HOLES, np.nan, FULL)
WEIGHTS = np.arange(300) % 5


def model(**parameters):
    return KMeans(5, random_state=0, nan_policy="omit", **parameters)


def assert_is_fit_of(complete, found, given, kept=KEPT):
    wanted = KMeans(5, random_state=0).fit(complete, None, WEIGHTS[kept])
    assert_array_equal(found.cluster_centers_, wanted.cluster_centers_, strict=True)
    assert_array_equal(found.cluster_sizes_, wanted.cluster_sizes_)
    assert found.inertia_ == wanted.inertia_ == -found.score(given, None, WEIGHTS)
    results = [found.labels_, found.predict(given), *found.assign(given), found.transform(given)]
    right = [wanted.labels_] * 3 + [wanted.assign(complete)[1], wanted.transform(complete)]
    for result, answer, fill in zip(results, right, [-1, -1, -1, np.nan, np.nan], strict=True):
        assert_array_equal(np.asarray(result)[kept], answer, strict=True)
        assert_array_equal(np.asarray(result)[~kept], np.full_like(result, fill)[~kept])


@pytest.mark.parametrize(
    "make",
    [
        lambda: X,
        lambda: np.asfortranarray(X),
        lambda: np.ma.array(np.where(HOLES, np.float32(np.inf), FULL), mask=HOLES),
        lambda: pd.DataFrame(X, columns=list("abcd")),
        lambda: da.from_array(X, (50, 3)),
        lambda: da.from_array(np.ma.array(FULL, mask=HOLES), (50, 4), asarray=False),
    ],
    ids=["array", "Fortran", "masked", "frame", "Dask", "masked Dask"],
)
def test_rows_with_missing_values_get_no_cluster(make, monkeypatch):
    monkeypatch.setattr(missing, "CHUNK_VALUES", 90)
    assert_is_fit_of(FULL[KEPT], model().fit(make(), None, WEIGHTS), make())


def test_on_every_backend(engine):
    assert_is_fit_of(FULL[KEPT], model().fit(X, None, WEIGHTS), X)


@pytest.mark.gpu
def test_rows_on_the_card():
    import cupy

    found = model().fit(cupy.asarray(X))
    assert_array_equal(found.labels_.get(), model(device="cpu").fit(X).labels_)
    assert_array_equal(found.transform(cupy.asarray(X)).get(), found.transform(X))


def test_sparse_rows_files_and_masked_bytes(tmp_path):
    thin = sparse.csr_array(X)
    assert_is_fit_of(thin[KEPT], model().fit(thin, None, WEIGHTS), thin)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        stored = file.create_dataset("X", data=X)
        assert_is_fit_of(FULL[KEPT], model().fit(stored, None, WEIGHTS), stored)
    raster = np.ma.array((FULL * 20 + 128).astype(np.uint8), mask=HOLES)
    assert_is_fit_of(raster.data[KEPT], model().fit(raster, None, WEIGHTS), raster)


def test_the_complete_rows_can_be_streamed():
    rows = blobs(400_000, 8)
    rows[::9, 3] = np.nan
    options = {"init": rows[1:6], "max_iter": 2}
    found = model(max_memory="12MB", **options).fit(rows)
    assert_array_equal(found.labels_, model(**options).fit(rows).labels_)


def test_any_pattern():
    @given(st.integers(0, 9999), st.sampled_from([0, 0.01, 0.3]))
    def check(seed, share):
        rows = np.where(np.random.default_rng(seed).random(FULL.shape) < share, np.nan, FULL)
        kept = ~np.isnan(rows).any(axis=1)
        assert_is_fit_of(FULL[kept], model().fit(rows, None, WEIGHTS), rows, kept)

    check()


def test_a_tile_without_any_value():
    fitted, empty = pickle.loads(pickle.dumps(model().fit(X))), np.full((3, 4), np.nan)
    assert fitted.predict(empty).tolist() == [-1] * 3 and fitted.score(empty) == 0
    assert np.isnan(fitted.transform(empty)).all() and fitted.transform(empty).shape == (3, 5)
    with pytest.raises(ValueError, match="Only 0 rows of X have no missing value"):
        model().fit(empty)


def test_select_k():
    found = select_k(X, [2, 3], nan_policy="omit", random_state=0)
    wanted = select_k(FULL[KEPT], [2, 3], random_state=0)
    assert_array_equal(found.table["silhouette"], wanted.table["silhouette"])
    assert_array_equal(found.best_model.labels_ >= 0, KEPT)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("rows", [X, np.ma.array(FULL, mask=HOLES)], ids=["NaN", "masked"])
def test_the_default_refuses_and_names_both_remedies(estimator, rows):
    with pytest.raises(ValueError, match=r'nan_policy="omit".*MixedKMeans'):
        estimator(2).fit(rows)


def test_infinity_is_still_refused_at_its_own_row():
    rows = X.copy()
    rows[200, 1] = np.inf
    for call in model().fit, model().fit(X).predict:
        with pytest.raises(ValueError, match="infinity at row 200, column 1"):
            call(rows)
