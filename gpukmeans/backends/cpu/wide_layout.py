"""The data on which the kernels of the wide screen work."""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.cpu.reading import aligned_empty
from gpukmeans.backends.cpu.target import TILE_ROWS
from gpukmeans.backends.protocol import HostArray

GROUPS = 16  # at most; a row's lower bounds fill one cache line
MASK_BITS = 64


class WideRows(NamedTuple):
    words: HostArray  # see `encoding.py`
    measures: HostArray
    labels: HostArray
    upper: HostArray  # on the distance to the row's center
    lower: HostArray  # [n, GROUPS]: on the distances to each group's other centers


class WideCenters(NamedTuple):
    """Slots hold the groups, one after the other, and then each group's fastest movers again.

    A mover of group g sits in lane g of a run of GROUPS slots. Unused slots have infinite norms.
    """

    padded: HostArray
    panels: HostArray  # see `tile.py`
    # By slot
    ids: HostArray
    slot_groups: HostArray
    # By center
    group_bits: HostArray
    drifts: HostArray  # empty when the rows' bounds are void
    # By group
    group_drifts: HostArray
    spared: HostArray  # how much less the group has drifted if its movers are left out
    n_groups: int
    group_size: int
    gamma: np.float32
    floor: np.float32


class Block(NamedTuple):
    """One thread's rows in doubt, and their candidates."""

    scores: HostArray  # of one tile with one group
    queue: HostArray  # the places in the block that are to be scored against a group
    queued_rows: HostArray
    # By place in the block
    rows: HostArray
    own: HostArray  # the bit of the label's group
    wanted: HostArray  # a bit for each group to be scored in this turn
    least: HostArray  # [places, GROUPS]: the least score that is not a candidate's
    limits: HostArray  # a score below it is a candidate's
    survivors: HostArray  # candidates not ruled out
    best: HostArray  # the least canonical distance
    # By candidate
    owners: HostArray  # the place in the block
    slots: HostArray
    values: HostArray  # its score


def allocate_block(n_rows: int, n_candidates: int, width: int) -> Block:
    return Block(
        scores=aligned_empty((TILE_ROWS, width + 2 * MASK_BITS), np.float32),
        queue=np.empty(n_rows, np.uint32),
        queued_rows=np.empty(n_rows + TILE_ROWS, np.uint32),
        rows=np.empty(n_rows, np.uint32),
        own=np.empty(n_rows, np.uint16),
        wanted=np.empty(n_rows + MASK_BITS, np.uint16),
        least=aligned_empty((n_rows, GROUPS), np.float32),
        limits=np.empty(n_rows, np.float32),
        survivors=np.empty(n_rows, np.int32),
        best=np.empty(n_rows, np.float64),
        owners=np.empty(n_candidates, np.uint32),
        slots=np.empty(n_candidates, np.uint32),
        values=np.empty(n_candidates, np.float32),
    )
