"""What a search tells those who follow it."""

from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.lloyd import Clustering
from gpukmeans.numerics.types import Array, HostArray


class Iteration(NamedTuple):
    iteration: int  # from 0 in each run
    inertia: float  # before the centers moved; NaN unless a callback wants it
    rows_moved: int
    shift: float


def as_columns(history: list[Iteration]) -> dict[str, HostArray]:
    kinds = Iteration.__annotations__.items()
    return {name: np.array([getattr(line, name) for line in history], kind) for name, kind in kinds}


class Callback:
    """This one only lets the search go on."""

    wants_inertia = False

    def begin(self, stage: str) -> None:
        """A stage is "seeding", "iterating" or "refining"."""

    def step(self, iteration: Iteration, centers: Array) -> bool:
        """Return whether the search should stop."""
        return False

    def end(self, run: Clustering) -> None:
        """A run has ended."""
