"""What a saved model holds, and which of its parts must agree.

The names and the order of the fields are the format: they never change. To store something new,
raise VERSION, add it as optional, and keep a file of the new version in tests/saved.
"""

import math
import sys
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy import ndarray

from gpukmeans.persistence.values import Count, Number, check_array, one_of, record, require
from gpukmeans.tables.frames import LIBRARIES

FORMAT, VERSION = "gpukmeans model", 2

Scalar: Any = Any  # a column's name, a category or a simple parameter; see `read_scalar`
Scalars = Annotated[list[Scalar], Meta(min_length=1)]
Generator = record(key=ndarray, position=Count, spare_normal=Number | None)
Metric = record(name=str, p=Number)
History = record(iteration=ndarray, inertia=ndarray, rows_moved=ndarray, shift=ndarray)
Kind = Literal["numeric", "date", "datetime", "duration", "time"]
Format: Any = record(
    decimal=(Literal[".", ","], None), unit=(str, None), order=(Literal["dmy", "mdy", "ms"], None)
)
Column: Any = one_of(
    numeric=record(
        name=Scalar, kind=Kind, time_zone=str | None, gap_words=list[str], format=(Format, None)
    ),
    ordered=record(name=Scalar, levels=list[Scalar]),
    nominal=record(name=Scalar, categories=Scalars),
)
Scale = record(
    fill=Number, offset=float, unit=float, limit=Number, anchor=(float, 0.0), knee=(float, 0.0)
)
Encoder: Any = one_of(scale=Scale, vectors=ndarray, flag=record(threshold=float, vectors=ndarray))
ColumnWeight: Any = record(column=Scalar, weight=Scalar)
LeftOut: Any = record(name=Scalar, reason=str)

# A pair is a type and its default, which makes the entry optional.
_CENTERS = {"cluster_centers": ndarray, "n_features": Count, "feature_names": (list[str], None)}
_TABLE = {
    "names": Scalars,
    "match_by_name": bool,
    "columns": list[Column],
    "encoders": list[Encoder],
}
_LABELS = {"labels": (ndarray, None), "inertia": Number}
_OUTCOME = {"cluster_sizes": ndarray, **_LABELS, "n_iter": Count, "converged": bool}
_STREAM = {"center_weights": ndarray, "rows_since_reassignment": Count, "generator": Generator}
_OUTPUT = {"set_output": (record(transform=Literal["default", "pandas", "polars"]), None)}
# The command line fits a `KMeans` to a table for the cosine distance.
_FORMATS = {"column_formats": (dict[str, Format], None)}
_MIXED = {
    "encoded_centers": ndarray,
    "p": Annotated[float, Meta(ge=1, le=sys.float_info.max)],
    "profiles": record(centers=ndarray, shares=ndarray),
    "left_out": list[LeftOut],
    "frame_library": Literal[LIBRARIES] | None,
    "column_summaries": (ndarray, None),
    "column_factors": (ndarray, None),
}


class Layout(NamedTuple):
    # Not those that say where or how verbosely to work, such as `device`: the loader sets these.
    # All are optional, so that a parameter which is newer than a file takes its default.
    parameters: tuple[str, ...]
    fitted: Any


_RUNS, _START = ("n_init", "max_iter", "tol"), ("init", "random_state")
_STEPS = "batch_size", "compute_labels", "max_no_improvement", "init_size", "reassignment_ratio"
_METRIC, _KINDS = ("metric", "p"), ("categorical", "numeric", "decimal", "dayfirst")
_POLICIES = "empty_cluster", "nan_policy"
_SCALING = "standardize", "compress_skew", "column_weights"
LAYOUTS = {
    "KMeans": Layout(
        ("n_clusters", *_RUNS, "copy_x", "algorithm", *_METRIC, "refine", *_POLICIES, *_START),
        record(**_CENTERS, metric=Metric, **_OUTCOME, history=History, **_OUTPUT, **_FORMATS),
    ),
    "MiniBatchKMeans": Layout(
        ("n_clusters", *_RUNS, *_STEPS, *_START),
        record(**_CENTERS, **_LABELS, n_iter=(Count, None), n_steps=Count, **_STREAM, **_OUTPUT),
    ),
    "MixedKMeans": Layout(
        ("n_clusters", "p", *_SCALING, "smoothing", *_RUNS, *_KINDS, "random_state"),
        record(**_TABLE, **_MIXED, **_OUTCOME, history=History, **_OUTPUT),
    ),
    "VDMEncoder": Layout(("smoothing", *_KINDS), record(**_TABLE, classes=Scalars, **_OUTPUT)),
}
Document = record(
    format=str, version=Count, estimator=Literal[tuple(LAYOUTS)], parameters=dict, fitted=dict
)


