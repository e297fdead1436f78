"""The figures that a product names beside its price."""

from collections.abc import Iterator, Sequence

from riskengine.columns import Array, Columns
from riskengine.measures.base import Measure, Need, Scope
from riskengine.pricers import PRICERS
from riskengine.pricers.request import Request
from riskengine.products import PRODUCTS
from riskengine.products.base import Column, Outputs
from riskengine.products.trades import Trades
from riskengine.settings import Job


def outputs_request(trades: Trades, outputs: Outputs) -> Request:
    formula = outputs.by_formula and not PRICERS[trades.method].piecewise_linear
    return Request.for_outputs(trades.priced_by("analytic") if formula else trades, outputs)


def _wanted(trades: Trades, job: Job) -> list[Outputs]:
    from riskengine.measures import measures_of  # which lists this measure

    greeks = any(measure.key == "greeks" for measure in measures_of(job))
    return [o for o in trades.product.outputs_of(trades) if greeks or not o.with_greeks]


class ProductOutputs(Measure):
    key, names = "outputs", ()

    @property
    def columns(self) -> Sequence[Column]:
        return list(dict.fromkeys(c for product in PRODUCTS.values() for c in product.results))

    def is_wanted(self, job: Job) -> bool:
        return True

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        for outputs in _wanted(trades, scope.job):
            yield Need(outputs_request(trades, outputs))

    def collect(self, trades: Trades, prices: list[Array], known: Columns, scope: Scope) -> Columns:
        found: Columns = {}
        for outputs, cells in zip(_wanted(trades, scope.job), prices, strict=True):
            found |= dict(zip(outputs.names, cells.T, strict=True))
        named = {name: own for name, own in found.items() if not name.startswith("_")}
        return named | trades.product.derive(trades, known | found)
