"""One line of progress in a terminal, erased before the results. Pipes get nothing."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr

from rich.console import Console
from rich.live import Live
from rich.text import Text


class _StatusStream(io.TextIOBase):
    """Stands in for standard error, so that the library's progress replaces the status line."""

    def __init__(self, live: Live) -> None:
        self.live = live

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if line := " ".join(text.split()):
            self.live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)
        return len(text)


@contextmanager
def status_line() -> Iterator[Callable[[str], object]]:
    """Yield a function that names the current step."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    console = Console(file=sys.stderr)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with live, redirect_stderr(_StatusStream(live)) as stream:
        yield stream.write
