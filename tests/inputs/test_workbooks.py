"""A workbook is read as a spreadsheet shows it."""

import time

import openpyxl
import pytest
import xlsxwriter
from helpers import black_scholes, run_and_warnings, saved

from riskengine import InputError

STOCK = ["trade_id", "product", "underlying", "quantity", "spot"]
OPTION = ["trade_id", "product", "option_type", "strike", "years", "spot"]


def workbook(path, change=None, **sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for r, row in enumerate(rows, start=1):
            for c, cell in enumerate(row, start=1):
                value, form = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(r, c, value).number_format = form
    if change:
        change(book)
    path.parent.mkdir(exist_ok=True)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("heading", "cell", "options"),
    [
        ("Vol (%)", (0.2, "0%"), {}),
        ("Vol (%)", 20, {}),
        ("vol", (0.2, "0.00%"), {"percent": "vol"}),
        ("vol", (20, '0.0"%"'), {}),
        ("Vol (bp)", 2000, {}),
        ("vol_pct", (0.2, "0%"), {"decimal": ","}),
    ],
)
def test_a_percentage_is_divided_once(heading, cell, options, tmp_path):
    rows = [[*OPTION, "rate", heading], ["a", "european", "call", 100.125, 1, 100, 0.04, cell]]
    result, warnings = run_and_warnings(workbook(tmp_path / "b.xlsx", Trades=rows), **options)
    assert result.trades.price[0] == pytest.approx(black_scholes(100, 100.125, 1, 0.2, 0.04))
    assert not warnings


def test_percentages_in_every_kind_of_table(tmp_path):
    def share(value):
        return value, "0.0%"

    workbook(tmp_path / "m/vols.xlsx", S=[["ticker", "years", "Vol %"], ["A", 1, share(0.2)]])
    workbook(tmp_path / "m/curves.xlsx", S=[["ccy", "years", "Rate (%)"], ["USD", 1, share(0.04)]])
    stress = workbook(tmp_path / "s.xlsx", S=[["scenario", "Spot (%)"], ["down", share(-0.25)]])
    levels = [["2026-06-29", 100, share(0.04)], ["2026-06-30", 100, share(0.035)]]
    history = workbook(tmp_path / "h.xlsx", S=[["date", "A", "USD:rate (%)"], *levels])
    book = saved(tmp_path, f"{','.join(OPTION)}\nA,european,call,100,1,100\n")
    options = {"market": tmp_path / "m", "stress": stress, "history": history, "window": 1}
    result, _ = run_and_warnings(book, measures="stress,var", **options)
    base = black_scholes(100, 100, 1, 0.2, 0.04)
    assert result.pnl.query("level == 'total'").pnl.tolist() == pytest.approx(
        [black_scholes(75, 100, 1, 0.2, 0.04) - base, black_scholes(100, 100, 1, 0.2, 0.035) - base]
    )


def test_a_formula_with_no_stored_value_fails_its_row(tmp_path):
    rows = [[*STOCK, "note"], ["a", "stock", "A", "=2*5", 7], ["b", "stock", "A", 3, 7, "=1+1"]]
    result, warnings = run_and_warnings(workbook(tmp_path / "b.xlsx", Trades=rows))
    assert result.trades.status.tolist() == ["failed", "priced"] and result.summary["value"] == 21
    assert "quantity is a formula" in result.trades.message[0] and "'note'" in warnings


def test_a_formula_counts_by_its_stored_value_unless_that_is_a_placeholder(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
        sheet = book.add_worksheet()
        for n, row in enumerate([STOCK, ["a", "stock", "A", 0, 7], ["b", "stock", "A", 0, 7]]):
            sheet.write_row(n, 0, row)
        sheet.write_formula(1, 3, "=2*5", None, 10)
        sheet.write_formula(2, 3, "=2*5")
    trades = run_and_warnings(tmp_path / "b.xlsx")[0].trades
    assert trades.value[0] == 70 and "save it" in trades.message[1]


def test_hidden_sheets_are_not_priced(tmp_path):
    def hide(book):
        book["Old"].sheet_state, book.active = "hidden", 1

    old, new = [[*STOCK, "book"], ["a", "stock", "A", 1, 7]], [STOCK, ["b", "stock", "A", 2, 7]]
    result, warnings = run_and_warnings(workbook(tmp_path / "b.xlsx", hide, Old=old, New=new))
    assert result.summary["value"] == 14 and "Old (hidden)" in warnings


def test_other_sheets_are_named_and_can_be_chosen(tmp_path):
    trades = [[*STOCK, "book"], ["a", "stock", "A", 1, 7, "flow"]]
    hedges = [["Hedges"], STOCK[::-1], [7, -3, "A", "stock", "h"], [7, "x", "A", "stock", "bad"]]
    path = workbook(tmp_path / "b.xlsx", Trades=trades, Hedges=hedges, Empty=[])
    result, warnings = run_and_warnings(path)
    assert result.summary["value"] == 7 and "not Hedges; --sheet" in warnings
    assert run_and_warnings(path, sheet="hedges")[0].summary["value"] == -21
    result, warnings = run_and_warnings(path, sheet="Trades,Hedges")
    assert result.summary["value"] == -14 and not warnings
    assert result.trades.message[2].startswith("sheet Hedges, row 4: quantity")
    with pytest.raises(InputError, match="names Hedgse, but the sheets are Trades, Hedges"):
        run_and_warnings(path, sheet="Trades,Hedgse")
    with pytest.raises(InputError, match=r"A, B\. Choose one or several with sheet="):
        run_and_warnings(workbook(path, A=trades, B=trades))


def test_merged_cells_padded_numbers_and_hidden_rows(tmp_path):
    def change(book):
        book["S"].merge_cells("A1:F1")
        book["S"].merge_cells("F3:F4")
        book["S"].row_dimensions[4].hidden = True

    rows = [["a", "stock", (1, "000000"), 1, 7, "Flow"], ["b", "stock", (700, "0000"), 2, 7]]
    path = workbook(tmp_path / "b.xlsx", change, S=[["Positions"], [*STOCK, "book"], *rows])
    result, warnings = run_and_warnings(path)
    assert result.trades.book.tolist() == ["Flow", "Flow"]
    assert result.trades.underlying.tolist() == ["000001", "0700"]
    assert warnings == "b.xlsx: hidden rows of S count like the others: 4."


def test_formatting_out_to_the_last_column_costs_nothing(tmp_path):
    def paint(book):
        for row in range(1, 5002):
            book["S"].cell(row, 16_384).number_format = "0.00"

    rows = [STOCK, *([f"t{n}", "stock", "A", 1, 7] for n in range(5000))]
    path, start = workbook(tmp_path / "b.xlsx", paint, S=rows), time.process_time()
    assert run_and_warnings(path)[0].summary["value"] == 35_000
    assert time.process_time() - start < 10
