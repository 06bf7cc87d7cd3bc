"""Turning an estimator's attributes into the entries of `schema.py`, and back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, astuple, fields

from gpukmeans.inputs import tensors
from gpukmeans.inputs.validation import CLUSTERING_METRICS, as_metric
from gpukmeans.numerics.types import HostArray
from gpukmeans.persistence import schema, values
from gpukmeans.persistence.values import mt19937, parse, read_scalar, require, write_scalar
from gpukmeans.tables.columns import Column, NominalColumn, NumericColumn, OrderedColumn, formats_of
from gpukmeans.tables.encoding import Encoder, Flag, Scale
from gpukmeans.tables.frames import Table
from gpukmeans.tables.profiles import Profiles

MAX_PADDED_CHARACTERS = 1 << 26


def to_document(name: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """`state` goes by attribute. Whether any is missing shows in `from_document`."""
    layout, parameters, fitted = schema.LAYOUTS[name], {}, {}
    for key in layout.parameters:
        with _within(key):
            parameters[key] = _write_parameter(key, state[key])
    for key in layout.fitted.__struct_fields__:
        if (entry := _ENTRIES[key]).attribute in state:
            with _within(key):
                fitted[key] = entry.write(state[entry.attribute])
    header = {"format": schema.FORMAT, "version": schema.VERSION, "estimator": name}
    return header | {"parameters": parameters, "fitted": fitted}


def from_document(stored: dict[str, Any], estimators: Mapping[str, type]) -> Any:
    document = parse(stored, schema.Document)
    layout, model = schema.LAYOUTS[document.estimator], estimators[document.estimator]()
    unknown = sorted(document.parameters.keys() - layout.parameters)
    require(not unknown, "no other entry", unknown, "parameters")
    for key, value in document.parameters.items():
        with _within(key):
            setattr(model, key, _read_parameter(key, value))
    model._validate_params()
    schema.check_consistency(fitted := parse(document.fitted, layout.fitted))
    for field in fields(fitted):
        entry, value = _ENTRIES[field.name], getattr(fitted, field.name)
        if field.required or value is not None:
            with _within(field.name):
                setattr(model, entry.attribute, entry.read(value))
    if hasattr(model, "device"):
        model.device_ = "cpu"
    if "columns" in document.fitted:
        _finish_table(model)
    return model


def _finish_table(model: Any) -> None:
    """Check the columns' names, and set the attributes that follow from the stored ones."""
    known, used = dict.fromkeys(model._names), [column.name for column in model._columns]
    require(len(known) == len(model._names), "distinct names", model._names)
    require(len(known.keys() & used) == len(used), "a name of its own for each column", used)
    model._remember(Table(known, 0, model._has_names), model._columns, model._encoders)


def _write_parameter(key: str, value: Any) -> Any:
    if value is None or np.isscalar(value):
        return write_scalar(value)
    if key == "init":
        if callable(value):
            raise ValueError("a file holds no code; call set_params(init='k-means++') first")
        return _on_host(value).astype(np.float64)
    if key == "column_weights":
        return [{"column": write_scalar(k), "weight": write_scalar(value[k])} for k in value]
    if key in ("categorical", "numeric"):
        return _write_scalars(value)
    return _write_generator(value) if key == "random_state" else write_scalar(value)


def _read_parameter(key: str, stored: Any) -> Any:
    match key, stored:
        case "init", np.ndarray():
            values.check_array("", stored, "f8", None, None)
            return stored
        case "categorical" | "numeric", list():
            return _read_scalars(stored)
        case "column_weights", list():
            pairs = parse(stored, list[schema.ColumnWeight])
            return {read_scalar(each.column): read_scalar(each.weight) for each in pairs}
        case "random_state", dict():
            return mt19937(*astuple(parse(stored, schema.Generator)))
    return read_scalar(stored)


def _write_generator(generator: np.random.RandomState) -> dict[str, Any]:
    state = generator.get_state(legacy=False)
    require(state["bit_generator"] == "MT19937", "MT19937", state["bit_generator"])
    spare = values.write_number(state["gauss"]) if state["has_gauss"] else None
    return {"key": state["state"]["key"], "position": state["state"]["pos"], "spare_normal": spare}


def _write_column(column: Column) -> dict[str, Any]:
    named = {"name": write_scalar(column.name)}
    match column:
        case NumericColumn(_, kind, zone, words):
            entries: dict[str, Any] = {"kind": kind, "time_zone": zone, "gap_words": list(words)}
            entries["format"] = formats_of([column]).get(column.name, {})
            return {"numeric": named | entries}
        case OrderedColumn(_, levels):
            return {"ordered": named | {"levels": _write_scalars(levels)}}
    return {"nominal": named | {"categories": _write_scalars(column.categories)}}


