"""Baskets, quantos and autocallables."""

from collections import defaultdict

import helpers
import notes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import QuantLib as ql
from helpers import (
    HESTON,
    assert_accurate,
    assert_same_results,
    book,
    price,
    priced,
    run,
    saved,
    write_history,
)
from notes import EXAMPLES, NOTE, PUT

from riskengine.columns import Ragged
from riskengine.inputs.tables import table_from_arrow
from riskengine.products import PRODUCTS
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.preparation import prepare
from riskengine.settings import Job

TODAY, DAYS = ql.Date(2, 1, 2026), ql.Actual365Fixed()
EXPIRY = ql.EuropeanExercise(TODAY + 365)


def curve(rate):
    return ql.YieldTermStructureHandle(ql.FlatForward(TODAY, rate, DAYS))


def surface(vol):
    return ql.BlackVolTermStructureHandle(ql.BlackConstantVol(TODAY, ql.NullCalendar(), vol, DAYS))


def process(name, spot=100.0):
    ql.Settings.instance().evaluationDate = TODAY
    quote = ql.QuoteHandle(ql.SimpleQuote(spot))
    return ql.BlackScholesMertonProcess(
        quote, curve(0.01), curve(0.04), surface(notes.FLAT_VOLS[name])
    )


@pytest.fixture
def flat(tmp_path):
    return notes.market(tmp_path / "flat", flat=True)


@pytest.fixture
def skew(tmp_path):
    return notes.market(tmp_path / "skew")


def test_two_stock_baskets_agree_with_quantlib(device, flat):
    put, pair = ql.PlainVanillaPayoff(ql.Option.Put, 100), (process("X", 125), process("Y"))
    grid = ql.Fd2dBlackScholesVanillaEngine(*pair, 0.5, 200, 200, 100)
    quarterly = ql.BermudanExercise([TODAY + days for days in (91, 182, 273, 365)])
    expected = []
    for payoff, exercise, engine in (
        (ql.MinBasketPayoff(put), EXPIRY, ql.StulzEngine(*pair, 0.5)),
        (ql.MaxBasketPayoff(put), EXPIRY, ql.StulzEngine(*pair, 0.5)),
        (ql.AverageBasketPayoff(put, [0.3, 0.7]), EXPIRY, grid),
        (ql.MinBasketPayoff(put), quarterly, grid),
    ):
        option = ql.BasketOption(payoff, exercise)
        option.setPricingEngine(engine)
        expected.append(option.NPV())
    rows = book(
        {"basket_type": "worst"},
        {"basket_type": "best"},
        {"weights": "0.3;0.7"},
        {"basket_type": "worst", "observations": "2026-04-03;2026-07-03;2026-10-02"},
        **PUT | {"underlying": "X;Y", "initial_levels": "80;50"},
    )
    found = priced(rows, device, target_error=5e-5, **flat)
    assert_accurate(found.assign(spot=100), expected, [0, 0, 0.003, 0.003 * expected[3]])
    assert_accurate(priced(rows, device, method="pde", **flat).assign(spot=100), expected)


@pytest.mark.parametrize("model", ["black_scholes", "local_vol"])
def test_the_two_stock_grid_agrees_with_paths_on_curves_and_dividends(device, skew, model):
    rows = book(
        {"basket_type": "worst", "underlying": "X;Y", "initial_levels": "90;52"},
        {"underlying": "Z;X", "weights": "0.4;0.6", "option_type": "call", "years": 1.5},
        **PUT | {"model": model, "currency": "USD", "vol": None if model == "local_vol" else 0.3},
    )
    paths = priced(rows, device, measures="greeks", target_error=1e-4, **skew)
    grid = priced(rows, device, measures="greeks", method="pde", **skew)
    assert_accurate(paths.assign(spot=100), grid.price)
    assert paths.message.fillna("").str.contains("--steps").all() == (model == "local_vol")
    for greek, share in {"delta": 0.01, "gamma": 0.03, "vega": 0.01, "rho": 0.01}.items():
        allowed = share * grid[greek].abs() + 4 * paths[f"{greek}_std_error"]
        assert ((grid[greek] - paths[greek]).abs() <= allowed).all(), greek


def test_quantos_agree_with_quantlib(device, flat):
    option = ql.QuantoVanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, 200), EXPIRY)
    correlation = ql.QuoteHandle(ql.SimpleQuote(-0.35))
    option.setPricingEngine(
        ql.QuantoEuropeanEngine(process("Z", 200), curve(0.02), surface(0.12), correlation)
    )
    plain = PUT | {"product": "european", "strike": 200.0, "quanto": True}
    rows = book(plain, PUT, underlying="Z", currency="USD")
    found = priced(rows, device, measures="greeks", target_error=1e-5, **flat)
    assert_accurate(found.assign(spot=100), [option.NPV(), option.NPV() / 2])
    assert [found.delta[0], found.vega[0]] == pytest.approx([option.delta(), option.vega()], 2e-3)


