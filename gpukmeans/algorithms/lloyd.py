"""Lloyd's algorithm."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

from gpukmeans.backends.protocol import Update
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics.types import Array

# One fill value inflates the variance until any shift looks small, so the shift is also held
# against the clusters' spread. The factor keeps that test out of the way on ordinary data.
SPREAD_TOLERANCE_FACTOR = 100


class Assigned(Protocol):
    """Rows with their nearest centers: a `Dataset`, or one problem of a `Stack`."""

    @property
    def mean_variance(self) -> float: ...

    def update_after_relocation(self) -> Update: ...

    def inertia(self) -> Fraction: ...

    def spread(self) -> float: ...


@dataclass(frozen=True)
class LloydState:
    """All that the next iteration needs."""

    centers: Array
    n_iter: int = 0
    converged: bool = False
    last_means: Array | None = None
    relocated_at: Fraction | None = None  # the inertia at the last relocation


@dataclass(frozen=True)
class Clustering:
    centers: Array
    inertia: Fraction
    n_iter: int
    converged: bool


def lloyd(
    data: Dataset,
    at: LloydState,
    *,
    max_iter: int,
    tol: float,
    relocate: bool,
    leap: Callable[[Array, LloydState], Array] = lambda means, at: means,
    on_iteration: Callable[[Update, LloydState], None] = lambda update, at: None,
) -> Clustering:
    """Alternate between assigning rows to centers and moving centers to their rows.

    `leap` may carry the centers further, as long as more iterations follow.
    """
    while at.n_iter < max_iter and not at.converged:
        data.assign(at.centers)
        means = data.update()
        is_last = at.n_iter + 1 == max_iter
        following = means.centers if is_last else leap(means.centers, at)
        data.prefetch(following)  # a GPU works on it while the host judges this step
        update, after = advance(data, means, at, tol, relocate)
        if not after.converged and not is_last:
            centers = following if update is means else leap(update.centers, at)
            after = after if centers is after.centers else replace(after, centers=centers)
        on_iteration(update, at := after)

    data.assign(at.centers)
    return Clustering(at.centers, data.inertia(), at.n_iter, at.converged)


def advance(
    data: Assigned, update: Update, at: LloydState, tol: float, relocate: bool
) -> tuple[Update, LloydState]:
    """Take the step that `update` proposes, or relocate first, and see if that is the end."""
    n_iter, relocated_at = at.n_iter + 1, at.relocated_at
    if update.n_empty and relocate:
        relocated_at = data.inertia()
        # With fewer distinct rows than clusters, relocation would go round for ever.
        if not relocated_at or (at.relocated_at and relocated_at >= at.relocated_at):
            return update, LloydState(at.centers, n_iter, converged=True)
        update = data.update_after_relocation()

    converged = is_negligible(update.shift, tol, data)
    centers = update.centers if update.n_moved or update.shift else at.centers
    return update, LloydState(centers, n_iter, converged, update.centers, relocated_at)


def fill_empty_clusters(data: Dataset, run: Clustering) -> Clustering:
    """Put the centers that a run left empty on the farthest distinct rows, and assign the result.

    The last step of a run can empty a cluster, and then no iteration follows to relocate it.
    """
    data.assign(run.centers)
    while run.inertia:
        rows, empty = data.relocations()
        if not len(rows):
            break
        centers = run.centers.copy()
        centers[data.backend.put(empty)] = data.take(rows)
        data.assign(centers)
        if data.inertia() >= run.inertia:  # what is left of it is rounding
            data.assign(run.centers)
            break
        run = replace(run, centers=centers, inertia=data.inertia())
    return run


def is_negligible(shift: float, tol: float, data: Assigned) -> bool:
    # Each later test costs a pass over the rows, so it runs only if the earlier ones leave it open.
    return shift == 0 or (
        tol > 0
        and shift <= tol * data.mean_variance
        and shift <= SPREAD_TOLERANCE_FACTOR * tol * data.spread()
    )
