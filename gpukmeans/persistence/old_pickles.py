"""Opening pickles of format 1, which name private classes in modules that no longer exist.

`pickle` imports those modules by name, so this finder supplies them. A private class becomes a
stand-in that unpacks like the tuple that `pickles.py` writes for it now.
"""

from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

import gpukmeans


class _Metric(NamedTuple):
    p: float  # 0 stood for cosine

    def __iter__(self) -> Iterator[Any]:
        return iter(("minkowski", self.p) if self.p else ("cosine", 2))


class _Record:
    def __iter__(self) -> Iterator[Any]:
        return iter((type(self).__name__, *vars(self).values()))


_MODULES = {
    "gpukmeans.backends.errors": ["DeviceError"],
    "gpukmeans.backends.metrics": ["Cosine", "Euclidean", "Manhattan", "Minkowski"],
    "gpukmeans.data": [],
    "gpukmeans.data.columns": ["NominalColumn", "NumericColumn", "OrderedColumn"],
    "gpukmeans.data.encoding": ["Scale"],
    "gpukmeans.data.profiles": ["Profiles"],
    "gpukmeans.estimators.batched": ["BatchedResult"],
    "gpukmeans.estimators.choosing": ["KSelection"],
}


class OldModuleFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _MODULES else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty one."""

    def exec_module(self, module: ModuleType) -> None:
        for name in _MODULES[module.__name__]:
            stand_in = (
                _Metric if module.__name__.endswith("metrics") else type(name, (_Record,), {})
            )
            setattr(module, name, getattr(gpukmeans, name, stand_in))
