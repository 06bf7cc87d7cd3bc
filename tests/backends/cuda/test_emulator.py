"""The emulator refuses what a real card would not forgive."""

import cupy
import cupyx
import numpy as np
import pytest
import triton
import triton.language as tl

from gpukmeans.backends.cuda import launcher
from gpukmeans.backends.cuda.kernels.summing import add_up
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.cuda.transfer import upload
from tests.support.emulator import Fault, streams


@pytest.fixture
def refusal(machine, monkeypatch):
    """Return a function that runs some work, which must fault, and returns the message."""
    monkeypatch.setattr(launcher, "_loaded", {})

    def refusal(work):
        with pytest.raises(Fault), open_backend(0).active():
            work()
        return machine.faults.pop()

    return refusal


def summing_launch(values, n_claimed):
    total, card = cupy.zeros(68, np.int64), open_backend(0).card
    launcher.launch(card, add_up, 1, values, values, np.int32(1), np.int32(n_claimed), total, 32)


@triton.jit
def rotate(values, SYNCHRONIZES: tl.constexpr):
    places = tl.program_id(0) * 128 + tl.arange(0, 128)
    found = tl.load(values + (places + 40) % (128 * tl.num_programs(0)))
    if SYNCHRONIZES:
        tl.debug_barrier()
    tl.store(values + places, found)


def rotated(n_programs, synchronizes):
    values = cupy.arange(128 * n_programs)
    launcher.launch(open_backend(0).card, rotate, n_programs, values, synchronizes)
    return values.get()


def test_bounds_and_alignment(refusal):
    assert "read out of bounds" in refusal(lambda: summing_launch(cupy.ones(3), 4))
    shifted = cupy.ndarray((3,), np.float64, cupy.ones(4).data + 4)
    assert "misaligned" in refusal(lambda: summing_launch(shifted, 3))


def test_cards_do_not_mix(refusal):
    with cupy.cuda.Device(1):
        elsewhere = cupy.ones(3)
    assert "out of bounds" in refusal(lambda: summing_launch(elsewhere, 3))


def test_races(refusal):
    assert rotated(1, True).tolist() == np.roll(np.arange(128), -40).tolist()
    assert "race" in refusal(lambda: rotated(1, False))  # between warps
    assert "race" in refusal(lambda: rotated(2, True))  # between blocks


@pytest.mark.parametrize("unknown", ["mul.rz.f64", "mul.rn.sat.f64", "frobnicate.f64"])
def test_unknown_instructions_and_modifiers(refusal, machine, unknown):
    machine.edit_ptx = lambda name, ptx: ptx.replace("mul.rn.f64", unknown)
    assert f"unknown instruction '{unknown}" in refusal(lambda: summing_launch(cupy.ones(3), 3))


def test_fresh_memory_is_poisoned_and_cupy_flushes_subnormals(machine):
    assert abs(float(cupy.empty(1)[0])) > 1e200
    assert float(cupy.asarray(np.float32([1e-40])).astype(np.float64)[0]) == 0


@pytest.mark.parametrize("waits", [False, True])
def test_a_missing_wait_between_streams(machine, waits):
    values = cupy.zeros(1)
    values.get()
    with cupy.cuda.Stream(non_blocking=True) as side:
        values += 1
    if waits:
        cupy.cuda.get_current_stream().wait_event(side.record())
    assert values.get()[0] == waits
    side.synchronize()


def test_a_download_arrives_only_when_it_is_waited_for(machine):
    host = cupyx.zeros_pinned(1)
    cupy.ones(1).get(out=host, blocking=False)
    event, later = cupy.cuda.get_current_stream().record(), cupy.ones(1)
    assert host[0] == 0 and not event.done
    event.synchronize()
    assert host[0] == 1 and machine.calls[-1].kind == "overlapped wait"
    assert later.get()[0] == 1 and machine.calls[-1].kind == "wait"


def test_a_pinned_buffer_that_is_reused_too_early(machine, monkeypatch):
    monkeypatch.setattr(upload, "BUFFER_BYTES", 80)
    X = np.arange(50.0)[:, None]
    assert np.array_equal(upload.upload(X, lambda part: None).get(), X)
    monkeypatch.setattr(cupy.cuda.Event, "synchronize", lambda self: None)
    assert not np.array_equal(upload.upload(X, lambda part: None).get(), X)


def test_memory_that_is_freed_while_another_stream_needs_it(refusal):
    def work():
        with cupy.cuda.Stream(non_blocking=True):
            values = cupy.ones(3)
        streams.drain()
        summing_launch(values, 3)

    assert "out of bounds" in refusal(work)
