"""Line plots of a fit's history and of the scores for each k."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from gpukmeans.functions.model_selection import KSelection
from gpukmeans.plot.sample import last_step
from gpukmeans.plot.style import PALETTE, integer_ticks, mark, styled_axes

MAX_MARKERS = 40
NOISE_AXIS_TOP = 0.5
AXIS_LABELS = {
    "inertia": "Inertia",
    "rows_moved": "Rows that changed cluster",
    "shift": "Squared shift of the centers",
    "silhouette": "Mean silhouette",
    "calinski_harabasz": "Calinski-Harabasz index",
    "davies_bouldin": "Davies-Bouldin index",
}


def convergence(model: Any, *, ax: Axes | None = None, y: str | None = None) -> Axes:
    """Draw `y` of `history_` by iteration: "inertia", "rows_moved" or "shift".

    The default is the inertia if the fit computed it along the way, and else the rows moved.
    """
    check_is_fitted(model := last_step(model))
    if not hasattr(model, "history_"):
        raise TypeError(f"{type(model).__name__} keeps no history_ to draw.")
    history = model.history_
    if y is None:
        y = "inertia" if np.isfinite(history["inertia"]).sum() > 1 else "rows_moved"
    outcome = "Converged in" if model.converged_ else "Stopped by max_iter after"
    title = f"{outcome} {model.n_iter_} iteration{'s' * (model.n_iter_ != 1)}"
    ax = _curve(ax, title, history, "iteration", y)
    if y == "rows_moved":
        ax.set_yscale("symlog", linthresh=1, linscale=0.3)
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.set_ylim(-0.3, 2 * np.max(history[y], initial=1))
    ax.set_xlabel("Iteration")
    return ax


def choosing_k(selection: KSelection, *, ax: Axes | None = None, y: str = "silhouette") -> Axes:
    """Draw a column of `selection.table` against k, and mark the k of highest silhouette.

    `selection` is from `select_k`, and `y` any column of its table; "inertia" shows the elbow.
    No k is marked if the rows have no structure.
    """
    title = "Choosing k" + ": no structure" * (selection.has_structure is False)
    if y == "silhouette" and selection.sampled:
        title += f" ({selection.silhouette_rows:,} of {selection.n_rows:,} rows)"
    ax = _curve(ax, title, selection.table, "k", y)
    ax.margins(y=0.12)
    if selection.has_structure is not False:
        mark(ax, selection.best_k, f"k = {selection.best_k}")
    elif y == "silhouette":  # a close-up would make peaks of the noise
        ax.set_ylim(min(ax.get_ylim()[0], 0), max(ax.get_ylim()[1], NOISE_AXIS_TOP))
    ax.set_xlabel("Number of clusters, k")
    return ax


def _curve(ax: Axes | None, title: str, table: dict[str, Any], x: str, y: str) -> Axes:
    choices = [name for name in table if name in AXIS_LABELS]
    if y not in choices:
        raise ValueError(f"y must be one of {', '.join(map(repr, choices))}; got {y!r}.")
    is_known = np.isfinite(table[y])
    ax = styled_axes(ax, title)
    marker = "o" if is_known.sum() <= MAX_MARKERS else None
    ax.plot(table[x][is_known], table[y][is_known], color=PALETTE[0], marker=marker, markersize=5)
    ax.xaxis.set_major_locator(integer_ticks())
    ax.set_ylabel(AXIS_LABELS[y])
    ax.grid(axis="y", alpha=0.3)
    return ax
