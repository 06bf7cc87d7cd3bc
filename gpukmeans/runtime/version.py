"""The version of the backends' source that this process runs.

Kernels are imported late, and have constants of earlier modules compiled into them. An upgrade in
between would mix two versions, so the source is hashed before any of those modules is read.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

_FOLDERS = [Path(__file__).parent.with_name(name) for name in ("backends", "numerics")]


def digest_on_disk() -> bytes:
    """Return nothing if the source cannot be read, as from a zip file or during an upgrade."""
    with suppress(OSError):
        if paths := sorted(path for folder in _FOLDERS for path in folder.rglob("*.py")):
            return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
    return b""


DIGEST_AT_IMPORT = digest_on_disk()
