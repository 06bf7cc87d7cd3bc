"""Plots with a mark for each row: the scatter plot and the silhouettes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from sklearn.utils.extmath import randomized_svd, svd_flip

from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.functions.silhouette import silhouette_samples
from gpukmeans.numerics.types import HostArray
from gpukmeans.plot.sample import Sample, column_names, take_sample
from gpukmeans.plot.style import (
    INK,
    MAX_NAMED_CLUSTERS,
    colors_of,
    integer_ticks,
    label,
    mark,
    styled_axes,
    verbatim,
)

SPACING_SHARE = 0.1  # of a silhouette plot's height, between the clusters
MAX_EXACT_WIDTH = 256


def clusters(model: Any, X: Any, *, ax: Axes | None = None, sample_size: int | None = None) -> Axes:
    """Draw the rows of X and the centers on two principal components.

    A matrix of two columns is drawn as it is, and a single coordinate against the cluster.
    Categories are one-hot, since VDM would draw the clusters that it was learned from.
    """
    return draw_clusters(take_sample(model, X, sample_size), ax=ax)


def draw_clusters(sample: Sample, *, ax: Axes | None) -> Axes:
    points, centers, names = _projected(sample)
    ax = styled_axes(ax, sample.titled("Clusters"))
    area = float(np.clip(6000 / len(points), 6, 24))
    (x, y), (center_x, center_y) = points.T, centers.T
    ax.scatter(x, y, s=area, c=colors_of(sample.labels), alpha=0.7, lw=0, rasterized=True)
    if len(centers) <= MAX_NAMED_CLUSTERS:
        colors = colors_of(range(len(centers))).tolist()
        ax.scatter(center_x, center_y, s=230, c="white", edgecolors=colors, lw=2)
        for cluster, (left, up) in enumerate(centers):
            if np.isfinite(left):
                ax.text(left, up, str(cluster), ha="center", va="center_baseline", size=8.5, c=INK)
    else:
        ax.scatter(center_x, center_y, s=14, c=INK, marker="x", lw=0.8, rasterized=True)
    if np.array_equal(y, sample.labels):
        ax.yaxis.set_major_locator(integer_ticks())
    ax.set_xlabel(names[0], **verbatim())
    ax.set_ylabel(names[1], **verbatim())
    return ax


def silhouettes(
    model: Any, X: Any, *, ax: Axes | None = None, sample_size: int | None = None
) -> Axes:
    """Draw each row's silhouette, sorted within its cluster.

    The metric is the model's, but categories are one-hot: VDM would flatter its own clusters.
    """
    sample = take_sample(model, X, sample_size)
    values = silhouettes_of(sample)
    return draw_silhouettes(sample, values, np.average(values, weights=sample.weights), ax=ax)


def silhouettes_of(sample: Sample) -> HostArray:
    options = sample.metric.parameters
    values: HostArray = silhouette_samples(
        sample.points, sample.labels, sample_weight=sample.weights, **options
    )
    return values


def draw_silhouettes(sample: Sample, values: HostArray, mean: float, *, ax: Axes | None) -> Axes:
    ax = styled_axes(ax, sample.titled("Silhouettes"))
    present = np.unique(sample.labels)
    top, middles, outlines = 0.0, [], []
    for cluster in present:
        widths = np.sort(values[sample.labels == cluster])[::-1]
        edges = top + np.arange(len(widths) + 1)
        outlines.append(np.column_stack([np.pad(widths.repeat(2), 1), edges.repeat(2)]))
        middles.append(edges.mean())
        top = edges[-1] + SPACING_SHARE * len(values) / len(present)
    ax.add_collection(PolyCollection(outlines, facecolors=colors_of(present), rasterized=True))
    mark(ax, mean, f"mean {mean:.2f}")
    named = slice(None) if len(present) <= MAX_NAMED_CLUSTERS else slice(0)
    ax.set_yticks(middles[named], list(map(str, present[named])))
    ax.set(
        xlabel="Silhouette",
        ylabel="Cluster",
        xlim=(min(values.min(), 0) - 0.05, 1),
        ylim=(top, -top / 10),
    )
    return ax


def _projected(sample: Sample) -> tuple[HostArray, HostArray, list[str]]:
    """Return the points, the centers and the names of the two axes."""
    points, centers = sample.points, sample.centers
    is_as_given = not (isinstance(sample.model, MixedKMeans) or sample.metric.is_angular)
    width = points.shape[1]
    if width == 2 and is_as_given:
        return points, centers, list(map(label, column_names(sample)))
    if width == 1 or not np.ptp(points, axis=0).any():
        return (
            np.column_stack([points[:, 0], sample.labels]),
            np.column_stack([centers[:, 0], np.arange(len(centers))]),
            [label(column_names(sample)[0]) if is_as_given else "Coordinate", "Cluster"],
        )
    # scikit-learn's PCA takes no weights.
    middle = np.average(points, axis=0, weights=sample.weights)
    scaled = (points - middle) * np.sqrt(sample.weights)[:, None]
    if width <= MAX_EXACT_WIDTH:  # one product, where iterating would wait for threads many times
        variances, vectors = np.linalg.eigh(scaled.T @ scaled)
        variances, components = np.maximum(variances[:-3:-1], 0), vectors.T[:-3:-1]
    else:
        _, lengths, components = randomized_svd(scaled, 2, random_state=0)
        variances = lengths**2
    components = svd_flip(None, components, u_based_decision=False)[1]
    names = [
        f"Principal component {number} ({share:.0%} of the variance)"
        for number, share in enumerate(variances / np.square(scaled).sum(), start=1)
    ]
    return (points - middle) @ components.T, (centers - middle) @ components.T, names
