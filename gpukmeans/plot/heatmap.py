"""A heat map of the cluster centers, column by column."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.functions.profile import wording
from gpukmeans.numerics.types import HostArray
from gpukmeans.plot.profile import profile_of_sample
from gpukmeans.plot.sample import Sample, column_names, count_columns, take_sample
from gpukmeans.plot.style import INK, column_texts, integer_ticks, label, styled_axes, verbatim
from gpukmeans.tables import statistics
from gpukmeans.tables.columns import NominalColumn, read_columns
from gpukmeans.tables.encoding import Scale
from gpukmeans.tables.frames import as_table

MAX_COLUMNS, MAX_TICKS = 20, 16
FULL_COLOR, DARK = 2.0, 1.15  # in standard deviations; on a dark cell the text is white
# Rough widths, for judging how much text a cell can hold. A narrow cell shows only its color.
LABEL_CHARACTER_INCHES, CELL_CHARACTER_INCHES, COLOR_BAR_INCHES = 0.06, 0.065, 0.4
MIN_CHARACTERS = 6


class Line(NamedTuple):
    name: object
    centers: Any  # for each cluster, in the user's terms
    deviations: HostArray  # of those from all rows, in standard deviations


def profiles(
    model: Any,
    X: Any,
    *,
    ax: Axes | None = None,
    sample_size: int | None = None,
    max_columns: int = MAX_COLUMNS,
) -> Axes:
    """Draw each cluster's center in each column, colored by how far it lies from all rows' mean.

    A nominal column shows the most frequent category, colored by how its share in the cluster
    differs from that in all rows. It draws the `max_columns` columns in which clusters differ most.
    For a `Pipeline` it draws the statistics of `profile_clusters`, in the columns of X.
    """
    if max_columns < 1:
        raise ValueError(f"max_columns must be at least 1; got {max_columns}.")
    return draw_profiles(take_sample(model, X, sample_size), max_columns, ax=ax)


def draw_profiles(sample: Sample, max_columns: int, *, ax: Axes | None) -> Axes:
    if sample.given is not None:
        lines = list(_given_lines(sample))
        n_columns = len(lines)
    else:
        is_table = isinstance(sample.model, MixedKMeans)
        lines = list((_table_lines if is_table else _matrix_lines)(sample.model, sample))
        n_columns = count_columns(sample.model)
    sizes = np.bincount(sample.labels, sample.weights, minlength=len(sample.centers))
    lines.sort(key=lambda line: -np.nansum(sizes * line.deviations**2))
    lines, n_clusters = lines[:max_columns], len(sample.centers)
    title = "Profiles" + f" ({len(lines)} of {n_columns:,} columns)" * (len(lines) < n_columns)

    ax = styled_axes(ax, title)
    inches = ax.bbox.width / ax.figure.dpi
    names = [label(line.name) for line in lines]
    deviations = np.array([line.deviations for line in lines])
    image = ax.imshow(
        deviations, "RdBu_r", aspect="auto", interpolation="none", vmin=-FULL_COLOR, vmax=FULL_COLOR
    )
    ax.figure.colorbar(image, ax=ax, extend="both", label="Standard deviations from all rows")
    ax.set_yticks(range(len(lines)), names, **verbatim())
    ax.xaxis.set_major_locator(integer_ticks())
    if n_clusters <= MAX_TICKS:
        ax.set_xticks(range(n_clusters))
    ax.set_xlabel("Cluster")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    free_inches = inches - LABEL_CHARACTER_INCHES * max(map(len, names)) - COLOR_BAR_INCHES
    if (room := int(free_inches / n_clusters / CELL_CHARACTER_INCHES)) >= MIN_CHARACTERS:
        _write_cells(ax, lines, room)
    return ax


def _write_cells(ax: Axes, lines: list[Line], room: int) -> None:
    properties: dict[str, Any] = {**verbatim(), "ha": "center", "va": "center_baseline", "size": 8}
    for row, line in enumerate(lines):
        for cluster, text in enumerate(column_texts(line.centers)):
            center = line.centers[cluster]
            if isinstance(center, datetime) and len(text) > room:
                text = str(center.date())
            elif isinstance(center, float) and len(text) > room:
                shorter = (f"{center:.{digits}g}" for digits in range(room, 0, -1))
                text = next((each for each in shorter if len(each) <= room), text)
            color = "white" if abs(line.deviations[cluster]) > DARK else INK
            ax.text(cluster, row, label(text, room), color=color, **properties)


def _given_lines(sample: Sample) -> Iterator[Line]:
    """A pipeline's centers are in no units that a reader knows, so its input is profiled."""
    for line in profile_of_sample(sample).lines:
        values = line.categories if line.statistic == "share" else line.values
        yield Line(wording.title(line), (values or [])[:-1], line.deviations)


def _matrix_lines(model: Any, sample: Sample) -> Iterator[Line]:
    columns = zip(column_names(sample), sample.centers.T, sample.points.T, strict=True)
    for name, centers, values in columns:
        yield Line(name, centers, _deviations(centers, values, sample.weights))


def _table_lines(model: MixedKMeans, sample: Sample) -> Iterator[Line]:
    table = as_table(sample.rows).matched(model._names, model._has_names, type(model).__name__)
    found, sample_values = model._profiles, read_columns(model._columns, table)
    for column, encoder, values, centers, shares in zip(
        model._columns, model._encoders, sample_values, found.centers.T, found.shares.T, strict=True
    ):
        if isinstance(column, NominalColumn):
            counts = np.bincount(values, sample.weights, minlength=len(column.categories))
            # Smoothed by half a row, so that a category that the sample missed has some variance.
            overall = (counts[np.nan_to_num(centers).astype(int)] + 0.5) / (counts.sum() + 1)
            deviations = (shares - overall) / np.sqrt(overall * (1 - overall))
        elif isinstance(encoder, Scale) and encoder.knee:  # in plain units all medians look low
            at, among = (np.where(np.isnan(v), np.nan, encoder.apply(v)) for v in (centers, values))
            deviations = _deviations(at, among, sample.weights)
        else:
            deviations = _deviations(centers, values, sample.weights)
        yield Line(column.name, list(map(column.decode, centers.tolist())), deviations)


def _deviations(centers: HostArray, values: HostArray, weights: HostArray) -> HostArray:
    """Return NaN, which stays blank, where the values do not vary."""
    values, kept_weights = statistics.present(values, weights)
    if not len(values) or values.min() == values.max():
        return np.full(len(centers), math.nan)
    small, exponent = statistics.normalized(values)
    mean = np.average(small, weights=kept_weights)
    spread = np.sqrt(np.average((small - mean) ** 2, weights=kept_weights))
    deviations: HostArray = (np.ldexp(centers, -exponent) - mean) / spread
    return deviations
