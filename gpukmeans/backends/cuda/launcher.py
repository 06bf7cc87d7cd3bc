"""Triton compiles the kernels; CuPy loads and launches them.

Arrays and NumPy scalars are run-time arguments, of exactly their own width. Python's `int`,
`bool` and `float`, and metrics, are compiled in as constants.
"""

import struct
import threading
from array import array
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
import triton
from cupy.cuda import driver
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpukmeans.backends.cuda.device_info import DeviceInfo
from gpukmeans.backends.cuda.transfer.layout import ALIGNMENT, is_dense
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import Array
from gpukmeans.runtime.errors import KernelError
from gpukmeans.runtime.interrupts import deferred_interrupts

WARP = 32
STATIC_SHARED_BYTES = 48 << 10  # a kernel has to ask for more
N_SCRATCH_POINTERS = 2  # Triton adds them to every kernel, and none of ours uses them
_INT32 = np.dtype(np.int32), False, False
_TRITON_KINDS = {"f": "fp", "i": "i", "u": "u", "b": "u"}


class Aligned(NamedTuple):
    """An array that starts on a multiple of ALIGNMENT, so that a kernel can use wider loads."""

    array: Array


@dataclass(frozen=True)
class MetricConstant:
    """A metric as kernels see it. Triton would take the metric itself apart, as a tuple."""

    p: float
    is_angular: bool


@cache
def constant_for(metric: Metric) -> MetricConstant:
    return MetricConstant(metric.p, metric.is_angular)


class Compiled(NamedTuple):
    function: Any
    n_threads: int
    shared_bytes: int
    slots: dict[str, int]  # of the run-time arguments


_compiling = threading.Lock()
_loaded: dict[tuple[Any, ...], Compiled] = {}


class Launch:
    """A kernel with its packed arguments, which costs little to run again.

    It holds addresses only. An array must live until the launch is queued, and no longer, since
    CuPy reuses memory in the order of the stream.
    """

    def __init__(self, compiled: Compiled, n_programs: int, words: list[int]) -> None:
        self.slots, self.words = compiled.slots, array("Q", words + [0] * N_SCRATCH_POINTERS)
        start, count = self.words.buffer_info()
        self.pointers = array("Q", range(start, start + 8 * count, 8))
        sizes = n_programs, 1, 1, compiled.n_threads, 1, 1, compiled.shared_bytes
        self.head = compiled.function.ptr, *sizes
        self.address = self.pointers.buffer_info()[0]

    def run(self, stream: int | None = None, **arrays: Array) -> None:
        """Queue it, with the given arrays in the place of earlier ones of the same kind."""
        for name in arrays:
            self.words[self.slots[name]] = arrays[name].data.ptr
        stream = current_stream() if stream is None else stream
        # CuPy's own call packs every argument again, which takes longer than many kernels run.
        driver.launchKernel(*self.head, stream, self.address, 0)

    def set_float(self, name: str, value: float) -> None:
        struct.pack_into("d", self.words, 8 * self.slots[name], value)


def current_stream() -> int:
    stream: int = cupy.cuda.get_current_stream().ptr
    return stream


def matrix_arguments(values: Array, wide_loads: bool = True) -> tuple[Any, ...]:
    """Return pointer and strides. Those of a dense matrix are constants."""
    if is_dense(values):
        return Aligned(values) if wide_loads else values, values.shape[1], 1
    return values, *(np.int64(stride // values.itemsize) for stride in values.strides)


def launch(card: DeviceInfo, kernel: Any, n_programs: int, *arguments: Any, warps: int = 4) -> None:
    prepare(card, kernel, n_programs, *arguments, warps=warps).run()


def prepare(
    card: DeviceInfo, kernel: Any, n_programs: int, *arguments: Any, warps: int = 4, stages: int = 1
) -> Launch:
    """Bind a kernel to its arguments, compiling it for them if need be."""
    kinds: list[Any] = []  # a constant itself, or else (dtype, is a pointer, is aligned)
    words = []
    for argument in arguments:
        kind = type(argument)  # isinstance would take longer than a launch
        if kind is cupy.ndarray or kind is Aligned:
            given = argument.array if kind is Aligned else argument
            kinds.append((given.dtype, True, kind is Aligned))
            words.append(given.data.ptr)
        elif kind is int or kind is bool or kind is float:
            kinds.append(argument)
        elif kind is np.int32:
            kinds.append(_INT32)
            words.append(int(argument) & 0xFFFF_FFFF)
        elif isinstance(argument, Metric):
            kinds.append(constant_for(argument))
        else:
            kinds.append((argument.dtype, False, False))
            words.append(int.from_bytes(argument.tobytes(), "little"))
    key = (card, kernel.fn, warps, stages, *kinds)
    if not (compiled := _loaded.get(key)):
        with _compiling:
            compiled = _loaded[key] = _loaded.get(key) or _load(card, kernel, kinds, warps, stages)
    return Launch(compiled, n_programs, words)


def _load(card: DeviceInfo, kernel: Any, kinds: list[Any], warps: int, stages: int) -> Compiled:
    signature, constants, hints = {}, {}, {}
    for index, (name, kind) in enumerate(zip(kernel.arg_names, kinds, strict=True)):
        if type(kind) is not tuple:
            signature[name], constants[name] = "constexpr", kind
            continue
        dtype, is_pointer, is_aligned = kind
        signature[name] = "*" * is_pointer + _triton_name(dtype)
        if is_aligned:
            hints[(index,)] = [["tt.divisibility", ALIGNMENT]]

    try:
        with deferred_interrupts():
            compiled = triton.compile(
                ASTSource(kernel, signature, constants, hints),
                target=GPUTarget("cuda", card.capability, WARP),
                options={"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False},
            )
        function = _loaded_function(card, compiled)
    except Exception as error:  # a compiler, its cache and a driver can fail in any way
        raise KernelError(
            f"Triton {triton.__version__} could not build {kernel.__name__} "
            f"({type(error).__name__}: {str(error).strip()[-300:]})"
        ) from error
    names = [name for name in signature if name not in constants]
    slots = {name: slot for slot, name in enumerate(names)}
    return Compiled(function, WARP * warps, compiled.metadata.shared, slots)


def _loaded_function(card: DeviceInfo, compiled: Any) -> Any:
    needs = compiled.metadata
    if needs.shared > card.shared_bytes or needs.global_scratch_size or needs.profile_scratch_size:
        raise MemoryError(
            f"it needs {needs.shared} bytes of shared memory and {needs.global_scratch_size} of "
            f"scratch, and there are {card.shared_bytes} and none"
        )
    module = cupy.RawModule(path=compiled.metadata_group[f"{needs.name}.cubin"])
    function = module.get_function(needs.name)
    if needs.shared > STATIC_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = needs.shared
    return function.kernel


def _triton_name(dtype: np.dtype[Any]) -> str:
    return (
        "bf16" if dtype.name == "bfloat16" else f"{_TRITON_KINDS[dtype.kind]}{8 * dtype.itemsize}"
    )
