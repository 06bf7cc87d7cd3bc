"""Results that a release has given. A change of structure or speed must keep every bit.

A change of the search itself may record anew: python -m tests.contract.test_recorded
"""

import hashlib
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import gpukmeans
from gpukmeans import KMeans, MiniBatchKMeans

DIGESTS = Path(__file__).with_name("recorded.json")


def rows(n_rows, n_features, dtype=np.float32):
    """Overlapping groups, from whole numbers so that they are the same everywhere."""
    i, j = np.arange(n_rows)[:, None], np.arange(n_features)
    noise = (i * i * (j + 3) % 1009 + i * (7 * j + 11) % 997) / 16
    return (noise + 40 * ((i % 11 + 1) * (j + 2) % 7) - 150).astype(dtype)


def weights(n_rows):
    return np.arange(n_rows) % 5 / 3


def thin(X):
    return sparse.csr_array(X * (X > 40))


def fitted(X, k=9, sample_weight=None, estimator=KMeans, **parameters):
    model = estimator(k, random_state=1, **parameters).fit(X, sample_weight=sample_weight)
    found = [model.labels_, model.cluster_centers_, model.inertia_, model.n_iter_]
    return [*found, *model.assign(X), model.transform(X[:20]), model.score(X, None, sample_weight)]


def in_batches(X):
    model = MiniBatchKMeans(6, random_state=1, reassignment_ratio=0.5)
    for start in range(0, len(X), 100):
        model.partial_fit(X[start : start + 100], sample_weight=weights(100))
    return [model.labels_, model.cluster_centers_, model.inertia_]


def mixed():
    table = np.column_stack([SMALL[:, :2], np.abs(SMALL[:, 2]) // 40])
    model = gpukmeans.MixedKMeans(4, categorical=[2], random_state=1).fit(table)
    return [model.labels_, model.inertia_]


def selected():
    found = gpukmeans.select_k(SMALL, [2, 5, 3], sample_size=150, random_state=1)
    return [found.best_model.labels_, *found.table.values()]


SMALL, WIDE = rows(400, 5), rows(6000, 48)
REPEATED = SMALL[[0, 0, 0, 1, 2, 3]]
PROBLEMS = SMALL.reshape(4, 100, 5)
mini = partial(fitted, estimator=MiniBatchKMeans, batch_size=64, max_iter=3)
batched = partial(gpukmeans.kmeans_batched, PROBLEMS, 6, random_state=1)

QUICK = {
    "default": lambda: fitted(SMALL),
    "weighted": lambda: fitted(rows(400, 5, np.float64), sample_weight=weights(400)),
    "relocating": lambda: fitted(SMALL, 6, init=REPEATED),
    "cosine": lambda: fitted(SMALL * (weights(400)[:, None] > 0), 4, metric="cosine"),
    "sparse": lambda: fitted(thin(SMALL), 4),
    "mini-batch": lambda: mini(SMALL, tol=1e-3, n_init=2),
    "batched, relocating": lambda: batched(init=REPEATED, sample_weight=weights(100)),
    "select_k": selected,
}
LONG = {
    "random": lambda: fitted(SMALL, init="random", n_init=3),
    "keeping": lambda: fitted(SMALL, 6, init=REPEATED, empty_cluster="keep", refine=True),
    "manhattan": lambda: fitted(SMALL, metric="manhattan"),
    "minkowski": lambda: fitted(SMALL, 4, weights(400), metric="minkowski", p=3),
    "oversampled": lambda: fitted(WIDE, 40, max_iter=40),
    "sampled": lambda: fitted(rows(140_000, 2), 5, weights(140_000), max_iter=20),
    "streamed": lambda: fitted(rows(140_000, 3), 5, max_iter=20, max_memory="14MB"),
    "streamed, greedy": lambda: fitted(rows(100_000, 2), 4, max_iter=9, max_memory="14MB"),
    "sparse cosine": lambda: fitted(thin(rows(300, 30)), 5, weights(300), metric="cosine"),
    "mini-batch, weighted": lambda: mini(SMALL, 30, weights(400), reassignment_ratio=0.6),
    "mini-batch, sparse": lambda: mini(thin(SMALL), tol=1e-3),
    "partial_fit": lambda: in_batches(SMALL),
    "mixed": mixed,
    "batched": batched,
    "kmeans_plusplus": lambda: gpukmeans.kmeans_plusplus(SMALL, 30, random_state=1),
}


def digest(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*have no direction")
        results = (QUICK | LONG)[name]()
    values = b"".join(np.asarray(each, "<f8").tobytes() for each in results)
    return hashlib.sha256(values).hexdigest()[:16]


@pytest.mark.parametrize("name", QUICK)
def test_quick_fits_keep_their_bits(engine, name):
    assert digest(name) == json.loads(DIGESTS.read_text())[name]


@pytest.mark.parametrize("engine", ["plain", "cpu"], indirect=True)
@pytest.mark.parametrize("name", LONG)
def test_long_fits_keep_their_bits(engine, name):
    assert digest(name) == json.loads(DIGESTS.read_text())[name]


if __name__ == "__main__":
    DIGESTS.write_text(json.dumps({name: digest(name) for name in QUICK | LONG}, indent=2) + "\n")