@pytest.mark.parametrize("model", [{"model": "black_scholes"}, {"model": "local_vol"}, HESTON])
def test_a_one_leg_basket_is_the_plain_option(device, skew, model):
    flat_vol = {"vol": 0.25} if model["model"] == "black_scholes" else {}
    rows = book(PUT, PUT | {"product": "european"}, underlying="X", **model | flat_vol)
    found = priced(rows, device, measures="greeks", target_error=1e-4, **skew)
    assert_accurate(found[:1], found.price[1:], 0.005)
    for greek in ("delta", "vega", "rho", "cash_delta"):
        assert found[greek][0] == pytest.approx(found[greek][1], rel=0.02), greek


def test_each_leg_of_a_local_volatility_basket_reprices_its_vanillas(device, skew):
    legs = [(name, strike) for name in "XY" for strike in (75.0, 100.0, 120.0)]
    baskets = [
        PUT | {"underlying": "X;Y", "strike": strike, "weights": "1;0" if name == "X" else "0;1"}
        for name, strike in legs
    ]
    plain = [
        PUT
        | {"product": "european", "underlying": name, "strike": notes.SPOTS[name] * strike / 100}
        for name, strike in legs
    ]
    found, vanillas = (
        priced(book(*baskets), device, target_error=5e-5, **skew),
        priced(book(*plain), device, **skew),
    )
    assert_accurate(found.assign(spot=100), 100 * vanillas.price / vanillas.spot)


def test_the_order_of_legs_changes_no_bit(device, skew):
    def one(order):
        levels = ";".join(str(0.9 * notes.SPOTS[name] + ord(name) % 5) for name in order)
        row = NOTE | {"underlying": ";".join(order), "initial_levels": levels, "currency": "USD"}
        found = priced(book(row), device, measures="greeks", paths=2048, **skew)
        return found[["price", "std_error", "cash_delta", "vega"]].iloc[0].tolist()

    assert one("XYZ") == one("ZXY")


def test_bits_are_the_same_across_plans_and_executors(device, skew, tmp_path):
    write_history(tmp_path / "history.csv", days=21)
    options = skew | {"measures": "greeks,stress,var", "history": tmp_path / "history.csv"}
    options |= {"window": 20, "paths": 2048, "steps": 16}
    trades = book(*EXAMPLES.values())
    first = run(trades, tmp_path / "first", device, shards=1, workers=1, **options)
    assert first.summary["complete"]
    for name, plan in {"local": {"shards": 9}, "dask": {"shards": 3, "workers": 1}}.items():
        assert_same_results(
            first, run(trades[::-1], tmp_path / name, device, name, **plan, **options)
        )


@pytest.mark.parametrize("name", ["worst_of", "bermudan", "autocallable"])
def test_risk_by_leg_is_that_of_moved_markets(device, name, tmp_path):
    rows = book(EXAMPLES[name] | {"initial_levels": "100;50"})

    def value(**moves):
        market = notes.market(tmp_path / "moved", flat=True, **moves)
        return priced(rows, device, paths=2**20, **market).price[0]

    def slope(kind, start, key, step):
        up, down = (value(**{kind: start | {key: start[key] + s}}) for s in (step, -step))
        return (up - down) / (2 * step)

    market = notes.market(tmp_path / "flat", flat=True)
    options = {"measures": "greeks,sensitivities", "paths": 2**20}
    done = run(rows, tmp_path / "run", device, **options, **market)
    totals = done.table("totals").query("level == 'underlying'").set_index("name")
    for leg in "XY":
        spot = notes.SPOTS[leg]
        delta = spot * slope("spots", notes.SPOTS, leg, 0.02 * spot)
        vega = 0.01 * slope("vol_moves", {leg: 0}, leg, 0.01)
        assert [totals.cash_delta[leg], totals.vega_1pt[leg]] == pytest.approx([delta, vega], 0.04)
    assert totals.cash_delta.sum() == pytest.approx(done.trades.cash_delta[0])
    found = (
        done.table("sensitivities").query("level == 'total'").groupby(["kind", "key"]).value.sum()
    )
    correlation = 0.01 * slope("correlations", notes.CORRELATIONS, ("X", "Y"), 0.05)
    assert found["correlation"].item() == pytest.approx(correlation, rel=0.06)
    assert found["vega"].to_dict() == pytest.approx(totals.vega_1pt[["X", "Y"]].to_dict(), 0.03)


