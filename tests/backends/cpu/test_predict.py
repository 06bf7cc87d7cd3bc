"""`predict` on the CPU checks rows and centers while it labels them, and misses nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans
from gpukmeans.backends.cpu.assign import assigner
from tests.conftest import CPU_SCREENS
from tests.support import oracle
from tests.support.checks import blobs

pytestmark = pytest.mark.parametrize("screen", CPU_SCREENS, indirect=True)
FAULTS = {np.nan: "NaN at", -np.inf: "infinity at", 1e160: "1e.160 at", 3e153: "3e.153 at"}


def with_centers(centers):
    model = KMeans(len(centers))
    model.cluster_centers_ = centers
    return model


@pytest.mark.parametrize("n_clusters", [1, 5])
@pytest.mark.parametrize("value", FAULTS)
def test_bad_values(screen, value, n_clusters):
    X = blobs(100, 11, dtype=np.float64)
    bad = X.copy()
    bad[-1, -1] = value
    with pytest.raises(ValueError, match=f"X contains {FAULTS[value]} row 99, column 10"):
        with_centers(X[:n_clusters]).predict(bad)
    with pytest.raises(ValueError, match=f"cluster_centers_ contains {FAULTS[value]}"):
        with_centers(bad[-n_clusters:]).predict(X)


def test_far_rows_and_centers_that_change(screen, monkeypatch):
    monkeypatch.setattr(assigner, "ONE_PASS_ROWS", 70)
    X = blobs(200, 11)
    X[150] = 1e30
    model = with_centers(X[:6].copy())
    for _ in range(2):
        wanted = oracle.assign(X, model.cluster_centers_.astype(np.float64))[0]
        assert_array_equal(model.predict(X), wanted)
        model.cluster_centers_[:] = X[6:12]


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f2", "u1", "i8", "?"])
def test_dtypes_and_layouts(screen, dtype, layout):
    X = np.array(np.abs(blobs(77, 19) * 20).round() - 15 * (dtype == "i8"), order=layout)
    X = (X > 20 if dtype == "?" else X).astype(dtype)
    centers = X[:6].astype(np.float64) + 0.25
    assert_array_equal(with_centers(centers).predict(X), oracle.assign(X, centers)[0])
