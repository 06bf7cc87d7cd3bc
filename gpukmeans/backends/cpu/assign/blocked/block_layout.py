"""The data on which the kernel of the block screen works."""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.cpu.assign.blocked.encoding import Format
from gpukmeans.backends.cpu.jit.target import BLOCK_ROWS
from gpukmeans.backends.cpu.read.reader import aligned_empty
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.types import HostArray

BLOCK = 1024  # centers whose scores are held at once
MAX_PREFETCHED_LINES = 4096


class BlockRows(NamedTuple):
    """A position is an index into the sorted rows. Copies of the last row fill the last block."""

    labels: HostArray
    order: HostArray  # the row at each position, with one more block for prefetching
    own: HostArray  # the label at each position; at first that of the padding center
    slack: HostArray  # [blocks or 0, groups], as the upper 16 bits of float32
    strips: HostArray  # [blocks or 0, lines, BLOCK_ROWS]: the screening copy
    is_encoded: HostArray  # whether each strip has been filled


class BlockCenters(NamedTuple):
    padded: HostArray
    lines: HostArray  # see `encoding.py`
    form: Format
    members: HostArray  # [groups, size]
    drifts: HostArray  # empty if the stored slack is not valid
    group_drifts: HostArray
    overhead: HostArray  # [1]: the time that int8 has lost against float32; it affects only speed


class Workspace(NamedTuple):
    """One thread's buffers."""

    floats: HostArray
    strip: HostArray
    groups: HostArray  # from index BLOCK_ROWS on: the groups without slack
    listed: HostArray  # the block's own labels, and then the members of those groups
    scores: HostArray
    new_slack: HostArray  # for each scored center
    # A block is decided while the next is scored, so the next two are double buffers.
    candidates: HostArray  # the centers that some row cannot rule out
    lanes: HostArray  # for each of them, a bit for each such row
    lines: HostArray  # cache lines to prefetch


def new_workspace(n_features: int, centers: BlockCenters) -> Workspace:
    form, (n_groups, size) = centers.form, centers.members.shape
    room = round_up(n_groups, BLOCK_ROWS) * size + 3 * BLOCK_ROWS
    lists = np.empty((6, room), np.uint32)
    return Workspace(
        floats=form.new_floats(n_features),
        strip=aligned_empty((form.strip_lines, BLOCK_ROWS), np.float32),
        groups=lists[0],
        listed=lists[int(size > 1)],
        scores=aligned_empty((min(room, BLOCK + BLOCK_ROWS), BLOCK_ROWS), np.float32),
        new_slack=np.empty(room, np.float32),
        candidates=lists[2:4],
        lanes=lists[4:],
        lines=np.empty(MAX_PREFETCHED_LINES, np.int64),
    )
