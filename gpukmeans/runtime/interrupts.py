"""Holding back Ctrl-C where an exception would leave a library broken for the rest of the process.

An interrupted import leaves half-made modules behind, and a compiler loses an exception that is
raised in one of its callbacks from C.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Run the handler of SIGINT when the block ends, if the signal came within it.

    Long work can call the yielded function wherever it is safe to stop, which runs it sooner.
    """
    handler = signal.getsignal(signal.SIGINT)
    # Only a handler written in Python can raise, and it runs on the main thread alone.
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    pending: list[FrameType | None] = []
    is_over = False

    def hold(number: int, frame: FrameType | None) -> None:
        pending[:] = [frame]
        if is_over:  # an import has installed a handler that calls the one it found
            deliver()

    def deliver() -> None:
        if pending:
            handler(signal.SIGINT, pending.pop())

    signal.signal(signal.SIGINT, hold)
    try:
        yield deliver
    finally:
        if signal.getsignal(signal.SIGINT) is hold:
            signal.signal(signal.SIGINT, handler)
        is_over = True
        deliver()
