"""Families of data on which k-means is hard, each of which can be made with any number of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse

from benchmarks.workloads import WORKLOADS


@dataclass(frozen=True)
class Family:
    n_clusters: int
    rows: Callable[[Generator, int], Any]
    weights: Callable[[Generator, int], np.ndarray | None] = lambda rng, n: None
    sizes: tuple[tuple[int, int], ...] = ()  # rows and clusters on each path, where k must vary


def blobs(
    rng: Generator, n: int, d: int = 8, count: int = 20, apart: float = 5, skew: float = 0
) -> np.ndarray:
    """The i-th blob has a share of the rows in proportion to i ** -skew."""
    shares = np.arange(1.0, count + 1) ** -skew
    members = rng.choice(count, n, p=shares / shares.sum())
    return rng.normal(0, apart, (count, d))[members] + rng.normal(size=(n, d))


def with_far_groups(
    rng: Generator, X: np.ndarray, count: int = 8, size: int = 10, reach: Any = 1000
) -> np.ndarray:
    groups = (rng.normal(size=(count, X.shape[1])) * reach).repeat(size, axis=0)
    X[rng.choice(len(X), len(groups), replace=False)] = groups + rng.normal(size=groups.shape)
    return X


def with_fill(
    rng: Generator, X: np.ndarray, value: float = -9999, share: float = 1e-3, by_cell: bool = False
) -> np.ndarray:
    X[rng.random(X.shape if by_cell else len(X)) < share] = value
    return X


def fill_and_far_groups(rng: Generator, n: int) -> np.ndarray:
    return with_fill(rng, with_far_groups(rng, blobs(rng, n, 4, 5), reach=300), share=4e-3)


def several_fills(rng: Generator, n: int) -> np.ndarray:
    X = with_far_groups(rng, blobs(rng, n, 3, 8), 4, reach=500)
    for value in -999, -99999, 1e7:
        X = with_fill(rng, X, value, 4e-3)
    return X


def repeated(rng: Generator, n: int, values: np.ndarray, skew: float = 0) -> np.ndarray:
    shares = np.arange(1.0, len(values) + 1) ** -skew
    return values[rng.choice(len(values), n, p=shares / shares.sum())]


def in_order(X: np.ndarray) -> np.ndarray:
    return X[X[:, 0].argsort()]


def grid(rng: Generator, n: int) -> np.ndarray:
    return 4.0 * rng.integers(6, size=(n, 2)) + rng.normal(size=(n, 2))


def binary_profiles(rng: Generator, n: int) -> np.ndarray:
    return 1.0 * (rng.random((n, 40)) < repeated(rng, n, rng.beta(0.3, 1, (12, 40))))


def one_hot(rng: Generator, n: int) -> np.ndarray:
    return np.hstack([repeated(rng, n, np.eye(count), 1) for count in (3, 8, 20)])


def documents(rng: Generator, n: int, as_directions: bool) -> Any:
    """Word counts by Zipf's law, in 12 topics, with lengths that vary a great deal."""
    owners = np.arange(n).repeat(1 + rng.lognormal(2, 0.8, n).astype(int))
    words = rng.zipf(1.3, len(owners))
    words = (words + 150 * rng.integers(12, size=n)[owners] * (words > 3)) % 2000
    X = sparse.csr_matrix((np.ones(len(owners)), (owners, words)), shape=(n, 2000))
    return sparse.diags(1 / sparse.linalg.norm(X, axis=1)) @ X if as_directions else X


def nested(rng: Generator, n: int) -> np.ndarray:
    return sum(repeated(rng, n, rng.normal(0, 8**level, (3, 5))) for level in (1, 2, 3)) + (
        rng.normal(size=(n, 5))
    )


def spiral(rng: Generator, n: int) -> np.ndarray:
    turns = 20 * rng.random(n)
    return np.c_[turns * np.cos(turns), turns * np.sin(turns)] + rng.normal(0, 0.3, (n, 2))


def amounts(rng: Generator, n: int) -> np.ndarray:
    orders = rng.zipf(2.2, n)
    return np.c_[rng.integers(365, size=n), orders, orders * rng.lognormal(4, 1.2, n)]


def towns(rng: Generator, n: int) -> np.ndarray:
    town = repeated(rng, n, np.c_[rng.uniform(0, 100, (400, 2)), rng.lognormal(-1, 1, 400)], 1.1)
    return town[:, :2] + town[:, 2:] * rng.normal(size=(n, 2))


@cache
def _workload(name: str) -> np.ndarray:
    return WORKLOADS[name].load()[0]


def real(name: str, rng: Generator, n: int) -> np.ndarray:
    X = _workload(name)
    return X[rng.choice(len(X), n, replace=n > len(X))]


