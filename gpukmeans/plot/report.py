"""One self-contained HTML page about a clustering."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from gpukmeans.functions.model_selection import KSelection
from gpukmeans.numerics.metrics import Minkowski
from gpukmeans.plot.curves import choosing_k, convergence
from gpukmeans.plot.heatmap import MAX_COLUMNS, profiles
from gpukmeans.plot.rows import clusters, silhouettes
from gpukmeans.plot.sample import Sample, count_columns, take_sample
from gpukmeans.plot.style import cell_text, colors_of, column_texts

HALF_WIDTH, PLOT_HEIGHT, LINE_HEIGHT = 5.6, 4.2, 0.28  # in inches
# Text is left to the browser, which has fonts for every script. The salt makes pages repeatable.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "gpukmeans", "savefig.dpi": 200}
MISSING_FONT = "Glyph .* missing|Matplotlib currently does not support"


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
            figure = Figure(self.inches, layout="constrained")
            self.draw(ax=figure.add_subplot())
            figure.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()


def render_report(
    model: Any,
    X: Any,
    profile: Mapping[str, Sequence[Any]],
    *,
    title: str,
    selection: KSelection | None = None,
) -> str:
    """Return a self-contained HTML page with this `title`, the profile table and the plots.

    X is what the model was fitted on; of a large one only a sample is read. `profile` holds the
    table's columns by name, each with one cell for each cluster. With a `selection` from
    `select_k`, the page shows the choice of k too.
    """
    sample = take_sample(model, X)
    n_clusters = len(sample.centers)
    for name, cells in profile.items():
        if len(cells) != n_clusters:
            raise ValueError(
                f"profile has {len(cells)} cells in column {name!r}, for {n_clusters} clusters."
            )
    columns = {name: column_texts(cells) for name, cells in profile.items()}
    if columns.get("cluster") == list(map(cell_text, range(n_clusters))):
        del columns["cluster"]  # the table numbers the clusters itself
    environment = Environment(
        loader=PackageLoader("gpukmeans.plot", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        title=title,
        facts=_overview(model, sample),
        left_out=getattr(model, "columns_left_out_", {}),
        colors=list(map(to_hex, colors_of(range(n_clusters)))),
        columns=columns,
        sample=sample,
        pictures=list(_plots(model, X, sample, selection)),
    )


def _overview(model: Any, sample: Sample) -> dict[str, str]:
    p = sample.metric.p
    distance = type(sample.metric).__name__ + f" (p = {p:g})" * isinstance(sample.metric, Minkowski)
    kinds = getattr(model, "column_kinds_", {})
    return {
        "Rows": f"{sample.n_rows:,}",
        "Columns used": f"{count_columns(model):,}",
        "Clusters": f"{len(sample.centers):,}",
        "Distance": distance + " and VDM" * ("nominal" in kinds.values()),
        "Inertia": cell_text(model.inertia_),
    }


def _plots(model: Any, X: Any, sample: Sample, selection: KSelection | None) -> Iterator[Plot]:
    n_lines = min(count_columns(model), MAX_COLUMNS)
    yield Plot(
        "Profiles",
        "Each cluster's center, with the columns that tell the clusters apart first. Red is above "
        "the mean of all rows and blue below; a red category is more frequent here.",
        partial(profiles, model, X),
        (2 * HALF_WIDTH, max(1 + LINE_HEIGHT * n_lines, 3)),
    )
    yield Plot(
        "Clusters",
        "Rows and centers, seen flat. Clusters that overlap here may be apart in other directions.",
        partial(clusters, model, X),
    )
    if 1 < len(set(sample.labels.tolist())) < len(sample.labels):
        yield Plot(
            "Silhouettes",
            "A row near 1 lies well inside its cluster, one near 0 on a border, and one below 0 "
            "nearer to the rows of another cluster.",
            partial(silhouettes, model, X),
        )
    if selection is not None:
        yield Plot(
            "Choosing k",
            "Higher is better. Without a clear peak, the data suggests no one number of clusters.",
            partial(choosing_k, selection),
        )
    if hasattr(model, "history_"):
        yield Plot(
            "Convergence",
            "The run that was kept. A late spike is a trial move, undone unless it helps.",
            partial(convergence, model),
        )
