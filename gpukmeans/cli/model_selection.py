"""Fitting one k or a range of them, with scores where they are wanted."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from gpukmeans import KSelection, MixedKMeans, select_k
from gpukmeans.numerics.types import HostArray

ROWS_OF_RANGE = 50_000  # all the starts of a range go through about so many, or else each k has one
MIN_SILHOUETTE_ROWS, MAX_SILHOUETTE_ROWS, SILHOUETTE_SHARE = 2000, 10_000, 0.05


def fit_best(
    model: Any, X: Any, n_rows: int, ks: range, weights: HostArray | None, wants_scores: bool
) -> tuple[Any, KSelection | None]:
    """Return the fit of the best k, which is the same as if that k had been asked for alone."""
    size = min(max(int(SILHOUETTE_SHARE * n_rows), MIN_SILHOUETTE_ROWS), MAX_SILHOUETTE_ROWS)

    def compare(ks: Any, n_init: Any = model.n_init) -> KSelection:
        copy = clone(model).set_params(n_init=n_init)
        options: dict[str, Any] = {"sample_weight": weights, "sample_size": size}
        if isinstance(copy, MixedKMeans):
            return copy.select_k(X, ks, **options)
        parameters = {key: value for key, value in copy.get_params().items() if key != "n_clusters"}
        return select_k(X, ks, **options, **parameters)

    if len(ks) == 1:
        if wants_scores and ks[0] > 1:
            with suppress(ValueError):  # no silhouette exists; the fit repeats any other error
                return (selection := compare(ks)).best_model, selection
        return model.fit(X, sample_weight=weights), None
    n_starts = max(ROWS_OF_RANGE // (n_rows * len(ks)), 1)
    if model.n_init == "auto" or model.n_init <= n_starts:
        return (selection := compare(ks)).best_model, selection
    selection, refitted = compare(ks, n_starts), set()
    while (k := selection.best_k) not in refitted:
        refitted.add(k)
        refit = clone(model).set_params(n_clusters=k).fit(X, sample_weight=weights)
        selection = _with_refit(selection, refit, compare)
    return selection.best_model, selection


def _with_refit(selection: KSelection, best: Any, compare: Callable[..., KSelection]) -> KSelection:
    """Put the refit in the place of the best k's first fit, and score it if its clusters differ."""
    k, table = selection.best_k, selection.table
    old, new = selection.best_model.labels_, best.labels_
    renamed = np.full(k + 1, -1)
    renamed[old] = new
    if not np.array_equal(renamed[old], new):
        scores = compare([k]).table
        table = {name: np.where(table["k"] == k, scores[name], table[name]) for name in table}
    best_k = int(table["k"][np.nanargmax(table["silhouette"])])
    return replace(selection, best_k=best_k, models=selection.models | {k: best}, table=table)