FAMILIES = {
    "blobs": Family(20, blobs),
    "overlapping blobs": Family(16, partial(blobs, d=16, count=30, apart=0.8)),
    "unequal blobs": Family(30, partial(blobs, count=30, apart=10, skew=2.5)),
    "wide blobs": Family(24, partial(blobs, d=100, count=40, apart=1, skew=1)),
    "grid": Family(36, grid),
    "nested blobs": Family(20, nested),
    "noise": Family(16, lambda rng, n: rng.normal(size=(n, 12))),
    "uniform": Family(10, lambda rng, n: rng.random((n, 2))),
    "two clusters": Family(2, partial(blobs, d=40, count=7, apart=1)),
    "three clusters": Family(3, partial(blobs, d=24, count=10, skew=0.5)),
    "Cauchy": Family(50, lambda rng, n: rng.standard_cauchy((n, 50))),
    "Cauchy, 2 columns": Family(12, lambda rng, n: rng.standard_cauchy((n, 2))),
    "Pareto": Family(30, lambda rng, n: rng.pareto(1.2, (n, 30))),
    "Student": Family(16, lambda rng, n: rng.standard_t(2, (n, 10))),
    "lognormal": Family(20, lambda rng, n: rng.lognormal(0, 2, (n, 8))),
    "far groups": Family(16, lambda rng, n: with_far_groups(rng, blobs(rng, n, 6, 8))),
    "far rows": Family(
        25,
        lambda rng, n: with_far_groups(
            rng, blobs(rng, n, 10, 5), 20, 1, np.logspace(3, 7, 20)[:, None]
        ),
    ),
    "fill, far groups": Family(14, fill_and_far_groups),
    "several fills": Family(15, several_fills),
    "fill cells": Family(16, lambda rng, n: with_fill(rng, blobs(rng, n, 6, 6), by_cell=True)),
    "duplicates": Family(30, lambda rng, n: repeated(rng, n, rng.normal(size=(300, 5)), 1.5)),
    "k near distinct": Family(
        40,
        lambda rng, n: repeated(rng, n, rng.lognormal(0, 2, (50, 1))),
    ),
    "k near n": Family(
        0,
        lambda rng, n: repeated(rng, n, rng.normal(size=(n if n < 9999 else 40, 4))),
        sizes=((400, 220), (2500, 1400), (262_144, 32)),
    ),
    "sorted": Family(20, lambda rng, n: in_order(blobs(rng, n, 3, 25, 8, 1))),
    "skewed weights": Family(20, blobs, lambda rng, n: rng.lognormal(0, 4, n)),
    "Pareto weights": Family(
        16, lambda rng, n: rng.normal(size=(n, 5)), lambda rng, n: rng.pareto(0.6, n)
    ),
    "few weights": Family(
        12, lambda rng, n: rng.standard_t(2, (n, 6)), lambda rng, n: 1.0 * (rng.random(n) < 0.03)
    ),
    "binary": Family(16, binary_profiles),
    "one-hot": Family(12, one_hot),
    "sparse counts": Family(16, partial(documents, as_directions=False)),
    "sparse directions": Family(12, partial(documents, as_directions=True)),
    "one column": Family(16, partial(blobs, d=1, count=10, apart=20, skew=1)),
    "one skewed column": Family(10, lambda rng, n: rng.lognormal(0, 1.5, (n, 1))),
    "pixels": Family(16, partial(real, "pixels")),
    "patches": Family(32, partial(real, "patches")),
    "embeddings": Family(16, partial(real, "minilm")),
}

# These were first run when the methods and their constants were settled.
HELD_OUT = {
    "amounts": Family(8, amounts),
    "towns": Family(40, towns),
    "spiral": Family(24, spiral),
    "heavy radii": Family(20, lambda rng, n: rng.normal(size=(n, 20)) * rng.pareto(1.5, (n, 1))),
    "Cauchy blobs": Family(
        24, lambda rng, n: blobs(rng, n, 6, 12, 300) + rng.standard_cauchy((n, 6))
    ),
    "mostly zeros": Family(
        18, lambda rng, n: rng.lognormal(0, 1.5, (n, 12)) * (rng.random((n, 12)) < 0.02)
    ),
    "noisy fill": Family(
        12,
        lambda rng, n: (
            with_fill(rng, with_far_groups(rng, blobs(rng, n, 5, 4), 7, 3), 1e6, 0.02)
            + rng.normal(size=(n, 5))
        ),
    ),
    "ratings": Family(10, lambda rng, n: np.clip(blobs(rng, n, 7, 6, 1).round(), -2, 2)),
    "random walk": Family(20, lambda rng, n: rng.normal(size=(n, 4)).cumsum(axis=0)),
    "unequal scales": Family(15, lambda rng, n: blobs(rng, n, 6) * np.logspace(0, 3, 6)),
    "weighted tails": Family(
        20, lambda rng, n: rng.pareto(1.5, (n, 4)), lambda rng, n: rng.zipf(1.7, n).astype(float)
    ),
    "DAISY": Family(16, partial(real, "daisy")),
}
