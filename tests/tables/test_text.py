"""Amounts, dates, codes and bands in text, and how a model keeps the way that they were read."""

import pickle
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import VDMEncoder, infer_types, load, save
from gpukmeans.runtime.errors import UnparsableValueWarning
from tests.support.tables import assert_same_bits, every_library, fit

quick = settings(max_examples=60, derandomize=True, deadline=None)


def typed(cells, name="x", **options):
    return infer_types(pd.DataFrame({name: cells}, dtype=object), **options)


def read(cells, **options):
    found = typed(cells, keep_all=True, **options)
    assert not found.ambiguities
    return found.kinds["x"], found.values[0].tolist()


AMOUNTS = {
    "$12.50|$1,200.00|-$3|$-4|($5.25)|$ (6)|$ -|7": [12.5, 1200, -3, -4, -5.25, -6, 0, 7],
    "$950|$1,200": [950, 1200],
    "1.200,50 €|950 €|\N{MINUS SIGN}3,5\N{NO-BREAK SPACE}€": [1200.5, 950, -3.5],
    "₹12|₹1,23,456|₹1.5 Cr": [12, 123456, 15e6],
    "USD 12|13.5 USD|USD14": [12, 13.5, 14],
    "Rs. 499|Rs.1,299": [499, 1299],
    "R$ 1.200,00|R$ 3,50": [1200, 3.5],
    "CHF 1'200.50|CHF 3": [1200.5, 3],
    "5%|41.5 %|-2%|(3%)|0": [5, 41.5, -2, -3, 0],
    "1.2kg|3 kg|4KG|5": [1.2, 3, 4, 5],
    "12°C|-3.5 °C|4° C": [12, -3.5, 4],
    "1 year|2 years": [1, 2],
    "54 m²|120.5 m²": [54, 120.5],
    "23.4 kmpl|17 kmpl": [23.4, 17],
    "12.5M|900K|950|2B|1.1 billion": [12.5e6, 9e5, 950, 2e9, 1.1e9],
    "€1.5m|€200k|€0": [1.5e6, 2e5, 0],
    "\uff11\uff12\uff0e\uff15|3": [12.5, 3],
    "1.5m|20m": [1.5, 20],
    "1 200,5|3,25|1,5e3|12,5-": [1200.5, 3.25, 1500, -12.5],
    "1.200|1.200.000": [1200, 1200000],
    "1.200|0.125|1.|.5|1e-3": [1.2, 0.125, 1, 0.5, 0.001],
    "1,200|1,200,000|(1,300)": [1200, 1200000, -1300],
}


@pytest.mark.parametrize("cells", AMOUNTS)
def test_amounts(cells):
    assert read(cells.split("|")) == ("numeric", AMOUNTS[cells])


@quick
@given(
    st.lists(st.decimals(-(10**18), 10**18, places=2), min_size=1, max_size=8),
    st.sampled_from(["{}", "${}", "{} €", "EUR {}", "{}%", "{}kg"]),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_an_amount_is_the_nearest_float(numbers, form, marks):
    cells = [form.format(f"{each:,}".translate(str.maketrans(",.", marks))) for each in numbers]
    assert read(cells) == ("numeric", list(map(float, numbers)))


@quick
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8))
def test_any_float_is_read_as_python_reads_it(numbers):
    assert read(list(map(repr, numbers))) == ("numeric", numbers)


DAY, MOMENT = date(2021, 3, 14), datetime(2021, 3, 14, 21, 5)
TIMES = {
    DAY: "14/03/2021|3/14/2021|14.3.2021|14. 3. 2021|14-03-21|2021/03/14|2021.3.14|14 Mar 2021"
    "|14-MAR-21|14MAR2021|March 14th, 2021|Sunday, March 14, 2021|14. März 2021|14 mars 2021"
    "|14 de marzo de 2021|2021年3月14日|2021-Mar-14",
    date(2021, 3, 1): "2021-03|2021/03|03/2021|Mar 2021|Mar-21|2021M03",
    date(2021, 4, 1): "2021Q2|2021-Q2|Q2 2021",
    MOMENT: "3/14/2021 21:05|14/03/2021 9:05 PM|2021-03-14T21:05|Mar 14, 2021 at 9:05 p.m."
    "|Sun Mar 14 21:05:00 2021|2021/03/14 21:05:00.000|14MAR2021:21:05:00|14.03.2021 - 21:05",
    MOMENT.replace(tzinfo=UTC): "2021-03-14 21:05:00 UTC|Sun, 14 Mar 2021 22:35:00 +0130"
    "|2021-03-14T16:05:00-05:00|14/03/2021 16:05 GMT-05:00",
    MOMENT.time(): "21:05|9:05 pm|9:05:00\N{NARROW NO-BREAK SPACE}PM",
    datetime.min.time(): "0:00|12 AM|12:00 am",
    timedelta(hours=26, minutes=30): "26:30|26:30:00|1 days 02:30:00|1 day, 2:30:00",
    timedelta(seconds=83.25): "1:23.25",
}