def test_cross_gamma_is_the_slope_of_stulz_formula(device, flat, tmp_path):
    def stulz(x, y):
        option = ql.BasketOption(
            ql.MinBasketPayoff(ql.PlainVanillaPayoff(ql.Option.Put, 100)), EXPIRY
        )
        option.setPricingEngine(ql.StulzEngine(process("X", x), process("Y", y), 0.5))
        return option.NPV()

    expected = (stulz(101, 101) - stulz(101, 99) - stulz(99, 101) + stulz(99, 99)) / 4 * 100
    rows = book(EXAMPLES["worst_of"])
    done = run(rows, tmp_path / "run", device, measures="sensitivities", **flat)
    found = done.table("sensitivities").query("level == 'total' and kind == 'cross_gamma'")
    assert found.value.item() == pytest.approx(expected, rel=0.05)


def test_stress_moves_one_leg_or_the_correlation(device, flat, tmp_path):
    rows = book(EXAMPLES["worst_of"] | {"initial_levels": "100;50"})
    stress = saved(tmp_path, "scenario,underlying,spot,correlation\nleg,Y,-0.2,\ntight,*,,0.3\n")
    done = run(rows, tmp_path / "run", device, measures="stress", stress=stress, **flat)
    moved = {
        "leg": {"spots": notes.SPOTS | {"Y": 40.0}},
        "tight": {"correlations": {("X", "Y"): 0.8}},
    }
    pnl = done.table("pnl").query("level == 'total'").set_index("scenario").pnl
    for name, move in moved.items():
        market = notes.market(tmp_path / name, flat=True, **move)
        after = priced(rows, device, target_error=2e-5, **market).price[0]
        assert pnl[name] == pytest.approx(after - done.trades.price[0], abs=0.06)


def test_var_read_from_a_few_valuations_is_that_of_direct_ones(device, skew, tmp_path):
    write_history(tmp_path / "history.csv", days=121)
    options = skew | {"measures": "var", "history": tmp_path / "history.csv", "window": 120}
    rows = book(EXAMPLES["worst_of"], EXAMPLES["autocallable"], model="black_scholes")
    auto, direct = (
        run(rows, tmp_path / way, device, revaluation=way, **options).table("pnl")
        for way in ("auto", "direct")
    )
    assert (auto.pnl != direct.pnl).any()
    assert ((auto.pnl - direct.pnl).abs() <= 5e-5 * 100 + 2 * direct.std_error).all()


