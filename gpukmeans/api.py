"""The public names, and the modules that they come from."""

from gpukmeans.backends.errors import DeviceError
from gpukmeans.estimators.batched import kmeans_batched
from gpukmeans.estimators.choosing import select_k
from gpukmeans.estimators.functions import k_means, kmeans_plusplus
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.estimators.pairwise import pairwise_distances
from gpukmeans.estimators.saving import load, save
from gpukmeans.estimators.silhouette import silhouette_samples, silhouette_score
from gpukmeans.estimators.vdm import VDMEncoder

__all__ = [
    "DeviceError",
    "KMeans",
    "MiniBatchKMeans",
    "MixedKMeans",
    "VDMEncoder",
    "k_means",
    "kmeans_batched",
    "kmeans_plusplus",
    "load",
    "pairwise_distances",
    "save",
    "select_k",
    "silhouette_samples",
    "silhouette_score",
]
