"""Fits on a real cluster of two processes, on the loopback interface."""

import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans
from gpukmeans.algorithms import effort
from gpukmeans.algorithms.callbacks import Callback
from gpukmeans.execution import dask_executor
from gpukmeans.numerics.metrics import EUCLIDEAN
from tests.support.checks import assert_same_fit, blobs

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
X = blobs(600, 4)
UNEVEN = ((0, 7, 0, 250, 1, 342, 0), (3, 1))


@pytest.mark.parametrize(("metric", "max_iter"), [("euclidean", 19), ("cosine", 2)])
def test_uneven_and_empty_chunks(client, metric, max_iter):
    weights, rows = np.arange(600) % 4 / 3, da.from_array(X, chunks=UNEVEN)
    whole, model = (
        KMeans(3, random_state=0, metric=metric, tol=0.1, max_iter=max_iter).fit(
            source, sample_weight=weights
        )
        for source in (X, rows)
    )
    assert isinstance(model.labels_, da.Array) and model.device_ == "cpu"
    assert_same_fit(model, whole)
    assert_array_equal(model.cluster_sizes_, whole.cluster_sizes_)
    assert model.score(rows, sample_weight=weights) == -whole.inertia_
    assert_array_equal(model.transform(rows).compute(), whole.transform(X), strict=True)
    for lazy, wanted in zip(model.assign(rows), whole.assign(X), strict=True):
        assert_array_equal(lazy.compute(), wanted, strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), whole.labels_)


@pytest.mark.parametrize("fetched", [0, 1 << 20])
def test_seeding_from_a_sample(client, fetched, monkeypatch):
    monkeypatch.setattr(effort, "sample_size", lambda data, k: 64)
    monkeypatch.setattr(effort, "TRIAL_WORK", 0)
    monkeypatch.setattr(dask_executor, "MAX_FETCHED_BYTES", fetched)
    monkeypatch.setattr(dask_executor, "FAN_IN", 2)
    rows = da.from_array(X, chunks=200)
    assert_same_fit(*(KMeans(3, random_state=0, max_iter=2).fit(source) for source in (rows, X)))


def received(dask_worker):
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def test_rows_stay_on_their_workers(client, monkeypatch):
    rows = da.random.default_rng(0).standard_normal((40_000, 50), chunks=(10_000, 50)).persist()
    start, fetched, result = rows[:4].compute(), [], dask_executor.DaskExecutor._result
    monkeypatch.setattr(
        dask_executor.DaskExecutor, "_result", lambda *a: fetched.append(result(*a)) or fetched[-1]
    )
    before = client.run(received)
    KMeans(4, init=start, max_iter=3).fit(rows)
    after = client.run(received)
    assert (
        len(pickle.dumps(fetched)) + sum(after.values()) - sum(before.values()) < rows.nbytes / 20
    )


def test_unknown_chunk_sizes_and_nan(client):
    rows = da.from_array(np.r_[X, [[1, np.nan, 1, 1]]], chunks=200)
    with pytest.raises(ValueError, match="NaN at row 600, column 1"):
        KMeans(2).fit(rows)
    kept = rows[da.isfinite(rows).all(axis=1)]
    assert KMeans(2, init=X[:2], max_iter=1).fit(kept).cluster_sizes_.sum() == 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "cannot run on Dask"),
        ({"max_memory": "1GB"}, "memory_limit"),
        ({"device": ["cuda:0", "cuda:1"]}, "cannot be a list"),
    ],
)
def test_refusals(client, options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **options).fit(da.from_array(X, chunks=200))


def test_a_shard_runs_one_task_at_a_time():
    block, busy = dask_executor._Block(X, np.asarray, 0, None, EUCLIDEAN, 2, 1, "cpu", 1), []

    def task(shard):
        busy.append(shard)
        time.sleep(0.01)
        return len(busy), busy.pop()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(dask_executor._run_on, [block] * 8, [task] * 8)) == {(1, block.shard)}
    assert_array_equal(pickle.loads(pickle.dumps(block)).shard.rows.values, X)


def test_a_worker_is_killed(client, monkeypatch):
    whole, killed = KMeans(5, init=X[:5], max_iter=6).fit(X), []

    def step(self, iteration, centers):
        if iteration.iteration == 2:
            address = max(held := client.has_what(), key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid)[address])
            os.kill(killed[0], 9)

    monkeypatch.setattr(Callback, "step", step)
    assert_same_fit(KMeans(5, init=X[:5], max_iter=6).fit(da.from_array(X, chunks=100)), whole)
    assert len(killed) == 1
