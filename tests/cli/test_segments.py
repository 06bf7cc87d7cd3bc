"""What the command says of the clusters, and the options that shape them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukmeans import KMeans, MixedKMeans, load
from tests.support.checks import blobs

READERS = {
    "csv": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
    "parquet": pd.read_parquet,
}


@pytest.fixture
def shop(shell):
    rng, group = np.random.default_rng(0), np.repeat([0, 1], 100)
    table = pd.DataFrame(
        {
            "id": [f"C{row}" for row in range(200)],
            "age": rng.normal(30 + 30 * group, 4).round(1),
            "spend": rng.lognormal(3 + group, 1.5).round(2),
            "plan": np.where(group, "gold", rng.choice(["basic", "free"], 200)),
            "churn": np.repeat(["Yes", "No", "Yes", "No"], [43, 57, 7, 93]),
            "visits": rng.integers(0, 4, 200),
        }
    )
    table.to_csv("shop.csv", index=False)
    return table


def text_of(path):
    return " ".join(re.sub("<[^>]*>", " ", Path(path).read_text("utf-8")).split())


def test_the_summary_describes_clusters_by_columns_that_it_did_not_cluster_on(shell, shop):
    command = "fit shop.csv -k 2 --profile churn --ignore visits"
    found, printed = shell.json(command), shell.text(f"{command} --report r.html")
    assert found["inertia"] == shell.json("fit shop.csv -k 2 --ignore churn,visits")["inertia"]
    assert found["left_out"]["churn"] == "only profiled" and found["compressed"] == ["spend"]
    churn = found["comparison"]["churn"]
    assert (sorted(churn["clusters"]), churn["all_rows"]) == ([0.07, 0.43], 0.25)
    assert list(found["comparison"]) == ["age", "plan", "churn", "spend"]
    assert re.search(r"\ncluster +all rows +0 +1\n", printed)
    assert re.search(r"\nchurn: Yes +25% +(43% +7%|7% +43%)\n", printed)
    assert "\nspend (median)" in printed and "turns it off): spend\n" in printed
    assert "inertia" not in printed  # it is under VDM, and compares with nothing
    for label, description in enumerate(found["descriptions"]):
        assert f"\n{label}  {description}\n" in printed and description in text_of("r.html")
    assert "churn: Yes not clustered on 25%" in text_of("r.html")


def test_weights_and_skew_reach_the_fit(shell, shop):
    flags = "--weight AGE=0.5,3..4=2 --sample-weight visits --no-compress-skew --labels out.npy"
    found, weights = shell.json(f"fit shop.csv -k 3 {flags}"), {"age": 0.5, "plan": 2, "churn": 2}
    wanted = MixedKMeans(3, column_weights=weights, compress_skew=False, random_state=0)
    wanted.fit(shop.drop(columns="visits"), sample_weight=shop["visits"])
    assert_array_equal(np.load("out.npy"), wanted.labels_)
    assert (found["inertia"], found["weights"]) == (wanted.inertia_, weights)
    assert found["compressed"] == [] and found["left_out"]["visits"] == "sample weight"
    mean = np.average(shop["age"], weights=shop["visits"])
    assert found["comparison"]["age"]["all_rows"] == pytest.approx(mean)
    assert shell.json(f"fit shop.csv -k 3 {flags} --report r.html")["sizes"] == found["sizes"]
    assert re.findall(r"(\d+) rows \(", text_of("r.html")) == list(map(str, found["sizes"]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_matrix_takes_weights_and_profiles_from_its_columns(shell, metric):
    X, weights = blobs(200, 3, dtype=np.float64), np.arange(200.0) % 3
    np.save("X.npy", np.column_stack([X, weights, weights == 1]))
    flags = f"--metric {metric} --sample-weight 3 --profile 4 --centers c.npy --report r.html"
    found = shell.json(f"fit X.npy -k 3 {flags}")
    wanted = KMeans(3, metric=metric, random_state=0).fit(X, sample_weight=weights)
    assert_array_equal(np.load("c.npy"), wanted.cluster_centers_)
    assert found["comparison"]["4"]["all_rows"] == pytest.approx(67 / (67 + 2 * 66))
    assert text_of("r.html").count("not clustered on") == 1


def test_a_large_matrix_is_profiled_on_rows_of_every_cluster(shell, monkeypatch):
    monkeypatch.setattr("gpukmeans.cli.output.profile.MAX_VALUES", 600)
    X = np.random.default_rng(0).normal(size=(3000, 2))
    X[:3, 0] += 1000
    np.save("X.npy", X)
    found = shell.json("fit X.npy -k 2")
    rare, line = found["sizes"].index(3), found["comparison"]["0"]
    assert line["clusters"][rare] == pytest.approx(1000, abs=2) and abs(line["all_rows"]) < 1.3
    assert "sampled rows" in found["notes"][0]


@pytest.mark.parametrize("ending", READERS)
def test_distances_centers_and_rows_without_values(shell, shop, ending):
    shop.loc[5, "age":] = None
    shop.assign(kind=np.repeat(["a", "b"], 100)).to_csv("shop.csv", index=False)
    outputs = f"--labels out.{ending} --distances --centers centers.{ending} --model model"
    found = shell.json(f"fit shop.csv -k 2 --truth kind {outputs}")
    model, rows = load("model"), READERS[ending](f"out.{ending}")
    labels, distances = model.assign(shop)
    assert list(rows)[-2:] == ["cluster", "distance_to_center"] and labels[5] == -1
    assert_array_equal(rows["cluster"], labels)
    assert_allclose(rows["distance_to_center"], distances, 1e-6)
    assert (found["unassigned"], sum(found["sizes"]), found["truth"]["rows"]) == (1, 199, 199)
    assert found["notes"] == ["1 row got cluster -1 for lack of values; the first is row 7."]

    centers = READERS[ending](f"centers.{ending}")
    assert list(centers) == ["cluster", "cluster_size", *shop.columns[1:]]
    assert centers["cluster_size"].tolist() == found["sizes"]
    assert centers["plan"].tolist() == found["profile"]["plan"]
    assert_allclose(centers["age"], rows[labels >= 0].groupby("cluster")["age"].mean())

    printed = shell.text(f"predict model shop.csv --labels again.{ending} --distances")
    assert READERS[ending](f"again.{ending}").equals(rows) and "In no cluster: 1 row" in printed


def test_the_report_counts_rows_without_a_cluster(shell, shop):
    shop.loc[5:6, "age":] = None
    shop.to_csv("shop.csv", index=False)
    printed = shell.text("fit shop.csv -k 2..3 --report r.html")
    assert "In no cluster, for lack of values 2 " in text_of("r.html")
    assert "missing values: 2 in column age" in printed and "on a sample" not in printed


def test_centers_hold_no_formulas(shell):
    Path("t.csv").write_text("=a,x\n=1+1,1.5\n=1+1,2\n@b,9\n@b,8\n")
    shell.text("fit t.csv -k 2 --centers c.csv")
    centers = pd.read_csv("c.csv")
    assert sorted(centers["'=a"]) == ["'=1+1", "'@b"]


def test_predict_warns_of_drift_by_the_file_s_rows(shell, shop):
    shell.text("fit shop.csv -k 2 --model model")
    shop.loc[3, "plan"], shop.loc[4:5, "age"], shop.loc[8, "visits"] = "trial", None, 1000
    shop.to_csv("later.csv", index=False)
    found = shell.json("predict model later.csv")
    told = [re.search(r"'(\w+)', (\d) of 200 .* row (\d+)\.", n).groups() for n in found["notes"]]
    assert told == [("age", "2", "6"), ("plan", "1", "5"), ("visits", "1", "10")]
    assert sum(found["sizes"]) == 200


def test_a_model_of_plain_numbers_leaves_incomplete_rows_out(shell):
    Path("t.csv").write_text("x,y\n1.5,1\n2.5,2\n-1,9\n-2,8\n")
    shell.text("fit t.csv -k 2 --metric cosine --model model --labels fit.npy")
    Path("later.csv").write_text("x,y\n1.5,1\n,2\n")
    assert shell.json("predict model later.csv --labels out.npy")["unassigned"] == 1
    assert np.load("out.npy").tolist() == [np.load("fit.npy")[0], -1]


@pytest.mark.parametrize("k", ["2..5", "4"])
def test_noise_gets_no_praise(shell, k):
    cells = np.random.default_rng(0).choice(list("ABCD"), (400, 6))
    pd.DataFrame(cells, columns=list("uvwxyz")).to_csv("noise.csv", index=False)
    _, printed, notes = shell.run(f"fit noise.csv -k {k} --report r.html")
    assert "no better than random" in notes and "highest silhouette" not in printed
    page = text_of("r.html")
    assert "No cluster structure was found." in page and "stable" not in page.split("Rows")[1]
    assert float(re.search(r"Silhouette (\S+)", page)[1]) < 0.15


def test_a_k_that_only_splits_off_outliers_is_remarked(shell):
    X = np.random.default_rng(0).normal(size=(300, 2))
    X[:3] += 100
    np.save("X.npy", X)
    remark = "k=2 only splits off 3 outlying row(s) from the other 297."
    assert remark in shell.json("fit X.npy -k 2..4 --report r.html")["notes"][-1]
    assert remark in text_of("r.html")


@pytest.mark.parametrize("seed", range(3))
def test_a_range_with_fewer_starts_ends_as_its_best_k_alone(shell, shop, monkeypatch, seed):
    monkeypatch.setattr("gpukmeans.cli.model_selection.ROWS_OF_RANGE", 1)
    found = shell.json(f"fit shop.csv -k 6..8 --seed {seed} --labels range.npy")
    alone = shell.json(f"fit shop.csv -k {found['k']} --seed {seed} --labels one.npy --report r")
    assert_array_equal(np.load("range.npy"), np.load("one.npy"))
    scores, best = found["choice_of_k"], found["k"] - 6
    assert found["silhouette"] == alone["silhouette"] == max(scores["silhouette"])
    assert found["inertia"] == scores["inertia"][best]


@pytest.mark.parametrize("k", [1, 3])
def test_a_report_needs_no_silhouette(shell, k):
    Path("t.csv").write_text("x,c\n1.5,a\n2.5,b\n9,a\n")
    assert "silhouette" not in shell.json(f"fit t.csv -k {k} --report r.html")
    assert "Silhouette" not in text_of("r.html")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--weight age", "give COLUMN=W"),
        ("--weight age=2,plan", "give COLUMN=W"),
        ("--weight age=0", "--ignore leaves a column out"),
        ("--weight aeg=2", "Did you mean 'age'?"),
        ("--weight id=2", "'id', which is left out (identifier)"),
        ("--weight age=2 --profile age", "left out (only profiled)"),
        ("--weight age=2 --metric cosine", "--weight cannot apply"),
        ("--sample-weight plan", "holds 'free' at row 2"),
        ("--sample-weight debt", "'debt' has -1 at row 3"),
        ("--sample-weight holes", "'holes' has no value at row 3"),
        ("--sample-weight zero", "needs a weight above 0"),
        ("--profile 0..8", "leave no column to cluster"),
        ("--distances", "adds a column to --labels"),
        ("--distances --labels a.npy", "adds a column to --labels"),
        ("--centers a.doc", "--centers a.doc must end in"),
        ("--centers shop.csv", "is also an input"),
        ("--centers a.npy --labels b.csv", "cannot hold the centers of column 'plan'"),
    ],
)
def test_errors_name_the_cause_and_write_nothing(shell, shop, arguments, cause):
    shop.loc[0, "plan"] = "free"
    shop.assign(debt=[1, -1] * 100, holes=[1, None] * 100, zero=0).to_csv("shop.csv", index=False)
    assert cause in shell.error(f"fit shop.csv -k 2 {arguments}")
    assert list(Path().iterdir()) == [Path("shop.csv")]
