"""Fixtures and helpers that send a fit down one path."""

import itertools
import math
import re
import sys
import threading
import tracemalloc

import pytest
from sklearn.utils import estimator_checks

from gpukmeans.algorithms import effort
from gpukmeans.algorithms.callbacks import Callback
from gpukmeans.algorithms.checkpoint_state import ResumableRun
from gpukmeans.execution import memory, planning
from gpukmeans.persistence import checkpoints

tuned = pytest.mark.parametrize("engine", ["cpu"], indirect=True)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(params=["greedy", "batched", "sampled"])
def method(request, monkeypatch):
    """Give small problems the treatment of larger ones."""
    if request.param != "greedy":
        monkeypatch.setattr(effort, "MAX_SMALL_WORK", 0)
    if request.param == "sampled":
        monkeypatch.setattr(effort, "sample_size", lambda data, k: data.n_rows // 2 + 1)


class Counted:
    """Offers nothing but slices of rows, and notes who reads how many."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.reads = array, array.shape, array.dtype, []

    def __getitem__(self, rows):
        self.reads.append((len(self.array[rows]), threading.current_thread()))
        return self.array[rows].copy()


def in_chunks(patch, length, spare):
    """Stream every fit in chunks of so many rows, with so many bytes to keep between passes."""
    stream = planning.Stream
    patch.setattr(memory, "budget_of", lambda *job: 0)
    patch.setattr(planning, "_min_rows", lambda needs: length)
    patch.setattr(planning, "Stream", lambda shards, _, ahead: stream(shards, spare, ahead))


def minimum_for(call):
    with pytest.raises(ValueError, match="max_memory is 1 bytes") as refusal:
        call(1)
    return int(re.search(r"at least (\d+) bytes", str(refusal.value))[1])


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as found,
    ):
        yield found


def interrupted(model, rows, n_steps):
    """Return whether the fit was still going after so many iterations."""
    steps = itertools.count(1)

    def step(self, iteration, centers):
        run = sys._getframe(1).f_locals["self"]
        if isinstance(run, ResumableRun) and next(steps) == n_steps:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "WRITING_SHARE", math.inf)
        patch.setattr(Callback, "step", step)
        try:
            model.fit(rows)
        except KeyboardInterrupt:
            return True
    return False


on_the_cpu = pytest.mark.parametrize("engine", ["plain", "cpu"], indirect=True)


def passed_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    return {r["check_name"] for r in results if r["status"] == "passed"} - set(failed), failed
