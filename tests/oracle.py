"""The contract of docs/exactness.md in plain NumPy. Every backend must equal it, bit for bit."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np


def distance(a, b):
    squares = (a.astype(np.float64) - b.astype(np.float64)) ** 2
    lane = np.zeros((8, *squares.shape[:-1]))
    for j in range(squares.shape[-1]):
        lane[j % 8] += squares[..., j]
    return ((lane[0] + lane[1]) + (lane[2] + lane[3])) + ((lane[4] + lane[5]) + (lane[6] + lane[7]))


def distance_matrix(X, centers):
    return np.stack([distance(X, center) for center in centers], axis=1)


def assign(X, centers):
    matrix = distance_matrix(X, centers)
    return matrix.argmin(axis=1), matrix.min(axis=1)


def mean(X, w):
    return np.array([math.fsum(column) for column in (w[:, None] * X).T]) / math.fsum(w)


def fit(X, init, w=None, max_iter=300, tol=1e-4, relocate=True):
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    X, centers = X.astype(np.float64), np.asarray(init).astype(dtype)
    w = np.ones(len(X)) if w is None else np.asarray(w, np.float64)
    variance = math.fsum(w * distance(X, mean(X, w))) / math.fsum(w) / X.shape[1]
    previous, stalled_at, n_iter, converged = np.full(len(X), -1), math.inf, 0, False
    while n_iter < max_iter and not converged:
        n_iter += 1
        labels, distances = assign(X, centers)
        empty = [j for j in range(len(centers)) if relocate and not w[labels == j].any()]
        if empty:
            exact_inertia = sum(map(Fraction, w * distances))
            if converged := not 0 < exact_inertia < stalled_at:
                break
            stalled_at = exact_inertia
            farthest = [row for row in np.argsort(-distances, kind="stable") if w[row] > 0]
            labels[farthest[: len(empty)]] = empty[: len(farthest)]
        old, centers = centers, centers.copy()
        for j in np.unique(labels[w > 0]):
            centers[j] = mean(X[labels == j], w[labels == j])
        shift = math.fsum(distance(old, centers))
        limit = min(tol * variance, 100 * tol * math.fsum(w * distances) / math.fsum(w))
        converged = shift <= limit or (not empty and (labels == previous)[w > 0].all())
        previous = labels
    labels, distances = assign(X, centers)
    return SimpleNamespace(
        labels_=labels,
        cluster_centers_=centers,
        inertia_=math.fsum(w * distances),
        n_iter_=n_iter,
        converged_=converged,
    )
