"""A profile in words: the cells of its table, and a line about each cluster."""

from collections.abc import Sequence
from typing import Any

from gpukmeans.functions.profile.lines import Line
from gpukmeans.tables.text.formatting import NO_VALUE, aligned, percentage

MAX_PHRASES, MAX_NAME_LENGTH = 3, 32
MIN_DEVIATION = 0.25  # of a cluster from all rows, in standard deviations
MIN_SHARE_OF_BEST = 0.3  # a much weaker trait would only distract from the strongest


def column_name(name: object) -> str:
    """A bare position would read as a value."""
    return f"column {name}" if str(name).isdecimal() else str(name)


def title(line: Line) -> str:
    if line.statistic == "rate" and line.categories:
        return f"{column_name(line.column)}: {_name(line.categories[-1])}"
    return column_name(line.column) + " (median)" * (line.statistic == "median")


def cells(line: Line) -> list[str]:
    if line.statistic == "rate":
        return list(map(percentage, line.values))
    if line.categories is None:
        return aligned(line.values, digits=3)
    return [
        NO_VALUE if share is None else f"{_name(category)} ({percentage(share)})"
        for category, share in zip(line.categories, line.values, strict=True)
    ]


def descriptions(lines: Sequence[Line], shares: Sequence[float]) -> list[str]:
    """`shares` are the clusters' parts of the total weight."""
    texts = list(map(cells, lines))
    return [_description(lines, texts, cluster, share) for cluster, share in enumerate(shares)]


def _description(lines: Sequence[Line], texts: list[list[str]], cluster: int, share: float) -> str:
    if share in (0, 1):
        return "all rows" if share else "no rows"
    sizes = [abs(line.deviations[cluster]) for line in lines]
    ranked = [index for index, size in enumerate(sizes) if size >= MIN_DEVIATION]
    ranked.sort(key=lambda index: (-round(sizes[index], 9), len(texts[index][cluster])))
    phrases: dict[Any, str] = {}
    for index in ranked:
        if len(phrases) == MAX_PHRASES or sizes[index] < MIN_SHARE_OF_BEST * sizes[ranked[0]]:
            break
        line = lines[index]
        if phrase := _phrase(line, texts[index], cluster):
            # Categories that pick out the very same rows would say one thing several times.
            is_repeatable = line.categories is not None and len(lines) > MAX_PHRASES
            phrases.setdefault(round(sizes[index], 9) if is_repeatable else phrase, phrase)
    return ", ".join(phrases.values()) or "close to the average of all rows"


def _phrase(line: Line, texts: list[str], cluster: int) -> str | None:
    column, is_above = _name(column_name(line.column)), line.deviations[cluster] > 0
    if line.statistic == "share":
        return f"{column}: {texts[cluster]}"
    if line.categories is not None:
        rate = line.values[cluster]
        value, rate = (line.categories[-1], rate) if is_above else (line.opposite, 1 - rate)
        return f"{column}: {_name(value)} ({percentage(rate)})"
    if texts[cluster] == texts[-1]:  # as with the medians of a column of mostly zeros
        return f"{'higher' if is_above else 'lower'} {column}"
    is_time = hasattr(line.values[cluster], "isoformat")
    if line.statistic == "median":
        is_above = line.values[cluster] > line.values[-1]
    word = (("low", "high"), ("early", "late"))[is_time][bool(is_above)]
    return f"{word} {column} ({texts[cluster]})"


def _name(value: Any) -> str:
    text = "missing" if value is None else str(value)
    return text if len(text) <= MAX_NAME_LENGTH else text[: MAX_NAME_LENGTH - 3] + "..."
