"""The plots and the report: what they draw, and that users' text stays text."""

import base64
import html
import importlib
import json
import re
import sys
from datetime import datetime, timedelta
from xml.etree import ElementTree

import dask.array
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import scale

from gpukmeans import KMeans, MixedKMeans, plot, select_k
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.plot.report import render_report
from gpukmeans.plot.sample import take_sample
from gpukmeans.plot.style import cell_text, column_texts, label
from tests.support.checks import ROOT, blobs

WINE = scale(load_wine().data)
SHOP = {
    "spend": [1.0, 2.0, 3.0, None, 21.0, 22.0, 23.0, 22.0],
    "town": ["Ayr", "Ayr", "Ayr", "Ely", "Ely", "Ely", "Ely", "Ely"],
}


@pytest.fixture(scope="module")
def wine():
    return KMeans(3, random_state=0).fit(WINE)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def texts(artists):
    return [artist.get_text() for artist in artists]


def pictures_in(page):
    """Return the texts of each picture, by its name."""
    found = re.findall(r'alt="(.*?)" src="data:image/svg\+xml;base64,(.*?)"', page)
    trees = {name: ElementTree.fromstring(base64.b64decode(svg)) for name, svg in found}
    return {name: [e.text for e in tree.iterfind(".//{*}text")] for name, tree in trees.items()}


def table_in(page):
    rows = (
        re.findall("<t[hd]>(?:<i .*?</i>)?(.*?)</t[hd]>", row) for row in page.split("<tr>")[1:]
    )
    return [list(map(html.unescape, row)) for row in rows]


@pytest.mark.parametrize("offset", [0, 1e9])
def test_clusters_lie_on_the_principal_components(offset, ax):
    model = KMeans(3, random_state=0).fit(WINE + offset)
    assert plot.clusters(model, WINE + offset, ax=ax) is ax
    rows, centers = ax.collections
    pca = PCA(2).fit(WINE)
    assert_allclose(rows.get_offsets(), pca.transform(WINE), atol=1e-5)
    assert_allclose(
        centers.get_offsets(), pca.transform(model.cluster_centers_ - offset), atol=1e-5
    )
    assert_array_equal(rows.get_facecolors()[:, :3], centers.get_edgecolors()[model.labels_, :3])
    assert ax.get_xlabel() == "Principal component 1 (36% of the variance)"


@pytest.mark.parametrize(
    ("X", "k", "points", "names"),
    [
        ([[0, 5], [9, 7]], 2, [[0, 5], [9, 7]], ("column 0", "column 1")),
        ([[3], [9]], 2, [[3, 0], [9, 1]], ("column 0", "Cluster")),
        ([[4, 5, 6]], 1, [[4, 0]], ("column 0", "Cluster")),
    ],
)
def test_clusters_without_two_components(X, k, points, names, ax):
    plot.clusters(KMeans(k, init=X).fit(X), X, ax=ax)
    assert ax.collections[0].get_offsets().tolist() == points
    assert (ax.get_xlabel(), ax.get_ylabel()) == names


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_silhouettes_are_under_the_models_metric(metric, ax):
    model = KMeans(3, init=WINE[::60], max_iter=2, metric=metric).fit(WINE)
    plot.silhouettes(model, WINE, ax=ax)
    wanted = metrics.silhouette_samples(WINE, model.labels_, metric=metric)
    for cluster, outline in zip(range(3), ax.collections[0].get_paths(), strict=True):
        assert_allclose(
            outline.vertices[1:-2:2, 0][::-1], np.sort(wanted[model.labels_ == cluster])
        )
    assert texts(ax.get_yticklabels()) == ["0", "1", "2"]
    assert texts(ax.texts) == [f"mean {wanted.mean():.2f}"]


def test_profiles_put_the_telling_columns_first(wine, ax):
    plot.profiles(wine, WINE, ax=ax, max_columns=2)
    assert texts(ax.get_yticklabels()) == ["column 6", "column 11"]  # flavanoids, OD280/OD315
    assert_allclose(ax.images[0].get_array(), wine.cluster_centers_.T[[6, 11]])
    assert ax.get_title("left") == "Profiles (2 of 13 columns)"


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_profiles_of_a_table_are_in_its_units(frame, ax):
    X = frame(SHOP)
    model = MixedKMeans(2, n_init=1, random_state=0).fit(X)
    plot.profiles(model, X, ax=ax)
    low = model.labels_[0]
    assert texts(ax.get_yticklabels()) == ["town", "spend"]
    assert texts(ax.texts[low::2]) == ["Ayr", "2"] and texts(ax.texts[1 - low :: 2]) == [
        "Ely",
        "22",
    ]
    spend = np.array(SHOP["spend"], float)
    wanted = [(11 / 7) ** 0.5, (2 - np.nanmean(spend)) / np.nanstd(spend)]
    assert_allclose(ax.images[0].get_array()[:, low], wanted)


