"""docs/architecture.md's steps for adding a product, a model and a measure, from outside."""

import os

import numpy as np
import pyarrow as pa
import pytest
from helpers import CALL, EXAMPLES, HESTON, ROOT, black_scholes, book, command_here, price, run
from outside import PADDED, Crash, Power

import riskengine
from riskengine.measures import MEASURES
from riskengine.measures.base import Figures, Merged
from riskengine.models import MODELS
from riskengine.products import PRODUCTS
from riskengine.products.base import Column, Contract
from riskengine.products.european import European

MARKET = {"spot": 100.0, "vol": 0.3, "rate": 0.04, "years": 1.0, "quantity": 2}
POWER = {"product": "power", "exponent": 1.5}
WIDER = {"model": "padded", "padded_vol": 0.4}


@pytest.fixture(autouse=True)
def registered():
    for extension in (Power(), PADDED, Crash()):
        riskengine.register(extension)
    yield
    for registry in (PRODUCTS, MODELS, MEASURES):
        for extension in registry.added:
            del registry[extension.key]


def power(spot, vol):
    return spot**1.5 * np.exp(0.5 * 0.04 + 0.5 * 1.5 * 0.5 * vol**2)


@pytest.mark.parametrize("executor", ["local", "dask"])
def test_they_price_together_and_with_built_in_ones(executor, device, tmp_path, monkeypatch):
    paths = [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
    call = {"product": "european", "option_type": "call", "strike": 100.0}
    trades = book(POWER, POWER | WIDER, call | WIDER, call, **MARKET)
    options = {"measures": "crash", "workers": 1, "dashboard": ":0", "paths": 2**16}
    result = run(trades, tmp_path / "run", device, executor, **options)

    def expected(spot):
        vols = np.array([0.3, 0.5])
        return np.append(power(spot, vols), black_scholes(spot, 100, 1, vols[::-1], 0.04))

    assert result.trades.price.tolist() == pytest.approx(expected(100), rel=2e-3)
    crash = 2 * (expected(80) - expected(100))
    assert result.trades.crash_pnl.tolist() == pytest.approx(crash, rel=2e-3)
    assert result.totals.crash_pnl[0] == pytest.approx(crash.sum(), rel=2e-3)
    assert not result.summary["warnings"]


def test_greeks_come_without_further_code():
    found = price(book(POWER, **MARKET), measures="greeks")
    assert found.delta[0] == pytest.approx(1.5 * power(100, 0.3) / 100, rel=2e-3)
    assert found.vega[0] == pytest.approx(0.75 * 0.3 * power(100, 0.3), rel=5e-2)


def test_a_field_with_no_column_raises():
    class Misnamed(European):
        name, header = "misnamed", European.header

        def read(self, rows, today):
            terms = super().read(rows, today).terms
            return Contract({"sign": terms["sign"], "exercise_price": terms["strike"]})

    riskengine.register(Misnamed())
    with pytest.raises(TypeError, match=r"EuropeanTerms\.strike has no column"):
        price(book(CALL | {"product": "misnamed"}))


def test_a_term_may_have_a_stored_columns_name():
    class Sized(European):
        name, header = "sized", European.header

        def read(self, rows, today):
            return Contract(super().read(rows, today).terms | {"size": np.full(len(rows), 7.0)})

    riskengine.register(Sized())
    found = price(book(CALL | {"product": "sized"}, CALL, quantity=2))
    assert found.value[0] == found.value[1] == 2 * found.price[1]


def test_a_measure_cannot_take_anothers_column():
    class Revalued(Crash):
        key, columns = "revalued", (Column("value"),)

    with pytest.raises(ValueError, match=r"'price' has \['value'\]"):
        riskengine.register(Revalued())


def test_results_keep_their_own_columns():
    class Overvalued(European):
        name, header, results = "overvalued", European.header, (Column("value"),)

    class Graded(Crash):
        key, columns = "graded", (Column("status"),)

    for extension, column in ((Overvalued(), "value"), (Graded(), "status")):
        with pytest.raises(ValueError, match=rf"\['{column}'\]; choose other names"):
            riskengine.register(extension)


def test_a_term_may_differ_in_type_from_anothers():
    class Settled(European):
        name, header = "settled", European.header

        def read(self, rows, today):
            return Contract(super().read(rows, today).terms | {"cash": np.ones(len(rows), bool)})

    riskengine.register(Settled())
    found = price(book(CALL | {"product": "settled"}, CALL, EXAMPLES["digital"]), shards=1)
    assert found.price[0] == found.price[1]
    assert found.price[2] == price(book(EXAMPLES["digital"])).price[0]


def spoilt(name, strike, figure):
    """Counts trades, but gives this figure to those of one strike."""

    class Spoilt(Crash):
        key, columns = name, (Column(f"{name}_count", additive=True),)

        def collect(self, trades, prices, known, scope):
            return {f"{name}_count": np.where(trades.terms["strike"] == strike, figure, 1.0)}

    return Spoilt()


def test_a_figure_that_is_no_number_leaves_its_totals_incomplete(tmp_path):
    riskengine.register(spoilt("first", 90, np.inf))
    riskengine.register(spoilt("second", 100, np.nan))
    rows = (CALL | {"strike": k, "book": b} for k, b in ((90.0, "A"), (100.0, "B"), (110.0, "C")))
    result = run(book(*rows), tmp_path, measures="first,second", shards=1)
    books = result.totals.query("level == 'book'")
    assert books.complete.tolist() == [False, False, True]
    assert books.first_count.tolist() == [0, 1, 1]
    assert books.second_count.tolist() == [1, 0, 1]
    assert "left out of first" in result.trades.message[0]


def test_so_does_one_from_a_measure_that_steers_its_own_valuations(tmp_path):
    class Steered(Crash):
        key, columns = "steered", (Column("strikes", additive=True),)

        def compute(self, engine, trades, known, scope):
            strikes = trades.terms["strike"]
            return Figures({"strikes": np.where(strikes == 90, np.inf, strikes)})

    riskengine.register(Steered())
    result = run(book(CALL | {"strike": 90.0}, CALL), tmp_path, measures="steered")
    assert (result.totals.strikes[0], result.totals.complete[0]) == (100, False)


def test_a_measure_gets_the_numbers_that_it_requires():
    class Hedge(Crash):
        key, columns, requires = "hedge", (Column("shares"),), ("greeks",)

        def collect(self, trades, prices, known, scope):
            return {"shares": -known["delta"]}

    riskengine.register(Hedge())
    call = {"product": "european", "option_type": "call", "strike": 100.0}
    up, down = (black_scholes(spot, 100, 1, 0.3, 0.04) for spot in (100.01, 99.99))
    found = price(book(call, **MARKET), measures="hedge")
    assert found.shares[0] == pytest.approx((down - up) / 0.02, rel=1e-4)


def test_a_table_must_be_declared(tmp_path):
    class Tabled(Crash):
        def merge(self, results, scope):
            return Merged((lambda: {"worst": pa.table({"loss": [1.0]})},))

    riskengine.register(Tabled())
    with pytest.raises(TypeError, match=r"declares the tables \['worst'\]"):
        run(book(CALL), tmp_path, measures="crash")


def test_resuming_without_its_measure_is_refused(tmp_path):
    (run(book(CALL), tmp_path / "run", measures="crash").path / "summary.json").unlink()
    del MEASURES["crash"]
    done = command_here("resume", tmp_path / "run")
    assert done.returncode == 2
    assert "measures is 'crash'" in done.stderr


def test_a_model_filled_down_a_sheet_leaves_stock_and_cash_alone():
    found = price(book(EXAMPLES["stock"], EXAMPLES["cash"], CALL, **HESTON), measures="greeks")
    assert found.price.tolist()[:2] == [100, 1]


def test_built_in_names_are_not_replaced():
    with pytest.raises(ValueError, match="'european' is built in"):
        riskengine.register(European())
