"""The CUDA host code: choice of device, errors, transfers, and the calls that a fit makes."""

import gc
import os
import pickle
import sys
from unittest import mock

import cupy
import cupyx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import DeviceError, KMeans, pairwise_distances
from gpukmeans.backends import ops, selection
from gpukmeans.backends.cuda import assigner as assigning
from gpukmeans.backends.cuda import discovery
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.cuda.transfer import upload
from gpukmeans.backends.job import Job
from tests.support import oracle
from tests.support.checks import assert_same_fit, blobs, run_python
from tests.support.data import make_data
from tests.support.emulator import memory, streams

X = blobs(150, 17)


def fit(data=X, **parameters):
    return KMeans(**{"n_clusters": 5, "init": X[:5], "max_iter": 2} | parameters).fit(data)


def on_card(array, number=0):
    with cupy.cuda.Device(number):
        return cupy.asarray(array)


def calls_of(machine, work):
    work()  # the checks
    machine.clear_log()
    work()
    return machine.calls


def test_an_iteration_is_six_launches_and_a_read_that_leaves_the_card_busy(machine):
    data = on_card(blobs(3000, 17))
    fewer, more = (calls_of(machine, lambda n=n: fit(data, max_iter=n, tol=0)) for n in (3, 4))
    start = [call.name for call in more].index("move_rows")
    iteration = [call.name or call.kind for call in more[start : start + len(more) - len(fewer)]]
    assert iteration == [
        *("move_rows", "take_means", "download"),
        *("encode_centers", "select_rows", "screen_dots", "decide_candidates", "overlapped wait"),
    ]


@pytest.mark.parametrize("is_on_card", [False, True])
def test_the_fixed_cost_of_a_fit_from_given_centers(machine, is_on_card):
    data = on_card(blobs(40_000, 17)) if is_on_card else blobs(40_000, 17)
    calls_of(machine, lambda: fit(data, max_iter=2, tol=0))
    assert machine.counts["device call"] - 2 * 7 <= 25 and machine.counts["wait"] <= 3


def test_the_calls_of_a_default_fit(machine, monkeypatch):
    monkeypatch.setattr("gpukmeans.algorithms.effort.SAMPLED_ROWS", 64)
    rng = np.random.default_rng(0)
    data = on_card(blobs(33_000, 17) + 30 * rng.random((64, 17), "f4")[np.arange(33_000) % 64])
    calls_of(machine, lambda: KMeans(64, random_state=0).fit(data))
    assert machine.counts["device call"] <= 400 and machine.counts["wait"] <= 30


def test_sums_need_few_atomics_and_fill_their_sectors(machine):
    backend, rng = open_backend(0), np.random.default_rng(0)
    rows = ops.load(backend, rng.integers(1, 256, (4096, 64), np.uint8))
    labels = [backend.put(rng.integers(64, size=4096, dtype=np.int32)) for _ in range(2)]
    for _ in range(2):  # the first time has the checks too
        machine.clear_log()
        sums = ops.empty_sums(backend, rows, None, 64)
        ops.start_sums(backend, rows, None, labels[0], sums)
        backend.reduce(rows, None, labels[1], sums)
        streams.drain()
    assert machine.work["add_sorted_rows"]["atomics"] < rows.values.size / 40
    moves = machine.work["move_rows"]
    assert moves["atomics"] / moves["atomic sectors"] > 3.7  # of 4; a weight has a sector to itself


def test_cublas_encodes_the_rows_once(machine, monkeypatch):
    monkeypatch.setattr(discovery, "why_not_triton", lambda card: "a test says so")
    backend, data = open_backend(0), blobs(2000, 64)
    rows = ops.load(backend, data)
    assigner, centers = backend.assigner(rows, 4), backend.put(data[:4].astype(np.float64))
    written = []
    for _ in range(2):
        machine.clear_log()
        assigner.assign(rows, centers).get()
        written.append(sum(work["bytes written"] for work in machine.work.values()))
    assert written[1] < data.nbytes < written[0]


def test_bounds_spare_the_rows_of_settled_clusters(machine):
    data = np.r_[X + 100, X - 100]
    backend = open_backend(0)
    assigner = backend.assigner(rows := ops.load(backend, data), 2)
    scored = []
    for step in (0, 0.5):
        assigner.assign(rows, backend.put(data[[0, -1]].astype(np.float64) + step))
        scored.append(int(assigner.current.counts[0]))
    assert scored == [300, 0]


