"""Every kind of input file, saved in every way, gives the result of the clean one."""

import csv
import gzip
import io
import re
import shutil

import openpyxl
import pandas as pd
import pytest
from downloads import FIDELITY, FLEX, TREASURY
from helpers import DATE, assert_same_results, run

from riskengine import InputError
from riskengine.importers.formats import import_file
from riskengine.importers.settings import ImportOptions

FILES = {
    "portfolio": """\
trade_id,book,product,underlying,currency,option_type,strike,expiry,quantity,observations,conversion_price
007,Zürich,european,NA,USD,call,1250.5,2026-06-19,1000,,
NA,Zürich,european,0700,EUR,put,95.25,2026-03-04,-2,,
3,Köln,asian,0700,EUR,put,95,2026-03-20,1,2025-12-30;2026-03-20,
4,Köln,convertible,NA,USD,,,2027-01-15,5,,1400.5
""",
    "market/spots": "underlying,spot,currency,dividend_yield\nNA,1300.25,USD,0.0125\n0700,100.5,EUR,\n",
    "market/forwards": "underlying,expiry,forward\n0700,2026-06-19,101.25\n",
    "market/curves": "currency,date,rate\nUSD,2026-06-19,0.04\nUSD,2027-01-15,0.045\nEUR,2026-06-19,0.02\n",
    "market/vols": "underlying,expiry,strike,vol\nNA,2026-06-19,1200.5,0.22\nNA,2026-06-19,1400,0.2\n0700,2026-06-19,100,0.3\n",
    "market/dividends": "underlying,ex_date,amount\nNA,2026-02-17,2.25\n",
    "market/credit": "underlying,years,spread\nNA,1.5,0.015\n",
    "market/fx": "currency,rate\nEUR,1.0825\n",
    "market/fixings": "underlying,date,close\n0700,2025-12-30,99.75\n",
    "stress": "scenario,underlying,spot,vol\nChûte,*,-0.2,0.1\nChûte,0700,-0.35,0.05\n",
    "history": "date,NA,0700,EUR:fx\n2025-12-30,1290.5,99.75,1.08\n2025-12-31,1310,98.5,1.09\n2026-01-02,1300.25,100.5,1.0825\n",
}  # fmt: skip
CBOE = """\
XYZ INDEX,Last: 100.5,Change: 1
Date: 2 January 2026 at 16:15 GMT-5,Bid: 1
Expiration Date,Calls,Bid,Ask,Strike,Puts,Bid,Ask
Fri Jun 19 2026,XSP260619C00095000,10.5,10.7,95,XSP260619P00095000,3.3,3.5
Fri Jun 19 2026,XSP260619C00100000,7.3,7.5,100,XSP260619P00100000,5,5.2
Fri Jun 19 2026,XSP260619C00105000,4.7,4.9,105,XSP260619P00105000,7.3,7.5
"""


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def rewritten(text, change=str, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows([map(change, row) for row in rows_of(text)])
    return stream.getvalue().encode()


def dates_as(form):
    return lambda cell: re.sub(r"\d{4}-\d\d-\d\d", lambda m: f"{pd.Timestamp(m[0]):{form}}", cell)


def continental(cell):
    return dates_as("%d.%m.%Y")(re.sub(r"^([-+$\d]+)\.(?=\d+$)", r"\1,", cell))


def formatted(cell):
    if re.fullmatch(r"-?0\.\d+", cell):
        return f"{100 * float(cell):g}%"
    return f"${float(cell):,.2f}" if re.fullmatch(r"\d{4}\.\d+", cell) else cell


def serial_dates(cell):
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", cell)
    return str((pd.Timestamp(cell) - pd.Timestamp("1899-12-30")).days) if is_date else cell


def workbook(text):
    def typed(cell):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", cell):
            return pd.Timestamp(cell).to_pydatetime()
        return float(cell) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", cell) else cell or None

    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in rows_of(text):
        book.active.append(list(map(typed, row)))
    book.save(stream)
    return stream.getvalue()


def loud_headings(text):
    heading, _, body = text.partition("\n")
    return f" {heading.replace('_', ' ').replace(',', ' , ').upper()}\n{body}".encode()


FORMS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": lambda text: rewritten(text, delimiter="\t").decode().encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "semicolons and decimal commas": lambda text: rewritten(text, continental, ";"),
    "titles and empty rows": lambda text: ("Report\n\n" + text.replace("\n", "\n\n,,\n")).encode(),
    "month names": lambda text: rewritten(text, dates_as("%d-%b-%Y")),
    "excel dates": lambda text: rewritten(text, serial_dates),
    "xlsx": workbook,
    "spaces after separators": lambda text: rewritten(text, " {}".format),
}
TABLE_FORMS = {
    "loud headings": loud_headings,
    "percent and currency signs": lambda text: rewritten(text, formatted),
    "us dates": lambda text: rewritten(text, dates_as("%m/%d/%Y")),
    "parquet": lambda text: pd.read_csv(
        io.StringIO(text), dtype=str, keep_default_na=False
    ).to_parquet(),
}


