"""Device arrays. NumPy does the work, behind the restrictions that CuPy has."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.standin.memory import SHARED_KB, allocate, current, machine

FUNCTIONS = """abs argsort ascontiguousarray bincount ceil clip concatenate copysign flatnonzero
    frexp ldexp maximum minimum nonzero partition rint searchsorted sqrt stack trunc
    where""".split()  # noqa: SIM905
METHODS = ["any", "argmin", "cumsum", "max", "min", "ravel", "repeat", "reshape", "sum"]
WAITING = {"bincount", "flatnonzero", "nonzero"}  # the size of their result depends on the data
MOVING = {
    "concatenate",
    "ascontiguousarray",
    "ravel",
    "repeat",
    "reshape",
    "stack",
}  # these only move bits


class Device:
    def __init__(self, number=None):
        self.id = current.device if number is None else number
        assert 0 <= self.id < machine.n_cards

    def __enter__(self):
        self.outer, current.device = current.device, self.id
        return self

    def __exit__(self, *exception):
        current.device = self.outer

    def synchronize(self):
        machine.wait()
        while machine.other_stream:
            machine.other_stream.pop(0)()

    @property
    def attributes(self):
        return {
            "MultiProcessorCount": 1,
            "MaxSharedMemoryPerBlockOptin": SHARED_KB[machine.capability] << 10,
            "SingleToDoublePrecisionPerfRatio": machine.float64_slowdown,
        }


def _flush_subnormals(value):
    if isinstance(value, np.ndarray) and value.dtype == np.float32:
        return np.where(np.abs(value) < 2.0**-126, np.copysign(np.float32(0), value), value)
    return value


def _unwrap(value):
    if isinstance(value, ndarray):
        assert value.device.id == current.device, "an array of another card was used"
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(result, sources=()):
    if isinstance(result, tuple):
        return tuple(map(_wrap, result))
    if isinstance(result, np.ndarray) and any(
        isinstance(source, np.ndarray) and np.may_share_memory(result, source) for source in sources
    ):
        return ndarray(result)
    result = np.asarray(result)
    is_fortran = result.flags.f_contiguous and not result.flags.c_contiguous
    copy = allocate(result.shape, result.dtype, "F" if is_fortran else "C")
    copy[...] = result
    return ndarray(copy)


def on_device(function, name=""):
    def call(*args, **kwargs):
        machine.wait() if name in WAITING else machine.flush()
        machine.counts["array operations"] += 1
        flush = (lambda value: value) if name in MOVING else _flush_subnormals
        args = [flush(_unwrap(arg)) for arg in args]
        with np.errstate(all="ignore"):
            result = function(*args, **{key: _unwrap(value) for key, value in kwargs.items()})
        return _wrap(flush(result), args)

    return call


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, card=None):
        self.host = host
        self.device = Device(card)

    shape = property(lambda self: self.host.shape)
    dtype = property(lambda self: self.host.dtype)
    ndim = property(lambda self: self.host.ndim)
    size = property(lambda self: self.host.size)
    nbytes = property(lambda self: self.host.nbytes)
    itemsize = property(lambda self: self.host.itemsize)
    strides = property(lambda self: self.host.strides)
    flags = property(lambda self: self.host.flags)
    data = property(lambda self: SimpleNamespace(ptr=self.host.ctypes.data))
    T = property(lambda self: ndarray(self.host.T, self.device.id))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __len__(self):
        return len(self.host)

    def __getitem__(self, key):
        keys = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, ndarray | np.ndarray) for part in keys):
            return ndarray(self.host[(*keys, ...)], self.device.id)
        machine.flush()
        machine.counts["array operations"] += 1
        return _wrap(_unwrap(self)[_unwrap(key)])

    def __setitem__(self, key, value):
        machine.flush()
        machine.counts["array operations"] += 1
        _unwrap(self)[_unwrap(key)] = _unwrap(value)

    def transpose(self, *axes):
        return ndarray(self.host.transpose(*axes), self.device.id)

    def sort(self, axis=-1):
        self[...] = on_device(np.sort)(self, axis=axis)

    def view(self, dtype):
        return ndarray(self.host.view(dtype), self.device.id)

    def astype(self, dtype, order="K"):
        result = on_device(lambda host: host.astype(dtype))(self)
        return result.copy() if order == "C" else result

    def copy(self, order="C"):
        return on_device(lambda host: host.copy(order), "reshape")(self)

    def fill(self, value):
        self[...] = value

    def get(self):
        machine.wait()
        machine.counts["bytes read"] += self.nbytes
        return self.host.copy()

    def set(self, arr, stream=None):
        assert type(arr) is np.ndarray and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        assert self.flags.c_contiguous and arr.flags.c_contiguous
        machine.queued.append(lambda: np.copyto(self.host, arr))

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())


def _define_operator(name):
    function = getattr(operator, f"__{name}__")

    def in_place(self, other):
        result = on_device(function)(self, other)
        assert np.can_cast(result.dtype, self.dtype, "same_kind")
        self.host[...] = result.host
        return self

    setattr(ndarray, f"__{name}__", on_device(function))
    setattr(ndarray, f"__r{name}__", on_device(lambda a, b: function(b, a)))
    setattr(ndarray, f"__i{name}__", in_place)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "matmul",
    "and",
    "or",
    "lshift",
    "rshift",
):
    _define_operator(_name)
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert"):
    setattr(ndarray, f"__{_name}__", on_device(getattr(operator, _name)))
for _name in METHODS:
    setattr(ndarray, _name, on_device(getattr(np.ndarray, _name), _name))


def asarray(a):
    if isinstance(a, ndarray) and a.device.id == current.device:
        return a
    machine.flush()
    return _wrap(a.host if isinstance(a, ndarray) else np.asarray(a))


def maximum_at(a, indices, b):
    assert a.dtype.name in ("int32", "uint32", "uint64", "float32", "float64")
    machine.flush()
    np.maximum.at(*map(_unwrap, (a, indices, b)))


def empty(shape, dtype=float):
    return ndarray(allocate(shape, dtype))


def empty_like(prototype):
    return empty(prototype.shape, prototype.dtype)


CONSTRUCTORS = {
    "asarray": asarray,
    "empty": empty,
    "empty_like": empty_like,
    **{n: on_device(getattr(np, n)) for n in ("arange", "full", "ones", "zeros", "zeros_like")},
}
