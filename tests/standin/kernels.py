"""Launching: checked against the kernel as really compiled, then run by Triton's interpreter.

Triton's interpreter lets much pass that a card would not. Here every access must stay inside an
allocation that the launch was given, masked loads without `other` give poison, and programs run
in a shuffled order.
"""

import random
import re
import threading
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from tests.standin import shortcuts
from tests.standin.arrays import ndarray
from tests.standin.memory import POISON, SHARED_KB, current, extent_of, machine

compiled_kernels = {}  # by the path of their cubin
_real_compile = triton.compile
_triton_lock = threading.RLock()  # interpreting patches the language, which compiling needs whole


def recording_compile(source, **options):
    with _triton_lock:
        compiled = _real_compile(source, **options)
    compiled_kernels[compiled.metadata_group[f"{compiled.metadata.name}.cubin"]] = compiled
    return compiled


class RawModule:
    def __init__(self, *, path):
        self.compiled = compiled_kernels[path]

    def get_function(self, name):
        assert f".entry {name}(" in self.compiled.asm["ptx"]
        return RawKernel(self.compiled)


class RawKernel:
    max_dynamic_shared_size_bytes = 48 << 10

    def __init__(self, compiled):
        self.compiled, self.card = compiled, current.device
        entry = re.search(r"\.entry \w+\((.*?)\)", compiled.asm["ptx"], re.DOTALL)[1]
        self.widths = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", entry)]

    def __call__(self, grid, block, args, *, shared_mem):
        needs, source = self.compiled.metadata, self.compiled.src
        assert self.card == current.device and needs.target.arch == machine.capability
        assert len(grid) == 1 and type(grid[0]) is int and 0 < grid[0] < 2**31
        assert block == (32 * needs.num_warps,)
        assert needs.shared <= shared_mem <= self.max_dynamic_shared_size_bytes
        assert shared_mem <= SHARED_KB[machine.capability] << 10
        assert all(isinstance(arg, ndarray | np.generic) for arg in args)
        assert [8 if isinstance(arg, ndarray) else arg.itemsize for arg in args] == self.widths
        assert args[-2:] == (0, 0)

        given, values = iter(args), {}
        for index, (name, kind) in enumerate(source.signature.items()):
            if kind == "constexpr":
                values[name] = source.constants[(index,)]
                continue
            arg = next(given)
            assert kind.startswith("*") == isinstance(arg, ndarray)
            assert (index,) not in source.attrs or arg.data.ptr % 16 == 0
            data = np.array([arg.data.ptr], np.uint64) if kind[0] == "*" else np.array([arg])
            tl_type = tl.str_to_ty(kind, None)
            values[name] = tl.tensor(interpreter.TensorHandle(data, tl_type), tl_type)

        machine.flush()
        machine.launches.append(self.compiled)
        extents = sorted({extent_of(arg.data.ptr) for arg in args if isinstance(arg, ndarray)})
        if machine.interpret:
            _interpret(source.fn, grid[0], values, np.array(extents, np.uint64))


@cache
def _interpretable(function):
    return interpreter.InterpretedFunction(function).rewrite()


def _interpret(kernel, n_programs, values, extents):
    builder = interpreter.interpreter_builder
    order = random.Random(n_programs).sample(range(n_programs), n_programs)
    with _triton_lock, _interpreting(), _checked_accesses(extents), np.errstate(all="ignore"):
        builder.set_grid_dim(n_programs, 1, 1)
        for program in order:
            builder.set_grid_idx(program, 0, 0)
            _interpretable(kernel.fn)(**values)


core = tl.core  # the interpreter patches the language modules that it finds among our globals


@contextmanager
def _interpreting():
    scope = interpreter._patch_lang(_interpreting.__wrapped__)
    scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
    scope.set_attr(JITFunction, "__call__", lambda f, *a, **k: _interpretable(f.fn)(*a, **k))
    shortcuts.take(scope)
    try:
        yield
    finally:
        scope.restore()


@contextmanager
def _checked_accesses(extents):
    builder = interpreter.interpreter_builder
    load, store, atomic = (
        builder.create_masked_load,
        builder.create_masked_store,
        builder.create_atomic_rmw,
    )

    def check(pointers, mask):
        mask.data = np.broadcast_to(mask.data, pointers.data.shape).astype(bool)
        addresses = pointers.data[mask.data]
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        start, end = extents[np.searchsorted(extents[:, 0], addresses, side="right") - 1].T
        assert ((start <= addresses) & (addresses + size <= end)).all(), "access out of bounds"
        assert not (addresses % size).any(), "misaligned access"

    def checked_load(pointers, mask, other, *rest):
        check(pointers, mask)
        result = load(pointers, mask, other, *rest)
        if other is None:
            poison = np.full(result.data.itemsize, POISON, np.uint8).view(result.data.dtype)
            result.data[~mask.data] = poison
        return result

    def checked_store(pointers, value, mask, *rest):
        check(pointers, mask)
        return store(pointers, value, mask, *rest)

    def checked_atomic(operation, pointers, value, mask, *rest):
        check(pointers, mask)
        return atomic(operation, pointers, value, mask, *rest)

    with mock.patch.multiple(
        builder,
        create_masked_load=checked_load,
        create_masked_store=checked_store,
        create_atomic_rmw=checked_atomic,
    ):
        yield
