"""One suite for every backend.

A test that takes `engine` or `screen` runs once on each. By default only the CPU's are run. With
`--emulate` or `--gpu` only the tests that need a card are run: on the emulator, or on a real one.
"""

import copy
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpukmeans.backends import selection
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.cuda import discovery
from gpukmeans.backends.cuda.loading import open_backend
from tests.support import emulator

pytest_plugins = ["tests.support.fixtures"]

CPU_SCREENS = ["cpu-narrow", "cpu-float32", "cpu-int8", "cpu-exhaustive"]
GPU_SCREENS = ["triton-direct", "triton-int8", "triton-float16", "triton-float32", "cublas"]
ENGINES = ["plain", "cpu", "triton", "cublas"]

_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=60, **_QUIET)
settings.register_profile("campaign", max_examples=5000, **_QUIET)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run on a real GPU, and fail without one")
    parser.addoption("--emulate", type=int, metavar="CC", help="run on emulated GPUs, such as 90")
    parser.addoption("--every-card", action="store_true", help="compile for all supported cards")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a card, emulated or real")
    config.addinivalue_line("markers", "real_gpu: runs only with --gpu")
    config.addinivalue_line("markers", "short: in the short suite for the older cards")
    # The product starts on plain NumPy and goes over to the kernels when its jobs add up. A test
    # must not depend on those before it, so it gets the kernels unless it chooses an `engine`.
    selection.PLAIN_SECONDS = 0
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if capability := config.getoption("--emulate"):
        emulator.install(capability)


def pytest_ignore_collect(collection_path, config):
    """The modules in that folder import CuPy and Triton."""
    has_card = config.getoption("--gpu") or config.getoption("--emulate")
    return (
        True
        if collection_path == Path(__file__).parent / "backends" / "cuda" and not has_card
        else None
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A GPU host need not have every package that some test module imports."""
    report = yield
    missing = re.search(r"ModuleNotFoundError: (?!.*'(gpukmeans|tests))(.+)", report.longreprtext)
    if report.failed and missing and collector.config.getoption("--gpu"):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 1, missing[2])
    return report


def pytest_collection_modifyitems(config, items):
    def places_of(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        name = parameters.get("engine") or parameters.get("screen") or ""
        if item.get_closest_marker("real_gpu"):
            return {"gpu"}
        if "machine" in item.fixturenames:
            return {"emulator"}
        needs_card = item.get_closest_marker("gpu") or name.startswith(("triton", "cublas"))
        return {"emulator", "gpu"} if needs_card else {"cpu"}

    here = "emulator" if config.getoption("--emulate") else "cpu"
    here = "gpu" if config.getoption("--gpu") else here
    items[:] = [item for item in items if here in places_of(item)]


@pytest.fixture(autouse=True)
def _no_emulated_fault(request):
    """Work that nothing waited for must be sound too, and the product must not hide a fault."""
    yield
    if request.config.getoption("--emulate"):
        emulator.streams.drain()
        faults, emulator.machine.faults = emulator.machine.faults, []
        emulator.machine.clear_log()
        assert not faults


def _cpu_backend(screen, monkeypatch):
    from gpukmeans.backends.cpu.assign import assigner, exhaustive, narrow
    from gpukmeans.backends.cpu.assign.blocked import block_screen
    from gpukmeans.backends.cpu.backend import CpuBackend
    from gpukmeans.backends.cpu.jit import target
    from gpukmeans.runtime import threads

    if screen == "int8" and target.BYTE_DOT is None:
        pytest.skip("this processor has no dot product of bytes")
    choose = assigner.choose_screen

    def forced(n_features, n_clusters, frame, allow_bytes):
        if screen != "narrow" and frame.metric.has_means:
            return block_screen.BlockScreen(n_features, n_clusters, frame, screen == "int8")
        if n_features <= narrow.MAX_FEATURES and frame.metric.has_means:
            return narrow.NarrowScreen(n_features, n_clusters, frame)
        return choose(n_features, n_clusters, frame, allow_bytes)

    monkeypatch.setattr(exhaustive, "suits", lambda *shape: screen == "exhaustive")
    if screen:
        monkeypatch.setattr(block_screen, "PATIENCE", 1e9)
        monkeypatch.setattr(assigner, "choose_screen", forced)
    monkeypatch.setattr(threads, "SHORTEST_CHUNK", 100)  # so that small inputs are split too
    return CpuBackend(n_threads=3)


def _using(name, config, monkeypatch):
    """Send every job to one backend, and return a function that makes it."""
    family, _, screen = name.partition("-")

    def make_gpu_backend():
        from gpukmeans.backends.cuda.backend import TritonBackend
        from gpukmeans.backends.cuda.cupy_backend import CupyBackend
        from tests.support.checks import held_to

        card = open_backend(None).card
        return CupyBackend(card) if family == "cublas" else held_to(screen, TritonBackend(card))

    on_cpu = family in ("plain", "cpu")
    if on_cpu:
        backend = ArrayBackend() if family == "plain" else _cpu_backend(screen, monkeypatch)
    make = (lambda: backend) if on_cpu else make_gpu_backend
    monkeypatch.setattr(selection, "select_backend", lambda *job: make())
    make.name, make.is_emulated = name, bool(config.getoption("--emulate"))
    return make


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    return _using(request.param, request.config, monkeypatch)


@pytest.fixture(params=CPU_SCREENS + GPU_SCREENS)
def screen(request, monkeypatch):
    """Like `engine`, but held to one screen, whether or not it suits the data."""
    return _using(request.param, request.config, monkeypatch)


@pytest.fixture
def machine():
    """The emulated machine, behind the product's own choice of backend. A test may change it."""
    before = copy.copy(emulator.machine)
    emulator.machine.clear_log()
    yield emulator.machine
    emulator.streams.drain()
    vars(emulator.machine).update(vars(before), faults=emulator.machine.faults)
    discovery.describe_card.cache_clear()
    discovery._why_triton_is_unfit.cache_clear()
    discovery.faults.clear()