@pytest.mark.parametrize("probed", [False, True])
@pytest.mark.parametrize(("kind", "last_screen"), [("blobs", "float16"), ("far apart", "float32")])
def test_a_defeated_screen_gives_way(machine, monkeypatch, kind, last_screen, probed):
    monkeypatch.setattr(assigning, "PROBE_ROWS", 32)
    monkeypatch.setattr(assigning, "MIN_PROBED_ROWS", 0 if probed else 1000)
    monkeypatch.setattr(assigning, "MIN_PROBED_PRODUCTS", 0)
    data = make_data(kind, 33, 17, 0, np.float32)
    centers, backend = data[:12].astype(np.float64), open_backend(0)
    backend = type(backend)(backend.card._replace(float64_slowdown=32))
    assigner = backend.assigner(rows := ops.load(backend, data), len(centers))
    for _ in range(1 if probed else 3):
        labels = assigner.assign(rows, backend.put(centers))
        assert_array_equal(labels.get(), oracle.assign(data, centers)[0])
    assert assigner.current.screen == last_screen


def test_memory_is_within_budget(machine):
    backend, n_rows = open_backend(0), 200_000
    points = backend.frame_of(ops.load(backend, X))
    machine.runs_kernels, values = False, cupy.empty((n_rows, 17), np.float32)
    before = memory.used[0]
    assigning.ScreenedRows(backend, values, 8192, points, "float16")
    assert 0 < machine.peak_bytes - before < values.nbytes + 96 * n_rows


def test_memory_is_given_back_without_the_garbage_collector(machine):
    def used_after_a_fit():
        KMeans(5, random_state=0, device="cuda", max_iter=20).fit(X)
        return cupy.cuda.runtime.memGetInfo()

    gc.collect()
    gc.disable()
    try:
        assert [used_after_a_fit() for _ in range(3)][1:] == [used_after_a_fit()] * 2
    finally:
        gc.enable()


def test_device_names(machine):
    assert fit(device="cuda").device_ == "cuda:0"
    assert_same_fit(second := fit(device="cuda:1"), fit(device="cpu"))
    assert second.device_ == "cuda:1"
    with pytest.raises(DeviceError, match=r"no cuda:2: this process sees 2 GPU"):
        fit(device="cuda:2")


def test_auto(machine, monkeypatch):
    assert fit().device_ == "cpu"
    assert not machine.launches
    assert fit(on_card(X, 1)).device_ == "cuda:1"
    monkeypatch.setattr(Job, "repays_upload", True)
    assert fit().device_ == "cuda:0"
    machine.capacity = memory.used[0] + 1000
    assert fit().device_ == "cpu"


@pytest.mark.parametrize(
    ("has_triton", "n_threads", "n_clusters", "wins"),
    [(True, 2, 64, True), (True, 16, 64, False), (False, 2, 64, False), (False, 2, 8192, True)],
)
def test_auto_takes_a_t4_only_where_it_should_win(
    machine, monkeypatch, has_triton, n_threads, n_clusters, wins
):
    backend = open_backend(0)
    backend_class = type(backend) if has_triton else type(backend).__base__
    card = backend.card._replace(capability=75, n_multiprocessors=40)
    monkeypatch.setattr(backend_class, "accept", lambda *job, **options: None)
    monkeypatch.setattr(selection, "open_backend", lambda number: backend_class(card))
    monkeypatch.setattr(selection, "usable_cores", lambda: 64)
    job = Job(np.broadcast_to(np.float32(0), (10**6, 384)), n_clusters, 20)
    assert (selection.select_backend("auto", n_threads, job).device != "cpu") == wins


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0", "cpu"])
def test_results_come_back_on_the_callers_card(machine, device, monkeypatch):
    data, wanted = on_card(X, 1), fit(device="cpu")
    model = fit(data, device=device, init=on_card(X[:5], 1))
    monkeypatch.setattr("gpukmeans.execution.planning.PASS_BYTES", 10_000)
    found = [model.labels_, model.predict(data), *model.assign(data), model.transform(data)]
    right = [wanted.labels_, wanted.labels_, *wanted.assign(X), wanted.transform(X)]
    for result, answer in zip(found, right, strict=True):
        assert result.device.id == 1
        assert_array_equal(result.get(), answer, strict=True)
    assert type(model.cluster_centers_) is np.ndarray
    assert model.score(data, sample_weight=on_card(np.ones(150))) == -wanted.inertia_
    assert_array_equal(pairwise_distances(data, data[:3]).get(), pairwise_distances(X, X[:3]))


