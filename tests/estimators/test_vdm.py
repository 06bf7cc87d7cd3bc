"""VDMEncoder turns the value difference metric into Minkowski distance."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.metrics.pairwise import ValueDifferenceMetric
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from gpukmeans import VDMEncoder

LETTERS = pd.DataFrame({"letter": list("aabbcc")})
CLASSES = [0, 0, 1, 1, 0, 1]
exponents = st.sampled_from([1, 1.5, 2, 3])


def powers(rows, p):
    return cdist(rows, rows, "minkowski", p=p) ** p


def test_worked_example():
    distances = powers(VDMEncoder(smoothing=0).fit_transform(LETTERS, CLASSES), 2)
    assert_allclose(distances[0, [1, 2, 4]], [0, 2, 0.5])


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of what it calls in SciPy
def test_equals_imbalanced_learn(p):
    rng = np.random.default_rng(0)
    codes, y = rng.integers([2, 3, 7, 40], size=(90, 4)), rng.integers(4, size=90)
    wanted = ValueDifferenceMetric(k=p, r=p).fit(codes, y).pairwise(codes)
    encoded = VDMEncoder(smoothing=0, categorical="all").fit_transform(codes, y)
    assert_allclose(powers(encoded, p), wanted, atol=1e-12)


@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b", "c", None]), st.floats(-9, 9), st.integers(0, 2)),
        min_size=2,
        max_size=12,
    ),
    exponents,
)
def test_equals_minkovdm_written_out(rows, p):
    def share(value, group):
        groups = [each for other, _, each in rows if other == value]
        return groups.count(group) / len(groups)

    def minkovdm(one, other):
        vdm = sum(abs(share(one[0], i) - share(other[0], i)) ** p for i in range(3))
        return abs(one[1] - other[1]) ** p + vdm

    X, y = [row[:2] for row in rows], [row[2] for row in rows]
    encoded = VDMEncoder(smoothing=0, categorical=[0]).fit_transform(X, y)
    assert_allclose(powers(encoded, p), [[minkovdm(a, b) for b in rows] for a in rows], atol=1e-9)


def test_smoothing_draws_toward_the_prior_which_unseen_values_get():
    encoder = VDMEncoder(smoothing=2).fit(pd.DataFrame({"x": list("aabc")}), [0, 0, 0, 1])
    encoded = encoder.transform(pd.DataFrame({"x": ["a", "new", None]}))
    assert_array_equal(encoded, [[0.875, 0.125], [0.75, 0.25], [0.75, 0.25]])
    assert_array_equal(encoder.probabilities_["x"][[0, -1]], encoded[:2])


def test_missing_values_are_one_category():
    missing = [None, np.nan, pd.NA, pd.NaT, "", " ? ", "NA", "n/a", "Null", "NaN"]
    X = pd.DataFrame({"x": ["a", "b", *missing]}, dtype=object)
    encoder = VDMEncoder(smoothing=0).fit(X, [0, 0] + [0, 1] * 5)
    assert encoder.categories_ == {"x": ["a", "b", None]}
    assert_array_equal(encoder.transform(X)[2:], np.full((10, 2), 0.5))


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2, st.integers(0, 4)), min_size=1, max_size=12))
def test_whole_weights_equal_repeated_rows(rows):
    x, y, weights = np.array([*rows, *((0, group, 1) for group in range(4))]).T
    X = x[:, None]
    weighted = VDMEncoder(categorical="all").fit(X, y, sample_weight=weights)
    repeated = VDMEncoder(categorical="all").fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_array_equal(weighted.transform(X), repeated.transform(X))


def test_tiny_weights_are_not_drowned_by_smoothing():
    weighted = VDMEncoder().fit(LETTERS, CLASSES, sample_weight=2.0**-40)
    assert_array_equal(weighted.transform(LETTERS), VDMEncoder().fit_transform(LETTERS, CLASSES))


def test_numbers_pass_through_in_place():
    X = pd.DataFrame({"a": ["1.5", "?"], "b": ["x", "y"], "c": [1e37, 3]}, index=[7, 9])
    encoder = VDMEncoder(smoothing=0).set_output(transform="pandas").fit(X, ["yes", "NA"])
    wanted = {"a": [1.5, np.nan], "b_NA": [0.0, 1.0], "b_yes": [1.0, 0.0], "c": [1e37, 3]}
    found = encoder.transform(X[["c", "b", "a"]])
    pd.testing.assert_frame_equal(found, pd.DataFrame(wanted, index=[7, 9]), check_exact=True)


@pytest.mark.parametrize("wrap", [np.array, np.float64, pd.DataFrame])
def test_a_table_of_whole_numbers_is_taken_for_codes(wrap):
    codes, y = wrap([[0, 5], [1, 6]]), [0, 1]
    with pytest.warns(UserWarning, match="all taken for codes.*categorical='all'"):
        assert VDMEncoder(smoothing=0).fit_transform(codes, y).tolist() == [[1, 0] * 2, [0, 1] * 2]
    assert_array_equal(VDMEncoder(categorical=[0]).fit_transform(codes, y)[:, 2], [5, 6])
    encoder = VDMEncoder(categorical="all", numeric=[0])
    assert_array_equal(encoder.fit_transform(codes, y)[:, 0], [0, 1])
    with pytest.warns(UserWarning, match="nothing is encoded"):
        assert_array_equal(VDMEncoder().fit_transform(codes / 2, y), codes / 2)


@pytest.mark.parametrize(
    "wrap", [np.array, pd.Series, pd.Categorical, pl.Series, pa.array, pd.DataFrame]
)
def test_classes_in_any_container(wrap):
    y = wrap([["no", "yes"][group] for group in CLASSES])
    encoder = VDMEncoder().fit(LETTERS, y)
    assert encoder.classes_.tolist() == ["no", "yes"]
    assert_array_equal(encoder.transform(LETTERS), VDMEncoder().fit_transform(LETTERS, CLASSES))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y"),
        ([0, 1], "y has 2 entries, but X has 6 rows"),
        ([0, 1, None, 0, 1, 0], "y is missing .* at row 2"),
        ([0, 1, 0.25, 0, 1, 0], "0.25 looks continuous"),
        (np.eye(6), r"1d array; got shape \(6, 6\)"),
    ],
)
def test_bad_classes_leave_the_earlier_fit(y, message):
    encoder = VDMEncoder().fit(LETTERS, CLASSES)
    before = encoder.transform(LETTERS)
    with pytest.raises(ValueError, match=message):
        encoder.fit(LETTERS.rename(columns=str.upper), y)
    assert_array_equal(encoder.transform(LETTERS), before)


def test_pipeline_clone_and_pickle():
    pipeline = clone(make_pipeline(VDMEncoder(smoothing=0.5), KNeighborsClassifier(1)))
    restored = pickle.loads(pickle.dumps(pipeline.fit(LETTERS, CLASSES)))
    assert restored.predict(pd.DataFrame({"letter": ["b", "a"]})).tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("categorical", ["auto", "all"])
def test_estimator_checks(categorical):
    encoder = VDMEncoder(categorical=categorical)
    estimator_checks.check_estimator(encoder)
    for check in [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_param_validation,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ]:
        check("VDMEncoder", encoder)
