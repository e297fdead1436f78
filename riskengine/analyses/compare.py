"""What moved between two runs, by revaluation.

The effects add up to the change in value and the cash that was received. Three are of dealing, and
the rest make `pnl`. Time ages the first run's trades in its own market. The market effects step
from that market to the second's, on the second run's terms, in the order dividends, spot, vol,
rates, credit, FX. Spot includes the closes that a trade observed between the runs. The residual is
the rest: amended terms, and the methods' own error.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from riskengine.analyses.effects import Revaluation
from riskengine.analyses.greek_split import BY_GREEKS, GREEKS
from riskengine.analyses.pairs import Piece, pieces_of
from riskengine.columns import Array
from riskengine.run.folder import RunFolder

MARKET_EFFECTS = ("spot", "vol", "rates", "dividends", "credit")
DEALING, PNL_EFFECTS = ("new", "dropped", "resized"), ("time", *MARKET_EFFECTS, "fx", "residual")
EFFECTS = (*DEALING, *PNL_EFFECTS)
# Scripts may read these by their places, so a new one goes last.
_COLUMNS = (*(name for name in EFFECTS if name != "dividends"), "dividends", "cash_flows", "pnl")


def compared(piece: Piece, revaluation: Revaluation, by_greeks: bool) -> tuple[pd.DataFrame, Array]:
    """And which of the first run's trades the second does not follow to its own date, since they
    were dropped or amended, or failed there."""
    both = piece.both
    failed = ((both["status_a"] == "failed") | (both["status_b"] == "failed")).to_numpy()
    before, after = (both[f"value_{side}"].fillna(0).to_numpy(float) for side in "ab")
    names = (*_COLUMNS, *BY_GREEKS * by_greeks)
    found = {"before": before, "after": after, "change": after - before}
    found |= {name: np.zeros(len(both)) for name in names}
    found["new"] = np.where(both["status_a"].isna(), after, 0)
    found["dropped"] = 0 - np.where(both["status_b"].isna(), before, 0)
    found["replaced"] = (both["status_a"] == "priced").to_numpy(copy=True)
    for old, new in piece.pairs():
        if old is not None and len(sound := np.flatnonzero(~failed[old.places])):
            places, effects = revaluation.effects(old if new else old.take(sound), new)
            for name, effect in effects.items():
                found[name][places] = effect
    found["pnl"] = found["change"] + found["cash_flows"] - sum(found[name] for name in DEALING)
    found["residual"] = found["pnl"] - sum(found[name] for name in PNL_EFFECTS)
    if by_greeks:
        explained = sum(found[name] for name in BY_GREEKS)
        found["unexplained"] = sum(found[name] for name in MARKET_EFFECTS) - explained
    labels = {"trade_id": both["trade_id"], "book": both["book_b"].fillna(both["book_a"])}
    replaced = found.pop("replaced")
    figures = {name: np.where(failed, np.nan, own + 0.0) for name, own in found.items()}
    return pd.DataFrame(labels | figures), replaced


def comparisons(
    first: RunFolder, second: RunFolder, device: str = "auto"
) -> Iterator[pd.DataFrame]:
    """The rows of `compare`, a chunk at a time."""
    revaluation = Revaluation.of(first, second, device)
    by_greeks = {*GREEKS} <= {*first.columns_of("trades")}
    for piece in pieces_of(first, second, GREEKS * by_greeks):
        yield compared(piece, revaluation, by_greeks)[0]
    revaluation.interval.warn_of_stand_ins()


def compare(first: RunFolder, second: RunFolder, device: str = "auto") -> pd.DataFrame:
    """A row for each trade id. A trade that failed in either run has no change and no effects."""
    table = pd.concat(comparisons(first, second, device))
    return table.sort_values("trade_id", kind="stable", ignore_index=True)


def by_book(table: pd.DataFrame) -> pd.DataFrame:
    """Of rows of `compare`, or of several such sums. `left_out` counts the trades that failed."""
    if "trade_id" in table:
        table = table.drop(columns="trade_id").assign(left_out=table["change"].isna())
    return table.groupby("book").sum()
