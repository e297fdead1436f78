"""trend, over the week of jobs/week."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, book, command_here, in_browser, run, write_history

import riskengine

WEEK, DAYS = ROOT / "jobs/week", ("mon", "tue", "wed", "thu", "fri")
SCRIPT = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    return [run(None, folder / day, job=WEEK / day / "job.toml") for day in DAYS]


@pytest.fixture(scope="module")
def trend(week):
    return riskengine.trend(week[::-1])


def test_figures_are_each_runs_own_in_order_of_date(week, trend):
    days = trend.by_date()
    assert [day.strftime("%a").lower() for day in days.date] == list(DAYS)
    assert days.value.tolist() == [one.summary["value"] for one in week]
    assert days["Historical VaR 99%"].tolist() == [one.summary["risk"][0]["value"] for one in week]
    assert days.breached.tolist() == [0, 0, 2, 0, 0]
    assert "By date" in trend._repr_html_()


def test_each_days_book_is_held_to_the_next(week, trend, tmp_path):
    """Against a run of that book on the next day's market, with the cash from the term sheets."""
    cash = {"tue": -400 * 100 * (102.4 - 95) + 60_000 * 0.55 + 40_000 * 1.25 - 43_000 * 0.3}
    tested = trend.backtest.query("level == 'total'")
    for before, day, later, row in zip(week, DAYS, DAYS[1:], tested.itertuples(), strict=False):
        inputs = {"market": WEEK / later / "market", "date": row.next_date, "currency": "USD"}
        held = run(WEEK / day / "portfolio.csv", tmp_path / day, **inputs)
        expected = held.summary["value"] - before.summary["value"] + cash.get(day, 0)
        # The calls that are sold on Thursday take a parallel shift, and not the new smile.
        allowed = 1e-5 * 27 * 90_000 if day == "wed" else 0.01
        assert row.pnl == pytest.approx(expected, abs=allowed)
        assert row.var == before.summary["risk"][0]["value"]
        assert row.exception == (-expected > row.var)
    assert len(tested) == 4 and tested.exception.sum() == 1 and tested.complete.all()
    books = trend.backtest.query("level == 'book'").groupby("date").pnl.sum()
    np.testing.assert_allclose(books, tested.pnl)
    assert trend.tests.query("level == 'total'")[["days", "exceptions"]].values.tolist() == [[4, 1]]


def test_the_weeks_expiry_coupon_and_ex_dates_leave_no_residual(week):
    found = riskengine.compare(week[1], week[2])
    assert (found.trades.cash_flows != 0).sum() == 4
    moved = found.trades[["time", "spot", "vol"]].abs().sum().sum()
    assert found.trades.residual.abs().sum() < 1e-3 * moved
    np.testing.assert_allclose(found.risk.eval("trades + market + window"), found.risk.change)
    assert command_here("report", week[2].path, "--since", week[1].path).returncode == 0
    assert "What changed since" in (week[2].path / "report.html").read_text()


def small_runs(folder, spots, **terms):
    """Each day's trade has another id, and its own spot."""
    write_history(history := folder / "history.csv", days=30)
    options = {"history": history, "measures": "var", "window": 20}
    stock = {"product": "stock", "underlying": "X", "quantity": 10} | terms
    return [
        run(book(stock, trade_id=day, spot=spot), folder / day, date=day, **options).path
        for day, spot in spots.items()
    ]


def test_only_runs_a_business_day_apart_are_tested(tmp_path, caplog):
    spots = {"2025-12-25": 100, "2025-12-26": 90, "2025-12-29": 91, "2026-01-02": 50}
    found = riskengine.trend(small_runs(tmp_path, spots)).backtest.query("level == 'total'")
    assert found.pnl.tolist() == pytest.approx([-100, 10]) and found.exception.tolist() == [1, 0]
    assert "The VaR of 2025-12-29 is not backtested" in caplog.text


def test_a_trade_with_no_later_price_makes_its_day_incomplete(tmp_path):
    runs = small_runs(tmp_path, {"2026-01-01": 100}, underlying="Y")
    runs += small_runs(tmp_path, {"2026-01-02": 100})
    done = command_here("trend", *runs)
    assert done.returncode == 3 and "figures of 2026-01-01" in done.stderr
    assert "both of 2026-01-02" in command_here("trend", runs[1], runs[1]).stderr


def test_the_page_draws_and_keeps_text_as_text(tmp_path):
    runs = small_runs(tmp_path, {"2026-01-01": 100, "2026-01-02": 80}, book=SCRIPT)
    assert command_here("trend", *runs, "--out", tmp_path / "out").returncode == 0
    assert pd.read_csv(tmp_path / "out/backtest.csv").pnl.tolist() == pytest.approx([-200] * 2)
    assert command_here("trend", *runs, "--out", tmp_path / "out/trend.html").returncode == 2
    assert SCRIPT not in (tmp_path / "out/trend.html").read_text()
    page = in_browser((tmp_path / "out/trend.html").as_uri(), tmp_path / "profile")
    assert page.count('class="bk-') >= 4 and "<img src=x" not in page
