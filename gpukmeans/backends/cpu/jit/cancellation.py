"""Answering Ctrl-C during a compilation.

Numba and LLVM do not survive an exception at just any moment. Between two compiler passes they do,
so the signal is held back until the next one begins.
"""

import threading
from collections.abc import Callable
from typing import Any

from numba.core import event

from gpukmeans.runtime import threads
from gpukmeans.runtime.interrupts import deferred_interrupts

# Threads wait at this lock, which Ctrl-C can interrupt, and not at Numba's own.
_lock = threading.RLock()


class _Cancelled(BaseException):
    """Carries an error past Numba, which would take it for a failure of the function."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class _BetweenPasses(event.Listener, threading.local):
    deliver: Callable[[], None] | None = None  # set while this thread compiles a kernel

    def on_start(self, started: Any) -> None:
        # Other functions may be compiled as part of an import, which must not be cut short.
        if self.deliver and started.data["module"].startswith("gpukmeans."):
            try:
                self.deliver()
                threads.stop_if_abandoned()
            except BaseException as error:
                raise _Cancelled(error) from None

    def on_end(self, ended: Any) -> None: ...


_listener = _BetweenPasses()
event.register("numba:run_pass", _listener)


def cancellable(compile: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that compiles, or loads from the cache."""
    with _lock, deferred_interrupts() as deliver:
        outer, _listener.deliver = _listener.deliver, deliver
        try:
            return compile(*arguments)
        except _Cancelled as cancelled:
            raise cancelled.error from None
        finally:
            _listener.deliver = outer