def test_a_narrow_cell_keeps_the_digits_that_fit():
    X = [[2007.61], [2008.44]]
    ax = plot.profiles(KMeans(2, init=X).fit(X), X, ax=Figure((2.2, 2)).add_subplot())
    assert texts(ax.texts) == ["2007.6", "2008.4"]


def test_choosing_k(ax):
    found = select_k(WINE, range(1, 5), sample_size=170, random_state=0)
    curve, best = plot.choosing_k(found, ax=ax).lines
    assert_array_equal(curve.get_xydata().T, [[2, 3, 4], found.table["silhouette"][1:]])
    assert list(best.get_xdata()) == [3, 3] and "(170 of 178 rows)" in ax.get_title("left")
    elbow = plot.choosing_k(found, ax=ax, y="inertia").lines[2]
    assert elbow.get_ydata()[0] == pytest.approx(178 * 13)
    with pytest.raises(ValueError, match=r"y must be one of 'inertia', .* got 'k'"):
        plot.choosing_k(found, ax=ax, y="k")


@pytest.mark.parametrize(("verbose", "drawn"), [(0, "rows_moved"), (1, "inertia")])
def test_convergence_draws_what_the_fit_computed(verbose, drawn, ax):
    model = KMeans(3, init=WINE[:3], max_iter=3, verbose=verbose).fit(WINE)
    (curve,) = plot.convergence(model, ax=ax).lines
    assert_array_equal(curve.get_xydata().T, [[0, 1, 2], model.history_[drawn]])
    assert ax.get_title("left") == "Stopped by max_iter after 3 iterations"


def test_without_axes_there_is_a_new_figure(wine):
    pyplot.switch_backend("agg")
    ax = plot.convergence(wine)
    assert ax.figure is pyplot.gcf() and len(ax.lines[0].get_xdata()) > 1
    pyplot.close(ax.figure)


def test_bad_input(wine, ax):
    with pytest.raises(NotFittedError):
        plot.clusters(KMeans(), WINE, ax=ax)
    with pytest.raises(ValueError, match="X has 2 features, but KMeans is expecting 13"):
        plot.profiles(wine, WINE[:, :2], ax=ax)
    with pytest.raises(ValueError, match="sample_size must be at least 1; got 0"):
        plot.silhouettes(wine, WINE, ax=ax, sample_size=0)
    with pytest.raises(ValueError, match="profile has 2 cells in column 'size', for 3 clusters"):
        render_report(wine, WINE, {"size": [1, 2]}, title="")


def test_only_a_sample_is_read(wine):
    endless = np.broadcast_to(WINE[0], (10**12, 13))
    sample = take_sample(wine, endless)
    assert sample.titled("Rows") == "Rows (4,000 of 1,000,000,000,000 rows)"
    assert set(sample.labels) == {wine.labels_[0]}


def test_rows_that_are_read_in_parts(wine, tmp_path):
    wanted = take_sample(wine, WINE, 20)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        stored = file.create_dataset("rows", data=WINE)
        for X in (stored, dask.array.from_array(WINE, (50, 13)), sparse.coo_array(WINE)):
            assert_array_equal(take_sample(wine, X, 20).points, wanted.points)


def test_the_report_of_a_large_file_says_that_it_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("gpukmeans.plot.sample.SAMPLE_ROWS", 100)
    np.save(tmp_path / "rows.npy", blobs(1200, 3))
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    found = select_k(X, [2, 3], sample_size=50, random_state=0, max_iter=3)
    profile = {"cluster": [0, 1, 2], "size": [12345, 2.123456, None]}
    page = render_report(found.models[3], X, profile, title="Rows", selection=found)
    assert "random sample of 100 of the 1,200 rows" in " ".join(page.split())
    assert table_in(page) == [
        ["Cluster", "size"],
        ["0", "12,345"],
        ["1", "2.123"],
        ["2", "\N{EN DASH}"],
    ]
    pictures = pictures_in(page)
    assert list(pictures) == ["Profiles", "Clusters", "Silhouettes", "Choosing k", "Convergence"]
    assert "Clusters (100 of 1,200 rows)" in pictures["Clusters"]
    assert all(url.startswith("data:") for url in re.findall('(?:src|href)="(.{5})', page))


def test_mini_batches_have_all_plots_but_convergence(ax):
    model = MiniBatchKMeans(3, init=WINE[::60], compute_labels=False).partial_fit(WINE)
    page = render_report(model, WINE, {}, title="")
    assert list(pictures_in(page)) == ["Profiles", "Clusters", "Silhouettes"]
    with pytest.raises(TypeError, match="MiniBatchKMeans keeps no history_"):
        plot.convergence(model, ax=ax)


