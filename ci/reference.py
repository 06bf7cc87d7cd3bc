"""Write docs/reference.md from the docstrings: python -m ci.reference"""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gpukmeans.plot

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
HEADER = """# Reference

<!-- Generated from the docstrings by `python -m ci.reference`. Edit those, not this page. -->

Every name here is imported from `gpukmeans`, unless its heading names a module.
[command-line.md](command-line.md) has the command's options."""


def render() -> str:
    names = sorted(gpukmeans.__all__, key=str.lower)
    estimators = [name for name in names if hasattr(getattr(gpukmeans, name), "fit")]
    groups = {
        "Estimators": estimators,
        "Functions": [name for name in names if name.islower()],
        "Results and errors": [
            name for name in names if not (name.islower() or name in estimators)
        ],
        "Plots": [f"plot.{name}" for name in [*gpukmeans.plot.__all__, "report.render_report"]],
    }
    index = [(title, ", ".join(map(link, members))) for title, members in groups.items()]
    parts = [HEADER, table("Group", "Names", index), "## Conventions", *prose(gpukmeans)]
    for title, members in groups.items():
        parts += [f"## {title}", *(prose(gpukmeans.plot) if title == "Plots" else ())]
        for name in members:
            parts += [f"### {name}", *describe(pkgutil.resolve_name(f"gpukmeans.{name}"))]
    return re.sub(r"docs/(([\w-]+\.md)(#[\w-]+)?)", r"[\2](\1)", "\n\n".join(parts)) + "\n"


def describe(item: Any) -> Iterator[str]:
    if inspect.isfunction(item) or hasattr(item, "fit"):
        indent = " " * (len(item.__name__) + 1)
        yield f"```py\n{textwrap.fill(signature(item), 100, subsequent_indent=indent)}\n```"
    yield from prose(item)
    methods = [
        (f"`{signature(method)}`", inspect.getdoc(method) or "")
        for name, method in inspect.getmembers(item, inspect.isfunction)
        if not name.startswith("_") and method.__module__.startswith("gpukmeans")
    ]
    if methods:
        yield table("Method", "Meaning", methods)


def prose(item: Any) -> Iterator[str]:
    """Yield a docstring's text, and then each of its numpydoc sections as a table."""
    text, *sections = re.split(r"\n\n(\w+)s\n-+\n", inspect.getdoc(item) or "")
    yield text
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        rows = []
        for names, kind, meaning in re.findall(r"(?m)^(\S.*?)(?: : (.*))?$((?:\n .*)*)", body):
            quoted, kind = re.sub(r"\w+", r"`\g<0>`", names), kind.partition(", default=")[0]
            rows.append((quoted, f"*{kind}.* {meaning}" if kind else meaning))
        yield table(title, "Meaning", rows)


def signature(function: Any) -> str:
    found = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in found if each.name != "self"]
    return function.__name__ + str(inspect.Signature(bare)).replace("'", '"')


def link(name: str) -> str:
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def table(first: str, second: str, rows: list[tuple[str, str]]) -> str:
    lines = (f"| {name} | {' '.join(text.split())} |" for name, text in rows)
    return "\n".join([f"| {first} | {second} |", "|---|---|", *lines])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
