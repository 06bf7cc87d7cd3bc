"""Errors name their column, row or parameter as attributes, also after pickling."""

import pickle

import numpy as np
import pandas as pd
import pytest

from gpukmeans import KMeans, MixedKMeans

ODD = "$row {0}"  # must not be read as part of a template


@pytest.mark.parametrize(
    ("model", "X", "kind", "wanted"),
    [
        (MixedKMeans(1), pd.DataFrame({ODD: [1, np.inf]}), ValueError, (ODD, 1, None)),
        (MixedKMeans(1), pd.DataFrame({ODD: [1, [ODD]]}), TypeError, (ODD, 1, None)),
        (MixedKMeans(1, numeric=[0]), [["1"], [ODD]], ValueError, (0, 1, None)),
        (MixedKMeans(1, numeric=[ODD]), [[1], [2]], ValueError, (ODD, None, "numeric")),
        (KMeans(1), [[1, 2], [3, 4], [5, np.nan]], ValueError, (1, 2, None)),
        (KMeans(1, max_memory=ODD), [[1]], ValueError, (None, None, "max_memory")),
    ],
)
def test_errors_carry_their_place(model, X, kind, wanted):
    with pytest.raises(kind) as caught:
        model.fit(X)
    copy = pickle.loads(pickle.dumps(caught.value))
    for error in caught.value, copy:
        assert (error.column, error.row, error.parameter) == wanted
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))
    assert ODD in str(copy) or "NaN at row 2, column 1" in str(copy)