def test_users_text_stays_text():
    names = ["<script>x()</script>", r"$\frac{$ {{ 7 }}", "含糖率", "bell\a"]
    X = pd.DataFrame({name: ["<b>$a$</b>", "<b>$a$</b>", "乌黑"] for name in names} | {"<u>": 1})
    model = MixedKMeans(1, n_init=1, random_state=0).fit(X)
    page = render_report(model, X, model.describe().to_dict("list"), title="</title><h3>")
    assert not re.search("<(script|b|u|h3)>", page) and "&lt;/title&gt;&lt;h3&gt;" in page
    assert all([name, "<b>$a$</b>"] in table_in(page) for name in names)
    pictures = pictures_in(page)
    assert {*names[:3], "bell ", "<b>$a$</b>"} <= set(pictures["Profiles"])
    assert "Silhouettes" not in pictures  # one cluster has none


@given(st.text(), st.integers(6, 40))
def test_a_label_is_one_short_line(text, longest):
    short = label(text, longest)
    assert short.isprintable() and len(short) <= longest
    assert short == text or len(text) > longest // 2 or not text.isprintable()


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300))
def test_a_cell_keeps_four_digits(number):
    assert float(cell_text(number).replace(",", "")) == pytest.approx(number, rel=5.1e-4, abs=0)


def test_cells_that_differ_look_different():
    assert column_texts([51.50121, 51.50342]) == ["51.50121", "51.50342"]
    assert column_texts([2007.61, 2008.44, np.nan]) == ["2007.61", "2008.44", "\N{EN DASH}"]
    moment, spans = datetime(2024, 1, 2, 3, 4, 5, 6), [timedelta(0, 0.25), timedelta(0, 61.25)]
    assert column_texts([moment, *spans]) == ["2024-01-02 03:04:05", "0:00:00.250000", "0:01:01"]


def test_a_missing_extra_gets_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'^Plots .*: pip install "\.\[plot\]"$'):
        importlib.reload(plot)


def test_notebooks_are_stored_without_outputs():
    notebooks = [json.loads(path.read_bytes()) for path in ROOT.glob("notebooks/*.ipynb")]
    assert len(notebooks) == 4
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook["cells"])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_sparse_rows_are_drawn_from_their_own_columns(metric, ax):
    narrow, places = np.abs(WINE), 1000 + 2000 * np.arange(13)
    X = sparse.csr_array(narrow) @ sparse.csr_array(
        (np.ones(13), (range(13), places)), (13, 30_000)
    )
    model = KMeans(3, metric=metric, init=X[[0, 70, 170]].toarray(), max_iter=2).fit(X)
    dense = KMeans(3, metric=metric, init=narrow[[0, 70, 170]], max_iter=2).fit(narrow)
    found, wanted = take_sample(model, X), take_sample(dense, narrow)
    assert_array_equal(found.labels, wanted.labels)
    assert_allclose(found.points, wanted.points)
    assert_allclose(found.centers, wanted.centers)
    plot.profiles(model, X, ax=ax)
    assert set(texts(ax.get_yticklabels())) == {f"column {place}" for place in places}
    assert ax.get_title("left") == "Profiles (13 of 30,000 columns)"


def test_a_sample_shows_a_rare_cluster_and_gives_it_its_true_weight():
    X = np.random.default_rng(0).normal(size=(2000, 3)) * [3, 2, 0]
    X[:4, 2] = 50
    model = KMeans(2, init=X[[9, 0]]).fit(X)
    drawn = {
        draw.__name__: draw(model, X, ax=Figure().add_subplot(), sample_size=100)
        for draw in (plot.clusters, plot.silhouettes, plot.profiles)
    }
    assert np.bincount(take_sample(model, X, 100).labels).tolist() == [96, 4]
    share = int(re.search(r"(\d+)%", drawn["clusters"].get_xlabel())[1]) / 100
    assert share == pytest.approx(PCA(1).fit(X).explained_variance_ratio_[0], abs=0.1)
    mean = float(texts(drawn["silhouettes"].texts)[0].split()[1])
    assert mean == pytest.approx(metrics.silhouette_score(X, model.labels_), abs=0.02)
    assert drawn["profiles"].images[0].get_array().max() == pytest.approx(scale(X)[0, 2])


def test_a_sparse_frame_is_drawn_with_its_names(ax):
    X = pd.DataFrame({"a": [0, 0, 5.0, 6], "b": [1, 2, 0, 0.0]}).astype(pd.SparseDtype(float, 0))
    plot.clusters(KMeans(2, random_state=0).fit(X), X, ax=ax)
    assert ax.get_xlabel() == "a" and len(ax.collections[0].get_offsets()) == 4
