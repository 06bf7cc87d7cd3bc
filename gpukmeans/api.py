"""The public names, and the modules that they come from."""

from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.estimators.vdm import VDMEncoder
from gpukmeans.functions.batched import BatchedResult, kmeans_batched
from gpukmeans.functions.kmeans import k_means, kmeans_plusplus
from gpukmeans.functions.model_selection import KSelection
from gpukmeans.functions.pairwise import pairwise_distances
from gpukmeans.functions.profile.clusters import profile_clusters
from gpukmeans.functions.saving import load, save
from gpukmeans.functions.select_k import select_k
from gpukmeans.functions.silhouette import silhouette_samples, silhouette_score
from gpukmeans.functions.stability import stability
from gpukmeans.runtime.errors import DeviceError
from gpukmeans.tables.inference import infer_types

__all__ = [
    "BatchedResult",
    "DeviceError",
    "KMeans",
    "KSelection",
    "MiniBatchKMeans",
    "MixedKMeans",
    "VDMEncoder",
    "infer_types",
    "k_means",
    "kmeans_batched",
    "kmeans_plusplus",
    "load",
    "pairwise_distances",
    "profile_clusters",
    "save",
    "select_k",
    "silhouette_samples",
    "silhouette_score",
    "stability",
]
