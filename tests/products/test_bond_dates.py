"""Day counts, exchanges' calendars, yields, and the clause model's dated rights."""

import numpy as np
import pytest
import QuantLib as ql
from bonds import Bond
from helpers import DATE, book, priced, resolved, write_market

from riskengine.backends import open_backend

SHEET = {"product": "convertible", "spot": 80.0, "vol": 0.3, "rate": 0.04, "conversion_price": 110}
SHEET |= {"coupon_rate": 0.045, "coupon_frequency": 2, "credit_spread": 0.02}
DAY_COUNTS = {
    "30/360": ql.Thirty360(ql.Thirty360.BondBasis),
    "30E/360": ql.Thirty360(ql.Thirty360.European),
    "Actual/360": ql.Actual360(),
    "ACT/365": ql.Actual365Fixed(),
}
TF = dict.fromkeys(("default_drop", "credit_elasticity"))


def their_bond(issue, maturity, day_count):
    dates = map(ql.DateParser.parseISO, (issue, maturity))
    schedule = ql.MakeSchedule(*dates, frequency=2, backwards=True)
    return ql.FixedRateBond(0, 100, schedule, [0.045], day_count, ql.Unadjusted)


@pytest.mark.parametrize("today", ["2026-01-31", "2026-03-01", "2028-02-29"])
def test_accrued_interest_and_yields_against_quantlib(device, today):
    lives = ("2025-03-15", "2030-03-15"), ("2025-12-10", "2029-05-20"), ("2025-01-31", "2030-07-31")
    cases = [(*life, name) for life in lives for name in DAY_COUNTS]
    rows = [SHEET | dict(zip(("issue_date", "expiry", "day_count"), c, strict=True)) for c in cases]
    found = priced(book(*rows), device, date=today)
    clauses = priced(book(*rows, model="clause"), device, date=today, paths=1024)
    ql.Settings.instance().evaluationDate = now = ql.DateParser.parseISO(today)
    for n, (issue, maturity, name) in enumerate(cases):
        bond = their_bond(issue, maturity, DAY_COUNTS[name])
        accrued = bond.accruedAmount(now)
        assert [found.accrued[n], clauses.accrued[n]] == pytest.approx([accrued] * 2, abs=1e-9)
        terms = ql.Actual365Fixed(), ql.Compounded, ql.Annual, False, now, now
        expected = ql.CashFlows.yieldRate(bond.cashflows(), found.price[n], *terms)
        assert found.yield_to_maturity[n] == pytest.approx(expected, abs=1e-8)


def test_yields_are_of_the_mark_and_to_the_first_put():
    bond = Bond(years=3, coupon=2, puts={1.25: 101, 2: 100})
    found = priced(book(bond.row(market_price=95, **TF), Bond().row(**TF)))
    growth = 1 + found.yield_to_put[0]
    assert 2 / growth**0.5 + 2 / growth + 102 / growth**1.25 == pytest.approx(95)
    assert np.isnan(found.yield_to_put[1])


@pytest.mark.parametrize(
    ("exchange", "calendar"),
    [("NYSE", ql.UnitedStates(ql.UnitedStates.NYSE)), ("xshg", ql.China(ql.China.SSE))],
)
def test_an_exchange_s_trading_days_against_quantlib(exchange, calendar):
    terms = SHEET | {"issue_date": "2022-01-03", "expiry": "2024-12-31", "exchange": exchange}
    terms |= {"call_trigger": 1.3, "call_periods": "2023-01-03:2024-12-31:100"}
    days = calendar.businessDaysBetween(ql.Date(3, 1, 2023), ql.Date(31, 12, 2024), False, True)
    clause, dated = (
        resolved(open_backend("cpu"), terms | {"model": model}, date="2023-01-03")[1].terms
        for model in ("clause", "tf")
    )
    assert (clause["days"][0], dated["calls"].counts[0]) == (days, days - 1)


def test_a_missing_fixing_breaks_a_run_on_an_exchange(tmp_path):
    """29 closes below the trigger and today's are enough to put, unless one is not known."""
    days = np.busday_offset("2026-03-31", np.arange(-30, 0))
    row = SHEET | {"issue_date": "2025-03-15", "expiry": "2027-03-15", "underlying": "X"}
    row |= {"spot": 50, "put_trigger": 0.7, "put_price": 120, "exchange": "XLON"}
    for dates, puts in ((days, True), (np.delete(days, 10), False)):
        fixings = {"underlying": "X", "date": dates.astype(str), "close": 50}
        market = write_market(tmp_path / "market", fixings=fixings)
        found = priced(book(row), market=market, date="2026-03-31")
        assert (found.clean_price[0] == pytest.approx(120, abs=1e-4)) == puts


def test_the_clause_model_s_dated_puts_against_the_grid(device):
    """Without dividends no holder converts early, so the two models are the same."""
    window = dict.fromkeys((np.arange(50, 500) / 252).tolist(), 100)
    puts = {2.0: 104}, {0.5: 100, 1.0: 102, 2.5: 112}, window
    rows = [Bond(spot=spot, puts=own).row(**TF) for own in puts for spot in (60, 95)]
    simulated = priced(book(*rows, model="clause"), device, paths=2**14, measures="greeks")
    grid = priced(book(*rows), device, measures="greeks")
    closer = priced(book(*rows, model="clause"), device, paths=2**19)
    assert closer.price.tolist() == pytest.approx(grid.price.tolist(), abs=0.1)
    for name, within in (("put_probability", 0.02), ("expected_life", 0.06)):
        assert simulated[name].tolist() == pytest.approx(grid[name].tolist(), abs=within)


def test_a_clause_s_call_waits_for_its_period(device):
    row = Bond(years=2, spot=200, vol=0.01, call_trigger=1.3).row(model="clause", **TF)
    row |= {"call_periods": "2026-10-02:2028-01-02:100", "put_periods": "2027-06-01:2027-06-01:100"}
    found = priced(book(row), device, date=DATE, measures="greeks")
    assert found.price[0] == pytest.approx(200 + np.exp(-0.07 * 0.5), abs=0.01)
    assert [found.call_probability[0], found.expected_life[0]] == pytest.approx(
        [1, 273 / 365], abs=0.5 / 252
    )
