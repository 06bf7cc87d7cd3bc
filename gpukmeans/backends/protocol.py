"""What a backend provides: distance matrix, assignment and segmented reduction.

Arrays live on the backend's device unless a name says "host". Centers are float64 [k, d],
labels int32, weights float64 or None. "Distance" is the canonical one of `metrics.py`, under the
metric of the rows.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction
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


@dataclass(frozen=True)
class Update:
    """New centers, and all that the host needs to know. On a GPU, asking for that may wait."""

    centers: Array
    shift: float  # the sum of squared Euclidean distances from the old centers to the new
    n_moved: int
    n_empty: int


class Score(NamedTuple):
    """The cost of an assignment. A GPU adds what would otherwise take a wait of its own."""

    cost: Fraction
    sizes: HostArray | None = None
    centers: HostArray | None = None


class SilhouetteSums(NamedTuple):
    """Rows in the order of their clusters, each adding up its distances to all rows."""

    labels: Array
    weights: Array
    closing: Array  # the cluster's weight at its last row, and otherwise 0
    running: Array  # the sum over the cluster that is being added
    own: Array  # the sum over the row's own cluster
    other: Array  # the least mean over another

    def part(self, rows: slice) -> "SilhouetteSums":
        return SilhouetteSums(*(array[rows] for array in self))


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

    def rest(self, keep_copy: bool) -> None:
        """Hold on to no rows until the next call, and unless `keep_copy` to no copy of them."""


class Minimizers(Protocol):
    """Follows the labels of the same rows, and finds centers without keeping sums."""

    def update(self, labels: Array, centers: Array) -> Update:
        """Round the new centers to their dtype. A cluster without weight keeps its center."""


class D2Sampler(Protocol):
    """The state of k-means++: each row's distance to the closest center chosen so far.

    A row holds floor(weight · distance · rate) tickets; see `tickets.py`.
    """

    def draw(self, uniforms: Array) -> Array:
        """Return the rows that these numbers from [0, 1) draw."""

    def accept_best(self, candidates: Array) -> Array:
        """Choose the center that takes most tickets away, and return its place among these."""


class Backend(Protocol):
    """The operations from which the algorithms are built."""

    device: str
    xp: Any  # the array module
    n_threads: int
    runs_ahead: bool  # whether it queues work, so that more can follow before a result is read
    chunk_size: int  # values in a temporary array
    tile_side: int  # of a square of distances that it computes well

    def active(self) -> AbstractContextManager[object]:
        """Return the context within which the other operations may be called."""

    def free_bytes(self) -> int | None:
        """Return the free memory of a GPU, or None for the host."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Allocate an array, aligned as this backend likes it."""

    def zeros(self, count: int) -> Array:
        """Return int64 zeros, for a small result."""

    def put(self, array: Array) -> Array:
        """Return the array on this backend; it may be anywhere, also here already."""

    def fetch(self, read: Callable[[], Array]) -> Array:
        """`put` what is read, from any thread, beside whatever the backend is working on."""

    def to_host(self, array: Array) -> HostArray: ...

    def all_to_host(self, *arrays: Array) -> list[HostArray]:
        """Like `to_host`, with one wait for all."""

    def load(self, values: Array, metric: Metric = EUCLIDEAN) -> Rows:
        """Bring a matrix to this backend and measure its range."""

    def take(self, rows: Rows, indices: Array) -> Array:
        """Return some rows as float64."""

    def distance_matrix(
        self, rows: Rows, centers: Array, dtype: np.dtype[Any], as_roots: bool = True
    ) -> Array:
        """Return all distances, [n, k], or their roots."""

    def label_distances(self, rows: Rows, centers: Array, labels: Array) -> Array:
        """Return each row's distance to the center that its label names."""

    def cost(self, rows: Rows, weights: Array | None, centers: Array, labels: Array) -> Fraction:
        """Return the `total` of the `label_distances`."""

    def score(self, rows: Rows, weights: Array | None, centers: Array, labels: Array) -> Score:
        """Return the `cost`, with whatever else comes in the same read."""

    def count(self, labels: Array, n_clusters: int, weights: Array | None, rate: float) -> Array:
        """Return lines [any, k] that add up to each cluster's sum of ceil(rate · weight)."""

    def nearest(self, rows: Rows, centers: Array) -> Array:
        """Assign rows once, in bounded memory. For cosine, each center must have a direction."""

    def try_every_center(self, rows: Rows, centers: Array) -> Array:
        """Like `nearest` without a screen: slow, but for any centers."""

    def nearest_unchecked(
        self, values: Array, metric: Metric, centers: HostArray, limit: float
    ) -> HostArray | None:
        """A shortcut for rows that are not loaded, and centers of any dtype.

        Return None if there is none, or if a magnitude may not be within `limit`.
        """

    def nearest_each(self, rows: Rows, centers: Array, problems: HostArray, labels: Array) -> None:
        """Label the rows of some problems of a `Stack`, each among its own centers [b, k, d]."""

    def assigner(self, rows: Rows, n_clusters: int) -> Assigner: ...

    def minimizers(
        self, rows: Rows, weights: Array | None, n_clusters: int, dtype: np.dtype[Any]
    ) -> Minimizers: ...

    def start_sums(
        self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums
    ) -> None:
        """Like `reduce`, for sums that count no row yet."""

    def reduce(self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        """Move every row from the cluster where `sums` counts it to the one in `labels`."""

    def means(
        self, sums: ClusterSums, centers: Array, dtype: np.dtype[Any], as_directions: bool
    ) -> Update:
        """Round the means to `dtype`. A cluster without weight or direction keeps its center."""

    def extrapolate(
        self,
        points: Array,
        earlier: Array,
        share: float,
        bound: float,
        metric: Metric,
        dtype: np.dtype[Any],
    ) -> Array:
        """Return points + share · (points - earlier) as centers, rounded to `dtype`.

        They are clipped to ±bound. For cosine they are directions, and the first axis for none.
        """

    def total(self, values: Array, weights: Array | None = None) -> Fraction:
        """Return the exact sum of float64(weight · value); no value is negative."""

    def add_distances(self, distances: Array, seen: SilhouetteSums, seeing: SilhouetteSums) -> None:
        """Add weighted distances [seen, seeing] to the tally of `seeing`, strictly in order."""

    def for_each(self, work: Callable[["Backend", Any], None], items: Sequence[Any]) -> None:
        """Do independent pieces of work in any order, each on the backend that it is handed."""

    def draw(self, shares: Array, uniforms: HostArray) -> tuple[HostArray, float]:
        """Return the rows that these numbers draw, and the sum of the shares; see `tickets.py`."""

    def tickets_left(
        self, rows: Rows, weights: Array | None, closest: Array, candidates: Array, rate: Array
    ) -> Array:
        """Return the tickets of a `D2Sampler` that would be left with each candidate center."""

    def lottery(self, rows: Rows, weights: Array | None, first_center: Array) -> D2Sampler: ...
