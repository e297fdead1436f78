"""Each position's P&L if its issuer defaults now."""

from collections.abc import Iterator

import numpy as np

from riskengine.columns import Columns
from riskengine.market.records import WORTHLESS
from riskengine.measures import legs
from riskengine.measures.base import Figures, Measure, Need, Scope, faults_of
from riskengine.pricers import PRICERS
from riskengine.pricers.analytic import AtDefault
from riskengine.pricers.engine import Engine
from riskengine.pricers.request import Request, shock_table
from riskengine.products.base import Column
from riskengine.products.trades import Trades
from riskengine.settings import Job

_DEFAULT = {"spot": WORTHLESS, "defaulted": 1}
_NONE = "it has no jump_to_default, since on a worthless stock "


def _request(trades: Trades) -> Request:
    """A product with no value of its own at default is priced on a worthless stock."""
    if legs.has_several_legs(trades):
        return legs.request_for(trades, [{leg: _DEFAULT} for leg in range(len(trades.legs))])
    own = trades.priced_by(AtDefault.name) if trades.product.values_default else trades
    return Request(own, shock_table(_DEFAULT))


class JumpToDefault(Measure):
    key, names = "jump_to_default", ()
    columns = (Column(key, additive=True, zero_when_expired=True, may_be_blank=True, by_leg=True),)

    def is_wanted(self, job: Job) -> bool:
        return True

    def needs(self, trades: Trades, scope: Scope) -> Iterator[Need]:
        yield Need(_request(trades))

    def compute(self, engine: Engine, trades: Trades, known: Columns, scope: Scope) -> Figures:
        request, download = _request(trades), engine.backend.download
        if legs.has_several_legs(trades):  # each of which defaults alone
            jumps, status = legs.changes(engine, request)
            jumps = np.where(status[:, None] == 0, jumps * trades.positions.size[:, None], np.nan)
            parts = legs.parts_by_leg(trades, {self.key: jumps})
            return Figures(
                {self.key: jumps.min(axis=1)}, notes=faults_of(status, _NONE), parts=parts
            )
        valuation = PRICERS[request.trades.method].value_cells(engine, request)
        status = download(valuation.status)[:, 0]
        left = np.where(status == 0, download(valuation.price)[:, 0], np.nan)
        change = (left - known["price"]) * trades.positions.size + 0.0
        return Figures({self.key: change}, notes=faults_of(status, _NONE))
