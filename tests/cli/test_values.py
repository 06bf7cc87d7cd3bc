"""The command reads values as `MixedKMeans` does, and `predict` reads them as the fit did."""

from pathlib import Path

import pandas as pd
import pytest

from gpukmeans import MixedKMeans

SHOP = """\
invoice,zip,day,at,price,rate,weight,children,score
700-60-8408,02134,14/03/2021,9:05,$12.50,5%,1.2kg,0,1
710-61-8418,02134,02/04/2021,9:20,$13.00,6%,1.3kg,1,#DIV/0!
720-62-8428,90210,13/09/2023,20:10,"$1,200.00",41%,3.1kg,2,9
730-63-8438,90210,27/10/2023,20:30,"$1,250.00",43%,3.2kg,3+,9
"""


def write(name, *lines):
    Path(name).write_text("\n".join(lines) + "\n", "utf-8")


def cluster_of(shell, command):
    return shell.json(f"predict model {command}")["sizes"].index(1)


def test_dates_amounts_codes_and_bands(shell):
    write("shop.csv", SHOP)
    found = shell.json("fit shop.csv -k 2 --ignore invoice --report out.html")
    kinds = "nominal date time numeric numeric numeric nominal numeric"
    assert list(found["columns"].values()) == kinds.split()
    assert sorted(found["profile"]["price"]) == [12.75, 1225]
    assert sorted(found["profile"]["at"]) == ["09:12:30", "20:20:00"]
    assert (found["gaps"], len(found["notes"])) == ({"score": 1}, 3)
    assert "no better than random" in found["notes"][2]  # the report scores even these four rows
    with pytest.warns(UserWarning, match="code"):
        wanted = MixedKMeans(2, random_state=0).fit(pd.read_csv("shop.csv", dtype=str).iloc[:, 1:])
    assert found["inertia"] == wanted.inertia_
    printed = shell.text("fit shop.csv -k 2")
    assert "read day first: day" in printed and "read in kg: weight" in printed


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_predict_keeps_the_decimal_mark(shell, metric):
    write("fit.tsv", "sales\tn", "950,50\t2000", "1.200\t2001", "25.100\t2000", "26.000\t2001")
    centers = shell.json(f"fit fit.tsv -k 2 --metric {metric} --model model --numeric n")
    write("new.tsv", "sales\tn", "25.500\t2001")
    large = cluster_of(shell, "new.tsv")
    assert centers["formats"]["sales"] == {"decimal": ","}
    write("plain.csv", "sales,n", "25500.0,2001")
    assert cluster_of(shell, "plain.csv") == large
    if metric == "cosine":
        assert centers["profile"]["sales"][large] == 25550
        assert cluster_of(shell, "new.tsv --decimal .") != large


def test_predict_takes_the_mark_of_the_fit_or_of_the_option_or_asks(shell):
    write("new.tsv", "sales\tn", "25.500\t1")
    write("fit.tsv", "sales\tn", "950,50\t1", "1.200\t1", "25.100\t1", "26.000\t1")
    centers = shell.json("fit fit.tsv -k 2 --model model")["profile"]["sales"]
    assert centers[cluster_of(shell, "new.tsv")] == 25550
    assert centers[cluster_of(shell, "new.tsv --decimal .")] == 1075.25
    write("fit.tsv", "sales\tn", "950\t1", "1200\t1", "25100\t1", "26000\t1")
    shell.text("fit fit.tsv -k 2 --model model")
    assert "--decimal" in shell.error("predict model new.tsv")


def test_predict_keeps_the_order_and_the_unit(shell):
    write("fit.csv", "day,mass", "01/02/2021,1 kg", "02/02/2021,2 kg", "01/12/2021,1 kg")
    days = shell.json("fit fit.csv -k 2 --dayfirst --columns day --model model")["profile"]["day"]
    write("new.csv", "day,mass", "02/12/2021,2 lb")
    assert days[cluster_of(shell, "new.csv")] == "2021-12-01"
    assert days[cluster_of(shell, "new.csv --monthfirst")] != "2021-12-01"
    for metric in "euclidean", "cosine":
        shell.text(f"fit fit.csv -k 1 --columns mass --metric {metric} --model model")
        error = shell.error("predict model new.csv")
        assert "'kg'" in error and "lb'" in error


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_lone_thousands_point_is_ambiguous_even_outside_the_sample(shell, delimiter):
    rows = [f"{row % 900}{delimiter}{row % 7}" for row in range(3000)]
    write("t.txt", f"sales{delimiter}n", rows[0], f"25.100{delimiter}1", *rows)
    assert "'25.100' in column 'sales' could have a decimal mark" in shell.error("fit t.txt -k 2")


def test_one_run_names_every_column_that_needs_a_decision(shell):
    rows = ["1,200;3,400;01/02/2021;1.5kg", "950;7;03/04/2021;2.5kg", "980;8;05/06/2021;900g"]
    write("t.csv", "a;b;day;mass", *(row.replace(".5", "") for row in rows))
    status, _, errors = shell.run("fit t.csv -k 2")
    a, b, day, mass = errors.splitlines()
    assert status == 1 and "'a'" in a and "'b'" in b and "--decimal" in b
    assert "'01/02/2021' at row 2" in day and "--dayfirst or --monthfirst" in day
    assert "'900g' at row 4" in mass and "--categorical or --ignore" in mass
    found = shell.json("fit t.csv -k 1 --decimal . --monthfirst --ignore mass")
    assert found["profile"]["day"] == ["2021-03-05"]
    assert "not allowed with" in shell.error("fit t.csv -k 1 --dayfirst --monthfirst")
