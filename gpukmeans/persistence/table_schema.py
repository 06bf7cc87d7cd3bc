"""How the estimators that take whole tables store their columns."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.estimators.tabular import TableEstimator
from gpukmeans.estimators.vdm import VDMEncoder
from gpukmeans.persistence.forms import (
    FLAG,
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
    or_none,
    record,
    require,
    sequence,
    variants,
)
from gpukmeans.tables.columns import Column, NominalColumn, NumericColumn, OrderedColumn
from gpukmeans.tables.encoding import Encoder, Scale, spans
from gpukmeans.tables.frames import Table
from gpukmeans.tables.profiles import Profiles

_NAME = Field("name", SCALAR)
_VALUES = sequence(SCALAR, build=tuple)
_NUMERIC = {
    "name": _NAME,
    "kind": Field("kind", choice("numeric", "date", "datetime", "duration", "time")),
    "time_zone": Field("zone", or_none(TEXT)),
    "gap_words": Field("gaps", sequence(TEXT, build=tuple)),
}
_ORDERED = {"name": _NAME, "levels": Field("levels", _VALUES)}
_NOMINAL = {"name": _NAME, "categories": Field("categories", _VALUES)}
_COLUMN = variants(
    numeric=(NumericColumn, record(NumericColumn, _NUMERIC)),
    ordered=(OrderedColumn, record(OrderedColumn, _ORDERED)),
    nominal=(NominalColumn, record(NominalColumn, _NOMINAL)),
)
_SCALE = {name: Field(name, NUMBER) for name in ("fill", "offset", "unit", "limit")}
_ENCODER = variants(
    scale=(Scale, record(Scale, _SCALE)), vectors=(np.ndarray, array("f8", None, None))
)
_REASONS = sequence(mapping(name=SCALAR, reason=TEXT))
_BY_COLUMN = array("f8", "clusters", "columns", finite=False)

TABLE: Fields = {
    "names": Field("_names", sequence(SCALAR, "features")),
    "match_by_name": Field("_has_names", FLAG),
    "columns": Field("_columns", sequence(_COLUMN, "columns")),
    "encoders": Field("_encoders", sequence(_ENCODER, "columns")),
}
LEFT_OUT = Form(
    lambda reasons: _REASONS.write({"name": name, "reason": reasons[name]} for name in reasons),
    lambda stored, sizes: {each["name"]: each["reason"] for each in _REASONS.read(stored, sizes)},
)
PROFILES = record(
    Profiles, {"centers": Field("centers", _BY_COLUMN), "shares": Field("shares", _BY_COLUMN)}
)


def finish_mixed(model: MixedKMeans, sizes: Sizes) -> None:
    _finish_table(model)
    width, wanted = spans(model._encoders)[-1].stop, sizes["coordinates"]
    require(width == wanted, f"encoders of {wanted} coordinates", width)
    for column, centers in zip(model._columns, model._profiles.centers.T, strict=True):
        if isinstance(column, NumericColumn):
            is_bad = np.isinf(centers)
        else:
            values = column.levels if isinstance(column, OrderedColumn) else column.categories
            is_bad = (centers < 0) | (np.round(centers) >= len(values))
        require(not is_bad.any(), "centers among the values of the column", column.name)


def finish_vdm(model: VDMEncoder, sizes: Sizes) -> None:
    _finish_table(model)
    for vectors in model.probabilities_.values():
        require(vectors.shape[1] == sizes["classes"], "a probability for each class", vectors)


def _finish_table(model: TableEstimator) -> None:
    """Check that the parts belong together, and set the attributes that follow from them."""
    unused: dict[Hashable, Any] = dict.fromkeys(model._names)
    require(len(unused) == len(model._names), "distinct names", model._names)
    table = Table(unused.copy(), 0, model._has_names)
    for column, encoder in zip(model._columns, model._encoders, strict=True):
        require(column.name in unused, "a name of its own for each column", column.name)
        require(_suits(encoder, column), "an encoder that suits the column", column.name)
        del unused[column.name]
    model._remember(table, model._columns, model._encoders)


def _suits(encoder: Encoder, column: Column) -> bool:
    if isinstance(column, NominalColumn):
        return not isinstance(encoder, Scale) and 1 < len(encoder) == len(column.categories) + 1
    return (
        isinstance(encoder, Scale)
        and math.isfinite(encoder.offset)
        and 0 < encoder.unit < math.inf
        and encoder.limit > 0
    )
