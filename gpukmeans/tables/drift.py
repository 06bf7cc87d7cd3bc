"""How a later table differs from the one that was fitted."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import DriftWarning
from gpukmeans.tables import cells, statistics
from gpukmeans.tables.columns import Column, NominalColumn, NumericColumn
from gpukmeans.tables.encoding import Encoder, Flag
from gpukmeans.tables.frames import Table

FAR_RANGES = 2.0  # how far outside the fit's range a value is far out, in widths of that range
# Missing values are remarked if the fit had none, or if their share has grown by so much.
MISSING_GROWTH = 0.25


def summarize(
    columns: Sequence[Column], values: Sequence[HostArray], weights: HostArray | None
) -> HostArray:
    """Return each column's least and greatest value, and its share of missing ones."""
    lines = []
    for column, own in zip(columns, values, strict=True):
        known = statistics.present(own, weights)[0]
        lines.append((known.min(), known.max(), may_be_missing(column, own).mean()))
    return np.array(lines, np.float64)


def may_be_missing(column: Column, values: HostArray) -> HostArray:
    """An unseen category or level is read as a missing value is, unless the fit had both."""
    if not isinstance(column, NominalColumn):
        return np.isnan(values)
    return np.equal(values, len(column.categories) - (column.categories[-1] is None))


def is_missing(column: Column, values: HostArray, table: Table) -> HostArray:
    found = may_be_missing(column, values)
    if isinstance(column, NumericColumn) or not found.any():
        return found
    return np.equal(table.read_coded(column.name).codes, cells.MISSING)


def empty_rows(columns: Sequence[Column], values: Sequence[HostArray], table: Table) -> HostArray:
    """Say for each row whether all its values are missing."""
    found = np.ones(table.n_rows, bool)
    for column, own in zip(columns, values, strict=True):
        if found.any():
            found &= (
                is_missing(column, own, table)
                if isinstance(column, NominalColumn)
                else np.isnan(own)
            )
    return found


def differences(
    columns: Sequence[Column],
    encoders: Sequence[Encoder],
    summaries: HostArray | None,
    values: Sequence[HostArray],
    table: Table,
) -> Iterator[DriftWarning]:
    """Models of format 1 have no `summaries`, and so know only of unseen categories."""
    for index, (column, own) in enumerate(zip(columns, values, strict=True)):
        missing, problems = is_missing(column, own, table), {}
        if isinstance(column, NominalColumn):
            problems["a category that the fit never saw"] = (
                own == len(column.categories)
            ) & ~missing
        elif not isinstance(column, NumericColumn):
            problems["a level that the fit never saw"] = np.isnan(own) & ~missing
        if summaries is not None:
            low, high, share = summaries[index].tolist()
            if not share or missing.sum() > (share + MISSING_GROWTH) * len(own) + 3:
                problems[f"no value (the fit had {share:.0%} missing)"] = missing
            if isinstance(column, NumericColumn):
                least, most = (_shown(column.decode(end)) for end in (low, high))
                if isinstance(encoders[index], Flag):
                    is_other = (own != low) & (own != high) & ~missing
                    problems[f"a value other than the fit's two ({least} and {most})"] = is_other
                else:
                    reach = FAR_RANGES * (high - low)
                    is_far = (own < low - reach) | (own > high + reach)
                    problems[f"a value far outside the fit's range ({least} to {most})"] = is_far
        for what, rows in problems.items():
            if count := int(np.count_nonzero(rows)):
                yield DriftWarning(
                    f"In column $column, {count:,} of {len(own):,} rows have $what; the first is "
                    "row $row.",
                    column=column.name, what=what, row=int(rows.argmax()),
                )  # fmt: skip


def _shown(value: object) -> str:
    return f"{value:.8g}" if isinstance(value, float) else str(value)
