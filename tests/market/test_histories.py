"""Histories as vendors lay them out, and what is said of their gaps."""

import numpy as np
import pandas as pd
import pytest
from helpers import black_scholes, run_and_warnings, saved

from riskengine import InputError

DATES = pd.bdate_range(end="2026-06-30", periods=21, name="Date")
WALKS = np.random.default_rng(3).normal(0, 0.02, (21, 2)).cumsum(axis=0)
CLOSES = pd.DataFrame((100 * np.exp(WALKS)).round(2), DATES, ["ALFA", "BETA"])
STOCKS = "trade_id,product,underlying,quantity,spot\na,stock,ALFA,100,100\nb,stock,BETA,-50,60\n"
CALL = (
    "trade_id,product,underlying,currency,quantity,option_type,strike,years,spot,vol,rate\n"
    "a,european,ALFA,USD,1000,call,100,2,100,0.3,0.04\n"
)
LONG = CLOSES.melt(var_name="ticker", value_name="close", ignore_index=False)
# Every field but the adjusted close would give another VaR.
FIELDS = {"Adj Close": CLOSES, "Close": CLOSES + 9, "High": CLOSES + 20, "Volume": CLOSES * 0}
YFINANCE = pd.concat(FIELDS, axis=1, names=["Price", "Ticker"])


def bars(name):
    close = CLOSES[name]
    return pd.DataFrame({"Open": close + 5, "High": close + 9, "Close": close, "Volume": 1000})


def stooq_folder(path):
    path.mkdir()
    bars("ALFA").to_csv(path / "alfa_us_d.csv")
    polish = ["Otwarcie", "Najwyzszy", "Zamkniecie", "Wolumen"]
    bars("BETA").set_axis(polish, axis=1).rename_axis("Data").to_csv(path / "beta_d.csv")


def stooq_bulk(path):
    table = LONG.reset_index()
    columns = {"<TICKER>": table.ticker + ".US", "<PER>": "D"}
    columns |= {"<DATE>": table.Date.dt.strftime("%Y%m%d"), "<TIME>": "000000", "<OPEN>": 1}
    pd.DataFrame(columns | {"<CLOSE>": table.close, "<VOL>": 5}).to_csv(path, index=False)


LAYOUTS = {
    "long.csv": LONG.to_csv,
    "long_with_row_numbers.csv": LONG.reset_index().sample(frac=1, random_state=1).to_csv,
    "long.parquet": LONG.to_parquet,
    "stacked.csv": YFINANCE.stack(future_stack=True).to_csv,
    "yfinance.csv": YFINANCE.to_csv,
    "yfinance.xlsx": YFINANCE.to_excel,
    "yfinance.parquet": YFINANCE.to_parquet,
    "by_ticker.csv": YFINANCE.swaplevel(axis=1).sort_index(axis=1).to_csv,
    "unnamed_levels.csv": YFINANCE.rename_axis(columns=[None, None]).to_csv,
    "without_index.csv": lambda path: YFINANCE.reset_index().to_csv(path, index=False),
    "time_zones.csv": CLOSES.tz_localize("Asia/Tokyo").to_csv,
    "stooq": stooq_folder,
    "stooq.txt": stooq_bulk,
}


def var_run(folder, book, history, **options):
    options |= {"measures": "var", "history": history, "window": 20}
    result, warnings = run_and_warnings(saved(folder, book), **options)
    return result, result.risk.query("level == 'total' and measure == 'var'").value.item(), warnings


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, tmp_path):
    LAYOUTS[layout](tmp_path / layout)
    _, var, warnings = var_run(tmp_path, STOCKS, tmp_path / layout)
    assert var == pytest.approx(-(CLOSES.pct_change() @ [10_000, -3000]).min()) and not warnings


def test_one_tickers_bars_are_named_by_their_file(tmp_path):
    alfa, expected = STOCKS[: STOCKS.index("b,")], -10_000 * CLOSES.ALFA.pct_change().min()
    for name in ("ALFA.csv", "history.csv"):
        bars("ALFA").to_csv(tmp_path / name)
    assert var_run(tmp_path, alfa, tmp_path / "ALFA.csv")[1] == pytest.approx(expected)
    by_proxy = var_run(tmp_path, alfa, tmp_path / "history.csv", proxies="ALFA=Close")
    assert by_proxy[1] == pytest.approx(expected)
    with pytest.raises(InputError, match="name the file after"):
        var_run(tmp_path, alfa, tmp_path / "history.csv", strict=True)


def test_a_repeated_close_in_a_long_history_is_refused(tmp_path):
    pd.concat([LONG, LONG[:1]]).to_csv(tmp_path / "h.csv")
    with pytest.raises(InputError, match=r"row 44: .* listed twice"):
        var_run(tmp_path, STOCKS, tmp_path / "h.csv")


@pytest.mark.parametrize(
    ("heading", "scale", "options"),
    [("USD:rate (%)", 1, {}), ("USD:rate (bp)", 100, {}), ("USD:rate", 1, {"percent": "USD:rate"})],
)
def test_rates_in_percent(heading, scale, options, tmp_path):
    rates = np.where(np.arange(21) < 10, 4, 3.5) * scale
    pd.DataFrame({"ALFA": 100, "*:vol": 20, heading: rates}, DATES).to_csv(tmp_path / "h.csv")
    _, var, warnings = var_run(tmp_path, CALL, tmp_path / "h.csv", **options)
    prices = black_scholes(100, 100, 2, 0.3, np.array([0.04, 0.035]))
    assert var == pytest.approx(1000 * (prices[0] - prices[1])) and not warnings


def test_factors_that_stand_still_and_series_that_look_meant_are_named(tmp_path):
    CLOSES.assign(**{"ALFA vol": 0.2, "USD": 1.1}).to_csv(tmp_path / "h.csv")
    saved(tmp_path, "currency,rate\nUSD,0.9\n", "market/fx.csv")
    options = {"currency": "EUR", "market": tmp_path / "market"}
    warnings = var_run(tmp_path, CALL, tmp_path / "h.csv", **options)[2]
    for words in ("no USD:fx", "no ALFA:vol", "no USD:rate", "no use is made of ALFA vol, USD."):
        assert words in warnings
    assert "BETA" not in warnings and ":credit." not in warnings


def test_gaps_and_jumps_are_warnings(tmp_path):
    closes = CLOSES.assign(ALFA=CLOSES.ALFA / np.where(np.arange(21) < 10, 1, 4))
    closes.iloc[5, 1] = np.nan
    closes.to_csv(tmp_path / "h.csv")
    warnings = var_run(tmp_path, STOCKS, tmp_path / "h.csv")[2]
    assert "gaps in BETA" in warnings and "jumps in ALFA" in warnings
