"""How much work a fit gets. It follows the size of the problem, never the device or the clock."""

from gpukmeans.execution.dataset import Dataset

MAX_SMALL_WORK = 10**7  # rows · clusters · (columns + 8)
TRIAL_WORK = 5 * 10**9  # iterations · rows · (clusters + 64) · (columns + 8)
SAMPLED_ROWS = 1024  # for each cluster
REFINED_ON_SAMPLE = 0  # trial swaps; all that is left to find is outliers that the sample missed


def is_large(data: Dataset, n_clusters: int) -> bool:
    return bool(data.n_rows * n_clusters * (data.working_columns + 8) > MAX_SMALL_WORK)


def affordable_trials(data: Dataset, n_clusters: int, by_distance: bool) -> int:
    """Return the iterations that refinement may spend on trial swaps, by default."""
    if by_distance and sample_size(data, n_clusters):
        return REFINED_ON_SAMPLE
    work = int(data.n_rows * (n_clusters + 64) * (data.working_columns + 8))
    return max(TRIAL_WORK // work, 1)


def sample_size(data: Dataset, n_clusters: int) -> int:
    """Return the rows of the sample whose fit gives the starting centers, or 0 for none."""
    size = SAMPLED_ROWS * max(n_clusters, 16)
    return size if data.n_rows >= 8 * size else 0
