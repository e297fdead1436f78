"""Risk by tenor and moneyness, against runs on bumped files and against QuantLib."""

import itertools

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
import skewed
from helpers import CALL, DATE, black_scholes, book, priced, run, write_market

TENORS = {"1m": 1 / 12, "3m": 0.25, "6m": 0.5, "1y": 1, "2y": 2, "5y": 5, "10y": 10}
BANDS = [0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3]
PATHS = {"paths": 32768}


def hat(places, centres, centre):
    return np.interp(places, list(centres), [one == centre for one in centres])


def in_tenor(years, tenor):
    return hat(years, TENORS.values(), TENORS[tenor])


def sensitivities(trades, out, device="cpu", **options):
    return run(
        trades, out, device, measures="sensitivities", sensitivities_by_trade=True, **options
    )


@pytest.fixture(scope="module")
def everything(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sensitivities")
    options = skewed.market(folder / "market") | PATHS
    found = sensitivities(skewed.trades(), folder / "run", device, **options)
    assert found.summary["complete"]
    table = found.table("sensitivities")
    return found, table[table.level == "trade"]


def by_trade(rows):
    return rows.groupby("name").value.sum().reindex(skewed.TRADES, fill_value=0)


@pytest.mark.parametrize(
    ("kind", "tenor", "band"),
    [
        *(("vega", "6m", 1.0), ("vega", "1y", 0.9), ("vega", "1y", 0.7), ("vega", "2y", 1.3)),
        *(("rho", "1y", None), ("rho", "5y", None), ("cs01", "1y", None), ("cs01", "2y", None)),
    ],
)
def test_a_bucket_equals_runs_on_bumped_files(kind, tenor, band, everything, device, tmp_path):
    name, column, unit, size = {
        "vega": ("vols", "vol", 1e-2, 2e-4),
        "rho": ("curves", "rate", 1e-4, 5e-4),
        "cs01": ("credit", "spread", 1e-4, 5e-4),
    }[kind]

    def prices(step):
        def move(quotes):
            weights = hat(quotes.strike / skewed.SPOT, BANDS, band) if band else 1
            return quotes[column] + step * in_tenor(quotes.years, tenor) * weights

        options = skewed.market(tmp_path / str(step), **{name: move})
        return priced(skewed.trades(), device, **options, **PATHS).set_index("trade_id").price

    expected, rows = (prices(size) - prices(-size)) / (2 * size) * unit, everything[1]
    rows = rows[rows.kind == kind]
    found = by_trade(rows[(rows.tenor == tenor) & ((rows.moneyness == band) | (band is None))])
    whole = by_trade(rows.assign(value=rows.value.abs()))
    # A clause bond's triggers make its differences noisy at bumps this small.
    smooth = found.index != "clause_convertible"
    assert expected[smooth].abs().max() > 0
    assert ((found - expected).abs() <= 0.02 * whole + 1e-9)[smooth].all(), (found, expected)


def test_a_clause_bonds_buckets_against_wide_bumps_of_the_files(everything, device, tmp_path):
    bond = skewed.trades("clause_convertible")
    rows = everything[1].query("name == 'clause_convertible'")
    for kind, name, column, unit in (
        ("vega", "vols", "vol", 1e-2),
        ("rho", "curves", "rate", 1e-4),
        ("cs01", "credit", "spread", 1e-4),
    ):
        prices = []
        for step in (0.01, -0.01):

            def move(quotes, column=column, step=step):
                return quotes[column] + step * in_tenor(quotes.years, "1y")

            options = skewed.market(tmp_path / f"{kind}{step}", **{name: move})
            prices.append(priced(bond, device, paths=2**19, **options).price[0])
        found = rows[(rows.kind == kind) & (rows.tenor == "1y")].value.sum()
        assert found == pytest.approx(np.subtract(*prices) / 0.02 * unit, rel=0.1)


def test_buckets_add_up_to_the_parallel_greeks(everything):
    trades, rows = everything[0].table("trades").set_index("trade_id"), everything[1]
    pairs = {"cash_delta": "cash_delta", "vega": "vega_1pt", "rho": "rho_1bp", "cs01": "cs01"}
    for kind, column in pairs.items():
        own = rows[rows.kind == kind]
        gross = by_trade(own.assign(value=own.value.abs()))
        assert ((by_trade(own) - trades[column]).abs() <= 0.02 * gross + 1e-9).all(), kind
    table = everything[0].table("sensitivities")
    totals = table.groupby(["kind", "level"]).value.sum().unstack()
    for level in ("book", "underlying", "trade"):
        np.testing.assert_allclose(totals[level], totals["total"], rtol=1e-9)


def test_the_greeks_that_it_brings_are_whole(everything):
    bonds = everything[0].table("trades").query("product == 'convertible'")
    assert bonds.call_probability.notna().all()
    assert "Value and Greeks" in (everything[0].path / "report.html").read_text()


def test_a_trade_has_rows_only_where_it_reads_the_market(everything):
    rows = everything[1].query("name == 'european' and kind == 'vega'")
    assert set(rows.moneyness) == {0.9, 1.0} and not set(rows.tenor) & {"5y", "10y"}


@pytest.mark.parametrize("method", ["analytic", "pde"])
def test_every_bucket_of_a_call_on_few_quotes_and_crowded_expiries(method, device, tmp_path):
    """The calls lie beyond the quotes, on one and between two."""
    expiries, quoted = np.array([0.7, 0.702, 0.704, 1.6, 3.0]), np.array([66.0, 85, 118, 150])
    years, strikes = (grid.ravel() for grid in np.meshgrid(expiries, quoted, indexing="ij"))
    vols = skewed.smile(years, strikes)

    def call(expiry, strike, vols):
        totals = [np.interp(strike, quoted, row) for row in (vols**2 * years).reshape(5, -1)]
        vol = np.sqrt(np.interp(expiry, expiries, totals) / expiry)
        return black_scholes(100, strike, expiry, vol, 0.02)

    terms = [{"years": t, "strike": k} for t in (0.703, 2.2) for k in (60, 85, 97, 160)]
    shared = {"product": "european", "option_type": "call", "spot": 100.0, "rate": 0.02}
    surface = {"underlying": "X", "years": years, "strike": strikes, "vol": vols}
    trades = book(*terms, underlying="X", method=method, **shared)
    market = write_market(tmp_path / "market", vols=surface)
    found = sensitivities(trades, tmp_path / "run", device, market=market).table("sensitivities")
    found = found.query("level == 'trade' and kind == 'vega'")
    found = found.set_index(["name", "tenor", "moneyness"]).value
    for trade, tenor, band in itertools.product(trades.itertuples(), TENORS, BANDS):
        step = 1e-5 * in_tenor(years, tenor) * hat(strikes / 100, BANDS, band)
        up, down = (call(trade.years, trade.strike, vols + own) for own in (step, -step))
        own = found.get((trade.trade_id, tenor, band), 0)
        assert own == pytest.approx((up - down) / 2e-3, rel=2e-3, abs=2e-5), (trade, tenor, band)


def test_moving_one_of_crowded_expiries_makes_no_arbitrage(device, tmp_path):
    expiries = np.append(1 + np.arange(12) / 2000, 3)
    years, strikes = (grid.ravel() for grid in np.meshgrid(expiries, [60.0, 140], indexing="ij"))
    vols = {"underlying": "X", "years": years, "strike": strikes, "vol": 0.25}
    put = {"product": "american", "option_type": "put", "strike": 105, "years": 2.0}
    trades = book(put, underlying="X", spot=100.0, rate=0.1)
    market = write_market(tmp_path / "market", vols=vols)
    found = sensitivities(trades, tmp_path / "run", device, market=market)
    rows = found.table("sensitivities").query("level == 'total' and kind == 'vega'")
    assert rows.value.sum() == pytest.approx(found.trades.vega_1pt[0], rel=1.2e-3)


def test_a_convertibles_vega_lies_at_its_put(device, tmp_path):
    bond = skewed.trades("split_convertible").assign(puts="2:150", vol=0.25)
    found = sensitivities(bond, tmp_path / "run", device, **skewed.market(tmp_path / "market"))
    buckets = found.table("vega_buckets").query("level == 'total'").set_index("bucket").vega_1pt
    rows = found.table("sensitivities").query("level == 'total' and kind == 'vega'")
    by_tenor = rows.groupby("tenor").value.sum().reindex(buckets.index, fill_value=0)
    assert buckets["2y"] > 0.6 * buckets.sum()
    np.testing.assert_allclose(buckets, by_tenor, atol=0.02 * buckets.sum())


@pytest.mark.parametrize("product", ["european", "american"])
def test_vega_and_rho_by_tenor_against_quantlib(product, device, tmp_path):
    today, count = ql.DateParser.parseISO(DATE), ql.Actual365Fixed()
    ql.Settings.instance().evaluationDate = today
    days = np.array([60, 146, 292, 584, 1095])
    years, dates = days / 365, [today + int(day) for day in days]
    rates, vols = np.linspace(0.03, 0.05, 5), np.linspace(0.22, 0.28, 5)

    def quantlib(rates, vols):
        factors = [1, *np.exp(-rates * years)]
        process = ql.BlackScholesProcess(
            ql.QuoteHandle(ql.SimpleQuote(100)),
            ql.YieldTermStructureHandle(ql.DiscountCurve([today, *dates], factors, count)),
            ql.BlackVolTermStructureHandle(ql.BlackVarianceCurve(today, dates, list(vols), count)),
        )
        american = product == "american"
        exercise = ql.AmericanExercise(today, today + 438) if american else None
        option = ql.VanillaOption(
            ql.PlainVanillaPayoff(ql.Option.Put, 105), exercise or ql.EuropeanExercise(today + 438)
        )
        grid = ql.FdBlackScholesVanillaEngine(process, 876, 400)
        option.setPricingEngine(grid if american else ql.AnalyticEuropeanEngine(process))
        return option.NPV()

    market = write_market(
        tmp_path / "market",
        spots={"underlying": ["X"], "spot": 100, "currency": "USD"},
        curves={"currency": "USD", "years": years, "rate": rates},
        vols={"underlying": "X", "years": years, "strike": 100, "vol": vols},
    )
    terms = {"product": product, "option_type": "put", "strike": 105, "years": 1.2}
    found = sensitivities(book(terms, underlying="X"), tmp_path / "run", device, market=market)
    rows = found.table("sensitivities").query("level == 'total'")
    sums = rows.groupby(["kind", "tenor"]).value.sum()
    for tenor in TENORS:
        step = 1e-3 * in_tenor(years, tenor)
        vega = (quantlib(rates, vols + step) - quantlib(rates, vols - step)) / 2e-3 * 1e-2
        rho = (quantlib(rates + step, vols) - quantlib(rates - step, vols)) / 2e-3 * 1e-4
        assert sums.get(("vega", tenor), 0) == pytest.approx(vega, abs=2e-3)
        assert sums.get(("rho", tenor), 0) == pytest.approx(rho, abs=3e-5)


def test_fx_and_cash_delta_by_tag_equal_runs_on_bumped_files(tmp_path):
    trades = book(
        {"underlying": "A", "currency": "EUR", "desk": "one", "quantity": 7},
        {"underlying": "B", "currency": "USD", "desk": "two", "quantity": 3},
        **CALL,
    )

    def options(rate):
        fx = {"currency": ["EUR"], "rate": rate}
        return {"market": write_market(tmp_path / str(rate), fx=fx), "currency": "USD"}

    found = sensitivities(trades, tmp_path / "run", group_by="desk", **options(1.2))
    rows = found.table("sensitivities").query("level == 'desk'").set_index(["name", "kind", "key"])
    base = priced(trades, **options(1.2)).value
    assert rows.query("kind == 'fx'").value.to_dict() == {
        ("one", "fx", "EUR"): pytest.approx(priced(trades, **options(1.212)).value[0] - base[0])
    }
    up, down = (priced(trades.assign(spot=spot), **options(1.2)).value for spot in (100.01, 99.99))
    pd.testing.assert_series_equal(
        rows.query("kind == 'cash_delta'").value.reset_index(drop=True), (up - down) / 2e-4
    )
