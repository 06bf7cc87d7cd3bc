"""A search's journal on disk: a ZIP file of JSON and raw centers, written atomically."""

import hashlib
import json
import operator
import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans.algorithms.journal import Journal, Seeded
from gpukmeans.algorithms.lloyd import Clustering, Position
from gpukmeans.backends.array.arithmetic import widen
from gpukmeans.backends.chunks import row_chunks
from gpukmeans.backends.dataset import Dataset
from gpukmeans.backends.protocol import HostArray
from gpukmeans.backends.shard import Shard
from gpukmeans.data.atomic import replacing

FORMAT = "gpukmeans checkpoint 1"  # changes whenever a search would take other steps
KINDS = {kind.__name__: kind for kind in (Seeded, Clustering, Position)}
WRITING_SHARE = 0.05  # of the time, at most
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Checkpoint:
    """`settings` are the parameters that the result depends on, as JSON values."""

    def __init__(
        self, path: str | os.PathLike[str], data: Dataset, settings: dict[str, Any]
    ) -> None:
        self.path, self.backend = Path(path), data.backend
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
        try:
            identity, records = self._read()
        except (
            zipfile.BadZipFile,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
            ArithmeticError,
            NotImplementedError,
            RuntimeError,
        ) as error:
            raise ValueError(self._refusal(f"is damaged, or is no checkpoint ({error})")) from None
        for name, value in self.identity.items():
            if identity.get(name) != value:
                raise ValueError(self._refusal(f"is of a fit with other {name}"))
        if records and isinstance(records[-1], Position):
            journal.position = records.pop()
        journal.steps = records
        return journal

    def save(self, journal: Journal) -> None:
        if time.monotonic() >= self.next_write:
            start = time.monotonic()
            self._write(journal)
            self.next_write = start + (time.monotonic() - start) / WRITING_SHARE

    def _refusal(self, cause: str) -> str:
        return f"The checkpoint {self.path} {cause}. Delete it, or choose another path."

    def _write(self, journal: Journal) -> None:
        arrays: list[HostArray] = []

        def plain(value: Any) -> Any:
            if isinstance(value, Fraction):
                return {"fraction": [hex(value.numerator), hex(value.denominator)]}
            if hasattr(value, "shape") and value.shape == self.shape and value.dtype == np.float64:
                arrays.append(self.backend.to_host(value))
                return {"centers": len(arrays) - 1}
            if hasattr(value, "tolist"):
                return value.tolist()
            return {"kind": type(value).__name__} | {
                f.name: getattr(value, f.name) for f in fields(value)
            }

        records = [*journal.steps, *([journal.position] if journal.position else [])]
        header = json.dumps([self.identity, records], default=plain)
        with replacing(self.path) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.writestr("journal.json", header)
            for index, array in enumerate(arrays):
                archive.writestr(f"{index}.float64", array.astype("<f8").tobytes())

    def _read(self) -> tuple[dict[str, Any], list[Any]]:
        with zipfile.ZipFile(self.path) as archive:
            # Nothing is compressed, so nothing can be larger than the file.
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")
            header = archive.read("journal.json")
            identity = dict(json.loads(header)[0])
            if identity != self.identity:
                return identity, []

            def revive(found: dict[str, Any]) -> Any:
                if "kind" in found:
                    return KINDS[found.pop("kind")](**found)
                if "fraction" in found:
                    return Fraction(*(int(part, 16) for part in found["fraction"]))
                if "centers" in found:
                    values = np.frombuffer(archive.read(f"{found['centers']}.float64"), "<f8")
                    return values.astype(np.float64).reshape(self.shape)
                return found

            return identity, json.loads(header, object_hook=revive)[1]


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
