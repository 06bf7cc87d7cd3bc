"""One self-contained HTML page about a clustering."""

import io
import math
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.functions.model_selection import KSelection, doubts
from gpukmeans.functions.profile import wording
from gpukmeans.functions.profile.clusters import ClusterProfile
from gpukmeans.functions.profile.lines import Line
from gpukmeans.inputs.validation import as_weights
from gpukmeans.numerics.metrics import Minkowski
from gpukmeans.plot import segments
from gpukmeans.plot.curves import choosing_k, convergence
from gpukmeans.plot.heatmap import MAX_COLUMNS, draw_profiles
from gpukmeans.plot.profile import profile_of_sample, profile_of_table
from gpukmeans.plot.rows import draw_clusters, draw_silhouettes, silhouettes_of
from gpukmeans.plot.sample import (
    Sample,
    column_names,
    count_columns,
    count_rows,
    take_sample,
    uses_vdm,
)
from gpukmeans.plot.style import cell_text, colors_of, column_texts
from gpukmeans.tables.text.formatting import percentage

SAMPLE_ROWS = 2000  # fewer than a single plot takes, since the sample is also refitted
MAX_DETAILED_CLUSTERS, MAX_LINES = 40, 100
HALF_WIDTH, PLOT_HEIGHT, LINE_HEIGHT = 5.6, 4.2, 0.28  # in inches
AXES_BOX = 0.15, 0.12, 0.83, 0.8  # left, bottom, width and height, as shares of the figure
# Text is left to the browser, which has fonts for every script. The salt makes pages repeatable.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "gpukmeans", "savefig.dpi": 200}
MISSING_FONT = "Glyph .* missing|Matplotlib currently does not support"
ABOVE, BELOW, OVER_REPRESENTED = "214, 96, 77", "67, 147, 195", "176, 168, 205"  # red, green, blue
PALEST, DEEPEST = 0.15, 1.5  # in standard deviations


