"""report.html in a real browser, and exports."""

import json
import re
import shutil
from urllib.parse import unquote

import openpyxl
import pandas as pd
import pytest
from helpers import CALL, DATE, book, command_here, in_browser, run, write_history

from riskengine.cli.display import show_results
from riskengine.run.folder import RunFolder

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
    write_history(folder / "history.csv", names="X", **{"*:rate": 0.04})
    rows = [{"trade_id": "=1+1", "book": HOSTILE}, {"trade_id": "@bad", "vol": HOSTILE}]
    rows += [{"trade_id": f"T{n}", "book": f"B{n}", "quantity": 1e-3} for n in range(3000)]
    options = {
        "measures": "greeks,stress,var,mcvar",
        "mcvar_scenarios": 50,
        "window": 40,
        "date": DATE,
    }
    return run(
        book(*rows, **CALL, underlying="X", quantity=1),
        folder / "run",
        history=folder / "history.csv",
        **options,
    )


def as_seen(folder, tmp_path):
    shutil.copy(folder / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    dumped = in_browser((tmp_path / "probe.html").as_uri(), tmp_path / "profile")
    return json.loads(unquote(re.search(r"<body>(%7B.*%7D)", dumped)[1]))


def test_the_report_in_a_browser(result, tmp_path):
    page = as_seen(result.path, tmp_path)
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


def test_every_warning_is_at_the_top_as_text(tmp_path, capsys):
    small = run(book(CALL), tmp_path / "run")
    warnings = [HOSTILE, "x" * 900, *(f"Column {n} is not used." for n in range(3, 26))]
    summary = small.summary | {"warnings": warnings}
    (small.path / "summary.json").write_text(json.dumps(summary))
    assert command_here("report", small.path).returncode == 0
    page = as_seen(small.path, tmp_path)
    assert page["sections"][0] == "warnings" and not page["scripts"] and not page["overflows"]
    assert [warning in page["text"] for warning in warnings] == [True] * 20 + [False] * 5
    folded = (small.path / "report.html").read_text().partition("<details>")[2]
    assert all(warning in folded for warning in warnings[20:])

    show_results(RunFolder(small.path), summary)
    assert capsys.readouterr().err.startswith("25 warnings")
    show_results(RunFolder(small.path), summary | {"warnings": []})
    assert not capsys.readouterr().err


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
