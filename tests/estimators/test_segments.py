"""How MixedKMeans weighs columns: skew, flags, missing numbers, and what a later table may hold."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score

from gpukmeans import KMeans, MixedKMeans, infer_types, load, save, select_k, stability
from gpukmeans.backends import selection
from gpukmeans.backends.array_backend import ArrayBackend
from tests.support.tables import assert_same_bits, every_library, fit, shoppers


def with_holes(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def test_numbers_alone_are_plainly_standardized():
    model = MixedKMeans(3, random_state=0).fit(load_wine().data)
    assert_allclose(model.inertia_, 1277.9285, atol=1e-4)
    assert model.columns_compressed_ == []


@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_amounts_do_not_give_a_cluster_to_a_few_rows(sign):
    rng = np.random.default_rng(0)
    amounts = sign * rng.lognormal(6, 1.5, 2000)
    table = pd.DataFrame({"days": rng.uniform(0, 365, 2000), "spent": amounts})
    model, plain = fit(table, 4), fit(table, 4, compress_skew=False)
    assert (model.columns_compressed_, plain.columns_compressed_) == (["spent"], [])
    assert plain.cluster_sizes_.min() < 40 and model.cluster_sizes_.min() > 100
    medians = table.groupby(model.labels_)["spent"].quantile(0.5, interpolation="lower")
    assert_array_equal(model.describe()["spent"], medians)
    assert_same_bits(fit(table.assign(spent=amounts * 2.0**-700), 4), model)


def test_a_column_that_is_mostly_zero_is_compressed():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.lognormal(0, 2, 500) * (rng.random(500) < 0.2)})
    model = fit(table)
    assert model.columns_compressed_ == ["x"] and model.cluster_sizes_.min() > 10


SPELLINGS = [(0, 1), (2, 1), (-1.5, 1e9), ("No", "Yes"), ("yes", "no"), (False, True)]


@given(st.sampled_from(SPELLINGS), st.booleans(), st.sampled_from([1, 2]), st.booleans())
def test_a_flag_gives_the_same_bits_in_any_spelling(spelling, has_missing, p, is_alone):
    table, _ = shoppers(45)
    table = table[["age", "member"]] if is_alone else table

    def spelled(low, high):
        cells = [high if value else low for value in table["member"]]
        cells[0] = None if has_missing else cells[0]
        return table.assign(member=pd.Series(cells, dtype=object))

    found, wanted = fit(spelled(*spelling), p=p), fit(spelled("a", "b"), p=p)
    assert_same_bits(found, wanted)
    assert_array_equal(found.transform(spelled(*spelling)), wanted.transform(spelled("a", "b")))


def test_a_rare_flag_is_no_cluster_of_its_own_and_its_center_is_its_rate():
    table, _ = shoppers(600)
    table["senior"] = (np.random.default_rng(1).random(600) < 0.15).astype(int)
    model = fit(table, 4)
    rates = model.describe()["senior"]
    assert_allclose(rates, table.groupby(model.labels_)["senior"].mean())
    assert rates.max() < 0.5
    assert fit(table, 4, numeric=["senior"]).inertia_ != model.inertia_


@pytest.mark.parametrize("p", [1, 2])
def test_a_weight_of_two_is_the_column_twice(p):
    table, groups = shoppers()
    weighted = fit(table, classes=groups, p=p, column_weights={"age": 2, 1: 2})
    twice = fit(table.assign(again=table["age"], town=table["city"]), classes=groups, p=p)
    assert_allclose(weighted.inertia_, twice.inertia_, rtol=1e-5)
    assert adjusted_rand_score(weighted.labels_, twice.labels_) == 1


@pytest.mark.parametrize(
    ("weights", "message"),
    [({"age": 0}, "got 0 for column 'age'"), ({"age": "2"}, "got '2'"), ({"x": 1}, "'x'")],
)
def test_bad_column_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        fit(shoppers()[0], column_weights=weights)


@pytest.mark.parametrize("seed", range(3))
def test_missing_numbers_do_not_pull_rows_to_the_middle(seed):
    X, groups = make_blobs(900, 10, centers=6, random_state=seed)
    labels = MixedKMeans(6, random_state=seed).fit_predict(with_holes(X, 0.45, seed))
    assert adjusted_rand_score(groups, labels) > 0.95


@given(st.integers(0, 999), st.sampled_from([0.02, 0.4]), st.sampled_from([1, 2, 3]), st.booleans())
def test_rows_are_compared_on_the_values_that_they_have(seed, share, p, is_weighted):
    X = with_holes(make_blobs(60, 3, random_state=seed)[0], share, seed)
    X[0] = np.nan
    weights = np.random.default_rng(seed).integers(1, 4, 60) if is_weighted else np.ones(60)
    model = fit(X, 3, weights if is_weighted else None, p=p, standardize=False, tol=0)
    centers, has_value = model._encoded_centers, ~np.isnan(X).all(axis=1)
    powers = np.nansum(np.abs(X[:, None] - centers) ** p, axis=2)
    assert_array_equal(model.labels_, np.where(has_value, powers.argmin(axis=1), -1))
    assert_allclose(model.inertia_, weights @ powers.min(axis=1))
    assert model.inertia_ == -model.score(X, sample_weight=weights)
    assert model.cluster_sizes_.sum() == has_value.sum() and model.cluster_sizes_.all()

    labels, distances = model.assign(X)
    assert_array_equal(labels, model.labels_)
    assert_allclose(model.transform(X), np.where(has_value[:, None], powers ** (1 / p), np.nan))
    assert_array_equal(distances, model.transform(X).min(axis=1))
    is_known = ~np.isnan(model.cluster_centers_)  # the center of the values that are there
    assert_allclose(centers[is_known], model.cluster_centers_[is_known], atol=1e-6)


def test_missing_numbers_on_every_backend(engine, monkeypatch):
    table = shoppers(24)[0]
    table.loc[::3, "age"] = np.nan
    if engine().gpu is None:  # beside a GPU, the CPU still computes the partial distances
        monkeypatch.setattr(selection, "cpu_backend", lambda *job: engine())
    found = fit(table, 2, n_init=1, max_iter=3)
    for name in "select_backend", "cpu_backend":
        monkeypatch.setattr(selection, name, lambda *job: ArrayBackend())
    assert_same_bits(found, fit(table, 2, n_init=1, max_iter=3))


def test_a_row_without_any_value_has_no_cluster(tmp_path):
    table = shoppers()[0].astype(object)
    table.iloc[[3, 7]] = None
    model = fit(table, column_weights={"age": 3})
    assert np.flatnonzero(model.labels_ < 0).tolist() == [3, 7]
    save(model, tmp_path / "model")
    for each in model, load(tmp_path / "model"):
        assert_array_equal(each.labels_, each.predict(table))
        assert each.score(table[3:4]) == 0 and each.column_weights == {"age": 3}
    with pytest.warns(UserWarning, match="never saw"):
        assert model.predict(table[3:4].assign(city="Bern")) >= 0
    with pytest.raises(ValueError, match="Only 88 rows of X have any value; k is 89"):
        fit(table, 89)


def test_later_categories_match_in_any_letter_case():
    table = shoppers()[0]
    model = fit(table)
    assert_array_equal(
        model.transform(table.assign(city=table["city"].str.upper())), model.transform(table)
    )
    two = fit(pd.DataFrame({"x": ["ab", "AB", "c"] * 4}))
    with pytest.warns(UserWarning, match="never saw"):
        two.predict(pd.DataFrame({"x": ["Ab"]}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.replace("Oslo", "Bern"), r"'city', \d+ of 90 rows have a category that"),
        (lambda t: t.assign(age=np.nan), r"'age', 90 of 90 rows have no value \(the fit had 0%"),
        (lambda t: t.assign(city=None), "'city', 90 of 90 rows have no value"),
        (lambda t: t.assign(spent=t["spent"] * 100), "'spent', 90 of 90 rows have a value far out"),
    ],
)
def test_predict_warns_once_of_each_difference(change, message):
    table = shoppers()[0]
    with pytest.warns(UserWarning, match=message) as caught:
        fit(table).predict(change(table))
    assert len(caught) == 1 and caught[0].message.column in table


def test_select_k_takes_a_table_and_scores_it_without_vdm():
    table = shoppers()[0]
    found = select_k(table, [2, 3, 4], random_state=0, n_init=2)
    assert_same_bits(found.models[3], fit(table))
    numbers = table[["age", "spent"]]
    dummies = pd.get_dummies(table[["city", "member"]].astype(str)) / np.sqrt(2)
    rows = (numbers / (2 * numbers.std(ddof=0))).join(dummies)
    labels = [model.labels_ for model in found.models.values()]
    assert_allclose(found.table["silhouette"], [silhouette_score(rows, x) for x in labels], 1e-5)
    wanted = [((rows - rows.groupby(x).transform("mean")) ** 2).sum().sum() for x in labels]
    assert_allclose(found.table["inertia"], wanted, 1e-5)
    assert found.has_structure and stability(found.models[3], table, n_resamples=3).min() > 0.7
    assert type(select_k(numbers, [2], random_state=0).best_model) is KMeans


@pytest.mark.parametrize("n_categories", [4, 40])
def test_random_categories_get_no_praise(n_categories):
    cells = np.random.default_rng(0).integers(n_categories, size=(600, 6))
    found = select_k(pd.DataFrame(cells).map("c{}x".format), [2, 4, 6], random_state=0, n_init=1)
    assert not found.has_structure and found.table["silhouette"].max() < 0.15


def test_a_flag_of_one_or_nothing():
    rng = np.random.default_rng(0)
    table, is_set = pd.DataFrame({"x": rng.normal(size=40)}), rng.random(40) < 0.4
    ones, crosses = (table.assign(flag=np.where(is_set, each, None)) for each in (1, "x"))
    assert_same_bits(fit(ones.astype(float), 3), fit(crosses, 3))


def test_a_flag_that_arrives_in_another_coding():
    table = pd.DataFrame({"x": [1.5, 2.5, 8.5, 9.5, 3.5], "flag": [0, 0, 1, 1, 1]})
    with pytest.warns(UserWarning, match=r"3 of 5 rows .* other than the fit's two \(0 and 1\)"):
        fit(table, 2).predict(table.assign(flag=table["flag"] + 1))


def test_select_k_knows_a_table_of_categories_written_as_numbers():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=30), "shop": rng.choice([1, 2, 300], 30)})
    rows = table.assign(shop=table["shop"].map("s{}".format)).to_numpy().tolist()
    given = (table.astype({"shop": "category"}), {}), (table, {"categorical": ["shop"]}), (rows, {})
    for X, options in given:
        kinds = select_k(X, [2], n_init=1, **options).best_model.column_kinds_
        assert list(kinds.values()) == ["numeric", "nominal"]
    with pytest.raises(TypeError, match="takes MixedKMeans, which has no parameter 'metric'"):
        select_k(rows, [2], metric="manhattan")


@every_library
def test_stability_takes_any_table(make):
    table = shoppers()[0]
    X = make(table.to_dict("list"))
    options = {"n_resamples": 2, "sample_size": 70}
    wanted = stability(fit(table), table, **options)
    assert_array_equal(stability(fit(X), X, **options), wanted)
    assert_array_equal(stability(fit(X), infer_types(X), **options), wanted)
