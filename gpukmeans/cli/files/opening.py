"""Opening a file or standard input, unpacking it, and telling its format."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import IO, Any

from gpukmeans.cli.files import limits

STDIN = Path("-")
READ_BYTES = 1 << 20
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET, ARROW = (".parquet", ".pq"), (".arrow", ".arrows", ".feather", ".ipc")
JSON = (".json", ".jsonl", ".ndjson")
KNOWN = (*DECOMPRESSORS, *WORKBOOKS, *PARQUET, *ARROW, *JSON, ".arff", ".npy", ".zip")
# How each format starts, for standard input and for files whose extension says nothing.
SIGNATURES = {
    ".gz": rb"\x1f\x8b",
    ".bz2": rb"BZh\d1AY&SY",
    ".xz": rb"\xfd7zXZ\0",
    ".xlsx": rb"(?s)PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)",
    ".zip": rb"PK\x03\x04",
    ".xls": rb"\xd0\xcf\x11\xe0",
    ".parquet": rb"PAR1\x15",
    ".arrow": rb"ARROW1\0|\xff{4}",
    ".npy": rb"\x93NUMPY",
    ".json": rb'(\xef\xbb\xbf)?\s*(\[\s*[\[{]|\{\s*")',
    ".arff": rb"(?i)(\s|%[^\n]*\n)*@relation\s",
}
NOT_READ = {
    "an SPSS file": (".sav", ".zsav", ".por"),
    "a Stata file": (".dta",),
    "a SAS file": (".sas7bdat", ".xpt"),
    "an R file": (".rds", ".rda", ".rdata"),
    "a MATLAB file": (".mat",),
    "a Python pickle": (".pkl", ".pickle", ".joblib"),
    "an archive of NumPy arrays": (".npz",),
    "an HDF5 or NetCDF file": (".h5", ".hdf5", ".h5ad", ".nc"),
    "a database": (".db", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb", ".dbf"),
    "an ORC file": (".orc",),
    "an Avro file": (".avro",),
    "a document": (".pdf", ".doc", ".docx", ".odt", ".html", ".htm", ".xml", ".numbers"),
    "an archive": (".tar", ".tgz", ".7z", ".rar", ".zst"),
}
FORMATS = "Give CSV, TSV, Excel, Parquet, Arrow, JSON, ARFF or .npy."
# What travels with a table in a zip or a folder.
SIDE_FILE = re.compile(r"(?i)(^|/)[._]|(^|/)(readme|licen[sc]e)[^/]*$|\.(names|md|pdf|crc)$")


@dataclass(frozen=True)
class File:
    name: str  # for messages
    suffix: str  # of its format, whatever it is called
    stream: IO[bytes]
    stored_bytes: int  # before any unpacking
    path: Path | None = None  # if the stream is that file as it is on disk
    skipped: tuple[str, ...] = ()

    def check_unpacked(self, size: int, unit: str = "bytes") -> None:
        limits.check_unpacked(self.name, self.stored_bytes, size, unit)


@contextmanager
def opened(path: Path) -> Iterator[File]:
    """Yield a seekable file, out of its zip and decompressed."""
    name = "standard input" if path == STDIN else str(path)
    if path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError("`-` means standard input, but nothing is piped in.")
    with io.BytesIO(sys.stdin.buffer.read()) if path == STDIN else path.open("rb") as given:
        stream = given if given.seekable() else io.BytesIO(given.read())
        size = stream.seek(0, io.SEEK_END)
        on_disk = None if isinstance(stream, io.BytesIO) else path
        file = _identified(File(name, "", stream, size, on_disk), path)
        inner: PurePath = path
        if file.suffix == ".zip":
            file, inner = _unzipped(file)
        if file.suffix in DECOMPRESSORS:
            file = _identified(_decompressed(file), PurePath(inner.name.removesuffix(inner.suffix)))
        if file.suffix in (".zip", *DECOMPRESSORS):
            raise ValueError(f"{file.name} holds another archive. Unpack it first.")
        yield file


def _identified(file: File, called: PurePath) -> File:
    suffix = called.suffix.lower()
    for what, suffixes in NOT_READ.items():
        if suffix in suffixes:
            raise ValueError(f"{file.name} is {what} ({suffix}), which is not read. {FORMATS}")
    file.stream.seek(0)
    head = file.stream.read(1 << 16)
    file.stream.seek(0)
    if suffix not in KNOWN:
        suffix = next((each for each, start in SIGNATURES.items() if re.match(start, head)), suffix)
    return replace(file, suffix=suffix)


def _unzipped(file: File) -> tuple[File, PurePath]:
    try:
        with zipfile.ZipFile(file.stream) as archive:
            names = [each.filename for each in archive.infolist() if not each.is_dir()]
            tables = [name for name in names if not SIDE_FILE.search(name)]
            if len(tables) != 1:
                raise ValueError(
                    f"{file.name} must hold one table, but it has {len(tables)}: "
                    f"{', '.join(tables[:10]) or 'none'}. Unpack it, and give the one to read."
                )
            member = archive.getinfo(tables[0])
            file.check_unpacked(member.file_size)
            # For other methods, Python unpacks a whole block before its size can be checked.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{file.name} is not compressed by Deflate. Unpack it first.")
            with archive.open(member.filename) as packed:
                stream = _read_within_limit(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"{file.name} is not a readable zip: {error}") from error
    others = tuple(f"the file {name!r}" for name in names if name not in tables)
    inner = File(f"{tables[0]} in {file.name}", "", stream, file.stored_bytes, None, others)
    return _identified(inner, PurePath(tables[0])), PurePath(tables[0])


def _decompressed(file: File) -> File:
    try:
        with DECOMPRESSORS[file.suffix](file.stream) as packed:
            return replace(file, stream=_read_within_limit(packed, file), path=None)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{file.name} is damaged or no {file.suffix} file: {error}") from error


def _read_within_limit(packed: IO[bytes], file: File) -> IO[bytes]:
    stream = io.BytesIO()
    while part := packed.read(READ_BYTES):
        stream.write(part)
        file.check_unpacked(stream.tell())
    return stream
