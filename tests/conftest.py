"""One suite for every backend.

A test that takes `engine` runs once on each. The GPU engines run on the stand-in for CuPy, or with
`--gpu` on a real card, where the tests that need no card are left out.
"""

import os
from contextlib import contextmanager, nullcontext

import pytest
from hypothesis import HealthCheck, settings

from gpukmeans.backends import selection
from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.cuda import discovery, known_answer

CPU_SCREENS = ["cpu-narrow", "cpu-float32", "cpu-int8", "cpu-exhaustive"]
GPU_SCREENS = ["triton-direct", "triton-int8", "triton-float16", "triton-float32", "cublas"]
ENGINES = ["plain", "cpu", "triton", "cublas"]

_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=60, **_QUIET)
settings.register_profile("campaign", max_examples=5000, **_QUIET)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run on a real GPU, and fail without one")
    parser.addoption("--every-card", action="store_true", help="compile for all supported cards")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_gpu: runs only with --gpu")
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("real_gpu"):
            return config.getoption("--gpu")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        name = parameters.get("engine") or parameters.get("screen") or ""
        return name.startswith(("triton", "cublas")) or not config.getoption("--gpu")

    items[:] = filter(is_wanted, items)


def stand_in(**machine):
    pytest.importorskip("triton", reason="Triton has wheels for Linux only")
    from tests.standin.modules import installed

    return installed(**machine)


def _cpu_backend(screen, monkeypatch):
    from gpukmeans.backends import threads
    from gpukmeans.backends.cpu import assigner, cells, exhaustive, narrow, target
    from gpukmeans.backends.cpu.backend import CpuBackend

    if screen == "int8" and target.BYTE_DOT is None:
        pytest.skip("this processor has no dot product of bytes")
    choose = assigner.choose_screen

    def forced(n_features, n_clusters, frame, allow_bytes):
        if screen != "narrow" and frame.metric.has_means:
            return cells.CellScreen(n_features, n_clusters, frame, screen == "int8")
        if n_features <= narrow.MOST_FEATURES and frame.metric.has_means:
            return narrow.NarrowScreen(n_features, n_clusters, frame)
        return choose(n_features, n_clusters, frame, allow_bytes)

    monkeypatch.setattr(exhaustive, "suits", lambda *shape: screen == "exhaustive")
    if screen:
        monkeypatch.setattr(cells, "PATIENCE", 1e9)
        monkeypatch.setattr(assigner, "choose_screen", forced)
    monkeypatch.setattr(threads, "SHORTEST_CHUNK", 100)  # so that small inputs are split too
    return CpuBackend(n_threads=3)


@contextmanager
def _using(name, config, monkeypatch):
    """Send every job to one backend, and yield a function that makes it."""
    family, _, screen = name.partition("-")

    def make_gpu_backend():
        from gpukmeans.backends.cuda.backend import TritonBackend
        from gpukmeans.backends.cuda.cupy_backend import CupyBackend

        card = discovery.open_backend(None).card
        return CupyBackend(card) if family == "cublas" else TritonBackend(card, screen or None)

    on_cpu = family in ("plain", "cpu")
    if on_cpu:
        backend = ArrayBackend() if family == "plain" else _cpu_backend(screen, monkeypatch)
    make = (lambda: backend) if on_cpu else make_gpu_backend
    with nullcontext() if on_cpu or config.getoption("--gpu") else stand_in():
        monkeypatch.setattr(selection, "select_backend", lambda *job: make())
        make.name = name
        make.is_interpreted = family == "triton" and not config.getoption("--gpu")
        if make.is_interpreted:  # the known-answer check has its own tests, and is slow here
            monkeypatch.setattr(known_answer, "verify", lambda *problem: None)
        yield make


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    with _using(request.param, request.config, monkeypatch) as make:
        yield make


@pytest.fixture(params=CPU_SCREENS + GPU_SCREENS)
def screen(request, monkeypatch):
    """Like `engine`, but held to one screen, whether or not it suits the data."""
    with _using(request.param, request.config, monkeypatch) as make:
        yield make


@pytest.fixture
def machine():
    """The stand-in, behind the product's own choice of backend."""
    with stand_in() as simulated:
        yield simulated
