"""Lloyd's algorithm."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Protocol

from gpukmeans.backends.protocol import Update
from gpukmeans.execution.assignment import Assignment
from gpukmeans.numerics.types import Array

# One fill value inflates the variance until any shift looks small, so the shift is also held
# against the clusters' spread. The factor keeps that test out of the way on ordinary data.
SPREAD_TOLERANCE_FACTOR = 100

CenterRule = Callable[[Any], Update]  # of an assignment


class AssignmentRule(Protocol):
    def __call__(self, centers: Array) -> Assignment: ...

    def prefetch(self, centers: Array) -> None:
        """These centers will probably come next."""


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
    assign: AssignmentRule,
    update: CenterRule,
    state: LloydState,
    *,
    max_iter: int,
    tol: float,
    relocate: bool,
    extrapolate: Callable[[Array, LloydState], Array] = lambda means, state: means,
    on_iteration: Callable[[Assignment, Update, LloydState], None] = lambda *_: None,
) -> Clustering:
    """Alternate between assigning rows to centers and moving centers to their rows.

    `extrapolate` may move the centers further, as long as more iterations follow.
    """
    while state.n_iter < max_iter and not state.converged:
        assignment = assign(state.centers)
        proposed = update(assignment)

        is_last = state.n_iter + 1 == max_iter
        following = proposed.centers if is_last else extrapolate(proposed.centers, state)
        assign.prefetch(following)  # a GPU works on it while the host judges this step

        step, after = advance(assignment, update, proposed, state, tol, relocate)
        if not after.converged and not is_last:
            centers = following if step is proposed else extrapolate(step.centers, state)
            after = after if centers is after.centers else replace(after, centers=centers)
        on_iteration(assignment, step, state := after)

    return Clustering(state.centers, assign(state.centers).inertia, state.n_iter, state.converged)


def advance(
    assignment: Any, update: CenterRule, step: Update, state: LloydState, tol: float, relocate: bool
) -> tuple[Update, LloydState]:
    """Take the step, after relocating any empty clusters, and see if that is the end."""
    n_iter, relocated_at = state.n_iter + 1, state.relocated_at
    if step.n_empty and relocate:
        relocated_at = assignment.inertia
        # With fewer distinct rows than clusters, relocation would go round for ever.
        if not relocated_at or (state.relocated_at and relocated_at >= state.relocated_at):
            return step, LloydState(state.centers, n_iter, converged=True)
        step = update(assignment.relocated())

    converged = is_negligible(step.shift, tol, assignment)
    centers = step.centers if step.n_moved or step.shift else state.centers
    return step, LloydState(centers, n_iter, converged, step.centers, relocated_at)


def is_negligible(shift: float, tol: float, assignment: Assignment) -> bool:
    # Each later test costs a pass over the rows, so it runs only if the earlier ones leave it open.
    return shift == 0 or (
        tol > 0
        and shift <= tol * assignment.variance()
        and shift <= SPREAD_TOLERANCE_FACTOR * tol * assignment.spread()
    )


def fill_empty_clusters(assign: AssignmentRule, centers: Array) -> Assignment:
    """Put the centers that have no rows on the farthest distinct rows.

    The last step of a run can empty a cluster, and then no iteration follows to relocate it.
    """
    assignment = assign(centers)
    while len((moves := assignment.relocations())[0]) and assignment.inertia:
        centers, data = assignment.centers.copy(), assignment.data
        centers[data.backend.put(moves[1])] = data.take(moves[0])
        if (filled := assign(centers)).inertia >= assignment.inertia:  # the rest is rounding
            break
        assignment = filled
    return assignment
