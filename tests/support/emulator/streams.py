"""Streams on which nothing runs until the host waits for it, or for something that needs it.

So whatever relies on work having run without waiting for it finds stale or poisoned bytes.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.emulator.state import Call, machine


@dataclass(eq=False)
class Stream:
    handle: int
    device: int
    is_blocking: bool  # ordered with the default stream
    queue: deque = field(default_factory=deque)
    n_queued: int = 0
    n_run: int = 0

    def enqueue(self, work, call=None, after=()):
        """`work` will run after this stream's earlier work, and after the given marks."""
        if call:
            machine.calls.append(call._replace(stream=self.handle))
        self.queue.append(Task(work, call is not None, [*after, *self._implicit_marks()]))
        self.n_queued += 1

    def mark(self):
        return Mark(self, self.n_queued)

    def marks(self):
        """Return all that a wait for this stream waits for."""
        return [self.mark(), *self._implicit_marks()]

    def run_to(self, position):
        while self.n_run < position:
            for mark in self.queue[0].after:
                mark.reach()
            task = self.queue.popleft()
            self.n_run += 1
            task.work()

    def _implicit_marks(self):
        return [
            other.mark()
            for other in of_device(self.device)
            if other.queue and (self.handle == 0) != (other.handle == 0)
            if self.is_blocking and other.is_blocking
        ]


class Task(NamedTuple):
    work: object
    keeps_card_busy: bool
    after: list


class Mark(NamedTuple):
    """A place in a stream. An event is the place at which it was last recorded."""

    stream: Stream
    position: int

    @property
    def is_reached(self):
        return self.stream.n_run >= self.position

    def reach(self):
        self.stream.run_to(self.position)


_streams = {}  # by handle, but the default stream of each card by (0, card)


def create(handle, device, is_blocking):
    _streams[handle] = Stream(handle, device, is_blocking)


def find(handle, device):
    if handle > 1:  # 1 is another name for the default stream
        return _streams[handle]
    return _streams.setdefault((0, device), Stream(0, device, True))


def of_device(device):
    return [stream for stream in _streams.values() if stream.device == device]


def wait_for(marks, device):
    """Block the host."""
    for mark in marks:
        mark.reach()
    is_busy = any(task.keeps_card_busy for stream in of_device(device) for task in stream.queue)
    machine.calls.append(Call("overlapped wait" if is_busy else "wait"))


def drain():
    """Run everything, without counting a wait."""
    with machine.lock:
        for stream in list(_streams.values()):
            stream.mark().reach()
