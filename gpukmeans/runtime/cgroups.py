"""The limits of Linux's control groups, as set by containers, Slurm and systemd.

A limit binds a group with all its descendants, so each group from this process's own up to the top
counts. The files are those of the kernel's admin guide: cgroup-v2.rst, and cgroup-v1/memory.rst.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")
# The file of each limit, and that of the use which it bounds. Above "high" a group is throttled.
MEMORY_FILES = {
    "memory.max": "memory.current",
    "memory.high": "memory.current",
    "memory.limit_in_bytes": "memory.usage_in_bytes",
    "memory.memsw.limit_in_bytes": "memory.memsw.usage_in_bytes",
}
# The kernel frees these before it kills. "file" and "cache" would include shared memory.
RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")


def free_bytes(own_use: int) -> float:
    """Return the least room under any limit. `own_use` stands in where a group reports none."""
    rooms = [math.inf]
    for group in _groups("memory"):
        words = _read(group / "memory.stat").split()
        stat = dict(zip(words[::2], words[1::2], strict=False))
        # In version 1, only the totals include descendants.
        cached = sum(_number(stat.get(f"total_{key}", stat.get(key, "")), 0) for key in RECLAIMABLE)
        limits = [(_read(group / name), use) for name, use in MEMORY_FILES.items()]
        # Version 1 also tells of the limits above a container's top.
        limits.append((stat.get("hierarchical_memory_limit", ""), "memory.usage_in_bytes"))
        for text, use in limits:
            if (limit := _number(text, math.inf)) < math.inf:
                rooms.append(limit - max(_number(_read(group / use), own_use + cached) - cached, 0))
    return min(rooms)


def cpu_quota() -> float:
    """Return the least quota of processor time, in cores."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        with suppress(ValueError, ZeroDivisionError):
            quota, period = " ".join(_read(group / name) for name in names).split()
            quotas.append(_number(quota, math.inf) / int(period))
    return min(quotas)


def _groups(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's group and of its visible ancestors."""
    for line in _read(PROC / "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):  # version 2 lists none
            continue
        own, mounts = PurePosixPath(path), list(_mounts(controller if controllers else None))
        for root, directory in mounts:
            if own.is_relative_to(root) and ".." not in (below := own.relative_to(root)).parts:
                yield from (directory / group for group in (below, *below.parents))
                break
        else:  # some containers see their own group under another name
            yield from (directory for _, directory in mounts[:1])


def _mounts(controller: str | None) -> Iterator[tuple[str, Path]]:
    """Yield the top group and the place of each mount of a controller, or of version 2."""
    for line in _read(PROC / "mountinfo").splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        is_of_controller = source[0] == "cgroup" and controller in source[-1].split(",")
        if is_of_controller or (source[0] == "cgroup2" and controller is None):
            root, directory = (re.sub(r"\\([0-7]{3})", _unescaped, each) for each in mount[3:5])
            yield root, Path(directory)


def _unescaped(match: re.Match[str]) -> str:
    return chr(int(match[1], 8))


def _number(text: str, default: float) -> float:
    """No limit is written as "max" or as -1."""
    return int(text) if text.strip().isdecimal() else default


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
