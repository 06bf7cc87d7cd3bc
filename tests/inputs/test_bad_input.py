"""Bad input gets an error that names the cause, and leaves an earlier fit as it was."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gpukmeans import DeviceError, KMeans, pairwise_distances

GOOD = np.arange(8.0).reshape(4, 2)
MASKED = np.ma.masked_equal(GOOD, 5)
DAYS = [datetime.date(2020, 1, day) for day in range(1, 5)]

BAD_ROWS = {
    r"masked cells, first at \(2, 1\)": MASKED,
    "masked cells": list(MASKED),
    "Expected 2D array, got 1D": np.arange(4.0),
    "dim 3": np.zeros((4, 2, 2)),
    "0 sample": np.zeros((0, 2)),
    "0 feature": np.zeros((4, 0)),
    "n_samples=1 should be >= n_clusters=2": GOOD[:1],
    "Complex": GOOD.astype(complex),
    "'red'": pd.DataFrame({"x": [1, 2], "color": ["red", "blue"]}),
    "NaN at row 1, column 0": pd.DataFrame({"x": pd.array([1, None, 3], "Int64")}),
    "NaN at row 2, column 0": pl.DataFrame({"x": [1, 2, None]}),
    "NaN at row 0, column 1": [[1, None], [2, 3]],
    "datetime64.* in column 1": pd.DataFrame({"x": range(4), "day": pd.to_datetime(DAYS)}),
    "Date in column 0": pl.DataFrame({"day": DAYS}),
    "Convert times": np.array(DAYS, "M8[D]")[:, None],
    "string names": pd.DataFrame(GOOD, columns=["x", 1]),
    "limit is 2,147,418,112": np.broadcast_to(np.uint8(0), (2**31, 1)),
}
BAD_WEIGHTS = {
    r"got -1\.0 for row 2": [1, 1, -1, 1],
    "got nan for row 0": [np.nan, 1, 1, 1],
    r"got 1e\+300 for row 3": [1, 1, 1, 1e300],
    "zero for every row": np.zeros(4),
    r"shape \(3,\), but X has 4 rows": [1, 1, 1],
    "masked": MASKED[:, 1],
}
BAD_PARAMETERS = {
    "n_clusters.*Got 0": {"n_clusters": 0},
    "empty_cluster.*Got 'drop'": {"empty_cluster": "drop"},
    "n_threads.*Got 0": {"n_threads": 0},
    "device must be .* got 'gpu'": {"device": "gpu"},
    "got 'cuda:-1'": {"device": "cuda:-1"},
    r"\(3, 2\) does not match the number of clusters 2": {"init": GOOD[:3]},
    "number of features of the data 2": {"init": GOOD[:2, :1]},
    "init contains NaN at row 1, column 0": {"init": [[0, 0], [np.nan, 0]]},
    r"\(1, 2\) does not match": {"init": lambda X, k, random_state: X[:1]},
}


def assert_refused(message, X=GOOD, weights=None, **parameters):
    model = KMeans(2, random_state=0).fit(pd.DataFrame(np.eye(3), columns=list("abc")))
    before, original = pickle.dumps(model), model.get_params()
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(**parameters).fit(X, sample_weight=weights)
    assert pickle.dumps(model.set_params(**original)) == before


@pytest.mark.parametrize("message", BAD_ROWS)
def test_bad_rows(message):
    assert_refused(message, BAD_ROWS[message])


@pytest.mark.parametrize("message", BAD_WEIGHTS)
def test_bad_weights(message):
    assert_refused(message, weights=BAD_WEIGHTS[message])


@pytest.mark.parametrize("message", BAD_PARAMETERS)
def test_bad_parameters(message):
    assert_refused(message, **BAD_PARAMETERS[message])


def test_start_beyond_float32():
    assert_refused(r"init contains 1e\+50", GOOD.astype(np.float32), init=[[0, 0], [1e50, 0]])


def test_pairwise_distances():
    with pytest.raises(ValueError, match="X has 2 features, but Y has 1"):
        pairwise_distances(GOOD, GOOD[:, :1])
    with pytest.raises(ValueError, match="Y contains infinity at row 0, column 1"):
        pairwise_distances(GOOD, [[0, np.inf]])


def test_cuda_without_a_gpu_says_what_to_do():
    with pytest.raises(DeviceError, match=r"(pip install|nvidia-smi).*device='cpu'"):
        KMeans(2, device="cuda").fit(GOOD)
    with pytest.raises(DeviceError):
        KMeans(2).fit(GOOD).set_params(device="cuda").predict(GOOD)


def test_auto_without_a_gpu_takes_the_cpu(monkeypatch):
    monkeypatch.setattr("gpukmeans.backends.job.Job.repays_upload", True)
    assert KMeans(2).fit(GOOD).device_ == "cpu"
