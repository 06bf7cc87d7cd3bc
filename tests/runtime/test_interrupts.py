"""Ctrl-C during imports and compilation, upgrades under a live process, and Numba turned off."""

import os
import shutil
import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numba.core import codegen, event

from gpukmeans.backends.cpu.jit import compiling, scheduling
from gpukmeans.runtime import threads
from gpukmeans.runtime.interrupts import deferred_interrupts
from tests.support.checks import ROOT, run_python


def press():
    signal.raise_signal(signal.SIGINT)


@contextmanager
def handled_by(handler):
    usual = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


@pytest.fixture(autouse=True)
def default_handler():
    """A process that was started in the background ignores the signal."""
    with handled_by(signal.default_int_handler):
        yield


def test_an_interrupt_waits_for_the_outermost_block():
    done = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        with deferred_interrupts() as deliver:
            press()
            deliver()
        done.append(True)
    assert done and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_interrupt_outranks_an_error_in_the_block():
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        press()
        raise ImportError


def test_a_users_handler_runs_once_afterwards():
    calls = []
    with handled_by(handler := lambda number, frame: calls.append(number)):
        with deferred_interrupts():
            press()
            press()
            assert not calls
        assert calls == [signal.SIGINT] and signal.getsignal(signal.SIGINT) is handler


def test_an_ignored_signal_stays_ignored():
    with handled_by(signal.SIG_IGN), deferred_interrupts():
        press()
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_a_handler_installed_in_the_block_stays_and_can_call_the_earlier_one():
    with deferred_interrupts():
        found = signal.signal(signal.SIGINT, chained := lambda *arguments: found(*arguments))
    assert signal.getsignal(signal.SIGINT) is chained
    with pytest.raises(KeyboardInterrupt):
        press()


def test_other_threads_defer_nothing():
    def work():
        with deferred_interrupts() as deliver:
            deliver()
            return signal.getsignal(signal.SIGINT)

    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(work).result() is signal.default_int_handler


class Passes(event.Listener):
    """Counts the compiler's passes, and calls `act` in the given one."""

    def __init__(self, when=0, act=press):
        self.count, self.when, self.act = 0, when, act

    def on_start(self, started):
        self.count += 1
        if self.count == self.when:
            self.act()

    def on_end(self, ended): ...


@pytest.fixture
def next_range(monkeypatch):
    """A call of a small kernel that has yet to be compiled."""
    monkeypatch.setattr(compiling, "_MAY_CACHE", False)
    fresh = compiling.kernel(scheduling.next_range.py_func)
    return lambda: fresh(np.array([0, 9, 2, 1]))


@pytest.mark.parametrize("when", [1, 10, 20])
def test_compilation_stops_at_the_next_pass_and_works_afterwards(next_range, when):
    passes = Passes(when)
    with event.install_listener("numba:run_pass", passes), pytest.raises(KeyboardInterrupt):
        next_range()
    assert passes.count == when and next_range() == (0, 9)


def test_an_interrupt_in_a_callback_from_llvm_is_not_lost(next_range, monkeypatch):
    """ctypes drops an exception that is raised there."""
    calls = []

    class Library(codegen.JITCodeLibrary):
        def __setattr__(self, name, value):
            if name == "_compiled" and value:
                calls.append(press())
            super().__setattr__(name, value)

    monkeypatch.setattr(codegen.JITCPUCodegen, "_library_class", Library)
    with pytest.raises(KeyboardInterrupt):
        next_range()
    monkeypatch.undo()
    assert calls and next_range() == (0, 9)


def test_an_error_from_a_users_handler_is_not_blamed_on_the_kernel(next_range):
    def handler(number, frame):
        raise TimeoutError("mine")

    listening = event.install_listener("numba:run_pass", Passes(5))
    with handled_by(handler), listening, pytest.raises(TimeoutError, match=r"^mine$"):
        next_range()
    assert next_range() == (0, 9)


def test_a_thread_stops_compiling_once_its_caller_is_interrupted(next_range):
    caller, compiling_now, outcomes = threading.current_thread(), threading.Event(), []

    def wait_until_abandoned():
        compiling_now.set()
        while not threads._helping.abandoned:
            threading.Event().wait(0.001)

    def work(start, stop):
        if threading.current_thread() is caller:
            assert compiling_now.wait(60)
            raise KeyboardInterrupt
        with pytest.raises(CancelledError):
            next_range()
        outcomes.append("cancelled")

    listening = event.install_listener("numba:run_pass", Passes(3, wait_until_abandoned))
    with listening, pytest.raises(KeyboardInterrupt):
        threads.spread(work, 2, 1, n_threads=2)
    assert outcomes == ["cancelled"] and next_range() == (0, 9)


# So small a budget asks for the kernels at once.
FIT = """
import sys, numpy as np, gpukmeans
def fit():
    model = gpukmeans.KMeans(2, init=[[0], [9]], max_memory=30_000_000)
    return model.fit(np.float32([[0], [1], [10], [11]])).inertia_
"""

INTERRUPTED_IMPORTS = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
moments = {"sklearn.utils._param_validation", "numba.core.dispatcher", "numba.np.arraymath"}
class Finder:
    def find_spec(self, name, *rest):
        if name in moments:
            moments.remove(name)
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder())
for _ in range(5):
    try:
        sys.exit(print(fit(), moments))
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_a_fit_works_after_each_import_was_interrupted(tmp_path):
    """The cache is empty, since only a compilation makes the last of these imports."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = run_python("-c", FIT + INTERRUPTED_IMPORTS, env=environment)
    assert printed == "interrupted\n" * 3 + "1.0 set()\n"


def test_numba_can_be_turned_off():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert run_python("-c", FIT + "print(fit())", env=environment) == "1.0\n"


UPGRADE = """
import warnings
gpukmeans.KMeans
with open("gpukmeans/numerics/limbs.py", "a") as source:
    source.write("# another version")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(fit(), fit(), len(caught), "changed on disk" in str(caught[0].message))
from gpukmeans.backends.cpu.backend import CpuBackend
CpuBackend(1).total(np.ones(3))
"""


def test_an_upgrade_under_a_live_process_neither_mixes_versions_nor_fills_the_cache(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "gpukmeans", tmp_path / "gpukmeans", ignore=ignore)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run_python("-c", FIT + UPGRADE, cwd=tmp_path, env=environment) == "1.0 1.0 1 True\n"
    assert not list(tmp_path.rglob("*.kernel"))
