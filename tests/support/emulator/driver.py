"""The functions of CUDA's runtime and driver that CuPy calls, under CuPy's names for them."""

import ctypes
import itertools
import re
import threading
import weakref
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from cupy_backends.cuda.api import runtime

from tests.support.emulator import memory, streams
from tests.support.emulator.decoder import Program
from tests.support.emulator.library import native
from tests.support.emulator.state import Call, machine

NOT_READY = 600
NON_BLOCKING = 1
MAX_DYNAMIC_SHARED_BYTES = 8  # the number of that attribute
STATIC_SHARED_BYTES = 48 << 10

FUNCTIONS = {}
_handles, _objects = itertools.count(100), {}


class _Current(threading.local):
    device = 0
    has_context = False


current = _Current()


def api(*names):
    def register(function):
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _handle_of(thing):
    _objects[handle := next(_handles)] = thing
    return handle


def stream_of(handle):
    return streams.find(handle, current.device)


# Devices

api("getDevice", "ctxGetDevice")(lambda: current.device)
api("_ensure_context")(lambda: setattr(current, "has_context", True))
api("ctxGetCurrent")(lambda: 1 + current.device)
api("driverGetVersion")(lambda: machine.driver_version)
api("deviceCanAccessPeer")(lambda device, peer: 0)
api("memGetInfo")(lambda: (machine.capacity - memory.used[current.device], machine.capacity))
api("moduleUnload", "streamDestroy")(lambda *_: None)


@api("setDevice")
def set_device(device):
    current.device, current.has_context = device, True
    native().set_device(device)


@api("getDeviceCount")
def count_devices():
    if machine.startup_error:
        raise runtime.CUDARuntimeError(machine.startup_error)
    return machine.n_cards


@api("getDeviceProperties")
def properties(device):
    major, minor = divmod(machine.capability, 10)
    return {"name": b"Emulated", "major": major, "minor": minor, "warpSize": 32}


@api("deviceGetAttribute")
def attribute(number, device):
    known = {
        runtime.cudaDevAttrMaxThreadsPerBlock: 1024,
        runtime.cudaDevAttrWarpSize: 32,
        runtime.cudaDevAttrMultiProcessorCount: machine.n_multiprocessors,
        runtime.cudaDevAttrMaxSharedMemoryPerBlock: STATIC_SHARED_BYTES,
        runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin: machine.model.shared_kb << 10,
        runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio: machine.model.float64_slowdown,
        75: machine.capability // 10,
        76: machine.capability % 10,
    }
    return known.get(number, 0)


# Memory


def allocate_array(size):
    """Takes the place of CuPy's memory pool."""
    from cupy import cuda

    stream = stream_of(cuda.get_current_stream().ptr)
    if memory.used[current.device] + size > machine.capacity:
        raise cuda.memory.OutOfMemoryError(size, memory.used[current.device])
    if not size:
        return cuda.MemoryPointer(cuda.Memory(0), 0)
    allocation, owner = memory.allocate(size, current.device), _Owner()
    weakref.finalize(owner, memory.release_later, allocation, stream).atexit = False
    return cuda.MemoryPointer(cuda.UnownedMemory(allocation.start, size, owner, current.device), 0)


class _Owner:
    """Lives as long as CuPy holds an allocation."""


api("hostAlloc")(lambda size, flags: memory.allocate(size, memory.PINNED).start)
api("freeHost")(lambda address: None)  # CuPy's pinned pool hardly ever lets go


@api("pointerGetMemoryType")
def memory_type(address):
    found = memory.find(address)
    return 0 if found is None else 1 if found.device == memory.PINNED else 2


@api("pointerGetAttributes")
def pointer_attributes(address):
    found = memory.find(address)
    device = found.device if found and found.device != memory.PINNED else current.device
    return runtime.PointerAttributes(device, address, 0, memory_type(address))


@api("memcpyAsync")
def copy_async(target, source, size, kind, handle):
    """Pageable memory is read at once, and a copy into it ends before this returns."""
    stream, to_type, from_type = stream_of(handle), memory_type(target), memory_type(source)
    staged = None if from_type else ctypes.string_at(source, size)

    def work():
        memory.check(source, size, stream)
        memory.check(target, size, stream)
        ctypes.memmove(target, source if staged is None else staged, size)

    if not to_type:  # a fault in earlier work must not leave this copy behind
        stream.mark().reach()
    kind = "download" if to_type < 2 else "upload" if from_type < 2 else "copy"
    stream.enqueue(work, Call(kind, n_bytes=size))
    if not to_type:
        stream.mark().reach()  # CuPy goes on to wait for the stream, and that is what is counted


@api("memcpy")
def copy(target, source, size, kind):
    copy_async(target, source, size, kind, 0)
    if min(memory_type(target), memory_type(source)) < 2:
        synchronize_stream(0)


