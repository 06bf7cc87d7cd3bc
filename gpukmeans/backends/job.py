"""The size of a job, by which its device and its memory are planned."""

from dataclasses import dataclass

from gpukmeans.backends.sparse.matrix import SparseMatrix, working_columns
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array

# Smaller jobs end on the CPU before a GPU has woken up.
MIN_GPU_PRODUCTS = 1e10
# Below that many products for each value, the CPU is done by the time the rows are uploaded.
MIN_GPU_PRODUCTS_PER_VALUE = 128
# With so many, a GPU is faster even if the rows go up again in each pass.
MIN_STREAMED_CLUSTERS = 4096
WORKSPACE_BYTES = 1 << 28


@dataclass(frozen=True)
class Job:
    """Some rows, and the passes over them that a job is expected to make."""

    matrix: Array
    n_clusters: int
    n_passes: int = 1
    metric: Metric = EUCLIDEAN
    max_memory: int | None = None
    whole_for: str = ""  # whatever needs all rows in one shard

    @property
    def why_whole(self) -> str:
        if isinstance(self.matrix, SparseMatrix):
            return "Sparse X"
        return self.whole_for or ("" if self.metric.has_means else f"p={self.metric.p:g}")

    @property
    def can_split(self) -> bool:
        return not self.why_whole

    @property
    def is_read_in_parts(self) -> bool:
        return not hasattr(self.matrix, "nbytes")

    @property
    def n_values(self) -> int:
        return int(self.matrix.shape[0]) * working_columns(self.matrix)

    @property
    def gpu(self) -> int | None:
        """The GPU on which the rows already are."""
        number: int | None = getattr(getattr(self.matrix, "device", None), "id", None)
        return number

    @property
    def n_products(self) -> int:
        return self.n_values * self.n_clusters * self.n_passes

    @property
    def repays_upload(self) -> bool:
        return self.n_products >= max(MIN_GPU_PRODUCTS, MIN_GPU_PRODUCTS_PER_VALUE * self.n_values)

    @property
    def repays_streaming(self) -> bool:
        return self.n_clusters >= MIN_STREAMED_CLUSTERS

    @property
    def gpu_bytes(self) -> int:
        """The most that the job allocates on a GPU. A single pass goes a chunk at a time."""
        n_rows, n_features = self.matrix.shape
        upload = self.n_values * self.matrix.dtype.itemsize if self.gpu is None else 0
        resident = upload + 4 * self.n_values + 128 * n_rows if self.n_passes > 1 else 0
        return int(resident + 64 * self.n_clusters * n_features + 2 * WORKSPACE_BYTES)

    @property
    def plain_seconds(self) -> float:
        n_rows, n_features = self.matrix.shape
        per_pass = 1e-4 + 2e-6 * n_features + 1e-8 * (self.n_values + 4 * n_rows)
        slowdown = 1 if self.metric.has_means else 3 if self.metric.p % 0.5 == 0 else 30
        return float(slowdown * (self.n_passes * per_pass + 2e-9 * self.n_products))
