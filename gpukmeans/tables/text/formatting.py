"""Values as short text for a reader."""

import math
from collections.abc import Iterable
from datetime import datetime, time, timedelta
from typing import Any

NO_VALUE = "-"
LONG_SPAN = timedelta(days=30)  # over which the time of day tells nothing


def aligned(values: Iterable[Any], digits: int = 4) -> list[str]:
    """Give floats the same decimals, and enough of them to show how they differ."""
    values = list(values)
    floats = [value for value in values if isinstance(value, float)]
    largest = max(map(abs, floats), default=0) or 1
    spread = (max(floats) - min(floats)) * 10 ** (digits - 2) if floats else 0
    decimals = digits - 1 - math.floor(math.log10(min(largest, spread or largest)))
    if all(value.is_integer() for value in floats):
        decimals = 0
    form = f",.{min(max(decimals, 0), 9)}f" if 1e-5 < largest < 1e15 else ".4g"
    moments = [value for value in values if isinstance(value, datetime)]
    if moments and max(moments) - min(moments) > LONG_SPAN:
        values = [value.date() if isinstance(value, datetime) else value for value in values]
    forms = {float: form, int: ","}
    return [
        NO_VALUE if v is None else format(in_seconds(v), forms.get(type(v), "")) for v in values
    ]


def percentage(share: float | None) -> str:
    """Only none is 0% and only all is 100%. Rare events get a decimal."""
    if share is None:
        return NO_VALUE
    if 1e-12 < min(share, 1 - share) < 0.001:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0.001 <= min(share, 1 - share) < 0.02 else f"{share:.0%}"


def in_seconds(value: Any) -> Any:
    """Drop the microseconds that averaging gives to times. Other values stay as they are."""
    if isinstance(value, datetime | time):
        return value.replace(microsecond=0)
    if isinstance(value, timedelta) and abs(value) > timedelta(minutes=1):
        return value - timedelta(microseconds=value.microseconds)
    return value