@api("memcpyPeer", "memcpyPeerAsync")
def copy_between_cards(target, target_device, source, source_device, size, handle=0):
    copy_async(target, source, size, None, handle)


@api("memset", "memsetAsync")
def fill(target, value, size, handle=0):
    def work():
        memory.check(target, size, stream)
        ctypes.memset(target, value, size)

    stream = stream_of(handle)
    stream.enqueue(work, Call("fill", n_bytes=size))


# Streams and events


@api("streamCreate", "streamCreateWithFlags", "streamCreateWithPriority")
def create_stream(flags=0, priority=0):
    streams.create(handle := next(_handles), current.device, flags != NON_BLOCKING)
    return handle


@api("streamSynchronize")
def synchronize_stream(handle):
    streams.wait_for(stream_of(handle).marks(), stream_of(handle).device)


@api("deviceSynchronize")
def synchronize_device():
    streams.wait_for([s.mark() for s in streams.of_device(current.device)], current.device)


@api("streamQuery")
def query_stream(handle):
    return NOT_READY * any(task.keeps_card_busy for task in stream_of(handle).queue)


@api("eventRecord")
def record_event(event, handle):
    _objects[event] = stream_of(handle).marks()


@api("eventSynchronize")
def synchronize_event(event):
    if marks := _objects[event]:
        streams.wait_for(marks, marks[0].stream.device)


@api("streamWaitEvent")
def wait_for_event(handle, event):
    stream_of(handle).enqueue(lambda: None, after=_objects[event])


api("streamIsCapturing")(lambda handle: False)
api("eventCreate", "eventCreateWithFlags")(lambda *flags: _handle_of([]))
api("eventQuery")(lambda event: NOT_READY * (not all(m.is_reached for m in _objects[event])))
api("eventDestroy")(lambda event: _objects.pop(event) and None)


# Kernels


@dataclass
class Function:
    module: str
    name: str
    device: int
    max_dynamic_bytes: int = STATIC_SHARED_BYTES

    @cached_property
    def program(self):
        target = int(re.search(r"\.target sm_(\d+)", self.module)[1])
        if target != machine.capability:
            raise machine.fault(f"{self.name} was compiled for sm_{target}.")
        return Program(machine.edit_ptx(self.name, self.module), self.name)

    @cached_property
    def is_from_triton(self):
        return "NVIDIA NVVM Compiler" not in self.module


def function_of(handle):
    return _objects[handle]


# Triton keeps a kernel's PTX beside its machine code.
api("moduleLoad")(lambda path: _handle_of(Path(path).with_suffix(".ptx").read_text()))
api("moduleLoadData")(lambda image: _handle_of(image.rstrip(b"\0").decode()))


@api("moduleGetFunction")
def get_function(module, name):
    return _handle_of(Function(_objects[module], name, current.device))


@api("funcSetAttribute")
def set_attribute(handle, number, value):
    assert number == MAX_DYNAMIC_SHARED_BYTES
    if value > machine.model.shared_kb << 10:
        raise machine.fault(f"{function_of(handle).name} asks for too much shared memory.")
    function_of(handle).max_dynamic_bytes = value


@api("launchKernel")
def launch(handle, gx, gy, gz, bx, by, bz, dynamic_bytes, stream_handle, arguments, extra):
    function, stream, call = function_of(handle), stream_of(stream_handle), Call("launch")
    call = call._replace(name=function.name)
    if not machine.runs_kernels:
        return stream.enqueue(lambda: None, call)
    program, n_threads = function.program, bx * by * bz
    complaints = {
        "from a thread without a context": not current.has_context,
        "on another card than its own": not function.device == stream.device == current.device,
        "with an empty or too large grid": not (0 < gx < 2**31 and 0 < gy * gz < 2**16),
        f"with {n_threads} threads": n_threads > 1024
        or program.entry.n_threads not in (None, n_threads),
        "with too much shared memory": dynamic_bytes > function.max_dynamic_bytes,
    }
    for complaint in filter(complaints.get, complaints):
        raise machine.fault(f"{function.name} was launched {complaint}.")
    run = partial(program.run, (gx, gy, gz), (bx, by, bz), dynamic_bytes)
    stream.enqueue(partial(_run, function, run, program.pack(arguments), stream), call)


def _run(function, run, parameters, stream):
    """One of our kernels may touch only the arrays that it is given.

    CuPy's may read addresses from memory, and some of them race on purpose.
    """
    allocations = memory.usable_on(stream)
    if function.is_from_triton:
        addresses = filter(memory.is_in_arena, np.frombuffer(parameters, np.uint64).tolist())
        allocations = set(map(memory.find, addresses)).intersection(allocations)
    counts = run(parameters, allocations, checks_races=function.is_from_triton)
    machine.work.setdefault(function.name, Counter()).update(counts)
