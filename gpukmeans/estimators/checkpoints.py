"""Keeping a search's journal on disk, and telling whether a file is that of this fit."""

import hashlib
import operator
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans.algorithms.journal import Journal
from gpukmeans.algorithms.lloyd import Position
from gpukmeans.backends.array.arithmetic import widen
from gpukmeans.backends.chunks import row_chunks
from gpukmeans.backends.dataset import Dataset
from gpukmeans.backends.protocol import HostArray
from gpukmeans.backends.shard import Shard
from gpukmeans.estimators.saved.archive import SIGNS_OF_DAMAGE, Archive, ArchiveFile, explained
from gpukmeans.estimators.saved.records import JOURNAL, read_records, write_records

FORMAT = "gpukmeans checkpoint 1"  # changes whenever a search would take other steps
ADVICE = "Delete it, or choose another path."
WRITING_SHARE = 0.05  # of the time, at most
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Checkpoint:
    """`settings` are the parameters that the result depends on, as JSON values."""

    def __init__(
        self, path: str | os.PathLike[str], data: Dataset, limit: float, settings: dict[str, Any]
    ) -> None:
        self.path, self.backend, self.limit = Path(path), data.backend, limit
        self.shape = data.n_clusters, data.n_features
        digest = data.crew.fold(_digest, operator.add) % 2**64
        self.identity: dict[str, Any] = {
            "format": FORMAT,
            "parameters": settings,
            "data or weights": [data.n_rows, data.n_features, data.dtype.name, digest],
        }
        self.next_write = 0.0

    @contextmanager
    def recording(self) -> Iterator[Journal]:
        journal = self._open()
        yield journal
        self._write(journal)

    def _open(self) -> Journal:
        """Return the journal to go on with. A new file is written at once, to fail early."""
        journal = Journal(self.backend, self.save)
        if not self.path.exists() or not self.path.stat().st_size:
            self._write(journal)
            return journal
        damaged = f"The checkpoint {self.path} is damaged, or is no checkpoint"
        reading = partial(explained, damaged, LookupError, *SIGNS_OF_DAMAGE, advice=ADVICE)
        with ArchiveFile(self.path) as file:
            with reading():
                archive = Archive(file)
                identity, stored = archive.description(JOURNAL)
                others = [name for name in self.identity if identity[name] != self.identity[name]]
            if others:
                cause = f"is of a fit with other {others[0]}"
                raise ValueError(f"The checkpoint {self.path} {cause}. {ADVICE}")
            with reading():
                records = read_records(archive, stored, self.shape, self.limit)
        if records and isinstance(records[-1], Position):
            journal.position = records.pop()
        journal.steps = records
        return journal

    def save(self, journal: Journal) -> None:
        if time.monotonic() >= self.next_write:
            start = time.monotonic()
            self._write(journal)
            self.next_write = start + (time.monotonic() - start) / WRITING_SHARE

    def _write(self, journal: Journal) -> None:
        records = [*journal.steps, *([journal.position] if journal.position else [])]
        write_records(self.path, self.identity, records, self.backend)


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