def note_by_numpy(daily):
    """NOTE on X and Y for a year, from 95 and 52: prices, and the date on which each path ends."""
    steps, paths = 252 if daily else 4, 200_000
    draws, mixing = np.random.default_rng(5), np.linalg.cholesky([[1, 0.5], [0.5, 1]])
    vols, levels = np.array([0.2, 0.3]), np.tile([100 / 95, 50 / 52], (paths, 1))
    paid, missed, ended, lowest = *np.zeros((3, paths)), np.ones(paths)
    for step in range(1, steps + 1):
        noise = draws.standard_normal((paths, 2)) @ mixing.T
        levels *= np.exp((0.03 - vols**2 / 2) / steps + vols * noise / np.sqrt(steps))
        worst = levels.min(axis=1)
        lowest = np.minimum(lowest, worst) if daily else worst
        if step % (steps // 4) == 0:
            earns, ends = worst >= 0.8, (worst >= 1) | (step == steps)
            cash = 2 * earns * (1 + missed) + 100 * ends * np.where(
                lowest < 0.65, worst.clip(0, 1), 1
            )
            paid += (ended == 0) * cash * np.exp(-0.04 * step / steps)
            missed, ended = (
                ~earns * (missed + 1),
                np.where((ended == 0) & ends, step / steps, ended),
            )
    return paid, ended


@pytest.mark.parametrize("watch", ["expiry", "daily"])
def test_a_note_and_its_life_agree_with_numpy(device, flat, watch):
    terms = {"years": 1.0, "observations": 4, "initial_levels": "95;52", "knock_in_watch": watch}
    found = priced(book(EXAMPLES["autocallable"] | terms), device, measures="greeks", **flat)
    paid, ended = note_by_numpy(watch == "daily")
    assert_accurate(found.assign(spot=100), [paid.mean()], 4 * paid.std() / np.sqrt(len(paid)))
    assert found.expected_life[0] == pytest.approx(ended.mean(), abs=0.005)
    chances = dict(map(float, pair.split(":")) for pair in found.ending_probabilities[0].split(";"))
    assert chances == pytest.approx(
        pd.Series(ended).value_counts(normalize=True).to_dict(), abs=0.008
    )


def test_a_note_is_seasoned_from_fixings(device, tmp_path):
    past, future = ["2025-07-02", "2025-10-02"], "2026-04-02;2026-07-02"
    fixings = {"underlying": list("XXYY"), "date": past * 2, "close": [105, 99, 37, 39]}
    market = notes.market(tmp_path / "market", flat=True, fixings=fixings)
    note = EXAMPLES["autocallable"] | {"years": None, "expiry": "2026-07-02"}

    def value(**terms):
        return price(book(note | {"initial_levels": "100;50"} | terms), device, **market).iloc[0]

    dates = ";".join([*past, future])
    assert value(observations=dates).price == value(observations=future, missed_coupons=2).price
    assert value(observations=dates).price > value(observations=future).price + 3
    assert value(observations=dates, initial_levels="100;35").price == 0  # it has ended
    missing = value(observations=f"2025-04-02;{dates}")
    assert missing.status == "failed" and "2025-04-02" in missing.message


def test_greeks_are_steady_just_before_an_observation(device, flat):
    terms = {"years": None, "expiry": "2026-07-02", "observations": "2026-01-05;2026-07-02"}
    rows = book(EXAMPLES["autocallable"] | terms | {"initial_levels": "99.5;49.8"})
    found = pd.concat(priced(rows, device, measures="greeks", seed=n, **flat) for n in range(5))
    for greek in ("cash_delta", "vega"):
        assert found[greek].std() < 0.05 * abs(found[greek].mean()), greek


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"underlying": "X;W"}, "W"),
        ({"underlying": "X;X"}, "twice"),
        ({"underlying": "Y;Z"}, "no correlation of Y and Z"),
        ({"underlying": ";".join(f"S{n}" for n in range(21))}, "20"),
        ({"initial_levels": "100"}, "one for each of its 2"),
        ({"weights": "0.5;0.6", "basket_type": "average"}, "add up to 1"),
        ({"spot": 100}, "cannot serve several"),
        ({"underlying": "X", "method": "pde"}, "exactly two"),
        ({"product": "european", "basket_type": None}, "only a basket"),
    ],
)
def test_a_bad_basket_fails_alone_and_by_name(terms, cause, tmp_path):
    known = {pair: value for pair, value in notes.CORRELATIONS.items() if pair != ("Y", "Z")}
    market = notes.market(tmp_path / "market", flat=True, correlations=known)
    found = price(book(EXAMPLES["worst_of"] | terms, EXAMPLES["bermudan"]), paths=1024, **market)
    assert found.status.tolist() == ["failed", "priced"] and cause in found.message[0]


def test_correlations_are_estimated_or_mended_with_a_warning(tmp_path):
    levels = write_history(tmp_path / "history.csv", days=101)
    own = np.log(levels).diff().corr().X.Y
    rows, pairs = book(EXAMPLES["worst_of"]), {("X", "Z"): 0.3}
    market = notes.market(tmp_path / "few", flat=True, correlations=pairs)
    done = run(rows, tmp_path / "run", history=tmp_path / "history.csv", **market)
    assert f"X and Y ({own:.2f})" in " ".join(done.summary["warnings"])
    market = notes.market(tmp_path / "all", flat=True, correlations={("X", "Y"): round(own, 6)})
    assert done.trades.price[0] == priced(rows, **market).price[0]

    pairs = notes.CORRELATIONS | {("X", "Y"): 0.9, ("X", "Z"): 0.9, ("Y", "Z"): -0.5}
    market = notes.market(tmp_path / "bad", flat=True, correlations=pairs)
    done = run(rows.assign(underlying="X;Y;Z"), tmp_path / "mended", **market)
    assert done.summary["complete"] and "nearest" in " ".join(done.summary["warnings"])


def test_products_agree_on_the_types_of_terms_that_share_a_stored_column(flat):
    rows = book(*helpers.EXAMPLES.values(), *EXAMPLES.values()).drop(columns="trade_id")
    table = pa.table(rows.reset_index(names="trade_id").astype({"observations": "Int64"}))
    groups = prepare(
        Job(**flat), table_from_arrow("book", table, portfolio_headings())
    ).portfolio.groups
    assert {trades.product.key for trades in groups} == set(PRODUCTS)
    kinds = defaultdict(set)
    for trades in groups:
        for name, column in trades.terms.items():
            kinds[name].add("list" if isinstance(column, Ragged) else column.dtype.kind)
    assert not {name: own for name, own in kinds.items() if len(own) > 1}
