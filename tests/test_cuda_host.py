"""The CUDA host code on the stand-in: choice of device, errors, transfers and launches."""

import os
import pickle
import sys
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import DeviceError, KMeans, pairwise_distances
from gpukmeans.backends import selection
from gpukmeans.backends.cuda import discovery
from gpukmeans.cli.main import main
from tests import oracle
from tests.checks import assert_same_fit, blobs, run_python
from tests.conftest import stand_in
from tests.test_screens import make_data

X = blobs(150, 17)


def fit(data=X, **parameters):
    return KMeans(**{"n_clusters": 5, "init": X[:5], "max_iter": 2} | parameters).fit(data)


def on_card(array, number=0):
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(number):
        return cupy.asarray(array)


def kernel_names(machine):
    return [kernel.metadata.name for kernel in machine.launches]


def test_an_iteration_is_six_launches_and_one_small_read(machine):
    def cost(max_iter):
        machine.reset()
        assert fit(device="cuda", max_iter=max_iter, tol=0).n_iter_ == max_iter
        return machine.counts, kernel_names(machine)

    cost(1)  # the known-answer check
    (fewer, few_launches), (more, launches) = cost(2), cost(3)
    assert len(launches) - len(few_launches) == 6
    assert more - fewer == {"synchronizations": 1, "bytes read": 576}


def test_bounds_spare_the_rows_of_settled_clusters(machine):
    data = np.r_[X + 100, X - 100]
    backend = discovery.open_backend(0)
    assigner = backend.assigner(backend.load(data), 2)
    scored = []
    for step in (0, 0.5):
        assigner.assign(backend.load(data), backend.put(data[[0, -1]].astype(np.float64) + step))
        scored.append(int(assigner.current.counts[0]))
    assert scored == [300, 0]


@pytest.mark.parametrize("probed", [False, True])
@pytest.mark.parametrize(("kind", "last_screen"), [("blobs", "float16"), ("far apart", "float32")])
def test_a_defeated_screen_gives_way(machine, monkeypatch, kind, last_screen, probed):
    from gpukmeans.backends.cuda import assigner as module

    monkeypatch.setattr(module, "PROBE_ROWS", 32)
    monkeypatch.setattr(module, "FEWEST_PROBED_ROWS", 0 if probed else 1000)
    machine.float64_slowdown = 32
    data = make_data(kind, 33, 17, 0, np.float32)
    centers = data[:12].astype(np.float64)
    backend = discovery.open_backend(0)
    assigner = backend.assigner(backend.load(data), len(centers))
    for _ in range(1 if probed else 2):
        labels = assigner.assign(backend.load(data), backend.put(centers))
        assert_array_equal(labels.get(), oracle.assign(data, centers)[0])
        backend.status.read()
    assert assigner.current.screen == last_screen


def test_memory_is_within_budget(machine):
    from gpukmeans.backends.cuda.assigner import ScreenedRows

    machine.interpret = False
    n_rows, backend = 200_000, discovery.open_backend(0)
    values = backend.xp.empty((n_rows, 17), np.float32)
    before = machine.peak = machine.used
    ScreenedRows(backend, values, 8192, backend.frame_of(on_card(X)), "float16")
    assert machine.peak - before < values.nbytes + 96 * n_rows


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
    monkeypatch.setattr(selection.Job, "repays_upload", True)
    assert fit().device_ == "cuda:0"
    machine.capacity = machine.used + 1000
    assert fit().device_ == "cpu"


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0", "cpu"])
def test_results_come_back_on_the_callers_card(machine, device, monkeypatch):
    data, wanted = on_card(X, 1), fit(device="cpu")
    model = fit(data, device=device, init=on_card(X[:5], 1))
    monkeypatch.setattr("gpukmeans.estimators.query.CHUNK_BYTES", 10_000)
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
    rows = discovery.open_backend(0).load(data)
    assert rows.values.data.ptr == data.data.ptr
    assert_array_equal(fit(data).labels_.get(), fit(data.get(), device="cpu").labels_)


