"""The rows that were read from a file, and finding its columns by name or position."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.numerics.types import HostArray


class NoRowsError(ValueError):
    """A file has no rows, which is no error if it is one part of several."""


@dataclass(frozen=True)
class PartRows:
    """The numbers of rows that come from several files, such as "12 of b.csv"."""

    parts: list[tuple[Path, HostArray | range]]

    @classmethod
    def of(cls, tables: "dict[Path, Source]") -> "PartRows":
        return cls(
            [
                (path, numbers if isinstance(numbers, np.ndarray) else range(len(table.rows)))
                for path, table in tables.items()
                for numbers in [table.row_numbers]
            ]
        )

    def __getitem__(self, row: Any) -> str:
        for path, numbers in self.parts:
            if row < len(numbers):
                return f"{numbers[row]} of {path}"
            row -= len(numbers)
        raise IndexError(row)


@dataclass(frozen=True)
class Source:
    """A file's rows: a table with its cells as they were written, or a matrix left on disk."""

    rows: Any  # an Arrow table, or a NumPy array
    form: str  # such as "Parquet"
    has_header: bool
    delimiter: str | None = None
    row_numbers: HostArray | PartRows | None = None  # as an editor or a spreadsheet shows them
    skipped: list[str] = field(default_factory=list)  # such as "2 empty rows"
    notes: list[str] = field(default_factory=list)
    originals: pa.Table | None = None  # the same rows with the file's own types, if it has any
    header_cells: list[Any] | None = None  # as written, whereas `names` are unique text
    number_formats: dict[int, str] = field(default_factory=dict)  # of a sheet, by position

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.rows, np.ndarray)

    @cached_property
    def names(self) -> list[str]:
        if isinstance(self.rows, np.ndarray):
            return positions(self.rows.shape[1])
        return list(self.rows.column_names)

    def table(self, names: Sequence[str]) -> pa.Table:
        if isinstance(self.rows, np.ndarray):
            return pa.table({name: self.rows[:, int(name)].astype(np.float64) for name in names})
        return self.rows.select(names)

    def find_all(self, lists: Iterable[str], option: str) -> list[str]:
        """Return the columns meant by lists of names, positions and ranges, in file order."""
        names, found = self.names, set[str]()
        for text in lists:
            for entry in [text] if text in names else text.split(","):
                vector = [name for name in names if name.startswith(f"{entry.strip()}[")]
                if entry not in names and f"{entry.strip()}[0]" in vector:
                    found.update(vector)
                    continue
                span = re.fullmatch(r"(\d+)\.\.(\d+)", entry.strip())
                ends = span.groups() if span and entry not in names else [entry]
                indices = [names.index(find(end, names, option)) for end in ends]
                found.update(names[min(indices) : max(indices) + 1])
        return [name for name in names if name in found]


def positions(count: int) -> list[str]:
    """Return the names of columns that have none."""
    return list(map(str, range(count)))


def unique_names(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for index, name in enumerate(header):
        name = name or f"Unnamed: {index}"
        while name in names:
            name += f".{index}"
        names[name] = None
    return list(names)


def find(entry: str, names: Sequence[str], named_by: str, noun: str = "column") -> str:
    """Match a name, then a name in another letter case, then a position from 0."""
    if entry in names:
        return entry
    wanted = unicodedata.normalize("NFC", entry).strip().casefold()
    alike = [name for name in names if name.casefold() == wanted]
    if len(alike) == 1:
        return alike[0]
    if re.fullmatch(r"\d{1,9}", wanted) and int(wanted) < len(names):
        return names[int(wanted)]
    close = [] if wanted.isdecimal() else get_close_matches(entry, names, n=1)
    listed = ", ".join(names[:12]) + f", ... {names[-1]}" * (len(names) > 12)
    hint = f"Did you mean {close[0]!r}?" if close else f"Its {len(names)} {noun}s are {listed}."
    raise ValueError(f"{named_by} names the {noun} {entry!r}, which the file lacks. {hint}")
