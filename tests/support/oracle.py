"""The contract of docs/exactness.md in plain NumPy. Every backend must equal it, bit for bit."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np


def total(terms):
    lane = np.zeros((8, *terms.shape[:-1]))
    for j in range(terms.shape[-1]):
        lane[j % 8] += terms[..., j]
    return ((lane[0] + lane[1]) + (lane[2] + lane[3])) + ((lane[4] + lane[5]) + (lane[6] + lane[7]))


def length(a):
    """Infinite for a vector that has no direction."""
    return np.where((found := np.sqrt(total(a * a))) < 2.0**-480, np.inf, found)


def distance(a, b, metric="euclidean"):
    a, b = a.astype(np.float64), b.astype(np.float64)
    if metric == "cosine":
        return np.clip(1 - total(a * b) / (length(a) * length(b)), 0, 2)
    return total(np.abs(a - b) if metric == "manhattan" else (a - b) ** 2)


def distance_matrix(X, centers, metric="euclidean"):
    return np.stack([distance(X, center, metric) for center in centers], axis=1)


def assign(X, centers, metric="euclidean"):
    matrix = distance_matrix(X, centers, metric)
    return matrix.argmin(axis=1), matrix.min(axis=1)


def mean(X, w):
    return np.array([math.fsum(column) for column in (w[:, None] * X).T]) / math.fsum(w)


def median(values, w):
    order = values.argsort()
    ends = np.cumsum([Fraction(weight) for weight in w[order]])
    return (values[order][2 * ends >= ends[-1]][0] + values[order][2 * ends > ends[-1]][0]) / 2


def center_of(X, w, old, metric):
    if metric == "cosine":
        found = mean(X, w / length(X))
        return found / length(found) if length(found) < np.inf else old
    return [median(column, w) for column in X.T] if metric == "manhattan" else mean(X, w)


def spread(X, w, centers, metric):
    """The typical squared Euclidean distance from rows, or their directions, to centers."""
    if metric == "manhattan":
        return median(distance(X, centers), w)
    return math.fsum(w * distance(X, centers, metric)) / math.fsum(w) * (1 + (metric == "cosine"))


def farthest_distinct(X, w, distances, metric):
    first = {}
    for row in np.argsort(-distances, kind="stable"):
        if w[row] > 0:
            first.setdefault(tuple(X[row] / (abs(X[row]).max() if metric == "cosine" else 1)), row)
    return list(first.values())


def fill_empty_clusters(X, w, all_w, centers, metric):
    labels, distances = assign(X, centers, metric)
    empty = [j for j in range(len(centers)) if not w[labels == j].any()]
    filled = centers.copy()
    for j, row in zip(empty, farthest_distinct(X, w, distances, metric), strict=False):
        filled[j] = X[row] / length(X[row]) if metric == "cosine" else X[row]
    if exact_sum(all_w * assign(X, filled, metric)[1]) < exact_sum(all_w * distances):
        return fill_empty_clusters(X, w, all_w, filled, metric)
    return centers


def exact_sum(values):
    return sum(map(Fraction, values))


def fit(X, init, w=None, max_iter=300, tol=1e-4, relocate=True, metric="euclidean"):
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    X, centers = X.astype(np.float64), np.asarray(init).astype(dtype)
    w = all_w = np.ones(len(X)) if w is None else np.asarray(w, np.float64)
    if metric == "cosine":
        w = w * (length(X) < np.inf)
        centers = (centers / length(centers.astype(np.float64))[:, None]).astype(dtype)
        cost = spread(X, w, center_of(X, w, centers[0], metric), metric) / 2
        variance = cost * (2 - cost) / X.shape[1]
    else:
        variance = spread(X, w, mean(X, w), "euclidean") / X.shape[1]
    previous, stalled_at, n_iter, converged = np.full(len(X), -1), math.inf, 0, False
    while n_iter < max_iter and not converged:
        n_iter += 1
        labels, distances = assign(X, centers, metric)
        limit = min(tol * variance, 100 * tol * spread(X, w, centers[labels], metric))
        empty = [j for j in range(len(centers)) if relocate and not w[labels == j].any()]
        if empty:
            exact_inertia = exact_sum(all_w * distances)
            if converged := not 0 < exact_inertia < stalled_at:
                break
            stalled_at = exact_inertia
            farthest = farthest_distinct(X, w, distances, metric)
            labels[farthest[: len(empty)]] = empty[: len(farthest)]
        old, centers = centers, centers.copy()
        for j in np.unique(labels[w > 0]):
            centers[j] = center_of(X[labels == j], w[labels == j], old[j], metric)
        shift = math.fsum(distance(old, centers))
        converged = shift <= limit or (not empty and (labels == previous)[w > 0].all())
        previous = labels
    if relocate:
        centers = fill_empty_clusters(X, w, all_w, centers, metric)
    labels, distances = assign(X, centers, metric)
    return SimpleNamespace(
        labels_=labels,
        cluster_centers_=centers,
        inertia_=math.fsum(all_w * distances),
        n_iter_=n_iter,
        converged_=converged,
    )
