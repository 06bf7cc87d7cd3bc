"""What a backend must provide: distance matrix, assignment, segmented reduction, and moving arrays.

Everything else is written once on these, in `ops`. Arrays live on the backend's device unless a
name says "host". Centers are float64 [k, d], labels int32, weights float64 or None. "Distance" is
the canonical one, under the metric of the rows.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray

UNASSIGNED = -1


@dataclass(frozen=True)
class Rows:
    """A matrix on a backend, in the caller's dtype and layout, with its range."""

    values: Array
    largest: float  # magnitude; not finite if any value is not
    smallest: float  # magnitude other than zero; infinite if there is none
    metric: Metric = EUCLIDEAN
    sample: HostArray | None = None  # for a screen's frame, which then needs no read


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """Exact sums per cluster, in the fixed point of `limbs.py`."""

    limbs: Array  # int64 [k, limbs, more than d]: the sums of w·x, then the sum of w
    first_limb: int
    labels: Array  # the cluster in which each row is counted
    moved: Array  # int64 [1]: rows of positive weight that were moved, for the next means

    @property
    def span(self) -> range:
        return range(self.first_limb, self.first_limb + self.limbs.shape[1])


@dataclass(frozen=True)
class Update:
    """New centers, and all that the host needs to know. On a GPU, asking for that may wait."""

    centers: Array
    shift: float  # the sum of squared Euclidean distances from the old centers to the new
    n_moved: int
    n_empty: int


class Footprint(NamedTuple):
    """Bytes that are held between passes."""

    state: int  # labels, bounds and sums
    copy: int  # of the rows


class Assigner(Protocol):
    """Assigns the same rows again and again, and may keep a screening copy and bounds."""

    def assign(self, rows: Rows, centers: Array) -> Array:
        """Return each row's nearest center. The next call may overwrite the result."""

    def restart(self) -> None:
        """Expect centers that have nothing to do with the last ones."""

    def footprint(self) -> Footprint: ...

    def evict(self, keep_copy: bool) -> None:
        """Let go of the rows until the next call, and of their copy unless `keep_copy`."""


class Backend(Protocol):
    """A device, with one set of kernels."""

    device: str  # as `device_` shows it
    gpu: int | None  # its number; None for the CPU
    xp: Any  # the array module
    n_threads: int
    runs_ahead: bool  # whether it queues work, so that more can follow before a result is read
    chunk_size: int  # values in a temporary array
    tile_side: int  # of a square of distances that it computes well
    capabilities: dict[str, Callable[..., Any]]  # its own versions of some `ops`

    def distance_matrix(
        self, rows: Rows, centers: Array, dtype: np.dtype[Any], as_roots: bool = True
    ) -> Array:
        """Return all distances, [n, k], or their roots."""

    def assigner(self, rows: Rows, n_clusters: int) -> Assigner:
        """For cosine, each center that it is given must have a direction."""

    def reduce(self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        """Move every row from the cluster where `sums` counts it to the one in `labels`."""

    def active(self) -> AbstractContextManager[object]:
        """Return the context within which the other methods may be called."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Allocate an array, aligned as this backend likes it."""

    def put(self, array: Array) -> Array:
        """Return the array on this backend; it may be anywhere, also here already."""

    def to_host(self, array: Array) -> HostArray: ...
