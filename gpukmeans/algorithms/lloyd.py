"""Lloyd's algorithm."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from gpukmeans.backends.protocol import Array
from gpukmeans.backends.shard import Shard

# One fill value inflates the variance until any shift looks small, so the shift is also held
# against the clusters' spread. The factor keeps that test out of the way on ordinary data.
SPREAD_TOLERANCE_FACTOR = 100


@dataclass(frozen=True)
class Clustering:
    centers: Array
    labels: Array
    inertia: Fraction
    n_iter: int
    converged: bool


def lloyd(
    shard: Shard,
    centers: Array,
    *,
    max_iter: int,
    tol: float,
    relocate: bool,
    leap: Callable[[Array], Array] = lambda centers: centers,
    on_iteration: Callable[[], None] = lambda: None,
) -> Clustering:
    """Alternate between assigning rows to centers and moving centers to their rows.

    `leap` may carry the centers further, as long as more iterations follow.
    """
    shard.assign(centers)
    inertia_at_last_relocation: Fraction | float = math.inf
    n_iter, converged = 0, False

    while n_iter < max_iter and not converged:
        on_iteration()
        n_iter += 1

        update = shard.update()
        if update.n_empty and relocate:
            inertia = shard.inertia()
            # With fewer distinct rows than clusters, relocation would go round for ever.
            converged = not 0 < inertia < inertia_at_last_relocation
            if converged:
                break
            inertia_at_last_relocation = inertia
            update = shard.update_after_relocation()

        converged = update.n_moved == 0 or _is_negligible(update.shift, tol, shard)
        if update.n_moved or update.shift:
            shard.assign(
                update.centers if converged or n_iter == max_iter else leap(update.centers)
            )

    return Clustering(shard.centers, shard.labels.copy(), shard.inertia(), n_iter, converged)


def _is_negligible(shift: float, tol: float, shard: Shard) -> bool:
    # Each later test costs a pass over the rows, so it runs only if the earlier ones leave it open.
    return shift == 0 or (
        tol > 0
        and shift <= tol * shard.mean_variance
        and shift <= SPREAD_TOLERANCE_FACTOR * tol * shard.spread()
    )
