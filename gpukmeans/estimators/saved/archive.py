"""A document of plain values and arrays as an uncompressed ZIP of JSON and .npy files."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from gpukmeans.backends.protocol import HostArray

DESCRIPTION = "model.json"
MOST_DESCRIPTION_BYTES = 1 << 26
NPY_VERSION, MOST_NPY_HEADER_BYTES = (1, 0), 256
UNIX = 3  # ZIP's code; left alone, it would tell which system wrote the file


def write_archive(path: Path, document: dict[str, Any]) -> None:
    arrays: dict[str, HostArray] = {}
    text = json.dumps(_detach_arrays(document, (), arrays), indent=1, allow_nan=False)
    _check_description_size(len(text))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(_member(DESCRIPTION), text)
        for name, array in arrays.items():
            content = io.BytesIO()
            npy.write_array(content, _portable(array), NPY_VERSION, allow_pickle=False)
            archive.writestr(_member(name), content.getvalue())


class Archive:
    """Reads each member at most once, and never more bytes than the file has."""

    def __init__(self, file: BinaryIO, n_bytes: int) -> None:
        self._zip = zipfile.ZipFile(file)
        self._unread = {member.filename: member for member in self._zip.infolist()}
        self._bytes_left = n_bytes

    @property
    def has_description(self) -> bool:
        return DESCRIPTION in self._unread

    def description(self) -> Any:
        _check_description_size(self._unread[DESCRIPTION].file_size)
        return json.loads(self._take(DESCRIPTION))

    def attach_arrays(self, value: Any) -> Any:
        """Return part of the description with arrays in place of their names."""
        if isinstance(value, list):
            return list(map(self.attach_arrays, value))
        if not isinstance(value, dict):
            return value
        if list(value) == ["array"]:
            return self._array(str(value["array"]))
        return {key: self.attach_arrays(each) for key, each in value.items()}

    def _array(self, name: str) -> HostArray:
        content = self._take(name)
        stream = io.BytesIO(content)
        if npy.read_magic(stream) != NPY_VERSION:
            raise ValueError(f"{name!r:.80} is not of .npy version 1.0")
        shape, is_transposed, dtype = npy.read_array_header_1_0(stream, MOST_NPY_HEADER_BYTES)
        if dtype.kind not in "biuf" or is_transposed:
            raise ValueError(f"{name!r:.80} holds something other than numbers in row order")
        if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
            raise ValueError(f"{name!r:.80} is not as long as its header says")
        values = np.frombuffer(content, dtype, offset=stream.tell())
        return values.reshape(shape).astype(dtype.newbyteorder("="))

    def _take(self, name: str) -> bytes:
        member = self._unread.pop(name, None)
        if member is None:
            raise ValueError(f"{name!r:.80} is missing, or used twice")
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name!r:.80} is compressed")
        self._bytes_left -= member.file_size
        if self._bytes_left < 0 or member.compress_size != member.file_size:
            raise ValueError(f"{name!r:.80} claims more bytes than the file has")
        return self._zip.read(member)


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


def _check_description_size(n_bytes: int) -> None:
    if n_bytes > MOST_DESCRIPTION_BYTES:
        raise ValueError(
            f"names and categories take {n_bytes:,} bytes; the limit is {MOST_DESCRIPTION_BYTES:,}"
        )
