"""Fast, exact k-means that gives the same bits on every CPU and GPU.

All estimators have scikit-learn's `get_params`, `set_params`, `set_output`, `get_feature_names_out`
and metadata routing. These parameters mean the same wherever they appear.

Parameters
----------
X : rows by columns
    It is never changed; see docs/kmeans.md#input. `y` is ignored, except by `VDMEncoder`.
n_clusters : int, at most the number of rows
sample_weight : a weight from 0 up for each row, or None for equal weights
metric, p
    "euclidean", "manhattan", "cosine", or "minkowski" with p from 1 up; see docs/distances.md.
random_state : int, RandomState or None
    An integer gives the same bits on every device.
device : "auto", "cpu", "cuda" or "cuda:N"
    See docs/gpu.md#choosing-a-device.
n_threads : int or None
    At most the cores that the process may use. None means all, or `OMP_NUM_THREADS` if lower.
"""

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
