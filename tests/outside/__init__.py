"""A product, a model and a measure, as someone outside the package would write them."""

from pathlib import Path

from riskengine.backends.records import F64, Record
from riskengine.inputs.rows import VOLATILITY, Range
from riskengine.measures.base import Measure, Need
from riskengine.models.base import Model
from riskengine.pricers.request import Request, shock_table
from riskengine.products.base import Column, Contract, Product

HERE = Path(__file__).parent


class Power(Product):
    name, kernel, header = "power", "Power", str(HERE / "power.hpp")
    terms = Record("PowerTerms", exponent=F64)
    columns = ("exponent",)
    methods = ("mc",)

    def read(self, rows, today):
        return Contract({"exponent": rows.number("exponent", Range(0, 3, "it must be 0 to 3"))})


PADDED = Model("padded", "Padded", str(HERE / "padded.hpp"), {"vol": VOLATILITY})


class Crash(Measure):
    key = "crash"
    columns = (Column("crash_pnl", additive=True),)

    def needs(self, trades, scope):
        yield Need(Request(trades, shock_table({"spot": -0.2})))

    def collect(self, trades, prices, known, scope):
        return {"crash_pnl": (prices[0][:, 0] - known["price"]) * trades.positions.size}
