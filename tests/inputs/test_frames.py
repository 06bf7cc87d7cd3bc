"""pandas frames as numeric input: sparse columns, and names that scikit-learn refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpukmeans import KMeans, MiniBatchKMeans, MixedKMeans, pairwise_distances, select_k
from gpukmeans.execution.dataset import Dataset
from tests.support.checks import assert_same_fit
from tests.support.data import thinned

X = thinned(60, 4, dtype=np.float64)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def fitted(rows):
    return KMeans(3, random_state=0).fit(rows)


@pytest.mark.parametrize("dtypes", ["f8", "f4", "i8", "?", "? f8 i1 f4", "f4 u1"])
def test_a_sparse_frame_is_a_sparse_matrix_with_names(dtypes):
    kinds = dict(zip(FRAME, map(np.dtype, 4 * dtypes.split()), strict=False))
    dense = FRAME.abs().astype(kinds)
    frame = dense.astype({name: pd.SparseDtype(kind, kind.type(0)) for name, kind in kinds.items()})
    matrix = sparse.csr_array(dense.to_numpy(np.result_type(*kinds.values())))
    model, wanted = fitted(frame), fitted(matrix)
    assert_same_fit(model, wanted)
    assert list(model.feature_names_in_) == list("abcd")
    assert_array_equal(model.transform(frame), wanted.transform(matrix))
    for method in "fit", "partial_fit":
        ours, theirs = (
            getattr(MiniBatchKMeans(3, random_state=0), method)(rows) for rows in (frame, matrix)
        )
        assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    mixed, plain = (MixedKMeans(2, n_init=1, random_state=0).fit(rows) for rows in (frame, dense))
    assert (mixed.inertia_, mixed.column_kinds_) == (plain.inertia_, plain.column_kinds_)


@pytest.mark.parametrize("fill", [np.nan, 1.0])
def test_another_fill_value_is_never_taken_for_zero(fill):
    dense = FRAME.replace(0.0, 1.0)
    assert_same_fit(fitted(dense.astype(pd.SparseDtype(float, fill))), fitted(dense))
    with pytest.raises(ValueError, match="NaN at row"):
        fitted(FRAME.replace(0.0, np.nan).astype(pd.SparseDtype(float, fill)))


def test_what_needs_dense_rows_says_how_to_get_them():
    with pytest.raises(TypeError, match=r"X\.sparse\.to_dense\(\)"):
        pairwise_distances(FRAME.astype(pd.SparseDtype(float, 0)))


@pytest.mark.parametrize(
    "fit", [KMeans(2).fit, MiniBatchKMeans(2).fit, MiniBatchKMeans(2).partial_fit, select_k]
)
def test_names_of_mixed_types_are_refused_before_any_work(fit, monkeypatch):
    monkeypatch.setattr(Dataset, "__init__", lambda *_: pytest.fail("the rows were loaded"))
    with pytest.raises(TypeError, match="all input features have string names"):
        fit(FRAME.rename(columns={"a": 0}))
