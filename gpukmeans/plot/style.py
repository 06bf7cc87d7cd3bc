"""What the plots share: axes, colors, and the writing of users' names and numbers."""

import math
from numbers import Integral, Real
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import fontManager

from gpukmeans.backends.protocol import HostArray

INK, MUTED = "#1f2933", "#616e7c"
MOST_NAMED_CLUSTERS = 30
LONGEST_LABEL = 28
# Matplotlib's own font lacks Chinese, Japanese and Korean.
CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Microsoft YaHei", "PingFang SC", "Arial Unicode MS"),
)
_PAIRS = np.array([mpl.colormaps["tab20"](index) for index in range(20)])
PALETTE = np.vstack([_PAIRS[::2], _PAIRS[1::2]])  # the strong colors first


def prepared(ax: Axes | None, title: str) -> Axes:
    """Return the given axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot  # not before, since the report must not start a GUI

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_title(title, loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colors_of(labels: Any) -> HostArray:
    """A cluster has the same color in every plot."""
    colors: HostArray = PALETTE[np.asarray(labels) % len(PALETTE)]
    return colors


def verbatim() -> dict[str, Any]:
    """Return the text properties under which a user's words are drawn as they are."""
    installed = set(fontManager.get_font_names())
    families = [*mpl.rcParams["font.family"], *filter(installed.__contains__, CJK_FONTS)]
    return {"parse_math": False, "usetex": False, "family": families}


def label(value: object, longest: int = LONGEST_LABEL) -> str:
    """Return one short line. The middle gives way, since names often differ only at an end."""
    text = "".join(each if each.isprintable() else " " for each in str(value))
    if len(text) <= longest:
        return text
    return text[: longest // 2] + "\N{HORIZONTAL ELLIPSIS}" + text[-(longest // 2) + 1 :]


def cell_text(value: object) -> str:
    """Give a number four digits, or all of those before the point."""
    if value is None or value != value:
        return "\N{EN DASH}"
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral):
        return f"{int(value):,}" if abs(value) >= 10_000 else str(value)
    number = float(value)
    if math.isfinite(number) and 1000 <= abs(number) < 1e15:
        return cell_text(round(number))
    return f"{number:.4g}"