@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[1:], np.s_[::-1, ::2]], ids=str)
def test_rows_on_the_card_are_not_copied(machine, view):
    data = on_card(blobs(150, 34 if view == np.s_[::-1, ::2] else 17))[view]
    rows = ops.load(open_backend(0), data)
    assert rows.values.data.ptr == data.data.ptr
    assert_array_equal(fit(data).labels_.get(), fit(data.get(), device="cpu").labels_)


def test_rows_still_being_written_on_another_stream(machine):
    data, source = on_card(np.zeros_like(X)), on_card(X)
    streams.drain()
    with cupy.cuda.Stream(non_blocking=True):
        data[...] = source
    assert fit(data).inertia_ == fit(device="cpu").inertia_


def test_results_are_ready_for_any_stream(machine):
    with cupy.cuda.Stream(non_blocking=True):
        model = fit(data := on_card(X))
        results = [model.labels_, model.predict(data), model.transform(data).argmin(axis=1)]
        cupy.cuda.get_current_stream().synchronize()
        results.append(model.predict(data))
    for labels in results:
        assert_array_equal(labels.get(), fit(device="cpu").labels_)


@pytest.mark.parametrize("order", ["C", "F"])
def test_upload_reuses_two_pinned_buffers_safely(machine, monkeypatch, order):
    monkeypatch.setattr(upload, "BUFFER_BYTES", 1500)
    with mock.patch("cupyx.empty_pinned", wraps=cupyx.empty_pinned) as empty_pinned:
        assert_array_equal(upload.upload(np.array(X, order=order), lambda part: None).get(), X)
    assert empty_pinned.call_count == 2
    assert_same_fit(fit(np.array(X, order=order), device="cuda"), fit(device="cpu"))


def test_pickle_opens_where_cupy_is_absent(machine, tmp_path):
    model = fit(on_card(X), device="cuda", init=on_card(X[:5]))
    (tmp_path / "model").write_bytes(pickle.dumps((model, X)))
    script = """
import pickle, sys
sys.modules["cupy"] = None
model, X = pickle.loads(open(sys.argv[1], "rb").read())
print(model.device_, model.labels_.tolist() == model.predict(X).tolist())
"""
    assert run_python("-c", script, tmp_path / "model") == "cuda:0 True\n"


def test_out_of_memory(machine):
    machine.capacity = memory.used[0] + X.nbytes
    with pytest.raises(MemoryError, match=r"cuda:0 .* ran out of memory.*device='cpu'") as caught:
        fit(device="cuda")
    assert isinstance(caught.value, DeviceError)


@pytest.mark.parametrize(
    ("error", "driver", "message"),
    [
        (35, 11_040, r"supports CUDA 11\.4, which is too old"),
        (35, 0, "No NVIDIA GPU.*--gpus all"),
        (100, 13_000, "No NVIDIA GPU"),
        (3, 13_000, "forked"),
    ],
)
def test_unusable_driver(machine, error, driver, message):
    machine.startup_error, machine.driver_version = error, driver
    with pytest.raises(DeviceError, match=message):
        fit(device="cuda")


def test_missing_cupy_names_the_extras(machine):
    with (
        mock.patch.dict(sys.modules, cupy=None),
        pytest.raises(DeviceError, match=r"cuda12.*cuda13"),
    ):
        fit(device="cuda")


def test_cuda_after_fork(machine, monkeypatch):
    open_backend(0)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(DeviceError, match=r"forked.*spawn"):
        fit(device="cuda")


@pytest.mark.parametrize("why", ["old card", "no Triton", "old driver"])
def test_cublas_serves_where_triton_cannot(machine, why, monkeypatch, recwarn):
    discovery._why_triton_is_unfit.cache_clear()
    if why == "old card":
        monkeypatch.setattr(discovery, "OLDEST_TRITON_CAPABILITY", 100)
    elif why == "no Triton":
        monkeypatch.setitem(sys.modules, "triton", None)
    else:
        machine.driver_version = 11_080
    model = fit(device="cuda")
    assert model.device_ == "cuda:0" and "gemm" in machine.launches
    assert_same_fit(model, fit(device="cpu"))
    assert [("too old" in str(warning.message)) for warning in recwarn] == [True] * (
        "driver" in why
    )
