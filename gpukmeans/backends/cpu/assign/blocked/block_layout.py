"""The data on which the kernel of the cell screen works."""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.cpu.assign.blocked.encoding import Format
from gpukmeans.backends.cpu.jit.target import CELL
from gpukmeans.backends.cpu.read.reader import aligned_empty
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.types import HostArray

BLOCK = 1024  # centers whose scores are held at once
MAX_PREFETCHED_LINES = 4096


class CellRows(NamedTuple):
    """Places are rows in the order of the cells. Repeats of the last row fill the last cell."""

    labels: HostArray
    order: HostArray  # the row at each place, and of one more cell
    own: HostArray  # the label at each place; at first the blank center
    slack: HostArray  # [cells or none, groups]: the upper halves of float32
    strips: HostArray  # [cells or none, lines, CELL]: the screening copy
    is_encoded: HostArray  # for each of those


class CellCenters(NamedTuple):
    padded: HostArray
    lines: HostArray  # see `encoding.py`
    form: Format
    members: HostArray  # [groups, size]
    drifts: HostArray  # empty when the cells' slack is void
    group_drifts: HostArray
    regret: HostArray  # [1]: what bytes have lost against float32 so far; it steers speed only


class Workspace(NamedTuple):
    """One thread's buffers."""

    floats: HostArray
    strip: HostArray
    groups: HostArray  # from CELL on: those without slack
    wanted: HostArray  # the cell's own labels, and then the members of those groups
    scores: HostArray
    gains: HostArray  # the new slack of each wanted center
    # One cell's rows are fetched while the next is scored, so these two have a side for each.
    rivals: HostArray  # the centers that some row cannot rule out
    lanes: HostArray  # for each of them, a bit for each such row
    lines: HostArray  # to be prefetched


def new_workspace(n_features: int, centers: CellCenters) -> Workspace:
    form, (n_groups, size) = centers.form, centers.members.shape
    room = round_up(n_groups, CELL) * size + 3 * CELL
    lists = np.empty((6, room), np.uint32)
    return Workspace(
        floats=form.new_floats(n_features),
        strip=aligned_empty((form.strip_lines, CELL), np.float32),
        groups=lists[0],
        wanted=lists[int(size > 1)],
        scores=aligned_empty((min(room, BLOCK + CELL), CELL), np.float32),
        gains=np.empty(room, np.float32),
        rivals=lists[2:4],
        lanes=lists[4:],
        lines=np.empty(MAX_PREFETCHED_LINES, np.int64),
    )