@pytest.mark.parametrize(
    "text, wanted", [(text, wanted) for wanted in TIMES for text in TIMES[wanted].split("|")]
)
def test_dates_and_times(text, wanted):
    assert read([text]) == read([wanted])


@quick
@given(
    st.lists(st.datetimes(datetime(1000, 1, 1), datetime(2999, 1, 1)), max_size=8),
    st.sampled_from(
        ["%d/%m/%Y %H:%M:%S.%f", "%m-%d-%Y %I:%M:%S.%f %p", "%a %d %b %Y %X.%f", "%Y-%m-%dT%X.%f"]
    ),
)
def test_a_time_has_the_same_bits_in_any_spelling(moments, form):
    moments.append(MOMENT)
    assert read([each.strftime(form) for each in moments]) == read(moments)


def test_years_of_two_digits():
    assert read(["3/14/55", "3/14/35"]) == read([date(1955, 3, 14), date(2035, 3, 14)])
    (warning,) = typed(["3/14/55", "3/14/45"]).ambiguities
    assert "1950 to 2049" in str(warning)
    assert read(["3/14/55", "3/14/2045"])[0] == "date"


def test_a_spreadsheets_day_numbers_among_dates():
    wanted = read([DAY, date(2021, 3, 15), date(2021, 4, 14)])
    assert read(["44269", "2021-03-15", "44300"]) == read([44269, "15/03/2021", 44300]) == wanted
    assert read(["2021-03-14", "44269.5"]) == read([DAY, datetime(2021, 3, 14, 12)])
    (warning,) = typed(["21000", "58000", "2021-03-15", "44300"]).ambiguities
    assert isinstance(warning, UnparsableValueWarning)


@pytest.mark.parametrize("name", ["date", "OrderDate", "Date of birth", "Kaufdatum"])
def test_day_numbers_under_the_name_of_a_date(name):
    days = list(range(44269, 44279))
    found = typed(days, name)
    assert (found.kinds, len(found.ambiguities)) == ({name: "date"}, 1)
    assert found.values[0][:1].tolist() == read([DAY])[1]
    assert typed(days, name, numeric=[name]).kinds == {name: "numeric"}
    assert typed([3, 44269, 7], name).kinds == {name: "numeric"}
    assert set(typed(days[::3], "sales to date").kinds.values()) == {"numeric"}


def test_dates_as_eight_digits():
    wanted = read([date(2020, 12, 31), None, date(2021, 1, 1)])[1]
    assert_array_equal(typed([20201231, None, 20210101], "DATE").values[0], wanted)
    assert typed([20201231, 20210229, 20210301], "DATE").kinds == {"DATE": "numeric"}


def test_a_later_table_may_hold_day_numbers():
    model = fit([[DAY], [date(2021, 3, 20)], [date(2021, 9, 1)]], 2)
    for cell in 44269, "44269":
        assert_array_equal(model.transform([[cell]]), model.transform([[DAY]]))


def test_race_times_below_an_hour_are_minutes_and_seconds():
    assert read(["19:30", "59:30", "1:02:10"]) == ("duration", [1170, 3570, 3730])


def test_the_column_or_the_parameter_settles_the_order():
    april, february = date(2021, 4, 2), date(2021, 2, 4)
    assert read(["02/04/2021", "14/03/2021"]) == read([april, DAY])
    assert read(["02/04/2021", "03/14/2021"]) == read([february, DAY])
    assert read(["02/04/2021"], dayfirst=True) == read([april])
    assert read(["02/04/2021"], dayfirst=False) == read([february])
    assert read(["02/02/2021"]) == read([date(2021, 2, 2)])


