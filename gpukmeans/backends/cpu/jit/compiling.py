"""How kernels are compiled and kept on disk."""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from numba.extending import overload

from gpukmeans.backends.cpu.jit.cancellation import cancellable
from gpukmeans.runtime import version

Compiled = Callable[..., Any]

# Kernels allocate nothing and raise nothing, so they need neither reference counts nor checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_INLINE_OPTIONS = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
_VERSION = version.DIGEST_AT_IMPORT + f"{numba.__version__}{sys.version}".encode()
# If the source is missing or has changed since the import, cached code might not match it.
_MAY_CACHE = b"" != version.DIGEST_AT_IMPORT == version.digest_on_disk()


def kernel(function: Compiled) -> Compiled:
    """Compile a function that threads call from Python, without the GIL."""
    dispatcher: Any = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    dispatcher._cache = _cache_for(function)
    dispatcher._compile_for_args = partial(cancellable, dispatcher._compile_for_args)
    compiled: Compiled = dispatcher
    return compiled


def inline(function: Compiled) -> Compiled:
    """Compile a function that only kernels call."""
    compiled: Compiled = numba.njit(function, no_cfunc_wrapper=True, **_INLINE_OPTIONS)
    return compiled


def by_metric(default: Compiled, **versions: Compiled) -> Compiled:
    """Return an inline function whose first argument, a metric, picks a version by its class."""

    def stub(metric: Any, *arguments: Any) -> Any: ...

    @overload(stub, strict=False, jit_options=_INLINE_OPTIONS)
    def choose(metric: Any, *arguments: Any) -> Compiled:
        return versions.get(metric.instance_class.__name__, default)

    return stub


def callback(function: Compiled, argument_types: tuple[Any, ...]) -> Any:
    """Compile a function that kernels call by its `address`, without being specialized on it."""

    def build() -> Any:
        compiled: Any = CFunc(function, (argument_types, numba.void), locals={}, options=_OPTIONS)
        compiled._cache = _cache_for(function)
        compiled.compile()
        return compiled

    return cancellable(build)


def _cache_for(function: Compiled) -> Any:
    if not _MAY_CACHE:
        return caching.NullCache()
    try:
        cache = _Cache(function)
    except (RuntimeError, OSError):  # no directory is writable, or the source has been removed
        return caching.NullCache()
    cache._cache_file = _CacheFiles(Path(cache.cache_path), function.__name__)
    return cache


class _Cache(caching.FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which a cached kernel has no use for.
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # If the disk is full or read-only, the next process simply compiles again.
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _CacheFiles:
    """Stands in for Numba's index file, which could hand back the wrong code.

    That index misses changes to the modules that a kernel calls, and two processes that save at
    once can give two specializations the same file. Here each has its own, with a checksum.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self.directory = directory
        self.name = name

    def load(self, key: object) -> Any:
        with suppress(OSError):
            content = self._path(key).read_bytes()
            checksum, payload = content[:32], content[32:]
            if checksum == hashlib.sha256(_VERSION + payload).digest():
                return pickle.loads(payload)
        return None

    def save(self, key: object, data: object) -> None:
        payload = serialize.dumps(data)
        draft = self.directory / uuid.uuid4().hex
        try:
            draft.write_bytes(hashlib.sha256(_VERSION + payload).digest() + payload)
            os.replace(draft, self._path(key))
        except OSError:
            with suppress(OSError):
                draft.unlink()

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(f"{key!r}{sys.version}".encode()).hexdigest()[:20]
        return self.directory / f"{self.name}-{digest}.kernel"
