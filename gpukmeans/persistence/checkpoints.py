"""Keeping a search's progress on disk, and telling whether a file is that of this fit."""

import copy
import hashlib
import operator
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from gpukmeans.algorithms.checkpoint_state import CheckpointState, Progress
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.shard import Shard
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import HostArray
from gpukmeans.persistence.archive import SIGNS_OF_DAMAGE, Archive, ArchiveFile, explained
from gpukmeans.persistence.records import FORMATS, JOURNAL, write_progress

ADVICE = "Delete it, or choose another path."
WRITING_SHARE = 0.05  # of the time, at most
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Checkpoint:
    """`settings` are the parameters that the result depends on, as JSON values."""

    def __init__(
        self, path: Path, data: Dataset, n_clusters: int, limit: float, settings: dict[str, Any]
    ) -> None:
        self.path, self.backend, self.limit = path, data.backend, limit
        self.shape = n_clusters, data.n_features
        digest = data.executor.reduce(_digest, operator.add) % 2**64
        self.identity: dict[str, Any] = {
            "format": FORMATS[-1],
            "parameters": settings,
            "data or weights": [data.n_rows, data.n_features, data.dtype.name, digest],
        }
        self.next_write = 0.0

    @contextmanager
    def recording(self, random_state: np.random.RandomState) -> Iterator[CheckpointState]:
        state = CheckpointState(self.save, self._open(random_state))
        start = random_state.get_state()
        try:
            yield state
            self._write(state.progress)
        except BaseException as error:
            random_state.set_state(start)  # or the same call would no longer be the same fit
            if not isinstance(error, Exception):  # Ctrl-C, or an exit from a signal's handler
                with suppress(OSError):
                    self._write(state.progress)
            raise

    def save(self, progress: Progress) -> None:
        if time.monotonic() >= self.next_write:
            start = time.monotonic()
            self._write(progress)
            self.next_write = start + (time.monotonic() - start) / WRITING_SHARE

    def _open(self, random_state: np.random.RandomState) -> Progress:
        """Return the progress to go on from. A new file is written at once, to fail early."""
        if not self.path.exists() or not self.path.stat().st_size:
            self._write(Progress())
            return Progress()
        # Imported late, so that only a fit that resumes needs msgspec.
        from gpukmeans.persistence.checkpoint_schema import read_progress

        damaged = f"The checkpoint {self.path} is damaged, or is no checkpoint"
        reading = partial(explained, damaged, LookupError, *SIGNS_OF_DAMAGE, advice=ADVICE)
        with ArchiveFile(self.path) as file:
            with reading():
                archive = Archive(file)
                identity, stored = archive.description(JOURNAL)
                is_known = identity["format"] in FORMATS
            if not is_known:
                self._refuse("has a format that this release of gpukmeans does not know")
            with reading():
                found = {name: identity[name] for name in self.identity}
                seed = found["parameters"]["random_state"]
            wanted = self.identity["parameters"]
            if found["parameters"] != wanted | {"random_state": seed}:
                self._refuse("is of a fit with other parameters")
            if found["data or weights"] != self.identity["data or weights"]:
                self._refuse("is of a fit with other data or weights")
            with reading():
                progress = read_progress(archive, found["format"], stored, self.shape, self.limit)

        # A search that has ended leaves the user's generator where the checkpoint has it.
        left = _in_state(random_state, progress.random_state)
        is_continued = left and digest_of_generator(left) == wanted["random_state"]
        if seed != wanted["random_state"] and not is_continued:
            self._refuse("is of a fit with other parameters")
        if progress.random_state is not None and left is None:
            self._refuse("is damaged, or is of a fit with another kind of generator")
        self.identity["parameters"] = found["parameters"]
        return progress

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(f"The checkpoint {self.path} {cause}. {ADVICE}")

    def _write(self, progress: Progress) -> None:
        write_progress(self.path, self.identity, progress, self.backend)


def digest_of_generator(generator: np.random.RandomState) -> str:
    return digest_of(copy.deepcopy(generator).random_sample(4))


def _in_state(generator: np.random.RandomState, state: Any) -> np.random.RandomState | None:
    """Return a copy of the generator, or None if this is no state of its kind."""
    with suppress(TypeError, ValueError):
        (twin := copy.deepcopy(generator)).set_state(state)
        return twin
    return None


def digest_of(array: HostArray) -> str:
    return hashlib.sha256(np.asarray(array, "<f8").tobytes()).hexdigest()


def _digest(shard: Shard) -> int:
    """Hash each row with its number and weight. The sum is the same however rows are split."""
    backend, values, total = shard.backend, shard.rows.values, 0
    salts = _mixed(np.arange(1, values.shape[1] + 1, dtype=np.uint64))
    for chunk in row_chunks(shard.n_rows, values.shape[1], 1 << 15):
        bits = widen(np, backend.to_host(values[chunk])).view(np.uint64)
        rows = _mixed(bits + salts).sum(axis=1, dtype=np.uint64)
        weights = np.ones(1) if shard.weights is None else backend.to_host(shard.weights[chunk])
        numbers = np.arange(chunk.start, chunk.stop, dtype=np.uint64) + np.uint64(shard.first)
        total += int(_mixed(_mixed(rows + numbers) + weights.view(np.uint64)).sum(dtype=np.uint64))
    return total


def _mixed(bits: HostArray) -> HostArray:
    for shift in 32, 29:
        bits = (bits ^ (bits >> np.uint64(shift))) * _ODD
    return bits
