"""One line of progress in a terminal, which is gone when the results come. Pipes get nothing."""

import io
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from typing import TextIO


class _OneLine(io.TextIOBase):
    """Draws each text over the last. The library would leave a line for each of many runs."""

    def __init__(self, terminal: TextIO) -> None:
        self.terminal, self.width = terminal, 0

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if text.strip():
            self.draw(text.strip())
        return len(text)

    def draw(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        print(f"\r{text.ljust(self.width)}\r", end="", file=self.terminal, flush=True)
        self.width = len(text)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that names the current step."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    line = _OneLine(sys.stderr)
    try:
        with redirect_stderr(line):
            yield line.draw
    finally:
        line.draw("")
