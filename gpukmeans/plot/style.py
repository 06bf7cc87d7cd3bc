"""What the plots share: axes, colors, and the formatting of names and numbers."""

import math
from collections.abc import Sequence
from typing import Any
from unicodedata import east_asian_width

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import fontManager
from matplotlib.ticker import MaxNLocator

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.interrupts import deferred_interrupts
from gpukmeans.tables.text.formatting import in_seconds

INK = "#1f2933"
MAX_NAMED_CLUSTERS = 30
MAX_LABEL_LENGTH = 28
DIGITS = 4
# Matplotlib's own font lacks Chinese, Japanese and Korean.
CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Microsoft YaHei", "PingFang SC", "Arial Unicode MS"),
)
_PAIRS = np.array([mpl.colormaps["tab20"](index) for index in range(20)])
PALETTE = np.vstack([_PAIRS[::2], _PAIRS[1::2]])  # the strong colors first


def styled_axes(ax: Axes | None, title: str) -> Axes:
    """Return the given axes, or those of a new figure."""
    if ax is None:
        with deferred_interrupts():
            from matplotlib import pyplot  # imported here, since the report must not start a GUI

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_title(title, loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def mark(ax: Axes, x: float, text: str) -> None:
    """Draw a dashed line, with its name in the top tenth of the axes."""
    ax.axvline(x, ymax=0.94, color=INK, linestyle="--", lw=1)
    ax.text(x, 1, text, transform=ax.get_xaxis_transform(), ha="center", va="top", color=INK)


def integer_ticks() -> MaxNLocator:
    return MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])


def colors_of(labels: Any) -> HostArray:
    """A cluster has the same color in every plot."""
    colors: HostArray = PALETTE[np.asarray(labels) % len(PALETTE)]
    return colors


def verbatim() -> dict[str, Any]:
    """Return the text properties under which a user's words are drawn as they are."""
    installed = set(fontManager.get_font_names())
    families = [*mpl.rcParams["font.family"], *filter(installed.__contains__, CJK_FONTS)]
    return {"parse_math": False, "usetex": False, "family": families}


def label(value: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return one short line. The middle is cut, since names often differ only at an end."""
    text = "".join(each if each.isprintable() else " " for each in str(value))
    if any(east_asian_width(each) == "W" for each in text):
        max_length //= 2
    if len(text) <= max_length:
        return text
    n_last = (max_length - 1) // 2
    return text[: max_length // 2] + "\N{HORIZONTAL ELLIPSIS}" + text[len(text) - n_last :]


def column_texts(cells: Sequence[Any]) -> list[str]:
    """Give numbers more digits where it takes more to tell them apart, as with latitudes."""
    numbers = [cell for cell in cells if isinstance(cell, float) and math.isfinite(cell)]
    digits = DIGITS
    if numbers and (spread := max(numbers) / 2 - min(numbers) / 2):
        digits = max(digits, math.floor(math.log10(max(map(abs, numbers)) / spread)) + 3)
    return [cell_text(cell, digits) for cell in cells]


def cell_text(value: Any, digits: int = DIGITS) -> str:
    if value is None or value != value:
        return "\N{EN DASH}"
    if isinstance(value, float | np.floating):
        if not 10 ** (digits - 1) <= abs(float(value)) < 1e15:
            return f"{value:.{digits}g}"
        value = round(float(value))
    is_long = isinstance(value, int | np.integer) and abs(int(value)) >= 10_000
    return f"{value:,}" if is_long else str(in_seconds(value))
