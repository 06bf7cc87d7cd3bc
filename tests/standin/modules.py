"""The stand-in under CuPy's names. It has only what the product uses."""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import triton

from gpukmeans.backends.cuda import discovery
from tests.standin import arrays, kernels
from tests.standin.memory import OutOfMemoryError, current, machine


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Event:
    def __init__(self):
        self.position = len(machine.queued)

    def synchronize(self):
        machine.flush(self.position)


class Stream:
    def __init__(self, non_blocking=False):
        self.is_aside = non_blocking

    def __enter__(self):
        machine.counts["turns on a side stream"] += self.is_aside
        return self

    def __exit__(self, *error):
        pass

    def record(self):
        return Event()

    def synchronize(self):
        machine.wait()


def _device_count():
    if machine.startup_error is not None:
        raise CUDARuntimeError(machine.startup_error)
    return machine.n_cards


def _properties(number):
    major, minor = divmod(machine.capability, 10)
    return {"name": b"Stand-in", "major": major, "minor": minor}


def _empty_pinned(shape, dtype):
    machine.counts["pinned buffers"] += 1
    return np.empty(shape, dtype)


cupy, cupyx = ModuleType("cupy"), ModuleType("cupyx")
cupyx.empty_pinned = _empty_pinned
vars(cupy).update(
    arrays.CONSTRUCTORS,
    **{name: arrays.on_device(getattr(np, name), name) for name in arrays.FUNCTIONS},
    __version__="stand-in",
    ndarray=arrays.ndarray,
    RawModule=kernels.RawModule,
    from_dlpack=lambda tensor: tensor.__dlpack__(stream=1),
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    cuda=SimpleNamespace(
        Device=arrays.Device,
        Stream=Stream,
        get_current_stream=Stream,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            driverGetVersion=lambda: machine.driver,
            getDevice=lambda: current.device,
            getDeviceCount=_device_count,
            getDeviceProperties=_properties,
            memGetInfo=lambda: (machine.capacity - machine.used, machine.capacity),
        ),
    ),
)
cupy.maximum.at = arrays.maximum_at


@contextmanager
def installed(**settings):
    """Make `import cupy` give the stand-in, with the given settings for `memory.Machine`."""
    machine.reset(**settings)
    outer = {name: sys.modules.get(name) for name in ("cupy", "cupyx")}
    sys.modules.update(cupy=cupy, cupyx=cupyx)
    try:
        with (
            mock.patch.object(triton, "compile", kernels.recording_compile),
            mock.patch.object(discovery, "_cuda_process", None),
        ):
            yield machine
    finally:
        discovery.describe_card.cache_clear()
        discovery.why_not_triton.cache_clear()
        for name, module in outer.items():
            sys.modules.pop(name)
            if module is not None:
                sys.modules[name] = module
