"""Result tables as CSV and xlsx."""

import openpyxl
import pandas as pd
from helpers import CALL, book, command_here, run


def test_exports_keep_text_as_text(tmp_path):
    rows = book({"trade_id": "=1+1"}, {"trade_id": "@bad", "vol": "high"}, **CALL)
    result = run(rows, tmp_path / "greeks", measures="greeks")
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
