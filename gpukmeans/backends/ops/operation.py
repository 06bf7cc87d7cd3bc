"""An operation is a function of a backend, which a backend may replace with a faster one."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from gpukmeans.backends.protocol import Backend

P = ParamSpec("P")
Result = TypeVar("Result")


class Operation(Generic[P, Result]):
    """Decorates the version that works on every backend."""

    def __init__(self, generic: Callable[Concatenate[Backend, P], Result]) -> None:
        self.generic, self.name = generic, generic.__name__
        OPERATIONS[self.name] = self

    def __call__(self, backend: Backend, *args: P.args, **kwargs: P.kwargs) -> Result:
        result: Result = backend.capabilities.get(self.name, self.generic)(backend, *args, **kwargs)
        return result


OPERATIONS: dict[str, Operation[Any, Any]] = {}


def declare(*methods: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """Return the capabilities of a backend. Each method gives the bits of its namesake in `ops`."""
    return {OPERATIONS[method.__name__].name: method for method in methods}
