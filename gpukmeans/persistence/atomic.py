"""Writing a file so that it is either whole or as it was."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KEPT_CHARACTERS = 50  # of the target's name; in UTF-8 the draft's then fits in 255 bytes
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, with the same ending, which takes its place on success.

    A link is followed, and an old file's permissions are kept. A device or a pipe has nothing to
    keep whole, and is yielded itself.
    """
    given = Path(path)
    if given.is_dir():
        raise _error(errno.EISDIR, given)
    if given.exists() and not given.is_file():
        yield given
        return
    if given.exists() and not os.access(given, os.W_OK):
        raise _error(errno.EACCES, given)

    target = given.resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}-{target.name[-KEPT_CHARACTERS:]}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise _error(error.errno or errno.EIO, given) from None
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())  # some file systems report a full disk only now
        draft.replace(target)
    except OSError as error:
        if error.errno in NO_ROOM:  # a failed write names no file
            raise _error(error.errno, given) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _error(code: int, path: Path) -> OSError:
    return OSError(code, os.strerror(code), str(path))
