"""One trade of a run: what it resolved to, how it was priced, and its price again."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from riskengine.analyses.stored import backend_for, finished_trades, stored_groups
from riskengine.columns import Ragged
from riskengine.errors import InputError
from riskengine.market.factors import Kind
from riskengine.market.pools import Pools
from riskengine.measures import MEASURES
from riskengine.measures.base import Scope
from riskengine.measures.evaluation import evaluate
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.products.trades import Trades
from riskengine.reports.revaluation import trade_in_words
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import code_digest
from riskengine.run.shards import StoredPlan


@dataclass
class Explanation:
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)
    stored: float | None = None
    reproduced: float | None = None
    comparable: bool = False  # the same code and device, so the two must be equal


def _plain(column: Any) -> Any:
    if isinstance(column, Ragged):
        return (
            "; ".join(
                f"{t:.6g}:{v:.6g}" if v else f"{t:.6g}"
                for t, v in zip(column.times, column.values, strict=True)
            )
            or "none"
        )
    return column[0].item()


def _market(trade: Trades, pools: Pools) -> dict[str, Any]:
    market, needs = trade.underliers, trade.product.needs
    columns = {"spot": market.spot, "years": market.years, "fx": trade.positions.fx}
    found: dict[str, Any] = {name: _plain(column) for name, column in columns.items()}
    if market.correlations.counts[0]:
        return found | {"correlations": "; ".join(f"{c:.6g}" for c in market.correlations.values)}
    if market.quanto[0]:
        found["correlation with its currency, times that volatility"] = _plain(market.fx_covariance)
    if Kind.RATE in needs:
        found["dividends"] = _plain(market.dividends)
    for kind, label, curves in (
        (Kind.RATE, "zero rate", market.rate),
        (Kind.RATE, "yield and borrow", market.carry),
        (Kind.CREDIT, "credit spread", market.spread),
    ):
        if kind in needs:
            knots = pools.knots[curves.knots.start[0] :][: curves.knots.count[0]].tolist()
            found[label] = "; ".join(f"{t:.6g}:{rate:.6g}" for t, rate in knots) or _plain(
                curves.flat
            )
    if Kind.VOL in needs and trade.model.reads_vol:
        vol = _plain(market.vol)
        found["vol"] = "implied from market_price" if np.isnan(vol) else vol
        if smiles := _plain(market.smiles.count):
            found["surface"] = (
                f"{smiles} expiries, read at {_plain(market.smile_strike) or 'the forward'}"
            )
    return found | {f"{trade.model.key}.{n}": _plain(c) for n, c in market.parameters.items()}


def explain(folder: RunFolder, trade_id: str, device: str = "auto") -> Explanation:
    wanted, start = np.empty(0, int), 0
    for piece in finished_trades(folder, ["trade_id"]):
        same = pc.equal(piece["trade_id"], trade_id).fill_null(False).to_numpy()
        wanted, start = np.append(wanted, start + np.flatnonzero(same)), start + len(piece)
    if not len(wanted):
        raise InputError(f"{folder.path} has no trade '{trade_id}'.")
    (row,) = folder.rows_at("trades", wanted[:1]).to_pylist()
    result = {name: value for name, value in row.items() if value is not None}
    found = Explanation({"Result": result}, result.get("price"))
    for trade in stored_groups(folder, wanted):
        manifest, job, pools = (
            folder.manifest(),
            folder.job(),
            StoredPlan(folder).pools(),
        )
        engine = Engine(backend_for(folder, device), job, pools)
        again = evaluate(engine, trade, Scope(job), [MEASURES["price"]])
        settled = trade.all_terms | {n: again.numbers[n] for n in trade.product.fitted_terms}
        terms = {name: _plain(settled[name]) for name in trade.product.terms.fields}
        method = {"model": trade.model.key} | PRICERS[trade.method].describe(trade, job)
        found.sections |= {
            "Resolved terms": terms,
            "Market": _market(trade, pools),
            "Method": method,
        }
        for number, leg in trade.legs.items():
            name = StoredPlan(folder).numbering()["underlying"][leg.underlying[0]]
            found.sections[f"Leg {number}: {name}"] = _market(
                replace(trade, underliers=leg.underliers), pools
            )
        if scenarios := trade_in_words(result):
            found.sections["Scenarios"] = scenarios
        if found.stored is not None and not again.faults:
            found.reproduced = float(again.numbers["price"][0])
        found.comparable = (
            manifest["device"] == engine.backend.name and manifest["code_sha256"] == code_digest()
        )
    return found
