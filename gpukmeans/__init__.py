"""Fast, exact k-means that gives the same bits on every CPU and GPU."""

from gpukmeans.backends.errors import DeviceError
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.estimators.pairwise import pairwise_distances
from gpukmeans.estimators.vdm import VDMEncoder

__all__ = ["DeviceError", "KMeans", "MixedKMeans", "VDMEncoder", "pairwise_distances"]
