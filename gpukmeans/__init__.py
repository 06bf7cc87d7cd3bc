"""Fast, exact k-means that gives the same bits on every CPU and GPU."""

import functools
import importlib
import sys
import typing

from gpukmeans.persistence.old_pickles import OldModuleFinder

sys.meta_path.append(OldModuleFinder())

if typing.TYPE_CHECKING:
    from gpukmeans.api import *  # noqa: F403
else:
    # Importing scikit-learn takes a second, which `gpukmeans --help` should not wait for.
    def __getattr__(name):
        if name == "plot":
            return _imported("gpukmeans.plot")
        api = _imported("gpukmeans.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'gpukmeans' has no attribute {name!r}")
        return getattr(api, name)

    @functools.cache
    def _imported(module):
        from gpukmeans.runtime.interrupts import deferred_interrupts

        with deferred_interrupts():
            return importlib.import_module(module)

    def __dir__():
        return sorted([*globals(), *__getattr__("__all__")])
