"""An estimator's state as plain data, so that its pickle names no private class."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.inputs import tensors
from gpukmeans.inputs.sources import is_dask
from gpukmeans.inputs.validation import CLUSTERING_METRICS, as_metric
from gpukmeans.tables.columns import NominalColumn, NumericColumn, OrderedColumn
from gpukmeans.tables.encoding import Flag, Scale
from gpukmeans.tables.profiles import Profiles

# A record is pickled as (name, *fields). If a class is renamed, its old name must stay a key here.
_RECORDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (Flag, NominalColumn, NumericColumn, OrderedColumn, Profiles, Scale)
}


class PlainPickleMixin:
    """Pickles hold only NumPy arrays, so that they open where there is no GPU or cluster."""

    def __getstate__(self) -> dict[str, Any]:
        found: Any = super().__getstate__()
        state = {name: tensors.to_host(each) for name, each in found.items() if not is_dask(each)}
        if "_metric" in state:
            parameters = state["_metric"].parameters
            state["_metric"] = parameters["metric"], parameters["p"]
        return _map_records(state, lambda record: (type(record).__name__, *vars(record).values()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _map_records(state, lambda stored: _record(*stored))
        if "_metric" in state:
            name, p = state["_metric"]
            state["_metric"] = as_metric(name, p, CLUSTERING_METRICS)
        super().__setstate__(state)  # type: ignore[misc]


def _record(key: str, *fields: Any) -> Any:
    return _RECORDS[key](*fields)


def _map_records(state: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    state = dict(state)
    for name in state.keys() & {"_columns", "_encoders"}:
        state[name] = [v if isinstance(v, np.ndarray) else convert(v) for v in state[name]]
    if "_profiles" in state:
        state["_profiles"] = convert(state["_profiles"])
    return state
