"""The `gpukmeans` command: it picks the subcommand, and turns failures into a line."""

import atexit
import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from gpukmeans.cli.messages import to_stderr
from gpukmeans.cli.options import build_parser
from gpukmeans.runtime.errors import DeviceError

INTERRUPTED = 130
OBJECTS_BETWEEN_COLLECTIONS = 2_000_000  # by default, imports spend much of their time collecting
CLI_MODULES = {
    "arff",
    "chardet",
    "clevercsv",
    "openpyxl",
    "pyarrow",
    "python_calamine",
    "rich",
    "xlsxwriter",
}


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        if arguments is None:  # run as a program, whose normal exit would wait for the reading
            os._exit(INTERRUPTED)
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ImportError as error:
        is_extra = (error.name or "").partition(".")[0] in CLI_MODULES
        to_stderr('Reading files needs an extra: pip install ".[cli]"' if is_extra else str(error))
    except OSError as error:
        to_stderr(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (ValueError, DeviceError) as error:
        for line in str(error), *getattr(error, "__notes__", ()):
            to_stderr(line)
    except MemoryError as error:
        to_stderr(f"Out of memory. {error}")
    return 1


def _run(options: Namespace) -> int:
    """Only the command in use is imported, so `check` and `demo` need no extra."""
    if options.command == "check":
        from gpukmeans.cli.check import check

        return check(options.require_gpu)
    if options.command == "demo":
        from gpukmeans.cli.demo import demo

        return demo()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)
    from gpukmeans.cli import commands

    commands.run(options)
    return 0


def _skip_last_collection() -> None:
    """Skip the garbage collection at exit, which takes half a second."""
    if "triton" not in sys.modules:  # its bindings would report their objects as leaks
        gc.freeze()
