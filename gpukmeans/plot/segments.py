"""What the report says of each cluster: how stable it is, and which rows are typical of it."""

import copy
import math
import warnings
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from gpukmeans.backends.job import Job
from gpukmeans.functions.profile.clusters import ClusterProfile
from gpukmeans.functions.profile.wording import column_name
from gpukmeans.functions.stability import stability
from gpukmeans.functions.structure import has_structure
from gpukmeans.inputs.datasets import loaded
from gpukmeans.numerics.types import HostArray
from gpukmeans.plot.sample import Sample, column_names, rows_at
from gpukmeans.plot.style import cell_text

N_RESAMPLES = 10
N_TYPICAL_ROWS, N_TYPICAL_COLUMNS, N_CANDIDATES = 3, 6, 30
MAX_TEXT_LENGTH = 40
STABLE, DISSOLVED = 0.75, 0.5  # Hennig's thresholds


def stabilities(sample: Sample) -> HostArray:
    """Refit a small sample, with one start each. NaN if it is too small to refit."""
    model = copy.copy(sample.model).set_params(n_init=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # they would be about the resamples
        try:
            return stability(
                model, sample.rows, n_resamples=N_RESAMPLES, sample_weight=sample.weights
            )
        except ValueError:
            return np.full(len(sample.centers), math.nan)


def verdict(score: float) -> str:
    return "stable" if score >= STABLE else "doubtful" if score >= DISSOLVED else "unstable"


def is_clustered(sample: Sample) -> bool:
    with loaded(Job(sample.points, len(sample.centers)), None, "cpu") as source:
        return has_structure(source, [len(sample.centers)], sample.spans)


def typical_rows(sample: Sample, profile: ClusterProfile) -> tuple[list[str], list[list[Any]]]:
    """Return a header, and for each cluster a few different rows that lie near its center.

    The columns are an identifier, if there is one, and the most telling ones.
    """
    order = np.lexsort((sample.distances, sample.labels))
    starts = np.searchsorted(sample.labels[order], np.arange(len(sample.centers) + 1))
    nearest = [rows[:N_CANDIDATES] for rows in np.split(order, starts[1:-1])]
    cells = _cells(sample, np.concatenate(nearest))
    left_out = getattr(sample.model, "columns_left_out_", {})
    identifiers = [column_name(name) for name, why in left_out.items() if why == "identifier"]
    telling = [name for line in profile.lines if (name := column_name(line.column)) in cells]
    header = [name for name in identifiers[:1] if name in cells] + telling[:N_TYPICAL_COLUMNS]
    rows = iter(zip(*(map(_text, cells[name]) for name in header), strict=True))
    found = []
    for candidates in nearest if header else ():
        distinct = dict.fromkeys(next(rows) for _ in candidates)
        # A row with missing values is near only because less of it is compared.
        found.append(sorted(distinct, key=lambda row: row.count(cell_text(None)))[:N_TYPICAL_ROWS])
    return header, found or [[] for _ in nearest]


def _cells(sample: Sample, places: HostArray) -> dict[str, list[Any]]:
    """Return some sampled rows as the user gave them, by column."""
    rows = rows_at(sample.rows if sample.given is None else sample.given, places)
    frame = nw.from_native(rows, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        names, columns = frame.columns, [each.to_list() for each in frame.iter_columns()]
    elif sparse.issparse(rows):
        names, columns = column_names(sample), list(rows[:, sample.columns].toarray().T)
    else:
        columns = list(np.asarray(rows, object if isinstance(rows, list) else None).T)
        known = getattr(sample.model, "feature_names_in_", None) if sample.given is None else None
        names = list(map(str, range(len(columns))) if known is None else known)
    return dict(zip(map(column_name, names), columns, strict=True))


def _text(value: Any) -> str:
    if nw.dependencies.get_pandas() and value is nw.dependencies.get_pandas().NA:
        value = None
    text = cell_text(value, digits=6).strip() or cell_text(None)
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH - 3] + "..."
