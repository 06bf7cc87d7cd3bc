"""Printing the results, as tables or as JSON."""

import json
import textwrap
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gpukmeans.cli.messages import counted, printable, to_stderr
from gpukmeans.tables.text.formatting import aligned

MAX_ROWS, MAX_CLUSTERS, MAX_NAMES, MAX_CELL_LENGTH = 60, 40, 20, 42
PADDING = 2  # between a table's columns
NOTATIONS = {
    ",": "with decimal commas",
    "dmy": "day first",
    "mdy": "month first",
    "ms": "as minutes and seconds",
}


def show(results: dict[str, Any], profile: list[list[str]], as_json: bool) -> None:
    for note in results["notes"]:
        to_stderr(f"note: {note}")
    if as_json:
        print(json.dumps(results, indent=2, allow_nan=False))
        return
    _print_reading(results)
    if "choice_of_k" in results:
        _print_choice(results)
    _print_clusters(results, profile)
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
        print(f"  missing values: {_listed(counts)}")
    if skewed := results.get("compressed"):
        print(f"  skewed, so compressed (--no-compress-skew turns it off): {_listed(skewed)}")
    if weights := results.get("weights"):
        print(f"  weights: {_listed([f'{name}={weight:g}' for name, weight in weights.items()])}")


def _print_choice(results: dict[str, Any]) -> None:
    table = results["choice_of_k"]
    print()
    columns = [[name.replace("_", "-"), *aligned(values)] for name, values in table.items()]
    _print_table(list(zip(*columns, strict=True)))
    n_sampled, k = results["silhouette_rows"], results["k"]
    sample = f", on a sample of {n_sampled:,} rows" * (n_sampled < sum(results["sizes"]))
    if results["has_structure"]:
        print(f"k = {k} has the highest silhouette{sample}.")
    else:
        print(f"No cluster structure was found, so k = {k} is no better founded than another.")


def _print_clusters(results: dict[str, Any], profile: list[list[str]]) -> None:
    facts = [counted(results["k"], "cluster")]
    if "inertia" in results:
        if "choice_of_k" not in results:  # whose table has the scores
            facts += [] if _has_categories(results) else [f"inertia {results['inertia']:.8g}"]
            facts += [f"silhouette {results['silhouette']:.2f}"] if "silhouette" in results else []
        ending = "" if results["converged"] else " without converging"
        facts.append(
            f"{counted(results['iterations'], 'iteration')} on {results['device']}{ending}"
        )
    print(f"\n{', '.join(facts)}\n")
    sizes = results["sizes"]
    if descriptions := results.get("descriptions"):
        _print_descriptions(descriptions[:MAX_CLUSTERS])
    rows = [
        ["cluster", *map(str, range(len(sizes)))],
        ["rows", *aligned(sizes)],
        ["share", *(f"{size / results['rows']:.1%}" for size in sizes)],
    ]
    if profile:  # all rows come first, so that they show however many clusters there are
        rows = [[row[0], "" if index else "all rows", *row[1:]] for index, row in enumerate(rows)]
        rows += [[row[0], row[-1], *row[1:-1]] for row in profile[: MAX_ROWS + 1]]
    _print_table(rows, MAX_ROWS, MAX_CLUSTERS + bool(profile))
    if results["unassigned"]:
        print(f"In no cluster: {counted(results['unassigned'], 'row')}")


def _has_categories(results: dict[str, Any]) -> bool:
    """Then the fit learns a distance from its own clusters, and its inertia compares with none."""
    lines = [line for name, line in results["comparison"].items() if name in results["columns"]]
    has_flags = results["standardized"] and any(line["statistic"] == "rate" for line in lines)
    return has_flags or "nominal" in results["columns"].values()


def _print_descriptions(descriptions: list[str]) -> None:
    digits, width = len(str(len(descriptions) - 1)), Console().width
    for label, text in enumerate(descriptions):
        start = f"{label:{digits}}  "
        lines = textwrap.wrap(printable(text), max(width - len(start), 1), break_on_hyphens=False)
        print(start + ("\n" + " " * len(start)).join(lines))
    print()


def _print_truth(truth: dict[str, Any], n_rows: int) -> None:
    print(printable(f"Classes of column {truth['column']} against clusters").join("\n\n"))
    rows = [["", *(f"cluster {label}" for label in truth["clusters"])]]
    for name, counts in zip(truth["classes"], truth["counts"], strict=True):
        rows.append([f"class {name}", *aligned(counts)])
    _print_table(rows, MAX_ROWS)
    index = truth["adjusted_rand_index"]
    print(f"\n{truth['wrong']:,} of {truth['rows']:,} wrong; adjusted Rand index {index:.4f}")
    if truth["rows"] < n_rows:
        print(f"Not counted: {counted(n_rows - truth['rows'], 'row')} without a class or a cluster")


def _print_table(
    rows: Sequence[Sequence[str]], max_rows: int | None = None, max_columns: int = MAX_CLUSTERS
) -> None:
    """Continue below with the columns that do not fit, so that no number is ever cut."""
    shown = [
        [printable(c, MAX_CELL_LENGTH) for c in row[: max_columns + 1]] for row in rows[:max_rows]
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
