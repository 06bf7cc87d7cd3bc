"""Checking the rows and weights of a job, and bringing them to the device that suits it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gpukmeans.backends import selection
from gpukmeans.backends.array.arithmetic import output_dtype
from gpukmeans.backends.protocol import Backend, HostArray, Rows
from gpukmeans.backends.shard import Shard
from gpukmeans.data.validation import as_weights, load_checked, magnitude_limit


@dataclass(frozen=True)
class Loaded:
    backend: Backend
    rows: Rows
    weights: HostArray | None
    limit: float  # on magnitudes

    def shard(self, n_clusters: int) -> Shard:
        dtype = output_dtype(self.rows.values)
        return Shard(self.backend, self.rows, self.weights, n_clusters, dtype)


@contextmanager
def loaded(
    job: selection.Job, sample_weight: Any, device: str, n_threads: int | None = None
) -> Iterator[Loaded]:
    """The backend is active within the context."""
    n_rows, n_features = job.matrix.shape
    if n_rows < job.n_clusters:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={job.n_clusters}.")
    weights = as_weights(sample_weight, n_rows)
    limit = magnitude_limit(job.metric, n_features, n_rows, weights)
    backend = selection.select_backend(device, n_threads, job)
    with backend.active():
        rows = load_checked(backend, job.matrix, job.metric, limit, "X")
        yield Loaded(backend, rows, weights, limit)
