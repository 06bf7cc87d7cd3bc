"""The tuned CPU backend: threads, processes, instruction sets, memory and its cache."""

import gc
import os
import platform
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans
from gpukmeans.backends import selection
from gpukmeans.backends.cpu.assign import assigner
from gpukmeans.backends.cpu.backend import CpuBackend
from gpukmeans.backends.cpu.jit import compiling, target
from gpukmeans.backends.job import Job
from gpukmeans.runtime import threads
from tests.support import oracle
from tests.support.checks import assert_equals_oracle, assert_same_fit, blobs, run_python
from tests.support.data import make_data
from tests.support.fixtures import peak_bytes, tuned


@pytest.mark.parametrize("name", ["pixels", "wide"])
def test_any_thread_count_gives_the_same_bits(name, monkeypatch):
    from skimage import data

    pixels = data.retina().reshape(-1, 3)[::4].astype(np.float32)
    X, k = (pixels, 32) if name == "pixels" else (blobs(8000, 200), 300)
    fits = []
    for n_threads in (1, 2, 7):
        monkeypatch.setattr(selection, "select_backend", lambda *job, n=n_threads: CpuBackend(n))
        fits.append(KMeans(k, random_state=0, max_iter=15).fit(X))
    for other in fits[1:]:
        assert_same_fit(other, fits[0])


@tuned
def test_sums_split_by_cluster(engine, monkeypatch):
    monkeypatch.setattr("gpukmeans.backends.cpu.backend.MAX_PRIVATE_SUMS", 0)
    monkeypatch.setattr(threads, "LONGEST_CHUNK", 1000)
    X = blobs(3000, 9)
    assert_equals_oracle(X, X[:10], np.arange(3000) % 3)


@pytest.mark.skipif(target.BYTE_DOT is None, reason="this processor has no dot product of bytes")
@pytest.mark.parametrize(("kind", "bytes_serve"), [("blobs", True), ("loud column", False)])
@tuned
def test_bytes_give_way_when_they_rule_out_too_little(engine, kind, bytes_serve):
    X = make_data(kind, 2000, 100, 0, np.float32)
    backend = engine()
    chosen = assigner.CpuAssigner(backend.load(X), 200, n_threads=2)
    centers = X[:200].astype(np.float64)
    wanted = oracle.assign(X, centers)[0]
    assert_array_equal(chosen.assign(backend.load(X), centers), wanted)
    assert chosen.screen.form.as_bytes == bytes_serve
    assert_array_equal(backend.nearest(backend.load(X), centers), wanted)


@tuned
def test_memory_is_within_budget_with_many_clusters(engine):
    X, k = blobs(200_000, 32), 8192
    model = KMeans(k, init=X[:k], max_iter=2)
    budget = X.nbytes + 128 * len(X) + 128 * k * 32
    assert peak_bytes(lambda: model.fit(X)) < budget + (16 << 20)
    assert peak_bytes(lambda: model.assign(X)) < 32 << 20


@tuned
@pytest.mark.parametrize("convert", [np.asfortranarray, lambda X: X.astype(np.uint8)])
def test_input_is_read_in_place(engine, convert):
    X = convert(np.abs(blobs(20_000, 256, dtype=np.float64)) * 20)
    model = KMeans(16, init=X[:16], max_iter=2).fit(X)
    assert peak_bytes(lambda: model.fit(X)) < 4 * X.size + 128 * len(X) + (2 << 20)


@tuned
def test_memory_is_flat_without_the_garbage_collector(engine):
    X = blobs(5000, 8)

    def fit_often(count):
        for _ in range(count):
            KMeans(8, random_state=0, max_iter=2).fit(X)

    fit_often(1)
    gc.disable()
    try:
        # Small objects from the dispatch of kernels level off. Lost labels alone would take 2 MB.
        assert peak_bytes(lambda: fit_often(100)) < peak_bytes(lambda: fit_often(2)) + (1 << 20)
    finally:
        gc.enable()