def results_of(folder, form, **options):
    (folder / "market").mkdir()
    for name, text in FILES.items():
        (folder / f"{name}.csv").write_bytes(form(text))
    paths = {name: folder / f"{name}.csv" for name in ("stress", "history")}
    options.setdefault("paths", 1024)
    options |= {"market": folder / "market", "date": DATE, "currency": "USD", "window": 2}
    return run(
        folder / "portfolio.csv",
        folder / "run",
        measures="stress,var",
        **paths,
        **options,
    )


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    result = results_of(tmp_path_factory.mktemp("clean"), str.encode)
    assert result.summary["priced"] == 4
    return result


@pytest.mark.parametrize("form", FORMS | TABLE_FORMS)
def test_portfolio_market_stress_and_history(form, clean, tmp_path):
    assert_same_results(clean, results_of(tmp_path, (FORMS | TABLE_FORMS)[form]))


def test_a_newest_first_history(clean, tmp_path):
    def reverse(text):
        heading, *rows = text.splitlines()
        return "\n".join([heading, *(rows[::-1] if text == FILES["history"] else rows)]).encode()

    assert_same_results(clean, results_of(tmp_path, reverse))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "text", [FIDELITY, FLEX, TREASURY, CBOE], ids=["fidelity", "flex", "treasury", "cboe"]
)
def test_imported_files(text, form, tmp_path, monkeypatch):
    monkeypatch.setattr("riskengine.importers.formats.plot_fit", lambda *arguments: None)

    def tables(content):
        (tmp_path / "file").write_bytes(content)
        import_file(tmp_path / "file", out := tmp_path / "out", ImportOptions(rate=0.04))
        found = {p.name: p.read_text() for p in out.iterdir() if p.name != "ledger.csv"}
        shutil.rmtree(out)
        return found

    assert tables(FORMS[form](text)) == tables(text.encode())


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("market/vols", "0.22", "22", "percent="),
        ("market/curves", "0.04\n", "4\n", "percent="),
        ("market/dividends", "2026-02-17", "03/04/2026", "date_order="),
        ("stress", "-0.2,", "-20,", "write -20% as -0.2"),
        ("stress", "-0.2,0.1", ",", "has no moves"),
        ("history", "1310", "soon", "not a number"),
    ],
)
def test_what_is_ambiguous_is_refused(name, old, new, words, tmp_path):
    with pytest.raises(InputError, match=words):
        results_of(
            tmp_path,
            lambda text: (text.replace(old, new) if text == FILES[name] else text).encode(),
        )


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"steps": 10**6 + 1}, "1000000"),
        ({"paths": 2**31}, "1073741824"),
        ({"mcvar_scenarios": 10**6}, "100000"),
    ],
)
def test_limits_are_refused_by_name(options, limit, tmp_path):
    with pytest.raises(InputError, match=limit):
        results_of(tmp_path, str.encode, **options)


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("riskengine.inputs.limits.MAX_ROWS", 3)
    with pytest.raises(InputError, match="the limit is 3"):
        results_of(tmp_path, str.encode)
