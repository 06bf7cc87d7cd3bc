"""Turning a file's bytes into UTF-8. Chardet finds the encoding."""

import io
import unicodedata
from codecs import BOM_UTF8, lookup

import chardet

from gpukmeans.cli.files.opening import FORMATS, File

# Among all encodings, a few accents in a table of numbers would be taken for Hebrew or Urdu.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "cp1252", "gb18030", "utf-16", "utf-16-le", "utf-16-be")
EXAMINED_BYTES = 1 << 23
DECODED_CHARACTERS = 1 << 20  # at a time, so that the file is in memory once
MAX_LINE = 1 << 21


def as_utf8(file: File, encoding: str | None) -> tuple[bytearray, list[str]]:
    """Return the text with plain line ends and composed accents, and a note on its encoding."""
    notes = []
    if encoding is None:
        head = file.stream.read(EXAMINED_BYTES)
        file.stream.seek(0)
        found = chardet.detect(head, max_bytes=EXAMINED_BYTES, include_encodings=ENCODINGS)
        if found["encoding"] is None and found["mime_type"] != "application/octet-stream":
            raise ValueError(f"{file.name} is {found['mime_type']}, which is not read. {FORMATS}")
        encoding = (found["encoding"] or "utf-8").replace("ascii", "utf-8")
        if not lookup(encoding).name.startswith("utf-8"):
            notes.append(f"{file.name} was read as {encoding}. If that is wrong, give --encoding.")
    text = bytearray()
    try:
        with io.TextIOWrapper(file.stream, encoding) as lines:
            # Read to a line's end, so that a combining accent stays with its letter.
            while part := lines.read(DECODED_CHARACTERS) + lines.readline(MAX_LINE):
                text += unicodedata.normalize("NFC", part).encode()
    except UnicodeError as error:
        raise ValueError(_undecodable(file, encoding, error)) from error
    except LookupError as error:
        raise ValueError(f"--encoding {encoding!r} is no known encoding of text.") from error
    if (position := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, position) + 1
        raise ValueError(f"Line {line} of {file.name} holds a NUL, so it is binary. {FORMATS}")
    del text[: len(BOM_UTF8) * text.startswith(BOM_UTF8)]
    return text, notes


def _undecodable(file: File, encoding: str, error: UnicodeError) -> str:
    where = ""
    if isinstance(error, UnicodeDecodeError):
        if b"\0" in error.object and "16" not in encoding:
            return f"{file.name} is a binary file of a format that is not read. {FORMATS}"
        where = f" at {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
    return (
        f"{file.name} is not {encoding} text{where}. Name its encoding, such as --encoding cp1252 "
        "or --encoding gbk."
    )
