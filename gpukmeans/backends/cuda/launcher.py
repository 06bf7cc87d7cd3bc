"""Triton compiles the kernels; CuPy loads and launches them.

Arrays and NumPy scalars are run-time arguments, of exactly their own width. Python's `int`,
`bool` and `float` are compiled in as constants.
"""

import threading
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpukmeans.backends.cuda.card import Card
from gpukmeans.backends.errors import DeviceError
from gpukmeans.backends.protocol import Array

WARP = 32
ALIGNMENT = 16
STATIC_SHARED_BYTES = 48 << 10  # a kernel has to ask for more
_TRITON_KINDS = {"f": "fp", "i": "i", "u": "u", "b": "u"}
# Triton adds two pointers to scratch memory, which none of our kernels uses.
_NO_SCRATCH = (np.uint64(0), np.uint64(0))

_compiling = threading.Lock()
_loaded: dict[tuple[Any, ...], tuple[Any, int]] = {}


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments, which costs little to run again."""

    function: Any
    n_programs: int
    n_threads: int
    arguments: tuple[Any, ...]
    shared_bytes: int

    def run(self) -> None:
        self.function(
            (self.n_programs,), (self.n_threads,), self.arguments, shared_mem=self.shared_bytes
        )


def matrix_arguments(values: Array) -> tuple[Any, ...]:
    """Return pointer and strides. Those of a dense matrix are constants, for wider loads."""
    if values.flags.c_contiguous:
        return values, values.shape[1], 1
    return values, *(np.int64(stride // values.itemsize) for stride in values.strides)


def prepare(
    card: Card, kernel: Any, n_programs: int, *arguments: Any, warps: int = 4, stages: int = 1
) -> Launch:
    """Bind a kernel to its arguments, compiling it for them if need be."""
    kinds = tuple(map(_kind_of, arguments))
    key = (card, kernel.fn, kinds, warps, stages)
    if key not in _loaded:
        with _compiling:
            if key not in _loaded:
                _loaded[key] = _load(card, kernel, kinds, warps, stages)
    function, shared_bytes = _loaded[key]
    passed = [value for value, kind in zip(arguments, kinds, strict=True) if type(kind) is tuple]
    return Launch(function, n_programs, WARP * warps, (*passed, *_NO_SCRATCH), shared_bytes)


def _kind_of(argument: Any) -> Any:
    """Return a constant itself, or else (dtype, is a pointer, is aligned)."""
    if isinstance(argument, np.generic):
        return argument.dtype, False, False
    if isinstance(argument, int | float):
        return argument
    return argument.dtype, True, argument.data.ptr % ALIGNMENT == 0


def _load(card: Card, kernel: Any, kinds: tuple[Any, ...], warps: int, stages: int) -> Any:
    signature, constants, hints = {}, {}, {}
    for index, (name, kind) in enumerate(zip(kernel.arg_names, kinds, strict=True)):
        if type(kind) is not tuple:
            signature[name], constants[name] = "constexpr", kind
            continue
        dtype, is_pointer, is_aligned = kind
        signature[name] = "*" * is_pointer + _triton_name(dtype)
        if is_aligned:
            hints[(index,)] = [["tt.divisibility", ALIGNMENT]]

    compiled = triton.compile(
        ASTSource(kernel, signature, constants, hints),
        target=GPUTarget("cuda", card.capability, WARP),
        options={"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False},
    )
    needs = compiled.metadata
    if needs.shared > card.shared_bytes or needs.global_scratch_size or needs.profile_scratch_size:
        raise DeviceError(
            f"Triton {triton.__version__} compiled {needs.name} to need {needs.shared} bytes of "
            f"shared memory and {needs.global_scratch_size} of scratch; {card.name} offers "
            f"{card.shared_bytes} and none. Please report this; device='cpu' gives the same result."
        )
    module = cupy.RawModule(path=compiled.metadata_group[f"{needs.name}.cubin"])
    function = module.get_function(needs.name)
    if needs.shared > STATIC_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = needs.shared
    return function, needs.shared


def _triton_name(dtype: np.dtype[Any]) -> str:
    return (
        "bf16" if dtype.name == "bfloat16" else f"{_TRITON_KINDS[dtype.kind]}{8 * dtype.itemsize}"
    )
