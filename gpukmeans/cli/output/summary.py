"""The results as plain data, which is printed as JSON or laid out for reading."""

import math
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans import MixedKMeans
from gpukmeans.cli.columns import ColumnChoice, ParsedTable
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.fitting import Fitted
from gpukmeans.cli.messages import counted
from gpukmeans.functions.profile.clusters import ClusterProfile
from gpukmeans.numerics.types import HostArray


def of_file(paths: list[Path], source: Source, sizes: HostArray) -> dict[str, Any]:
    return {
        "file": ", ".join(map(str, paths)),
        "format": source.form,
        "header": source.has_header,
        "rows": len(source.rows),
        "skipped": source.skipped,
        "k": len(sizes),
        "sizes": sizes.tolist(),
        "unassigned": len(source.rows) - int(sizes.sum()),
    }


def of_fit(fitted: Fitted, choice: ColumnChoice, table: ParsedTable | None) -> dict[str, Any]:
    model, selection = fitted.model, fitted.selection
    description = model.describe().to_pydict() if isinstance(model, MixedKMeans) else {}
    results = {
        "columns": fitted.kinds,
        "formats": getattr(model, "column_formats_", {}),
        "left_out": choice.left_out | fitted.left_out,
        "gaps": _count_missing(table) if table else {},
        "standardized": isinstance(model, MixedKMeans) and model.standardize,
        "compressed": getattr(model, "columns_compressed_", []),
        "weights": choice.weights,
        "inertia": model.inertia_,
        "iterations": model.n_iter_,
        "converged": bool(model.converged_),
        "device": model.device_,
        "profile": {name: list(map(_plain, values)) for name, values in fitted.centers.items()},
        "shares": {  # in a description, each nominal column is followed by its shares
            name: list(map(_plain, description[following]))
            for name, following in pairwise(description)
            if fitted.kinds.get(name) == "nominal"
        },
    }
    if selection is None:
        return results
    scores = {name: list(map(_plain, each.tolist())) for name, each in selection.table.items()}
    best = scores["k"].index(selection.best_k)
    results["silhouette"] = scores["silhouette"][best]
    results["silhouette_rows"] = selection.silhouette_rows
    results["has_structure"] = selection.has_structure
    if len(scores["k"]) > 1:  # the fit's own inertia would be a second figure for the same k
        results |= {"choice_of_k": scores, "inertia": scores["inertia"][best]}
    return results


def of_profile(profile: ClusterProfile) -> dict[str, Any]:
    comparison = {}
    for line in profile.lines:
        *values, overall = map(_plain, line.values)
        entry = {"statistic": line.statistic, "clusters": values, "all_rows": overall}
        if line.categories is not None:
            *categories, category = map(_plain, line.categories)
            entry |= {"categories": categories, "all_rows_category": category}
        comparison[line.column] = entry | {"strength": line.strength}
    return {"descriptions": profile.descriptions, "comparison": comparison}


def notes_on_unassigned(source: Source, labels: HostArray) -> list[str]:
    if not len(rows := np.flatnonzero(labels < 0)):
        return []
    first = rows[0] if source.row_numbers is None else source.row_numbers[rows[0]]
    return [
        f"{counted(len(rows), 'row')} got cluster -1 for lack of values; the first is row {first}."
    ]


def notes_on_spellings(table: ParsedTable | None) -> Iterator[str]:
    """Report similar categories without merging them, since "a" and "A" may really differ."""
    for name, categories in table.typed.categories.items() if table else ():
        seen: dict[str, str] = {}
        for text in map(str, filter(None, categories)):
            twin = seen.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
            if twin != text:
                yield f"Column {name!r} holds both {twin!r} and {text!r}, as two categories."
                break


def _count_missing(table: ParsedTable) -> dict[str, int]:
    """A nominal column has none, as "missing" is a category there."""
    counts = (int(np.count_nonzero(np.isnan(values))) for values in table.typed.values)
    return {name: count for name, count in zip(table.typed.kinds, counts, strict=True) if count}


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)
