"""Build `native/` on first use, into the user's cache, and load it."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from llvmlite import binding

SOURCES = Path(__file__).with_name("native")
FLAGS = [
    *("-std=c++20", "-Wall", "-Werror", "-fPIC", "-fno-semantic-interposition"),
    *("-O2", "-march=native", "-fvect-cost-model=dynamic", "-fno-math-errno", "-fno-trapping-math"),
    *("-ffp-contract=off", "-fno-strict-aliasing"),  # an instruction does only what it says
]


@cache
def native():
    """Its functions hold the GIL, since they may call Python."""
    texts = [path.read_text() for path in sorted(SOURCES.iterdir())]
    recipe = repr([texts, FLAGS, binding.get_host_cpu_features().flatten()])
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache_home / "gpukmeans-emulator" / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:  # test workers start together
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "emulator.so").exists():
            _build(folder)
    return ctypes.PyDLL(str(folder / "emulator.so"))


def _build(folder):
    def compile_(source):
        subprocess.run(["g++", *FLAGS, "-c", source], cwd=folder, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_, sorted(SOURCES.glob("*.cpp"))))
    subprocess.run(["g++", "-shared", *folder.glob("*.o"), "-o", folder / "draft.so"], check=True)
    (folder / "draft.so").rename(folder / "emulator.so")
