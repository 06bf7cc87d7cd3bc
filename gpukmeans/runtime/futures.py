"""Threads that take work if they get to it first.

The standard executor takes longer to hand work over than a small pass takes, and starts another
thread whenever one is slow to wake.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

Result = TypeVar("Result")


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.Lock()
        self.n_free = 0  # threads, less the futures that are open or running

    def claim(self, run: Callable[[], None]) -> None:
        with self.lock, suppress(RuntimeError):  # the process is ending, or may start no more
            self.n_free -= 1
            if self.n_free < 0:
                threading.Thread(target=self._serve, name="gpukmeans", daemon=True).start()
                self.n_free += 1
            self.queue.put(run)

    def release(self) -> None:
        with self.lock:
            self.n_free += 1

    def _serve(self) -> None:
        while True:
            self.queue.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


class Future(Generic[Result]):
    """No thread may ever take the work, so whoever needs it done must be ready to do it."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._open = [work]  # popping is atomic, so the work goes to one side only
        self._outcome: list[Result] = []
        self._errors: list[BaseException] = []
        self._running = threading.Lock()
        _pool.claim(self._run)

    def settle(self) -> None:
        """Withdraw the work, or wait for it if it has begun."""
        if self._take():
            _pool.release()
        with self._running:
            pass

    def results(self) -> list[Result]:
        """Settle, and return the work's result if it was done."""
        self.settle()
        if self._errors:
            raise self._errors.pop()
        return self._outcome

    def _take(self) -> Callable[[], Result] | None:
        try:
            return self._open.pop()
        except IndexError:
            return None

    def _run(self) -> None:
        with self._running:
            if work := self._take():
                try:
                    self._outcome.append(work())
                except BaseException as error:
                    self._errors.append(error)
                del work
                _pool.release()
