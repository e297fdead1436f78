"""Bad rows, and files as people save them."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import BOND, CALL, DATE, EXAMPLES, book, price, priced, run, saved
from hypothesis import given, settings
from hypothesis import strategies as st

from riskengine import InputError
from riskengine.inputs.job import make_job
from riskengine.inputs.spelling import SpellingError, parse_date, parse_number

CLEAN = """\
trade_id,book,product,option_type,strike,expiry,spot,vol,rate,quantity
007,Zürich,european,call,1250.5,2026-06-19,1300.25,0.201,0.04,1000
NA,Zürich,european,put,95,2026-03-04,100,0.3,0.04,-2
"""
EUROPEAN = """\
trade_id;book;product;option_type;strike;expiry;spot;vol;rate;quantity
007;Zürich;european;call;1.250,50;19.06.2026;1300,25;0,201;0,04;1.000
NA;Zürich;european;put;95;04.03.2026;100;0,3;0,04;-2
"""
TYPED = """\
Positions report
As of today,,

Trade ID, Book ,Product,Call/Put,Strike Price,Maturity,Spot,Volatility,Rate (%),Qty
007,Zürich,European,C,"$1,250.50",6/19/2026,"1,300.25",20.1%,4,"1,000"
,,,,,,,,,

NA,Zürich,EUROPEAN,P,$95.00,3/4/2026,100,30 %,4,(2)
"""
SAVED = {
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons and decimal commas": EUROPEAN.encode(),
    "titles, synonyms and formats": TYPED.encode(),
    "excel serial dates": CLEAN.replace("2026-06-19", "46192")
    .replace("2026-03-04", "4-Mar-26")
    .encode(),
}


def results_of(path, **options):
    return run(path, path.with_name(path.name + ".run"), date=DATE, **options).trades


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_result(form, tmp_path):
    expected = results_of(saved(tmp_path, CLEAN, "clean.csv"))
    assert expected.trade_id.tolist() == ["007", "NA"] and (expected.status == "priced").all()
    pd.testing.assert_frame_equal(
        results_of(saved(tmp_path, SAVED[form])), expected, check_exact=True
    )


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "folder"])
def test_typed_formats_give_the_clean_result(suffix, tmp_path):
    clean, path = saved(tmp_path, CLEAN), tmp_path / f"typed.{suffix}"
    frame = pd.read_csv(
        clean, dtype={"trade_id": str}, keep_default_na=False, parse_dates=["expiry"]
    )
    if suffix == "folder":
        path.mkdir()
        for row in range(2):
            frame.iloc[[row]].to_parquet(path / f"{row}.parquet", index=False)
    else:
        getattr(frame, "to_excel" if suffix == "xlsx" else "to_parquet")(path, index=False)
    pd.testing.assert_frame_equal(results_of(path), results_of(clean), check_exact=True)


def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path):
    text = "trade_id;product;option_type;strike;expiry;spot;vol;rate\n"
    text += "A;european;call;1.250;03/04/2026;1200;20;5\n"
    options = {}
    for flag, value in (("date_order", "dmy"), ("decimal", ","), ("percent", "vol,rate")):
        assert (
            "--" + flag.replace("_", "-")
            in results_of(saved(tmp_path, text, f"{flag}.csv"), **options).message[0]
        )
        options[flag] = value
    expected = CALL | {
        "strike": 1250.0,
        "spot": 1200.0,
        "vol": 0.2,
        "rate": 0.05,
        "dividend_yield": 0,
        "years": 91 / 365,
    }
    assert results_of(saved(tmp_path, text), **options).price[0] == priced(book(expected)).price[0]


@pytest.mark.parametrize(
    ("terms", "field", "value", "remedy"),
    [
        (CALL, "strike", "abc", "not a number"),
        (CALL, "strike", "-5", "from 0"),
        (CALL, "spot", "NaN", "number"),
        (CALL, "spot", "0", "above 0"),
        (CALL, "vol", "inf", "number"),
        (CALL, "vol", "20", "20% as 0.2"),
        (CALL, "dividend_yield", "nan", "number"),
        (CALL, "quantity", "1e999", "finite"),
        (CALL, "years", "-1", "from 0 to 100"),
        (CALL, "product", "europaen", "did you mean 'european'"),
        (CALL, "option_type", "both", "call, put"),
        (CALL, "model", "sabr", "heston"),
        (CALL, "method", "fastest", "analytic"),
        (CALL, "dividends", "0.5", "time:amount"),
        (CALL, "dividends", "0.5:-1", "from 0"),
        (EXAMPLES["asian"], "observations", "2.5", "whole number"),
        (EXAMPLES["asian"], "observations", "1e9", "20,000"),
        (EXAMPLES["asian"], "observations", "0.5;1.5", "after expiry"),
        (EXAMPLES["barrier"], "barrier_type", "sideways", "down_in"),
        (BOND, "coupons", "3:1", "after maturity"),
        (BOND, "call_window", "65", "1 to 64"),
        (BOND, "history", "0:100", "yesterday"),
        (BOND | {"model": "tf"}, "put_trigger", "0.7", "takes model clause"),
    ],
)
def test_a_bad_row_fails_alone_naming_row_field_value_and_remedy(
    terms, field, value, remedy, tmp_path
):
    book(CALL, terms | {field: value}, CALL).to_csv(tmp_path / "book.csv", index=False)
    found = results_of(tmp_path / "book.csv")
    assert found.status.tolist() == ["priced", "failed", "priced"] and np.isnan(found.value[1])
    assert (
        found.message[1].startswith(f"row 3: {field} is '{value}': ") and remedy in found.message[1]
    )


def test_stored_nan_is_bad_and_null_is_blank():
    table = pa.table(
        {
            "trade_id": ["a", "b", "c"],
            "product": ["stock"] * 3,
            "spot": [5.0] * 3,
            "quantity": [np.nan, None, np.inf],
        }
    )
    found = price(table)
    assert found["status"].to_pylist() == ["failed", "priced", "failed"] and found[
        "value"
    ].to_pylist() == [None, 5, None]


def test_ids_must_be_present_and_unique():
    found = price(book(*({"trade_id": name} for name in ("a", "b", "a", None)), **CALL))
    assert (
        found.status.tolist() == ["failed", "priced", "failed", "failed"]
        and "duplicate" in found.message[2]
    )


def test_a_row_with_too_many_cells_fails_alone(tmp_path):
    found = results_of(saved(tmp_path, CLEAN.replace("1250.5", "1,250.5")))
    assert (
        found.status.tolist() == ["failed", "priced"]
        and "11 cells under 10 headings" in found.message[0]
    )


def test_a_book_of_only_bad_rows_still_has_results(tmp_path):
    result = run(book({"product": "swap"}), tmp_path, measures="price,greeks,stress")
    assert (
        result.summary["failed"] == 1
        and not result.pnl.complete.any()
        and result.trades.delta.isna().all()
    )


def test_tags_are_carried_and_misspellings_are_noticed(caplog):
    found = priced(book(CALL | {"desk": "rates", "price": 7, "quantiy": 5, "barrier": 90}))
    assert (found.desk[0], found.tag_price[0], found.quantiy[0]) == ("rates", 7, 5)
    assert (
        "did you mean 'quantity'" in caplog.text
        and "'barrier', which does not apply" in caplog.text
    )


def test_a_tag_that_loses_its_name_to_a_result_says_so(caplog):
    found = priced(book(CALL | {"yield_to_maturity": 0.07, "price": 7}))
    assert found.tag_yield_to_maturity[0] == 0.07
    assert "the trades have 'tag_yield_to_maturity'" in caplog.text
    assert "tag_price" not in caplog.text


@pytest.mark.parametrize(
    ("table", "content", "words"),
    [
        ("spots", "underlying,spot\nX,100\nX,101\n", "row 3"),
        ("curves", "currency,years,rate\nUSD,1,4.5\n", "5% as 0.05"),
        ("vols", "underlying,years,strike\nX,1,100\n", "no 'vol' column"),
    ],
)
def test_a_bad_market_table_is_refused(table, content, words, tmp_path):
    saved(tmp_path, content, f"{table}.csv")
    with pytest.raises(InputError, match=words):
        price(book(CALL), market=tmp_path)


def test_job_files(tmp_path):
    job = saved(
        tmp_path,
        'portfolio = "book.csv"\ntarget-error = 1e-3\nseed = 4\nmeasures = ["price", "greeks"]\n',
        "job.toml",
    )
    made = make_job(job, seed="9", paths=None)
    assert (made.portfolio, made.target_error, made.seed) == (tmp_path / "book.csv", 1e-3, 9)
    with pytest.raises(InputError, match="did you mean 'measures'"):
        make_job(saved(tmp_path, 'measure = "price"', "job.toml"))


@settings(derandomize=True, database=None)
@given(st.integers(-(10**13), 10**13), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_round_trip(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, None) == (float(f"{cents / 100:.2f}"), False)


@settings(derandomize=True, database=None)
@given(
    st.dates(datetime.date(1980, 1, 1), datetime.date(2079, 1, 1)),
    st.sampled_from(
        ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%d-%b-%y", "%A, %B %d, %Y", "%Y/%m/%d 16:00:00"]
    ),
)
def test_dates_round_trip(date, form):
    assert parse_date(date.strftime(form), "dmy") == date


@settings(derandomize=True, database=None, max_examples=2000)
@given(st.text("0123456789.,-+/: %$()eE'janTZ", min_size=1, max_size=14))
def test_parsers_give_a_value_or_a_spelling_error(text):
    for parse, kind in ((lambda t: parse_number(t)[0], float), (parse_date, datetime.date)):
        try:
            assert isinstance(parse(text), kind)
        except SpellingError as error:
            assert str(error)


def test_market_names_that_look_alike_are_noticed(tmp_path, caplog):
    saved(tmp_path, "underlying,years,strike,vol\nALFA,1,90,0.3\nalfa,1,100,0.2\n", "vols.csv")
    priced(book(CALL), market=tmp_path)
    assert "both 'ALFA' and 'alfa'" in caplog.text


def test_a_history_as_people_save_it(tmp_path):
    text = (
        "Closes\n\nDATE;alfa\n02.01.2026;1.210,00\n01.01.2026;\n31.12.2025;1.100\n30.12.2025;1000\n"
    )
    options = {"measures": "var", "history": saved(tmp_path, text), "date": DATE, "window": 2}
    pnl = run(book(EXAMPLES["stock"], underlying="ALFA"), tmp_path / "run", **options).pnl
    assert pnl.query("level == 'total'").set_index("scenario").pnl.to_dict() == pytest.approx(
        {"2025-12-31": 10, DATE: 10}
    )
