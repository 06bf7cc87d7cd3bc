"""Honest distances in the plots, pipelines, and what the report says of each cluster."""

import html
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gpukmeans import KMeans, MixedKMeans, plot, profile_clusters, select_k
from gpukmeans.plot.report import render_report
from tests.plot.test_plot import pictures_in, texts

GROUPS = np.repeat([0, 1], 60)
SHOP = {
    "id": [f"C{row}" for row in range(120)],
    "age": np.random.default_rng(0).normal(30 + 30 * GROUPS, 3).round(2).tolist(),
    "town": ["<b>Ayr</b>"] * 60 + ["Ely", "Rye"] * 30,
}


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def noise():
    X = pd.DataFrame(np.random.default_rng(0).choice(list("ABCD"), (300, 6)), columns=[*"uvwxyz"])
    return X, MixedKMeans(4, n_init=1, random_state=0).fit(X)


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def sections_in(page):
    return list(map(words, re.findall("(?s)<section>(.*?)</section>", page)))


def test_categories_are_drawn_and_scored_one_hot(noise, ax):
    X, model = noise
    wanted = metrics.silhouette_score(pd.get_dummies(X, dtype=float), model.labels_)
    assert texts(plot.silhouettes(model, X, ax=ax).texts) == [f"mean {wanted:.2f}"]
    rows, centers = plot.clusters(model, X, ax=Figure().add_subplot()).collections
    means = pd.DataFrame(rows.get_offsets()).groupby(model.labels_).mean()
    assert_allclose(centers.get_offsets(), means, atol=1e-9)
    assert len(np.unique(rows.get_offsets().round(2), axis=0)) > 250  # and not four dots


def test_the_report_finds_out_itself_that_noise_has_no_structure(noise):
    assert "No cluster structure was found" in render_report(noise[1], noise[0], title="")


def test_the_report_has_one_silhouette(noise):
    X = noise[0]
    found = select_k(X, [3, 4], sample_size=40, n_init=1, random_state=0)
    page = render_report(found.best_model, X, title="", selection=found)
    wanted = f"{found.table['silhouette'].max():.2f}"
    pictures = pictures_in(page)
    assert f"Silhouette {wanted}" in words(page) and f"mean {wanted}" in pictures["Silhouettes"]
    assert "Inertia" not in page and f"k = {found.best_k}" not in pictures["Choosing k"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_cluster_has_a_size_a_description_a_stability_and_typical_rows(frame):
    X = frame(SHOP)
    model = MixedKMeans(2, n_init=1, random_state=0).fit(X)
    page = render_report(model, X, title="", notes=["<b>Draft</b>"])
    assert "<b>" not in page and "<b>Draft</b>" in words(page) and "No cluster" not in page
    ages, label = np.array(SHOP["age"][:60]), model.labels_[0]
    nearest = np.argsort(abs(ages - ages.mean()))[:3]
    assert sections_in(page)[label] == (
        f"Cluster {label} 60 rows (50%) stability 1.00, stable "
        f"town: <b>Ayr</b> (100%), low age ({ages.mean():.1f}) id age town "
        + " ".join(f"C{row} {ages[row]:g} <b>Ayr</b>" for row in nearest)
    )
    assert f"age {np.mean(SHOP['age']):.1f}" in words(page) and "(100%) vs 50%" in words(page)


def test_a_profile_must_be_of_the_model_s_clusters():
    X = pd.DataFrame(SHOP)
    model = MixedKMeans(3, n_init=1, random_state=0).fit(X)
    with pytest.raises(ValueError, match="profile has 2 clusters, but the model 3"):
        render_report(model, X, profile_clusters(X, GROUPS), title="")


def test_a_pipeline_is_scored_as_it_clusters_and_profiled_as_it_is_given(ax):
    X = load_wine(as_frame=True).data
    pipeline = make_pipeline(StandardScaler(), KMeans(3, random_state=0)).fit(X)
    scaled, model = pipeline[0].transform(X), pipeline[-1]
    wanted = plot.clusters(model, scaled, ax=Figure().add_subplot()).collections[0]
    assert_allclose(
        plot.clusters(pipeline, X, ax=ax).collections[0].get_offsets(), wanted.get_offsets()
    )
    assert texts(plot.silhouettes(pipeline, X, ax=Figure().add_subplot()).texts) == ["mean 0.28"]
    assert "Converged" in plot.convergence(pipeline, ax=Figure().add_subplot()).get_title("left")
    ax = plot.profiles(pipeline, X, ax=Figure().add_subplot(), max_columns=1)
    assert texts(ax.get_yticklabels()) == ["flavanoids"]
    means = X["flavanoids"].groupby(model.labels_).mean()
    assert list(map(float, texts(ax.texts))) == pytest.approx(means, abs=1e-3)
    assert "high proline (1,100)" in words(render_report(pipeline, X, title=""))


def test_pipelines_of_categories_and_of_text():
    X = pd.DataFrame(SHOP)
    steps = make_column_transformer((StandardScaler(), ["age"]), (OneHotEncoder(), ["town"]))
    pipeline = make_pipeline(steps, KMeans(2, random_state=0)).fit(X)
    assert "town: <b>Ayr</b> (100%)" in words(render_report(pipeline, X, title=""))
    posts = pd.Series(["red wine glass", "red wine", "fast car", "fast car road"] * 5)
    pipeline = make_pipeline(TfidfVectorizer(), KMeans(2, random_state=0)).fit(posts)
    ax = plot.profiles(pipeline, posts, ax=Figure().add_subplot(), max_columns=4)
    assert set(texts(ax.get_yticklabels())) == {"red", "wine", "fast", "car"}
    assert len(sections_in(render_report(pipeline, posts, title=""))) == 2


@pytest.mark.parametrize("model", [KMeans(2, nan_policy="omit"), MixedKMeans(2, n_init=1)])
def test_rows_without_a_cluster_are_not_drawn(model, ax):
    X = np.random.default_rng(0).normal(9 * GROUPS, 1, (3, 120)).T
    X[:10] = np.nan
    model.set_params(random_state=0).fit(X)
    assert len(plot.clusters(model, X, ax=ax).collections[0].get_offsets()) == 110
    assert ax.get_title("left") == "Clusters"
    ax = plot.silhouettes(model, X, ax=Figure().add_subplot(), sample_size=50)
    assert texts(ax.get_yticklabels()) == ["0", "1"]
    page = words(render_report(model, X, title=""))
    assert "for lack of values 10 " in page and "50 rows (42%)" in page
    with pytest.raises(ValueError, match="No sampled row of X has a cluster"):
        plot.clusters(model, X[:10], ax=ax)
