"""Assertions and data that several test files share."""

import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpukmeans import KMeans
from gpukmeans.backends import selection
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.cuda import tiles
from tests.support import oracle

ROOT = Path(__file__).parents[2]


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


def blobs(n_rows, n_features, seed=0, dtype=np.float32):
    """Overlapping clusters, so that rows keep moving and some are hard to decide."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(9, n_features))
    return (centers[rng.integers(9, size=n_rows)] + rng.normal(size=(n_rows, n_features))).astype(
        dtype
    )


def assert_same_fit(found, wanted):
    assert_array_equal(found.labels_, wanted.labels_)
    assert_array_equal(found.cluster_centers_, wanted.cluster_centers_, strict=True)
    assert (found.inertia_, found.n_iter_) == (wanted.inertia_, wanted.n_iter_)
    assert found.converged_ == wanted.converged_


def assert_equals_oracle(
    X, init, weights=None, max_iter=4, tol=1e-4, empty_cluster="relocate", metric="euclidean"
):
    options = {"max_iter": max_iter, "tol": tol, "metric": metric}
    model = KMeans(len(init), init=init, empty_cluster=empty_cluster, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", ".*have no direction")
        model.fit(X, sample_weight=weights)
    wanted = oracle.fit(X, init, weights, relocate=empty_cluster == "relocate", **options)
    assert_same_fit(model, wanted)
    return model


def plainly(compute):
    """Return what `compute` gives on plain NumPy, whichever backend the test runs on."""
    with mock.patch.object(selection, "select_backend", lambda *job: ArrayBackend()):
        return compute()


def held_to(screen, backend):
    """Make a Triton backend use one screen, wherever the metric has a choice."""
    if screen:
        backend.screens_for = lambda metric, *shape: [screen if metric.has_means else tiles.POWERS]
    return backend


def run_python(*arguments, cwd=ROOT, **options):
    """Run a fresh interpreter, which must succeed, and return what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