def check_consistency(fit: Any) -> None:
    """Check what the types cannot say: the arrays' dtypes and shapes, and the ranges of indices."""
    if hasattr(fit, "cluster_centers"):
        width = _check_clusters(fit, "cluster_centers")
        require(fit.n_features == width, f"{width} features", fit.n_features, "n_features")
        names = fit.feature_names
        require(names is None or len(names) == width, f"{width} features", names, "feature_names")
        return
    widths = _check_encoders(fit)
    if hasattr(fit, "encoded_centers"):
        width = _check_clusters(fit, "encoded_centers")
        require(sum(widths) == width, f"encoders of {width} coordinates", sum(widths))
        _check_profiles(fit)
        if fit.column_summaries is not None:
            check_array("column_summaries", fit.column_summaries, "f8", len(fit.columns), 3)
        if fit.column_factors is not None:
            check_array("column_factors", fit.column_factors, "f8", len(fit.columns))


def _check_clusters(fit: Any, entry: str) -> int:
    """Check the centers and the entries that go with them, and return their number of columns."""
    n_clusters, width = check_array(entry, getattr(fit, entry), "f4 f8", None, None)
    require(n_clusters and width, "some centers", getattr(fit, entry), entry)
    if fit.labels is not None:
        require(check_array("labels", fit.labels, "u1 u2 u4 i1 i2 i4", None)[0], "some labels", 0)
        require(fit.labels.min() >= -1, "labels from -1 up", int(fit.labels.min()))
        require(fit.labels.max() < n_clusters, "labels of the clusters", int(fit.labels.max()))
    if hasattr(fit, "center_weights"):
        check_array("center_weights", fit.center_weights, "f8", n_clusters)
        require((least := float(fit.center_weights.min())) >= 0, "center_weights from 0 up", least)
        return width
    check_array("cluster_sizes", fit.cluster_sizes, "i8", n_clusters)
    (n_iter,) = check_array("history", fit.history.iteration, "i8", None)
    require(n_iter, "some iterations", 0, "history")
    check_array("history", fit.history.rows_moved, "i8", n_iter)
    for figures in fit.history.inertia, fit.history.shift:
        check_array("history", figures, "f8", n_iter, finite=False)
    return width


def _check_encoders(fit: Any) -> list[int]:
    """Return the number of coordinates that each makes."""
    require(0 < len(fit.columns) == len(fit.encoders), "one for each column", fit.encoders)
    widths, n_classes = [], len(fit.classes) if hasattr(fit, "classes") else None
    for column, encoder in zip(fit.columns, fit.encoders, strict=True):
        scale, vectors = encoder.scale, encoder.vectors
        suits = bool(column.nominal) == (vectors is not None)
        require(
            suits and not (encoder.flag and n_classes), "an encoder that suits the column", column
        )
        if encoder.flag:
            widths.append(check_array("vectors", encoder.flag.vectors, "f8", 3, None)[1])
        elif scale:
            is_valid = math.isfinite(scale.offset) and 0 < scale.unit < math.inf and scale.knee >= 0
            require(is_valid and float(scale.limit) > 0, "a usable scale", scale)
            widths.append(1)
        else:
            n_vectors = len(column.nominal.categories) + 1  # the last is for unseen categories
            widths.append(check_array("vectors", vectors, "f8", n_vectors, n_classes)[1])
    return widths


def _check_profiles(fit: Any) -> None:
    for each in fit.profiles.centers, fit.profiles.shares:
        check_array("profiles", each, "f8", len(fit.cluster_sizes), len(fit.columns), finite=False)
    for column, centers in zip(fit.columns, fit.profiles.centers.T, strict=True):
        is_bad = np.isinf(centers)
        if not column.numeric:
            values = column.ordered.levels if column.ordered else column.nominal.categories
            is_bad = (centers < 0) | (np.round(centers) >= len(values))
        require(not is_bad.any(), "centers among the values of the column", column)
