"""The small array through which `take_means` reports to the host."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.numerics.limbs import ALL_LIMBS, LIMB_BITS, LOWEST_BIT
from gpukmeans.numerics.types import Array

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.transfer.download import Download

# It starts with the limbs of the centers' shift.
N_MOVED = ALL_LIMBS
N_EMPTY = ALL_LIMBS + 1
SIZE = ALL_LIMBS + 2
_UNITS = 1 << -LOWEST_BIT


class QueuedUpdate:
    """An `Update` whose centers can be used at once. Its figures wait for the card."""

    def __init__(self, centers: Array, status: Array, download: "Download") -> None:
        self.centers, self._status, self._download = centers, status, download
        self._copy_number = -1

    def start_reading(self, stream: int) -> None:
        self._copy_number = self._download.start(self._status, stream)

    def __getattr__(self, name: str) -> object:
        """Only a figure that has not been read yet comes here."""
        if name not in ("shift", "n_moved", "n_empty"):
            raise AttributeError(name)
        is_ours = self._copy_number == self._download.n_started
        status = self._download.result() if is_ours else self._status.get()
        # No limb is negative, so their halves are the digits of two long integers.
        low, high = status[:ALL_LIMBS].view(np.uint32).reshape(-1, 2).T
        units = int.from_bytes(high.tobytes(), "little") << LIMB_BITS
        self.shift = (units + int.from_bytes(low.tobytes(), "little")) / _UNITS
        self.n_moved, self.n_empty = status[N_MOVED:].tolist()
        return getattr(self, name)