def test_another_column_or_the_parameter_settles_the_mark():
    found = infer_types(pd.DataFrame({"a": ["950", "25.100"], "b": ["1,5", "2"]}))
    assert_array_equal(found.values, [[950, 25100], [1.5, 2]])
    assert read(["1,200"], decimal=",")[1] == read(["1.200"])[1] == [1.2]
    assert read(["1,200"], decimal=".")[1] == read(["1.200"], decimal=",")[1] == [1200]


@pytest.mark.parametrize(
    "cells, options, cause",
    [
        ("02/02/2021|02/04/2021", {}, "'02/04/2021' at row 1.* dayfirst=True or dayfirst=False"),
        ("02/04/2021|14/03/2021", {"dayfirst": False}, "'14/03/2021' at row 1.* the order given"),
        ("14/03/2021|15/03/2021|03/16/2021", {}, "'03/16/2021' at row 2"),
        ("14/03/2021|15/03/2021|31/02/2021", {}, "'31/02/2021' at row 2"),
        ("950|1,200", {}, "'1,200' at row 1.* decimal='.' or decimal=','"),
        ("950 €|1.200 €", {}, "'1.200 €' at row 1.* decimal="),
        ("1,5|2,5", {"decimal": "."}, "'1,5' at row 0"),
        ("1.2kg|1.5kg|900g", {}, "'900g' at row 2"),
        ("$5|$6|€7", {}, "'€7' at row 2"),
        ("5%|6%|0.07", {}, "'0.07' at row 2"),
        ("1.5|2.5|<0.5", {}, "'<0.5' at row 2"),
        ("120|130|about 140", {}, "'about 140' at row 2"),
    ],
)
def test_what_cannot_be_settled_is_named(cells, options, cause):
    X = pd.DataFrame({"x": cells.split("|")})
    with pytest.warns(UnparsableValueWarning, match=cause):
        fit(X, 1, **options)
    with pytest.raises(ValueError, match=cause):
        fit(X, 1, numeric=["x"], **options)


@pytest.mark.parametrize(
    "form",
    [
        "7{0}0-6{0}-8408",
        "+1 555 123 456{}",
        "(555) 123-456{}",
        "555.123.456{}",
        "+4915112345{0}{0}",
        "0{0}1{0}4",
        "192.168.0.{}",
        "INV-{}",
        "1.2.1{}",
    ],
)
def test_codes_are_identifiers(form):
    found = typed([form.format(digit) for digit in range(10)])
    assert (found.left_out, found.ambiguities) == ({"x": "identifier"}, [])


@pytest.mark.parametrize("others", ["C7003", "7003B", "A/5 21171|STON/O2. 3101282|PC 17599|LINE"])
def test_codes_among_numbers_make_identifiers(others):
    found = typed([*map(str, range(7010, 7100, 9)), *others.split("|")])
    assert found.left_out == {"x": "identifier"}
    assert not any(isinstance(each, UnparsableValueWarning) for each in found.ambiguities)


@pytest.mark.parametrize(
    "cells",
    [
        "0|1|2|3+",
        "< 0 DM|1 - 200 DM|> 200 DM|unknown",
        "2|3|4|5more",
        "2|4|more",
        "< 1 year|1 year|2 years|3 years|10+ years",
        "2010-11|2011-12|2012-13",
        "4G|5G",
        "1B|2B|3B",
        "12A|12B|12C|14A|14F",
        "2 BHK|3 BHK|4 Bedroom",
        "4th|5th|6th|7th",
    ],
)
def test_bands_and_labels_are_categories(cells):
    found = typed(cells.split("|") * 2)
    assert found.kinds == {"x": "nominal"}
    assert not any(isinstance(each, UnparsableValueWarning) for each in found.ambiguities)


@pytest.mark.parametrize(
    "name",
    [
        "zip",
        "ZIP Code",
        "postcode",
        "PostalCode",
        "fips",
        "county_fips",
        "State FIPS Code",
        "PLZ",
        "Sample code number",
        "sample_no",
        "InvoiceNo",
        "Order #",
        "phone",
        "Phone Number",
        "CUSTOMERID",
        "userid",
        "empno",
        "cust_key",
        "zip_cd",
        "GEOID10",
        "Kunden-Nr.",
    ],
)
def test_numbers_named_as_codes_are_not_averaged(name):
    codes = [5550134, 9021055, 6060155]
    assert typed(codes, name).left_out == {name: "identifier"}
    assert typed(codes * 2, name).kinds == {name: "nominal"}
    assert typed(codes, name, numeric=[name]).kinds == {name: "numeric"}


