"""Fast, exact k-means that gives the same bits on every CPU and GPU."""

from gpukmeans.backends.errors import DeviceError
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.pairwise import pairwise_distances

__all__ = ["DeviceError", "KMeans", "pairwise_distances"]