def test_rows_still_being_written_on_another_stream(machine):
    data = on_card(np.zeros_like(X))
    machine.other_stream.append(lambda: np.copyto(data.host, X))
    assert fit(data).inertia_ == fit(device="cpu").inertia_


@pytest.mark.parametrize("order", ["C", "F"])
def test_upload_reuses_two_pinned_buffers_safely(machine, monkeypatch, order):
    from gpukmeans.backends.cuda import upload

    monkeypatch.setattr(upload, "BUFFER_BYTES", 1500)
    uploaded = upload.upload(np.array(X, order=order), lambda part: None)
    assert_array_equal(uploaded.get(), X)
    assert machine.counts["pinned buffers"] == 2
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
    machine.capacity = machine.used + X.nbytes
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
def test_unusable_driver(error, driver, message):
    with stand_in(startup_error=error, driver=driver), pytest.raises(DeviceError, match=message):
        fit(device="cuda")


def test_missing_cupy_names_the_extras():
    with (
        mock.patch.dict(sys.modules, cupy=None),
        pytest.raises(DeviceError, match=r"cuda12.*cuda13"),
    ):
        fit(device="cuda")


def test_cuda_after_fork(machine, monkeypatch):
    discovery.open_backend(0)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(DeviceError, match=r"forked.*spawn"):
        fit(device="cuda")


@pytest.mark.parametrize("why", ["old card", "no Triton", "old driver"])
def test_cublas_serves_where_triton_cannot(why, monkeypatch, recwarn):
    settings = {"old card": {"capability": 75}, "old driver": {"driver": 11_080}}.get(why, {})
    with stand_in(**settings) as machine:
        if why == "no Triton":
            monkeypatch.setitem(sys.modules, "triton", None)
        model = fit(device="cuda")
        assert model.device_ == "cuda:0" and not machine.launches
    assert_same_fit(model, fit(device="cpu"))
    assert [("too old" in str(warning.message)) for warning in recwarn] == [True] * (
        "driver" in why
    )


@pytest.mark.parametrize(
    "broken", ["screen_dots", "decide_candidates", "move_rows", "distance_matrix"]
)
def test_a_miscompiled_kernel_raises(machine, monkeypatch, broken):
    from gpukmeans.backends.cuda import known_answer
    from tests.standin import kernels

    interpret = kernels._interpret

    def miscompiled(kernel, n_programs, values, extents):
        if kernel.__name__ == broken == "screen_dots":  # it multiplies the wrong operands
            values["row_copy"] = values["center_copy"]
        elif kernel.__name__ == broken:  # it loses all but the first of its rows or centers
            values["n_rows" if "n_rows" in values else "n_clusters"].handle.data[:] = 1
        interpret(kernel, n_programs, values, extents)

    monkeypatch.setattr(known_answer, "_trusted", set())
    monkeypatch.setattr(kernels, "_interpret", miscompiled)
    for _ in range(2 if broken == "distance_matrix" else 1):  # a second try is refused too
        with pytest.raises(DeviceError, match="known problem wrong"):
            if broken == "distance_matrix":
                pairwise_distances(X, device="cuda")
            else:
                fit(device="cuda", n_clusters=140, init=X[:140], max_iter=1)


def test_check_passes_and_fails(capsys, monkeypatch):
    with stand_in(capability=75, n_cards=1):
        from gpukmeans.backends.cuda.cupy_backend import CupyBackend

        assert main(["check", "--require-gpu"]) == 0
        printed = capsys.readouterr().out
        assert "cuda:0: Stand-in, compute capability 7.5" in printed
        assert printed.count("identical") == 6
        total = CupyBackend.total
        monkeypatch.setattr(CupyBackend, "total", lambda *arguments: total(*arguments) + 1)
        assert main(["check"]) == 1
        assert "DIFFERENT" in capsys.readouterr().out


def test_check_without_a_gpu(capsys):
    assert "No GPU: " in run_python("-m", "gpukmeans", "check")
    assert main(["check", "--require-gpu"]) == 1
