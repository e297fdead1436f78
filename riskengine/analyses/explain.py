"""One trade of a run: what it resolved to, how it was priced, and its price again."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc

from riskengine.analyses.stored import backend_for, finished_trades, stored_groups
from riskengine.columns import Ragged
from riskengine.errors import InputError
from riskengine.market.data import Pools
from riskengine.market.scenarios import Scenarios
from riskengine.measures.appraisal import appraise
from riskengine.pricers import PRICERS
from riskengine.pricers.engine import Engine
from riskengine.products.base import Trades
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import code_digest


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
    found: dict[str, Any] = {
        name: _plain(trade[name])
        for name in ("spot", "years", "fx", "dividends")
        if name in trade.columns
    }
    for name, label in (
        ("rate", "zero rate"),
        ("carry", "yield and borrow"),
        ("spread", "credit spread"),
    ):
        if f"{name}.flat" in trade.columns:
            start, count = (int(trade[f"{name}.knots.{part}"][0]) for part in ("start", "count"))
            knots = "; ".join(
                f"{t:.6g}:{rate:.6g}" for t, rate in pools.knots[start : start + count].tolist()
            )
            found[label] = knots or _plain(trade[f"{name}.flat"])
    if "vol" in trade.columns:
        vol, smiles = _plain(trade["vol"]), int(trade["smiles.count"][0])
        found["vol"] = "implied from market_price" if np.isnan(vol) else vol
        if smiles:
            found["surface"] = (
                f"{smiles} expiries, read at {_plain(trade['smile_strike']) or 'the forward'}"
            )
    return found | {
        n: _plain(c) for n, c in trade.columns.items() if n.startswith(("heston.", "garch."))
    }


def explain(folder: RunFolder, trade_id: str, device: str = "auto") -> Explanation:
    trades = finished_trades(folder)
    wanted = pc.equal(trades["trade_id"], trade_id).fill_null(False).to_numpy()
    if not wanted.any():
        raise InputError(f"{folder.path} has no trade '{trade_id}'.")
    result = {
        name: value
        for name, value in trades.filter(wanted).to_pylist()[0].items()
        if value is not None
    }
    found = Explanation({"Result": result}, result.get("price"))
    for trade in stored_groups(folder, wanted):
        manifest, job, pools = (
            folder.manifest(),
            folder.job(),
            Pools.load(folder / "plan/market.npz"),
        )
        engine = Engine(backend_for(folder, device), job, pools)
        terms = {
            name: _plain(trade[name])
            for name in trade.product.terms.fields
            if name in trade.columns
        }
        method = {"model": trade.model} | PRICERS[trade.method].describe(trade, job)
        found.sections |= {
            "Resolved terms": terms,
            "Market": _market(trade, pools),
            "Method": method,
        }
        again = appraise(engine, trade, False, Scenarios())
        if found.stored is not None and not again.faults:
            found.reproduced = float(again.numbers["price"][0])
        found.comparable = (
            manifest["device"] == engine.backend.name and manifest["code_sha256"] == code_digest()
        )
    return found