@tuned
def test_offsets_beyond_32_bits(engine, tmp_path):
    n_rows, n_features = 2**21 + 70, 2**10 + 8
    X = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(n_rows, n_features))[::1024, :80]
    X[-1:] = 200
    assert (len(X) - 1) * X.strides[0] > 2**31
    model = KMeans(2, init=np.array([[1] * 80, [150] * 80])).fit(X)
    assert model.cluster_sizes_.tolist() == [len(X) - 1, 1]


def test_thread_count(monkeypatch):
    monkeypatch.setattr(selection, "PLAIN_SECONDS", 0)
    monkeypatch.setattr(selection, "usable_cores", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def used(n_threads):
        return selection.cpu_backend(n_threads, Job(np.eye(2), 2)).n_threads

    assert [used(None), used(3), used(1000)] == [4, 3, 4]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [used(None), used(3)] == [2, 3]


def test_an_error_in_one_chunk_stops_the_others():
    started = []

    def work(start, stop):
        started.append(start)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.spread(work, 1000, 1, n_threads=3)
    assert len(started) <= 3


def test_an_interrupt_while_threads_start_leaves_none_at_work(monkeypatch):
    futures, started = [], []
    is_working, may_end = threading.Event(), threading.Event()

    class Interrupted(threads.Future):
        def __init__(self, work):
            if futures:
                is_working.wait()
                raise KeyboardInterrupt
            futures.append(self)
            super().__init__(work)

        def settle(self):
            may_end.set()
            super().settle()

    def work(start, stop):
        started.append(start)
        is_working.set()
        may_end.wait()

    monkeypatch.setattr(threads, "Future", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        threads.spread(work, 1000, 1, n_threads=3)
    futures[0].settle()
    assert started == [0]


def test_quick_work_starts_no_more_threads_than_it_asks_for():
    before = threading.active_count()
    for _ in range(500):
        assert sorted(threads.spread(lambda start, stop: start, 3, 1, n_threads=3)) == [0, 1, 2]
    assert threading.active_count() <= before + 2


def test_small_jobs_load_no_compiler():
    script = """
import sys, gpukmeans
from sklearn.datasets import load_wine
X = load_wine().data
gpukmeans.KMeans(3, n_init=20).fit(X).predict(X)
print({"numba", "cupy", "triton"} & set(sys.modules))
"""
    assert run_python("-c", script) == "set()\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_cold_threads_and_fork():
    script = """
import multiprocessing, numpy as np, gpukmeans
from concurrent.futures import ThreadPoolExecutor
X = np.random.default_rng(0).normal(size=(200_000, 4))
def fit(_=None):
    return gpukmeans.KMeans(32, random_state=0, max_iter=10, n_threads=64).fit(X).inertia_
found = list(ThreadPoolExecutor(8).map(fit, range(8)))
with multiprocessing.get_context("fork").Pool(2) as pool:
    found += pool.map(fit, range(2))
print(len(found), len({*found, fit()}))
"""
    assert run_python("-c", script) == "10 1\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor with AVX2")
@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [("haswell", "+avx2,+fma", "8 vpmaddubsw"), ("generic", "", "8 None")],
)
def test_other_instruction_sets(name, features, expected):
    if expected == f"{target.LANES} {target.BYTE_DOT and target.BYTE_DOT.name}":
        pytest.skip("the rest of the suite runs on this instruction set")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    describe = (
        "from gpukmeans.backends.cpu.jit.target import *; print(LANES, BYTE_DOT and BYTE_DOT.name)"
    )
    assert run_python("-c", describe, env=environment).strip() == expected
    files = [
        "tests/contract/test_screens.py",
        "tests/contract/test_sums.py",
        "tests/contract/test_margins.py",
    ]
    chosen = "cpu and not random_problems and not convergence"
    run_python("-m", "pytest", "-q", *files, "-k", chosen, env=environment)


def test_damaged_or_outdated_cache_is_ignored(tmp_path, monkeypatch):
    files = compiling._CacheFiles(tmp_path, "kernel")
    files.save("key", [1, 2])
    assert (files.load("key"), files.load("other key")) == ([1, 2], None)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert files.load("key") is None
    path.write_bytes(whole)
    monkeypatch.setattr(compiling, "_VERSION", b"after an upgrade")
    assert files.load("key") is None
    compiling._CacheFiles(tmp_path / "missing", "kernel").save("key", 1)
