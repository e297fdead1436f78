"""Builds a portfolio from a broker's rows, and records what became of every one."""

import datetime
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from riskengine.inputs.rows import AMOUNT, Range, Rows
from riskengine.inputs.symbols import CONTRACT_SIZE, ListedOption

_COLUMNS = (
    *("trade_id", "book", "product", "underlying", "currency", "quantity", "multiplier"),
    *("option_type", "strike", "expiry", "expiry_time", "spot", "market_price"),
    *("description", "broker_value"),
)
_NO_VALUE = {"--", "n/a", "na", "nd", "-"}


def amounts(rows: Rows, name: str, allowed: Range = AMOUNT) -> list[float]:
    """A numeric column of an export, with NaN where the vendor has no figure."""
    present = ~rows.says_one_of(name, _NO_VALUE)
    values = np.full(len(rows), np.nan)
    values[present] = rows.subset(present).number(name, allowed, np.nan)
    return [float(value) for value in values]


def option_terms(option: ListedOption, mark: float) -> dict[str, Any]:
    terms = {name: getattr(option, name) for name in ("product", "underlying", "expiry_time")}
    return terms | {
        **{"option_type": option.option_type, "strike": option.strike, "expiry": option.expiry},
        **{"multiplier": CONTRACT_SIZE, "market_price": mark},
    }


@dataclass
class Ledger:
    date: datetime.date | None = None  # if the export gives one
    currency: str | None = None  # the account's
    fx: dict[str, float] = field(default_factory=dict)
    trades: list[dict[str, Any]] = field(default_factory=list)
    entries: list[dict[str, Any]] = field(default_factory=list)
    _uses: Counter[str] = field(default_factory=Counter)

    def hold(self, row: int, account: str, symbol: str, note: str = "", **terms: Any) -> None:
        """What cannot be priced is held too, so that it fails by name and totals say so."""
        self._uses[name := f"{account}:{symbol}".removeprefix(":")] += 1
        trade_id = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        self.trades.append({"trade_id": trade_id, "book": account or "default"} | terms)
        self.entries.append(
            {"row": row, "outcome": terms["product"], "trade_id": trade_id, "note": note}
        )

    def skip(self, row: int, reason: str) -> None:
        self.entries.append({"row": row, "outcome": "skipped", "trade_id": None, "note": reason})

    def portfolio(self) -> pd.DataFrame:
        """Options take their spot from the stock's row, in whichever account holds it."""
        trades = pd.DataFrame(self.trades, columns=_COLUMNS)
        stock = trades[trades["product"] == "stock"]
        spots = stock.groupby(["underlying", "currency"], dropna=False)["spot"].first().to_dict()
        listings = zip(trades["underlying"], trades["currency"], strict=True)
        quoted = pd.Series([spots.get(listing, np.nan) for listing in listings], dtype=float)
        return trades.assign(spot=trades["spot"].astype(float).fillna(quoted))