def _read_column(stored: Any) -> Column:
    name, *rest = astuple(next(filter(None, astuple(stored))))
    if stored.numeric:
        kind, zone, words, notation = rest
        return NumericColumn(read_scalar(name), kind, zone, tuple(words), **_read_format(notation))
    build = OrderedColumn if stored.ordered else NominalColumn
    return build(read_scalar(name), tuple(_read_scalars(*rest)))


def _read_format(stored: Any) -> dict[str, str]:
    return {key: value for key, value in asdict(stored).items() if value} if stored else {}


def _write_encoder(encoder: Encoder) -> dict[str, Any]:
    if isinstance(encoder, Flag):
        return {"flag": vars(encoder)}
    if not isinstance(encoder, Scale):
        return {"vectors": encoder}
    keys = schema.Scale.__struct_fields__
    return {"scale": {key: values.write_number(getattr(encoder, key)) for key in keys}}


def _read_encoder(stored: Any) -> Encoder:
    if stored.flag:
        return Flag(*astuple(stored.flag))
    return Scale(*map(float, astuple(stored.scale))) if stored.scale else stored.vectors


def _write_labels(labels: Any) -> HostArray:
    found = _on_host(labels)
    return found.astype(np.min_scalar_type(found.max() if found.min() >= 0 else -found.max() - 1))


def _read_classes(stored: list[Any]) -> HostArray:
    """NumPy pads all text to the longest, so a small file could ask for any amount of memory."""
    classes = _read_scalars(stored)
    n_padded = len(classes) * max(len(str(each)) for each in classes)
    return np.array(classes, object if n_padded > MAX_PADDED_CHARACTERS else None)


def _on_host(array: Any) -> HostArray:
    return np.asarray(tensors.to_host(array))


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda items: list(map(convert, items))


@contextmanager
def _within(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


class _Entry(NamedTuple):
    attribute: str
    write: Callable[[Any], Any] = lambda value: value
    read: Callable[[Any], Any] = lambda stored: stored


_write_scalars, _read_scalars = _each(write_scalar), _each(read_scalar)
_ENTRIES = {
    "cluster_centers": _Entry("cluster_centers_", _on_host),
    "n_features": _Entry("n_features_in_", int),
    "feature_names": _Entry("feature_names_in_", _each(str), lambda names: np.array(names, object)),
    "column_formats": _Entry(
        "column_formats_",
        dict,
        lambda stored: {name: _read_format(stored[name]) for name in stored},
    ),
    "metric": _Entry(
        "_metric",
        lambda metric: {"name": metric.parameters["metric"], "p": float(metric.parameters["p"])},
        lambda stored: as_metric(stored.name, float(stored.p), CLUSTERING_METRICS),
    ),
    "cluster_sizes": _Entry("cluster_sizes_", _on_host),
    "labels": _Entry("labels_", _write_labels, lambda labels: labels.astype(np.int32)),
    "inertia": _Entry("inertia_", values.write_number, float),
    "n_iter": _Entry("n_iter_", int),
    "converged": _Entry("converged_", bool),
    "history": _Entry(
        "history_",
        lambda history: {key: _on_host(history[key]) for key in schema.History.__struct_fields__},
        asdict,
    ),
    "set_output": _Entry("_sklearn_output_config", dict, asdict),
    "n_steps": _Entry("n_steps_", int),
    "center_weights": _Entry("_counts", _on_host),
    "rows_since_reassignment": _Entry("_n_unchecked", int),
    "generator": _Entry("_random_state", _write_generator, lambda each: mt19937(*astuple(each))),
    "names": _Entry("_names", _write_scalars, _read_scalars),
    "match_by_name": _Entry("_has_names", bool),
    "columns": _Entry("_columns", _each(_write_column), _each(_read_column)),
    "encoders": _Entry("_encoders", _each(_write_encoder), _each(_read_encoder)),
    "encoded_centers": _Entry("_encoded_centers", _on_host),
    "p": _Entry("_fitted_p", float),
    "profiles": _Entry("_profiles", vars, lambda stored: Profiles(*astuple(stored))),
    "left_out": _Entry(
        "columns_left_out_",
        lambda reasons: [{"name": write_scalar(name), "reason": reasons[name]} for name in reasons],
        lambda stored: {read_scalar(each.name): each.reason for each in stored},
    ),
    "column_summaries": _Entry("_summaries"),
    "column_factors": _Entry("_factors"),
    "frame_library": _Entry("_library"),
    "classes": _Entry("classes_", _write_scalars, _read_classes),
}