class Plot(NamedTuple):
    name: str
    caption: str
    draw: Callable[..., Axes]
    inches: tuple[float, float] = (HALF_WIDTH, PLOT_HEIGHT)

    @property
    def is_wide(self) -> bool:
        return self.inches[0] > HALF_WIDTH

    def as_data_url(self) -> str:
        svg = io.BytesIO()
        with matplotlib.style.context(["default", SVG_STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", MISSING_FONT)
            # Finding the margins takes a second drawing, which only the users' names are worth.
            figure = Figure(self.inches, layout="constrained" if self.is_wide else None)
            self.draw(ax=figure.add_subplot() if self.is_wide else figure.add_axes(AXES_BOX))
            figure.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()


def render_report(
    model: Any,
    X: Any,
    profile: ClusterProfile | Mapping[str, Sequence[Any]] | None = None,
    *,
    title: str,
    selection: KSelection | None = None,
    sample_weight: Any = None,
    notes: Sequence[str] = (),
) -> str:
    """Return a self-contained HTML page with this `title`: the clusters, their profile and plots.

    X and `sample_weight` are what the model was fitted on. `profile` is from `profile_clusters`,
    and by default of the columns that the model uses. It may also be your own table: its columns by
    name, each with one cell for each cluster. With a `selection` from `select_k`, the page shows
    the choice of k too. `notes` are printed below the title.
    """
    weights = as_weights(sample_weight, count_rows(X))
    sample = take_sample(model, X, weights=weights, max_rows=SAMPLE_ROWS)
    model, n_clusters = sample.model, len(sample.centers)
    own_table = _own_table(profile, n_clusters) if isinstance(profile, Mapping) else None
    is_estimated = False
    if isinstance(profile, ClusterProfile):
        found = profile
    elif isinstance(model, MixedKMeans) and not sample.is_transformed:
        found = profile_of_table(model, X, weights)
    else:
        found, is_estimated = profile_of_sample(sample), sample.is_partial
    if len(found.sizes) != n_clusters:
        raise ValueError(f"profile has {len(found.sizes)} clusters, but the model {n_clusters}.")

    silhouettes, mean = _silhouettes(sample, selection)
    is_detailed = 1 < n_clusters <= MAX_DETAILED_CLUSTERS
    has_structure = None if selection is None else selection.has_structure
    if has_structure is None and is_detailed:
        has_structure = segments.is_clustered(sample)
    scores = segments.stabilities(sample) if is_detailed else np.full(n_clusters, math.nan)
    header, typical = segments.typical_rows(sample, found)
    plots = list(_plots(sample, silhouettes, mean, selection))
    environment = Environment(
        loader=PackageLoader("gpukmeans.plot", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        title=title,
        facts=_overview(sample, sum(found.sizes), mean),
        doubts=doubts(np.array(found.sizes), has_structure),
        has_structure=has_structure,
        notes=[*notes, *_notes(model, weights is not None)],
        colors=list(map(to_hex, colors_of(range(n_clusters)))),
        profile=found,
        shares=[percentage(size / sample.n_rows) for size in found.sizes],
        stabilities=[None if math.isnan(s) else (f"{s:.2f}", segments.verdict(s)) for s in scores],
        n_resamples=segments.N_RESAMPLES,
        typical_header=header if n_clusters <= MAX_DETAILED_CLUSTERS else [],
        typical=typical,
        own_table=own_table,
        lines=[_shown(line, sample) for line in found.lines[:MAX_LINES]],
        is_estimated=is_estimated,
        sample=sample,
        pictures=plots if own_table is None else [_heat_map(sample), *plots],
    )


def _own_table(profile: Mapping[str, Sequence[Any]], n_clusters: int) -> dict[str, list[str]]:
    for name, cells in profile.items():
        if len(cells) != n_clusters:
            raise ValueError(
                f"profile has {len(cells)} cells in column {name!r}, for {n_clusters} clusters."
            )
    columns = {name: column_texts(cells) for name, cells in profile.items()}
    if columns.get("cluster") == list(map(cell_text, range(n_clusters))):
        del columns["cluster"]  # the table numbers the clusters itself
    return columns


def _silhouettes(sample: Sample, selection: KSelection | None) -> tuple[Any, float]:
    """Return the rows' silhouettes and their mean. A selection's mean stands, so there is one."""
    if not 1 < len(set(sample.labels.tolist())) < len(sample.labels):
        return None, math.nan
    values, k = silhouettes_of(sample), len(sample.centers)
    if selection is not None and selection.models.get(k) is sample.model:
        return values, float(selection.table["silhouette"][selection.table["k"] == k][0])
    return values, float(np.average(values, weights=sample.weights))


def _overview(sample: Sample, n_assigned: int, silhouette: float) -> dict[str, str]:
    model, p = sample.model, sample.metric.p
    distance = type(sample.metric).__name__ + f" (p = {p:g})" * isinstance(sample.metric, Minkowski)
    facts = {"Rows": f"{sample.n_rows:,}"}
    if n_assigned < sample.n_rows:
        facts["In no cluster, for lack of values"] = f"{sample.n_rows - n_assigned:,}"
    facts["Columns used"] = f"{count_columns(model):,}"
    facts["Clusters"] = f"{len(sample.centers):,}"
    facts["Distance"] = distance + " and VDM" * uses_vdm(model)
    # A table's inertia depends on how the fit encoded it, and compares with nothing.
    if not isinstance(model, MixedKMeans):
        facts["Inertia"] = cell_text(model.inertia_)
    if not math.isnan(silhouette):
        facts["Silhouette"] = f"{silhouette:.2f}"
    return facts


def _notes(model: Any, is_weighted: bool) -> Iterator[str]:
    if left_out := getattr(model, "columns_left_out_", None):
        yield f"Left out: {', '.join(f'{name} ({why})' for name, why in left_out.items())}."
    if names := getattr(model, "columns_compressed_", None):
        yield f"Skewed, so clustered on a nearly logarithmic scale: {', '.join(map(str, names))}."
    if weights := getattr(model, "column_weights", None):
        yield f"Weights: {', '.join(f'{name} = {each:g}' for name, each in weights.items())}."
    if is_weighted:
        yield "Rows are weighted in all figures but the clusters' sizes."


def _shown(line: Line, sample: Sample) -> dict[str, Any]:
    """Return a line of the profile's table. A cluster's cell has a text, a remark and a color."""
    *texts, overall = wording.cells(line)
    remarks = [each and f"vs {percentage(each)}" for each in line.baselines or ()]
    remarks = remarks[:-1] or [None] * len(texts)
    used = getattr(sample.model, "column_kinds_", None) or column_names(sample)
    is_used = wording.column_name(line.column) in map(wording.column_name, used)
    return {
        "title": wording.title(line),
        "is_unused": not (is_used or sample.is_transformed),
        "overall": overall,
        "cells": list(zip(texts, remarks, _tints(line), strict=True)),
    }


def _tints(line: Line) -> Iterator[str | None]:
    for deviation in line.deviations:
        color = OVER_REPRESENTED if line.baselines else ABOVE if deviation > 0 else BELOW
        opacity = 0.6 * min(abs(deviation) / DEEPEST, 1)
        yield f"rgba({color}, {opacity:.2f})" if abs(deviation) >= PALEST else None


def _heat_map(sample: Sample) -> Plot:
    n_lines = min(count_columns(sample.model), MAX_COLUMNS)
    return Plot(
        "Profiles",
        "Each cluster's center, with the columns that tell the clusters apart first. Red is above "
        "the mean of all rows and blue below; a red category is more frequent here.",
        partial(draw_profiles, sample, MAX_COLUMNS),
        (2 * HALF_WIDTH, max(1 + LINE_HEIGHT * n_lines, 3)),
    )


def _plots(
    sample: Sample, silhouettes: Any, mean: float, selection: KSelection | None
) -> Iterator[Plot]:
    yield Plot(
        "Clusters",
        "Rows and centers, seen flat. Clusters that overlap here may be apart in other directions.",
        partial(draw_clusters, sample),
    )
    if silhouettes is not None:
        yield Plot(
            "Silhouettes",
            "A row near 1 lies well inside its cluster, one near 0 on a border, and one below 0 "
            "nearer to the rows of another cluster.",
            partial(draw_silhouettes, sample, silhouettes, mean),
        )
    if selection is not None and len(selection.models) > 1:
        yield Plot(
            "Choosing k",
            "Higher is better. Without a clear peak, the data suggests no one number of clusters.",
            partial(choosing_k, selection),
        )
    # Readers of a table's report need this only if the fit was cut short.
    model = sample.model
    if hasattr(model, "history_") and not (isinstance(model, MixedKMeans) and model.converged_):
        yield Plot(
            "Convergence",
            "The run that was kept. A late spike is a trial move, undone unless it helps.",
            partial(convergence, model),
        )
