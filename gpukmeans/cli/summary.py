"""The results as plain data, which is printed as JSON or laid out for reading."""

import math
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpukmeans.cli.clustering import Fitted
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.preparing import Choice
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.columns import NominalColumn


def of_file(path: Path, source: Source) -> dict[str, Any]:
    return {
        "file": str(path),
        "format": source.form,
        "header": source.has_header,
        "rows": len(source.rows),
        "skipped": source.skipped,
    }


def of_sizes(sizes: HostArray) -> dict[str, Any]:
    return {"k": len(sizes), "sizes": sizes.tolist()}


def of_fit(found: Fitted, choice: Choice) -> dict[str, Any]:
    model, profiles = found.model, found.profiles
    results = of_sizes(model.cluster_sizes_) | {
        "columns": {column.name: column.kind for column in found.columns},
        "left_out": {**choice.left_out, **{str(name): why for name, why in found.left_out.items()}},
        "gaps": found.gaps,
        "standardized": isinstance(model, MixedKMeans) and model.standardize,
        "inertia": model.inertia_,
        "iterations": model.n_iter_,
        "converged": bool(model.converged_),
        "device": model.device_,
        "profile": {
            column.name: [_plain(column.decode(center)) for center in centers]
            for column, centers in zip(found.columns, profiles.centers.T.tolist(), strict=True)
        },
        "shares": {
            column.name: list(map(_plain, shares))
            for column, shares in zip(found.columns, profiles.shares.T.tolist(), strict=True)
            if isinstance(column, NominalColumn)
        },
    }
    if found.selection is not None:
        table = found.selection.table
        results["choice_of_k"] = {name: list(map(_plain, table[name].tolist())) for name in table}
        results["silhouette_rows"] = found.selection.silhouette_rows
    return results


def notes_on_spellings(found: Fitted) -> Iterator[str]:
    """Whether "Red" is "red" only the user knows; "a" and "A" may be two alleles."""
    for column in found.columns:
        seen: dict[str, str] = {}
        for text in map(str, filter(None, getattr(column, "categories", ()))):
            twin = seen.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
            if twin != text:
                yield f"Column {column.name!r} holds both {twin!r} and {text!r}, as two categories."
                break


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)
