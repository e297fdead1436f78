"""report.html in a real browser, and exports."""

import json
import re
import shutil
from urllib.parse import unquote

import openpyxl
import pandas as pd
import pytest
from helpers import CALL, DATE, book, command_here, in_browser, run, write_history

HOSTILE = (
    "<img src=x onerror=\"document.title='hacked'\"><script>document.title='hacked'</script>$x^$"
)
# Loads the report in a frame, and writes down what the browser made of it.
PROBE = """<iframe src="report.html" width="1300" height="900" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = encodeURIComponent(JSON.stringify({
    title: page.title, text: page.body.innerText, scripts: all('script').length,
    sections: all('section').map(section => section.id || section.className),
    images: all('img').map(image => [image.src.slice(0, 5), image.naturalWidth > 0]),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  }))"></iframe>"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_history(folder / "history.csv")
    rows = [{"trade_id": "=1+1", "book": HOSTILE}, {"trade_id": "@bad", "vol": HOSTILE}]
    rows += [{"trade_id": f"T{n}", "book": f"B{n}", "quantity": 1e-3} for n in range(3000)]
    options = {
        "measures": "greeks,stress,var,mcvar",
        "mcvar_scenarios": 50,
        "window": 40,
        "date": DATE,
    }
    return run(
        book(*rows, **CALL, underlying="X"),
        folder / "run",
        history=folder / "history.csv",
        **options,
    )


def test_the_report_in_a_browser(result, tmp_path):
    shutil.copy(result.path / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    dumped = in_browser((tmp_path / "probe.html").as_uri(), tmp_path / "profile")
    page = json.loads(unquote(re.search(r"<body>(%7B.*%7D)", dumped)[1]))
    assert page["sections"] == [
        "completeness",
        "headlines",
        "positions",
        "tail",
        "tail",
        "stress",
        "run",
    ]
    assert page["images"] == [["data:", True]] * 3 and not page["overflows"]
    assert (
        page["title"] == f"Risk report {DATE}" and page["scripts"] == 0 and HOSTILE in page["text"]
    )
    for text in (
        "Incomplete",
        "@bad",
        f"{result.summary['risk'][0]['value']:,.2f}",
        "Worst scenarios",
        "Timings",
    ):
        assert text in page["text"]


def test_the_report_stays_small_and_can_be_written_again(result):
    report = result.path / "report.html"
    assert report.stat().st_size < 400_000 and not re.search(
        r"""(src|href)=["']http""", report.read_text()
    )
    report.unlink()
    assert command_here("report", result.path).returncode == 0 and report.exists()


def test_exports_keep_text_as_text(result, tmp_path):
    assert command_here("export", result.path, tmp_path / "csv").returncode == 0
    trades = pd.read_csv(
        tmp_path / "csv/trades.csv", converters={"theta": lambda text: float(text or "nan")}
    )
    assert trades.trade_id[:2].tolist() == ["'=1+1", "'@bad"]
    pd.testing.assert_series_equal(trades.theta, result.trades.theta, check_exact=True)
    assert command_here("export", result.path, tmp_path / "csv").returncode == 2

    small = run(book(CALL, trade_id="=1+1", note="bell\x07"), tmp_path / "run")
    small.export(tmp_path / "run.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "run.xlsx")
    assert workbook.sheetnames == ["trades", "totals"]
    assert (workbook["trades"]["A2"].value, workbook["trades"]["A2"].data_type) == ("=1+1", "s")
