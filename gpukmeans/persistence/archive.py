"""A document of plain values and arrays as an uncompressed ZIP of JSON and .npy files."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from gpukmeans.numerics.types import HostArray

DESCRIPTION = "model.json"
MAX_DESCRIPTION_BYTES = 1 << 26
# No description of that size that this package writes comes near these. Each item costs memory.
MAX_CONTAINERS, MAX_DIRECTORY_BYTES = 1 << 22, 1 << 25
NPY_VERSION, MAX_NPY_HEADER_BYTES = (1, 0), 256
_JSON_SIZE = "its JSON, with names and categories, has {:,} bytes"
UNIX = 3  # ZIP's code; left alone, it would tell which system wrote the file
# What zipfile, json and NumPy's header parser raise on bytes that make no sense.
SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, OverflowError, SyntaxError, TokenError),
)


def write_archive(path: Path, document: dict[str, Any]) -> None:
    arrays: dict[str, HostArray] = {}
    text = json.dumps(_detach_arrays(document, (), arrays), indent=1, allow_nan=False).encode()
    _check_description(text)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(_member(DESCRIPTION), text)
        for name, array in arrays.items():
            content = io.BytesIO()
            npy.write_array(content, _portable(array), NPY_VERSION, allow_pickle=False)
            archive.writestr(_member(name), content.getvalue())


class ArchiveFile(io.BufferedReader):
    """zipfile reads a directory of any size at once, and this is the only place to stop it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(io.FileIO(os.fspath(path)))
        self.n_bytes, self.is_listed = os.fstat(self.fileno()).st_size, False

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.is_listed:
            _check_limit("its list of parts has {:,} bytes", size or 0, MAX_DIRECTORY_BYTES)
        return super().read(size)


class Archive:
    """Reads each member at most once, and never more bytes than the file has."""

    def __init__(self, file: ArchiveFile) -> None:
        self._zip = zipfile.ZipFile(file)
        self._unread = {member.filename: member for member in self._zip.infolist()}
        self._bytes_left, file.is_listed = file.n_bytes, True

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def description(self, name: str) -> Any:
        if name in self:
            _check_limit(_JSON_SIZE, self._unread[name].file_size, MAX_DESCRIPTION_BYTES)
        _check_description(text := self.take(name))
        return json.loads(text)

    def attach_arrays(self, value: dict[str, Any] | list[Any]) -> Any:
        """Put arrays in place of their names in part of the description, and return it."""
        if isinstance(value, dict) and len(value) == 1 and "array" in value:
            return self._array(str(value["array"]))
        parts: Any = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in parts:
            if isinstance(each, dict | list):
                value[key] = self.attach_arrays(each)
        return value

    def _array(self, name: str) -> HostArray:
        content = self.take(name)
        stream = io.BytesIO(content)
        if npy.read_magic(stream) != NPY_VERSION:
            raise ValueError(f"{name!r:.80} is not of .npy version 1.0")
        shape, is_transposed, dtype = npy.read_array_header_1_0(stream, MAX_NPY_HEADER_BYTES)
        if dtype.kind not in "biuf" or is_transposed:
            raise ValueError(f"{name!r:.80} holds something other than numbers in row order")
        if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
            raise ValueError(f"{name!r:.80} is not as long as its header says")
        values = np.frombuffer(content, dtype, offset=stream.tell())
        return values.reshape(shape).astype(dtype.newbyteorder("="))

    def take(self, name: str) -> bytes:
        member = self._unread.pop(name, None)
        if member is None:
            raise ValueError(f"{name!r:.80} is missing, or used twice")
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name!r:.80} is compressed")
        self._bytes_left -= member.file_size
        if self._bytes_left < 0 or member.compress_size != member.file_size:
            raise ValueError(f"{name!r:.80} claims more bytes than the file has")
        return self._zip.read(member)


@contextmanager
def explained(summary: str, *errors: type[Exception], advice: str = "") -> Iterator[None]:
    """Turn these errors into a ValueError of one line."""
    try:
        yield
    except errors as error:
        cause = " ".join(str(error).split()) or "it ends too soon"
        message = f"{summary}: {cause:.300}".removesuffix(".") + f". {advice}"
        raise ValueError(message.rstrip()) from error


def _detach_arrays(value: Any, place: tuple[Any, ...], arrays: dict[str, HostArray]) -> Any:
    """Move each array into `arrays`, under a name that tells its place."""
    if isinstance(value, np.ndarray):
        name = "/".join(map(str, place)) + ".npy"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, dict):
        return {key: _detach_arrays(each, (*place, key), arrays) for key, each in value.items()}
    if isinstance(value, list):
        return [_detach_arrays(each, (*place, at), arrays) for at, each in enumerate(value)]
    return value


def _portable(array: HostArray) -> HostArray:
    if array.dtype.kind == "f":  # processors differ in the bits of the NaN that they make
        array = np.where(np.isnan(array), np.nan, array)
    return array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980, whatever the clock says
    member.create_system, member.external_attr = UNIX, 0o644 << 16
    return member


def _check_description(text: bytes) -> None:
    _check_limit(_JSON_SIZE, len(text), MAX_DESCRIPTION_BYTES)
    _check_limit("its JSON opens {:,} brackets", sum(map(text.count, b"[{")), MAX_CONTAINERS)


def _check_limit(claim: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"{claim.format(count)}; the limit is {limit:,}")
