"""What a file holds of each estimator.

The keys below, and the parameters' names, are the format: they never change. An attribute beside
a key may. To store something new, raise VERSION, add it as optional, and keep a file of the new
version in tests/saved. To add an estimator, add a `Layout` to LAYOUTS.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.estimators.vdm import VDMEncoder
from gpukmeans.inputs.validation import CLUSTERING_METRICS, as_metric
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import HostArray
from gpukmeans.persistence import table_schema
from gpukmeans.persistence.forms import (
    COUNT,
    FLAG,
    GENERATOR,
    NUMBER,
    SCALAR,
    TEXT,
    Field,
    Fields,
    Form,
    Sizes,
    array,
    choice,
    mapping,
    on_host,
    or_none,
    plain,
    record,
    require,
    sequence,
    size,
)
from gpukmeans.tables.frames import LIBRARIES

FORMAT, VERSION = "gpukmeans model", 1
MAX_PADDED_CHARACTERS = 1 << 26


class Layout(NamedTuple):
    estimator: type
    # Not those that say where or how loudly to work, such as `device`: they are the loader's own.
    parameters: Fields
    fitted: Fields
    finish: Callable[[Any, Sizes], None] = lambda model, sizes: None


def _parameters(*scalars: str, **others: Form) -> Fields:
    """All are optional, so that a parameter which is newer than a file takes its default."""
    forms = dict.fromkeys(scalars, SCALAR) | others
    return {name: Field(name, form, is_optional=True) for name, form in forms.items()}


def _scalar_or(form: Form) -> Form:
    def is_scalar(value: Any) -> bool:
        return value is None or np.isscalar(value)

    return Form(
        lambda value: (SCALAR if is_scalar(value) else form).write(value),
        lambda stored, sizes: (SCALAR if is_scalar(stored) else form).read(stored, sizes),
    )


def _write_init(init: Any) -> HostArray:
    if callable(init):
        raise ValueError("a file holds no code; call set_params(init='k-means++') first")
    return on_host(init).astype(np.float64)


def _write_labels(labels: Any) -> HostArray:
    values = on_host(labels)
    return values.astype(np.min_scalar_type(values.max()))


def _read_labels(stored: Any, sizes: Sizes) -> HostArray:
    labels: HostArray = array("u1 u2 u4", "rows").read(stored, sizes)
    require(labels.max() < sizes["clusters"], "labels of the clusters", int(labels.max()))
    return labels.astype(np.int32)


def _check_center_weights(model: MiniBatchKMeans, sizes: Sizes) -> None:
    require(model._counts.min() >= 0, "center_weights from 0 up", float(model._counts.min()))


def _as_classes(classes: list[Any]) -> HostArray:
    """NumPy pads all text to the longest, so a small file could ask for any amount of memory."""
    n_padded = len(classes) * max(len(str(each)) for each in classes)
    return np.array(classes, object if n_padded > MAX_PADDED_CHARACTERS else None)


def _metric_parts(metric: Metric) -> dict[str, Any]:
    return {"name": metric.parameters["metric"], "p": metric.parameters["p"]}


_INIT = _scalar_or(Form(_write_init, array("f8", None, None).read))
_RANDOM_STATE = _scalar_or(GENERATOR)
_COLUMN_LIST = _scalar_or(sequence(SCALAR))
_METRIC = record(
    lambda name, p: as_metric(name, p, CLUSTERING_METRICS),
    {"name": Field("name", TEXT), "p": Field("p", NUMBER)},
    _metric_parts,
)
_COUNTS, _FIGURES = array("i8", "iterations"), array("f8", "iterations", finite=False)
_HISTORY = mapping(iteration=_COUNTS, inertia=_FIGURES, rows_moved=_COUNTS, shift=_FIGURES)

_OUTPUT: Fields = {
    "set_output": Field(
        "_sklearn_output_config",
        mapping(transform=choice("default", "pandas", "polars")),
        is_optional=True,
    ),
}
_CENTERS: Fields = {
    "cluster_centers": Field("cluster_centers_", array("f4 f8", "clusters", "features")),
    "n_features": Field("n_features_in_", size("features")),
    "feature_names": Field(
        "feature_names_in_",
        sequence(TEXT, "features", lambda names: np.array(names, dtype=object)),
        is_optional=True,
    ),
}
_ASSIGNMENT: Fields = {
    "labels": Field("labels_", Form(_write_labels, _read_labels), is_optional=True),
    "inertia": Field("inertia_", NUMBER),
}
_OUTCOME: Fields = {
    "cluster_sizes": Field("cluster_sizes_", array("i8", "clusters")),
    **_ASSIGNMENT,
    "n_iter": Field("n_iter_", COUNT),
    "converged": Field("converged_", FLAG),
    "history": Field("history_", _HISTORY),
}
_STREAM: Fields = {
    "n_iter": Field("n_iter_", COUNT, is_optional=True),
    "n_steps": Field("n_steps_", COUNT),
    "center_weights": Field("_counts", array("f8", "clusters")),
    "rows_since_reassignment": Field("_n_unchecked", COUNT),
    "generator": Field("_random_state", GENERATOR),
}
_MIXED: Fields = {
    "encoded_centers": Field("_encoded_centers", array("f4 f8", "clusters", "coordinates")),
    "p": Field("_fitted_p", plain(float, lambda p: 1 <= p < math.inf, "a number from 1 up")),
    "profiles": Field("_profiles", table_schema.PROFILES),
    "left_out": Field("columns_left_out_", table_schema.LEFT_OUT),
    "frame_library": Field("_library", or_none(choice(*LIBRARIES))),
}
_CLASSES: Fields = {"classes": Field("classes_", sequence(SCALAR, "classes", _as_classes))}

LAYOUTS = {
    "KMeans": Layout(
        KMeans,
        _parameters(
            *("n_clusters", "n_init", "max_iter", "tol", "copy_x", "algorithm"),
            *("metric", "p", "refine", "empty_cluster"),
            init=_INIT,
            random_state=_RANDOM_STATE,
        ),
        {**_CENTERS, "metric": Field("_metric", _METRIC), **_OUTCOME, **_OUTPUT},
    ),
    "MiniBatchKMeans": Layout(
        MiniBatchKMeans,
        _parameters(
            *("n_clusters", "n_init", "max_iter", "tol", "batch_size", "compute_labels"),
            *("max_no_improvement", "init_size", "reassignment_ratio"),
            init=_INIT,
            random_state=_RANDOM_STATE,
        ),
        {**_CENTERS, **_ASSIGNMENT, **_STREAM, **_OUTPUT},
        _check_center_weights,
    ),
    "MixedKMeans": Layout(
        MixedKMeans,
        _parameters(
            *("n_clusters", "p", "standardize", "smoothing", "n_init", "max_iter", "tol"),
            categorical=_COLUMN_LIST,
            numeric=_COLUMN_LIST,
            random_state=_RANDOM_STATE,
        ),
        {**table_schema.TABLE, **_MIXED, **_OUTCOME, **_OUTPUT},
        table_schema.finish_mixed,
    ),
    "VDMEncoder": Layout(
        VDMEncoder,
        _parameters("smoothing", categorical=_COLUMN_LIST, numeric=_COLUMN_LIST),
        {**table_schema.TABLE, **_CLASSES, **_OUTPUT},
        table_schema.finish_vdm,
    ),
}
