"""Triton's interpreter spends most of its time rebuilding the same types. These remember them."""

from dataclasses import replace

import triton.language as tl
from triton.runtime import interpreter

_block_type_init, _tensor_init = tl.block_type.__init__, tl.tensor.__init__
_np_dtype = interpreter._get_np_dtype
_block_types, _tensors, _np_dtypes = {}, {}, {}


def _init_block_type(self, element_ty, shape):
    key = element_ty.name, *[getattr(length, "value", length) for length in shape]
    if key not in _block_types:
        _block_type_init(self, element_ty, shape)
        _block_types[key] = vars(self).copy()
    vars(self).update(_block_types[key])


def _init_tensor(self, handle, type):
    if type.name not in _tensors:
        _tensor_init(self, None, type)
        _tensors[type.name] = vars(self).copy()
    vars(self).update(_tensors[type.name], handle=handle)


def _get_np_dtype(kind):
    if kind.name not in _np_dtypes:
        _np_dtypes[kind.name] = _np_dtype(kind)
    return _np_dtypes[kind.name]


def take(scope):
    builder = interpreter.interpreter_builder
    scope.set_attr(tl.block_type, "__init__", _init_block_type)
    scope.set_attr(tl.tensor, "__init__", _init_tensor)
    scope.set_attr(interpreter, "_get_np_dtype", _get_np_dtype)
    # It computes the checks for overflow, but heeds them only in debug mode.
    scope.set_attr(builder, "options", replace(builder.options, sanitize_overflow=False))
