"""KMeans is a drop-in for scikit-learn's."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine, make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils import estimator_checks

import gpukmeans
from gpukmeans import KMeans
from tests.support.checks import ROOT, assert_same_fit, blobs
from tests.support.fixtures import on_the_cpu, passed_checks


@on_the_cpu
@pytest.mark.filterwarnings("ignore")
def test_passes_every_check_that_scikit_learns_passes(engine):
    theirs, _ = passed_checks(sklearn.cluster.KMeans(2, n_init=2, max_iter=5))
    ours, failed = passed_checks(KMeans(2, n_init=2, max_iter=5))
    assert len(theirs) > 40
    assert theirs <= ours, failed


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_param_validation",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_checks_that_are_not_run_by_default(check):
    getattr(estimator_checks, check)("KMeans", KMeans(2))


DATA = {
    "wine": lambda: scale(load_wine().data),
    "iris": lambda: scale(load_iris().data),
    "digits": lambda: load_digits().data + np.random.default_rng(0).normal(0, 0.01, (1797, 64)),
    "blobs": lambda: make_blobs(2000, 5, centers=12, random_state=0)[0],
}


@on_the_cpu
@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("name", DATA)
def test_equal_starts_give_equal_labels_and_iterations(engine, name, tol):
    X = DATA[name]()
    for seed, k in enumerate([2, 3, 8, 20]):
        options = {"init": sklearn.cluster.kmeans_plusplus(X, k, random_state=seed)[0], "tol": tol}
        ours, theirs = KMeans(k, **options).fit(X), sklearn.cluster.KMeans(k, **options).fit(X)
        assert_array_equal(ours.labels_, theirs.labels_, strict=True)
        assert ours.n_iter_ == theirs.n_iter_
        assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
        assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_has_all_of_scikit_learns_parameters_and_attributes():
    ours = inspect.signature(KMeans).parameters
    for name, theirs in inspect.signature(sklearn.cluster.KMeans).parameters.items():
        assert (ours[name].default, ours[name].kind) == (theirs.default, theirs.kind)
    X = load_wine(as_frame=True).data
    fitted = {name for name in vars(sklearn.cluster.KMeans().fit(X)) if name.endswith("_")}
    assert fitted <= set(vars(KMeans().fit(X)))


def test_public_names_are_listed_and_documented():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in gpukmeans.__all__ if f"`{name}" not in pages] == []
    public = {name for name in vars(gpukmeans.api) if name[0] != "_"}
    assert public == set(gpukmeans.__all__) <= set(dir(gpukmeans))


def test_pipeline_search_clone_and_pickle():
    X = load_wine(as_frame=True).data
    pipeline = make_pipeline(StandardScaler(), PCA(0.9), KMeans(n_init=5, random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 3]}, cv=3).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 3}
    best = search.best_estimator_
    assert_array_equal(pickle.loads(pickle.dumps(best)).predict(X), best[-1].labels_)
    assert_same_fit(clone(best).fit(X)[-1], best[-1])
    frame = clone(best).set_output(transform="pandas").fit_transform(X)
    assert list(frame) == ["kmeans0", "kmeans1", "kmeans2"]


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
def test_frames_and_lists(wrap):
    X = blobs(50, 3, dtype=np.float64)
    assert_same_fit(KMeans(3, random_state=0).fit(wrap(X)), KMeans(3, random_state=0).fit(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frame_of_mixed_dtypes(frame):
    columns = {"a": [1, 2, 9, 2**40], "b": np.float32([0.5, 1, 2, 3]), "c": [True, False] * 2}
    model = KMeans(2, random_state=0).fit(frame(columns))
    assert_same_fit(model, KMeans(2, random_state=0).fit(np.array([*columns.values()], float).T))
    # Older versions of scikit-learn find no names in newer Polars frames.
    has_names = hasattr(StandardScaler().fit(frame(columns)), "feature_names_in_")
    assert list(getattr(model, "feature_names_in_", [])) == ["a", "b", "c"] * has_names


def test_both_algorithms_agree():
    X = blobs(200, 4)
    assert_same_fit(*(KMeans(5, algorithm=a, random_state=0).fit(X) for a in ("lloyd", "elkan")))


def test_callable_init_is_called_for_each_run():
    calls = []

    def init(X, n_clusters, random_state):
        calls.append(X.shape)
        return X[random_state.choice(len(X), n_clusters, replace=False)]

    KMeans(3, init=init, random_state=0).fit(blobs(30, 2))
    assert calls == [(30, 2)] * 10


def test_array_init_warns_of_unused_restarts():
    with pytest.warns(RuntimeWarning, match="n_init=5"):
        KMeans(2, init=[[0], [1]], n_init=5).fit([[0], [1], [2]])


def test_verbose_and_converged(capsys):
    X = [[0], [1], [10], [11]]
    assert not KMeans(2, init=X[:2], max_iter=1).fit(X).converged_
    assert capsys.readouterr().out == ""
    assert KMeans(2, init=X[:2], verbose=1).fit(X).converged_
    printed = capsys.readouterr().out
    assert "Iteration 0, inertia 181.0." in printed
    assert "Converged at iteration 2" in printed


def test_unfitted():
    with pytest.raises(NotFittedError):
        KMeans().assign([[0]])