@pytest.mark.parametrize(
    "name", ["Number", "NO", "sample", "mobile", "number of orders", "acid", "lines of code", "snr"]
)
def test_counts_are_measurements(name):
    assert typed([3, 5, 4, 12, 7, 30, 2, 9], name).kinds == {name: "numeric"}


def test_record_numbers_are_known_without_a_header():
    numbers = np.random.default_rng(0).integers(10**5, 10**7, size=(4, 50))
    batches, small = np.sort(numbers).ravel(), np.arange(200) % 7
    assert infer_types(np.c_[batches, small]).left_out == {0: "identifier"}
    assert not infer_types(np.c_[batches, small], numeric=[0]).left_out
    assert not infer_types(pd.DataFrame({"income": batches, "x": small})).left_out
    for pair in (batches, numbers.ravel()), (numbers.ravel(), small), (np.sort(batches), small):
        assert not infer_types(np.column_stack(pair)).left_out


def test_padded_measurements_stay_numbers():
    assert read(["00202", "00043", "00000"]) == ("numeric", [202, 43, 0])
    assert typed(["00202", "00043", "00000"]).kinds == {"x": "numeric"}


def test_spreadsheet_errors_are_missing_in_any_column():
    assert_array_equal(read(["1", "#DIV/0!", "#REF!"])[1], [1, np.nan, np.nan])
    assert typed(["a", "#VALUE!", "a"]).categories == {"x": ("a", None)}


def test_an_older_model_keeps_a_spreadsheet_error_as_its_category():
    encoder = VDMEncoder().fit([["a"], ["b"]], [0, 1])
    wanted, state = encoder.transform([["a"]]), encoder.__getstate__()
    encoder.__setstate__(state | {"_columns": [("NominalColumn", 0, ("#REF!", "b"))]})
    assert_array_equal(encoder.transform([["#REF!"]]), wanted)


WRITTEN = {
    "sales": ["950,50", "1.200", "25.100", "26.000"],
    "count": ["1", "2", "3", "5"],
    "mass": ["1 kg", "2 kg", "8 kg", "9 kg"],
    "rate": ["5%", "6%", "41%", "43%"],
    "day": ["14/03/2021", "02/04/2021", "13/09/2023", "28/10/2023"],
}
CLEAN = {
    "sales": [Decimal("950.5"), Decimal(1200), Decimal(25100), Decimal(26000)],
    "count": [1, 2, 3, 5],
    "mass": [1, 2, 8, 9],
    "rate": [5, 6, 41, 43],
    "day": [DAY, date(2021, 4, 2), date(2023, 9, 13), date(2023, 10, 28)],
}


@every_library
def test_written_cells_give_the_clean_fit(make):
    assert_same_bits(fit(make(WRITTEN), 2), fit(make(CLEAN), 2))


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_a_model_keeps_how_its_table_was_read(tmp_path):
    model = fit(pd.DataFrame(WRITTEN), 2)
    save(model, tmp_path / "model")
    wanted = fit(pd.DataFrame(CLEAN), 2).transform([[25500, 1200, 3, 7, date(2022, 2, 1)]])
    later = ["25.500", "1.200", "3", "7%", "01/02/2022"]
    for each in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert each.column_formats_["mass"] == {"decimal": ",", "unit": "kg"}
        assert each.column_formats_["day"] == {"order": "dmy"}
        assert_array_equal(each.transform([later]), wanted)
    # What a later table proves of itself comes first.
    assert_array_equal(model.transform([["25,500.0", "1,200", "3 kg", "7%", "1 Feb 2022"]]), wanted)
    for position, cell in (2, "3 lb"), (3, "0.07"), (3, 0.07), (1, "3 kg"):
        with pytest.raises(ValueError, match="at row 0"):
            model.predict([[*later[:position], cell, *later[position + 1 :]]])


@quick
@given(st.lists(st.text("0129.,-+/: ()$%eEMkg\0\ud800٣", max_size=12), min_size=1, max_size=6))
def test_no_text_breaks_the_reading(cells):
    try:
        typed(cells)
    except ValueError as error:
        assert "infinity" in str(error)


@pytest.mark.parametrize("piece", ["1", "1,", "1 ", "1-", "A", "$", "1:", "a "])
def test_long_cells_take_linear_time(piece):
    start = time.process_time()
    typed([*map(str, range(20)), piece * 200_000 + "!"], piece * 200_000)
    assert time.process_time() - start < 2
