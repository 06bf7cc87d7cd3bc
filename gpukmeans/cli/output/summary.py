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
    }


def of_fit(fitted: Fitted, choice: ColumnChoice, table: ParsedTable | None) -> dict[str, Any]:
    model = fitted.model
    results = {
        "columns": fitted.kinds,
        "formats": getattr(model, "column_formats_", {}),
        "left_out": choice.left_out | fitted.left_out,
        "gaps": _count_missing(table) if table else {},
        "standardized": isinstance(model, MixedKMeans) and model.standardize,
        "inertia": model.inertia_,
        "iterations": model.n_iter_,
        "converged": bool(model.converged_),
        "device": model.device_,
        "profile": {name: list(map(_plain, values)) for name, values in fitted.centers.items()},
        "shares": {  # in a description, each nominal column is followed by its shares
            name: list(map(_plain, fitted.description[following]))
            for name, following in pairwise(fitted.description)
            if fitted.kinds.get(name) == "nominal"
        },
    }
    if fitted.selection is not None:
        scores = fitted.selection.table
        results["choice_of_k"] = {name: list(map(_plain, scores[name].tolist())) for name in scores}
        results["silhouette_rows"] = fitted.selection.silhouette_rows
    return results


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
    """Count the imputed values. A nominal column has none, as "missing" is a category there."""
    counts = (int(np.count_nonzero(np.isnan(values))) for values in table.typed.values)
    return {name: count for name, count in zip(table.typed.kinds, counts, strict=True) if count}


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)
