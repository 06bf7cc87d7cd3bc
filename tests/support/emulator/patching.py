"""Put the emulator's functions into CuPy.

Its Cython modules call each other through tables of C pointers, which they copy on import. So the
tables of the runtime and the driver are rewritten before the rest of CuPy is imported.
"""

import ctypes
import sys
from ctypes import c_char_p, c_void_p, py_object, pythonapi
from functools import wraps
from unittest import mock

from cupy_backends.cuda import libs
from cupy_backends.cuda.api import driver as cupy_driver
from cupy_backends.cuda.api import runtime as cupy_runtime

from tests.support.emulator import driver, libraries, memory
from tests.support.emulator.library import native
from tests.support.emulator.state import machine

_signature_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", pythonapi))
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_void_p)(
    ("PyCapsule_SetPointer", pythonapi)
)
_trampoline_to = ctypes.PYFUNCTYPE(c_void_p, py_object, ctypes.c_bool)(("trampoline_to", native()))


def patch_cupy():
    for name, function in driver.FUNCTIONS.items():
        module = cupy_runtime if name in cupy_runtime.__pyx_capi__ else cupy_driver
        _replace(module, name, _one_at_a_time(function))
    # CuPy asks for it several times in each call, so Python would be slow here.
    _set_pointer(cupy_runtime.__pyx_capi__["getDevice"], ctypes.cast(native().get_device, c_void_p))
    libs.cublas = sys.modules["cupy_backends.cuda.libs.cublas"] = libraries.CUBLAS
    # CuPy's sparse matrices make a descriptor with it, and the product computes nothing with it.
    libs.cusparse = sys.modules["cupy_backends.cuda.libs.cusparse"] = mock.Mock()

    import cupy
    from cupy.cuda import thrust

    vars(thrust).update(libraries.THRUST)
    cupy.cuda.set_allocator(_one_at_a_time(driver.allocate_array))


def _one_at_a_time(function):
    @wraps(function)
    def locked(*arguments):
        with machine.lock:
            memory.settle_releases()
            return function(*arguments)

    return locked


def _replace(module, name, function):
    setattr(module, name, function)
    capsule = module.__pyx_capi__[name]
    result, _, parameters = _signature_of(capsule).decode().rstrip(")").partition("(")
    # Cython's own parameters come last.
    types = [t.strip() for t in parameters.partition("int __pyx_skip_dispatch")[0].split(",")]
    converters = [_converter(c_type) for c_type in types if c_type not in ("", "void")]

    def from_words(*words, is_finalizing=sys.is_finalizing):
        if is_finalizing():  # our modules may be gone
            return 0
        return function(*(convert(word) for convert, word in zip(converters, words, strict=False)))

    pythonapi.Py_IncRef(py_object(from_words))  # finalizers call it until the very end
    _set_pointer(capsule, _trampoline_to(from_words, result.endswith("*")))


def _converter(c_type):
    if c_type == "PyObject *":
        return lambda word: ctypes.cast(word, py_object).value
    integer = {"int": ctypes.c_int, "unsigned int": ctypes.c_uint}.get(c_type, ctypes.c_ssize_t)
    return lambda word: integer(word).value
