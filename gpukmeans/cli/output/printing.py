"""Printing the results, as tables or as JSON."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gpukmeans.cli.messages import counted, printable, to_stderr

MAX_ROWS, MAX_CLUSTERS, MAX_NAMES, MAX_CELL_LENGTH = 60, 40, 20, 32
SIGNIFICANT_DIGITS = 4
PADDING = 2  # between a table's columns
NOTATIONS = {
    ",": "with decimal commas",
    "dmy": "day first",
    "mdy": "month first",
    "ms": "as minutes and seconds",
}


def show(results: dict[str, Any], as_json: bool) -> None:
    for note in results["notes"]:
        to_stderr(f"note: {note}")
    if as_json:
        print(json.dumps(results, indent=2, allow_nan=False))
        return
    _print_reading(results)
    if "choice_of_k" in results:
        _print_choice(results)
    _print_clusters(results)
    if "truth" in results:
        _print_truth(results["truth"], results["rows"])


def _print_reading(results: dict[str, Any]) -> None:
    header = "with" if results["header"] else "without"
    rows = counted(results["rows"], "row")
    print(printable(f"{results['file']}: {rows}, {results['format']}, {header} a header"))
    for what in results["skipped"][:MAX_NAMES]:
        print(printable(f"  skipped {what}"))
    for title, names in _grouped(results.get("columns", {})).items():
        is_scaled = results["standardized"] and title != "nominal"
        print(f"  {title}{', standardized' * is_scaled}: {_listed(names)}")
    for title, names in _grouped(_notations(results.get("formats", {}))).items():
        print(printable(f"  read {title}: ") + _listed(names))
    for title, names in _grouped(results.get("left_out", {})).items():
        print(f"  left out, {title}: {_listed(names)}")
    if n_missing := results.get("gaps"):
        counts = [f"{count:,} in column {name}" for name, count in n_missing.items()]
        print(f"  missing values, taken as the mean: {_listed(counts)}")


def _print_choice(results: dict[str, Any]) -> None:
    table = results["choice_of_k"]
    print()
    columns = [[name.replace("_", "-"), *_formatted(values)] for name, values in table.items()]
    _print_table(list(zip(*columns, strict=True)))
    n_sampled = results["silhouette_rows"]
    sample = f", on a sample of {n_sampled:,} rows" * (n_sampled < results["rows"])
    print(f"k = {results['k']} has the highest silhouette{sample}.")


def _print_clusters(results: dict[str, Any]) -> None:
    print(f"\n{counted(results['k'], 'cluster')}", end="")
    if "inertia" in results:
        ending = "" if results["converged"] else " without converging"
        iterations = f"{counted(results['iterations'], 'iteration')} on {results['device']}"
        print(f", inertia {results['inertia']:.8g}, {iterations}", end=ending)
    print("\n")
    sizes = results["sizes"]
    rows = [
        ["cluster", *map(str, range(len(sizes)))],
        ["rows", *_formatted(sizes)],
        ["share", *(f"{size / results['rows']:.1%}" for size in sizes)],
    ]
    for name, values in list(results.get("profile", {}).items())[: MAX_ROWS + 1]:
        shares = results["shares"].get(name)
        title = name if results["header"] else f"column {name}"
        rows.append([title, *(map(_category, values, shares) if shares else _formatted(values))])
    _print_table(rows, MAX_ROWS)


def _print_truth(truth: dict[str, Any], n_rows: int) -> None:
    print(printable(f"Classes of column {truth['column']} against clusters").join("\n\n"))
    rows = [["", *(f"cluster {label}" for label in truth["clusters"])]]
    for name, counts in zip(truth["classes"], truth["counts"], strict=True):
        rows.append([f"class {name}", *_formatted(counts)])
    _print_table(rows, MAX_ROWS)
    index = truth["adjusted_rand_index"]
    print(f"\n{truth['wrong']:,} of {truth['rows']:,} wrong; adjusted Rand index {index:.4f}")
    if truth["rows"] < n_rows:
        print(f"Not counted: {counted(n_rows - truth['rows'], 'row')} without a class")


def _print_table(rows: Sequence[Sequence[str]], max_rows: int | None = None) -> None:
    """Continue below with the columns that do not fit, so that no number is ever cut."""
    shown = [
        [printable(c, MAX_CELL_LENGTH) for c in row[: MAX_CLUSTERS + 1]] for row in rows[:max_rows]
    ]
    widths = [max(map(cell_len, column)) + PADDING for column in zip(*shown, strict=True)]
    blocks, max_width = [[0]], Console().width
    for col, width in enumerate(widths[1:], 1):
        if len(blocks[-1]) > 1 and sum(widths[each] for each in blocks[-1]) + width > max_width:
            blocks.append([0])
        blocks[-1].append(col)
    console = Console(width=sum(widths))
    for block in blocks:
        table = Table.grid(
            Column(), *(Column(justify="right") for _ in block[1:]), padding=(0, PADDING)
        )
        for index, row in enumerate(shown):
            table.add_row(*(Text(row[col]) for col in block), style=None if index else "bold")
        console.print(table, *[""] * (block is not blocks[-1]))
    if len(shown) < len(rows) or len(shown[0]) < len(rows[0]):
        print("... and more, which --json prints in full")


def _formatted(values: Iterable[Any]) -> list[str]:
    """Give floats the same decimals, and enough of them to show how they differ."""
    values = list(values)
    floats = [value for value in values if isinstance(value, float)]
    largest = max(map(abs, floats), default=0) or 1
    spread = (max(floats) - min(floats)) * 100 if floats else 0
    decimals = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(min(largest, spread or largest)))
    form = f",.{min(max(decimals, 0), 9)}f" if 1e-5 < largest < 1e15 else ".4g"
    forms = {float: form, int: ","}
    return ["-" if v is None else format(v, forms.get(type(v), "")) for v in values]


def _category(value: Any, share: float | None) -> str:
    name = "missing" if value is None else printable(value, MAX_CELL_LENGTH - len(" (100%)"))
    return "-" if share is None else f"{name} ({share:.0%})"


def _notations(formats: dict[str, dict[str, str]]) -> dict[str, str]:
    """Describe all but the decimal point, which goes without saying."""
    described = {}
    for name, found in formats.items():
        parts = [f"in {found['unit']}"] if "unit" in found else []
        parts += [
            NOTATIONS[each] for each in map(found.get, ("decimal", "order")) if each in NOTATIONS
        ]
        if parts:
            described[name] = ", ".join(parts)
    return described


def _grouped(reasons: dict[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return groups


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES:,} more" * (len(names) > MAX_NAMES)
    return ", ".join(printable(name, 2 * MAX_CELL_LENGTH) for name in names[:MAX_NAMES]) + more
