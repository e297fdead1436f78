"""Builds a portfolio from a broker's rows, and records what became of every one."""

import datetime
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

OPTIONS = ("american", "european")
_COLUMNS = (
    *("trade_id", "book", "product", "underlying", "currency", "quantity", "multiplier"),
    *("option_type", "strike", "expiry", "expiry_time", "spot", "market_price"),
    *("description", "broker_value"),
)


@dataclass
class Ledger:
    date: datetime.date | None = None  # if the export gives one
    currency: str | None = None  # the account's
    fx: dict[str, float] = field(default_factory=dict)  # in the account's currency
    needs_rate: bool = False  # whether options with no rate are refused, or given zero
    trades: list[dict[str, Any]] = field(default_factory=list)
    entries: list[dict[str, Any]] = field(default_factory=list)
    unused: dict[str, list[int]] = field(default_factory=dict)  # rows, by the reason
    _uses: Counter[str] = field(default_factory=Counter)

    def hold(self, row: int, account: str, symbol: str, note: str = "", **terms: Any) -> None:
        """What cannot be priced is held too, so that it fails by name and totals say so. A `note`
        says why, or what was guessed, and becomes a warning."""
        self._uses[name := f"{account}:{symbol}".removeprefix(":")] += 1
        trade_id = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        self.trades.append({"trade_id": trade_id, "book": account or "default"} | terms)
        self.entries.append(
            {"row": row, "outcome": terms["product"], "trade_id": trade_id, "note": note}
        )

    def skip(self, row: int, reason: str) -> None:
        """For a row that adds nothing to the others, such as a total or a disclaimer."""
        self.entries.append({"row": row, "outcome": "skipped", "trade_id": None, "note": reason})

    def leave_out(self, row: int, reason: str) -> None:
        """For a row that says something which the portfolio does not. It becomes a warning."""
        self.skip(row, reason)
        self.unused.setdefault(reason, []).append(row)

    def portfolio(self) -> pd.DataFrame:
        """Options take their spot from the stock's or future's row, in any account."""
        on_futures = any("spot_is_future" in trade for trade in self.trades)
        trades = pd.DataFrame(self.trades, columns=[*_COLUMNS, *["spot_is_future"] * on_futures])
        stock = trades[trades["product"].isin(["stock", "future"])]
        # An option's root has no punctuation: BRKB is on BRK/B, or BRK B.
        roots = stock["underlying"].astype(str).str.replace(r"\W", "", regex=True)
        tickers = dict(zip(roots, stock["underlying"], strict=True))
        tickers |= {name: name for name in stock["underlying"]}
        american = trades["product"] == "american"
        trades.loc[american, "underlying"] = trades["underlying"][american].replace(tickers)
        spots = stock.groupby(["underlying", "currency"], dropna=False)["spot"].first().to_dict()
        listings = zip(trades["underlying"], trades["currency"], strict=True)
        quoted = pd.Series([spots.get(listing, np.nan) for listing in listings], dtype=float)
        return trades.assign(spot=trades["spot"].astype(float).fillna(quoted))
