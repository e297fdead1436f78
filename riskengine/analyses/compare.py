"""What moved between two runs, by revaluation.

Time ages the first run's trades in its own market. The market effects step from the first run's
market to the second's, on the second run's terms, in the order spot, vol, rates, credit, FX. The
residual is the rest: dividends, new fixings, barrier hits and amended terms.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from riskengine.analyses.stored import backend_for, finished_trades, stored_groups
from riskengine.columns import DAYS_PER_YEAR, Array
from riskengine.errors import InputError
from riskengine.market.data import Pools
from riskengine.measures.appraisal import with_implied_vols
from riskengine.pricers import METHODS, can_price, choose_methods, public_name, value_cells
from riskengine.pricers.engine import BASE, Engine, shock_table
from riskengine.pricers.montecarlo import first_paths
from riskengine.products.base import Trades
from riskengine.run.folder import RunFolder

EFFECTS = ("new", "dropped", "resized", "time", "spot", "vol", "rates", "credit", "fx", "residual")
# The columns of each factor, by how their names start, from the last step back to the first.
_FACTORS = {
    "credit": ("spread.",),
    "rates": ("rate.",),
    "vol": ("vol", "typical_vol", "smiles.", "heston.", "garch."),
    "spot": ("spot",),
}
_MARKET = (*(prefix for prefixes in _FACTORS.values() for prefix in prefixes), "flat", "size", "fx")


@dataclass
class _Side:
    folder: RunFolder
    trades: pd.DataFrame

    @classmethod
    def open(cls, folder: RunFolder) -> "_Side":
        return cls(folder, finished_trades(folder).to_pandas())

    def groups(self, wanted: Array) -> list[Trades]:
        found = []
        for group in stored_groups(self.folder, wanted):
            own = self.trades.iloc[group["row"]]
            group = with_implied_vols(group, own["vol"].to_numpy())
            found.append(
                group.with_columns(
                    {"paths": own["paths"].to_numpy(np.int64), "price": own["price"].to_numpy()}
                )
            )
        return found


def _prices(engine: Engine, trades: Trades, shocks: Array = BASE) -> Array:
    """NaN where a mixed market has no price. It may also need another method than the run's."""
    prices = np.full(len(trades), np.nan)
    trades = trades.with_columns({"place": np.arange(len(trades))})
    groups = [trades]
    if trades.method != "intrinsic":
        method = public_name(trades.method)
        fits = can_price(trades, method, engine.numerics)
        others = trades.take(~fits).with_columns({"paths": 16 * first_paths(engine.numerics)})
        others = others.with_columns({"stream_key": others.get("stream_key").astype(np.uint64)})
        automatic = np.full(len(others), METHODS.index("auto"))
        groups = [trades.take(fits), *choose_methods(others, automatic, engine.numerics)[0]]
    for group in filter(len, groups):
        valuation, download = value_cells(engine, group, shocks), engine.backend.download
        prices[group["place"]] = np.where(
            download(valuation.status), np.nan, download(valuation.price)
        )[:, 0]
    return prices


def _joined_pools(later: Pools, earlier: Pools) -> tuple[Pools, dict[str, int]]:
    """Also returns how far each of the earlier run's indices moves."""
    smiles = earlier.smiles.copy()
    smiles["quotes"]["start"] += len(later.quotes)
    pools = Pools(
        *(
            np.concatenate(pair)
            for pair in (
                (later.knots, earlier.knots),
                (later.smiles, smiles),
                (later.quotes, earlier.quotes),
            )
        )
    )
    return pools, {"smiles.start": len(later.smiles)} | {
        f"{n}.knots.start": len(later.knots) for n in ("rate", "spread")
    }


def _elapsed_years(first: RunFolder, second: RunFolder) -> float:
    dates = first.job().date, second.job().date
    if dates[0] is None or dates[1] is None:
        return 0.0
    if dates[1] < dates[0]:
        raise InputError(f"{first.path} is dated after {second.path}; name the earlier run first.")
    return (dates[1] - dates[0]).days / DAYS_PER_YEAR


def _revalue(first: _Side, second: _Side, pairs: pd.DataFrame, device: str) -> dict[str, Array]:
    """The effects on trades that are priced in both runs, at the first run's sizes."""
    effects = {name: np.zeros(len(pairs)) for name in EFFECTS[2:-1]}
    places = [np.full(len(side.trades), -1) for side in (first, second)]
    for place, column in zip(places, ("row_a", "row_b"), strict=True):
        place[pairs[column].to_numpy(int)] = np.arange(len(pairs))
    backend, elapsed = (
        backend_for(second.folder, device),
        _elapsed_years(first.folder, second.folder),
    )
    earlier, later = (Pools.load(side.folder / "plan/market.npz") for side in (first, second))
    pools, offsets = _joined_pools(later, earlier)

    engine, old, kinds = (
        Engine(backend, first.folder.job(), earlier),
        dict[str, Array](),
        np.empty(len(pairs), object),
    )
    for group in first.groups(places[0] >= 0):
        own = places[0][group["row"]]
        kinds[own] = f"{group.product.key} {group.model} {group.method == 'intrinsic'}"
        for name, column in group.columns.items():
            if name.startswith(_MARKET):
                old.setdefault(name, np.zeros(len(pairs), column.dtype))[own] = (
                    column + offsets[name] if name in offsets else column
                )
        if elapsed:
            aged = group.with_columns({"ages": True})
            effects["time"][own] = (
                _prices(engine, aged, shock_table({"elapsed": elapsed})) - group["price"]
            ) * group["size"]

    engine = replace(engine, numerics=second.folder.job(), pools=pools, _constants={})
    for group in second.groups(places[1] >= 0):
        own = places[1][group["row"]]
        size, price = old["size"][own], group["price"]
        moved = size / old["fx"][own] * group["fx"]
        effects["fx"][own] = (moved - size) * price
        effects["resized"][own] = (
            np.where(np.isclose(group["size"], moved, rtol=1e-14, atol=0), 0, group["size"] - moved)
            * price
        )
        alike = kinds[own] == f"{group.product.key} {group.model} {group.method == 'intrinsic'}"
        for factor, prefixes in _FACTORS.items():
            swapped = {
                name: np.where(alike | (name == "spot"), old[name][own], column)
                for name, column in group.columns.items()
                if name.startswith(prefixes) and name in old
            }
            if swapped:
                if "flat" in group.columns and "flat" in old and factor != "credit":
                    swapped["flat"] = group["flat"] & old["flat"][own]
                group = group.with_columns(swapped)
                before = _prices(engine, group)
                effects[factor][own], price = (price - before) * size, before
    return {name: np.nan_to_num(effect) for name, effect in effects.items()}


def compare(first: RunFolder, second: RunFolder, device: str = "auto") -> pd.DataFrame:
    """A row for each trade id. A trade that failed in either run has no change and no effects."""
    a, b = _Side.open(first), _Side.open(second)
    currencies = [folder.read_json("summary.json")["currency"] for folder in (first, second)]
    if None not in currencies and currencies[0] != currencies[1]:
        raise InputError(
            f"The runs report in {currencies[0]} and {currencies[1]}; give "
            "both the same --currency."
        )
    sides = (
        side.trades[["trade_id", "book", "status", "value"]]
        .assign(row=np.arange(len(side.trades)))
        .drop_duplicates("trade_id")
        for side in (a, b)
    )
    both = pd.merge(*sides, on="trade_id", how="outer", suffixes=("_a", "_b"))
    failed = (both["status_a"] == "failed") | (both["status_b"] == "failed")
    before, after = (both[f"value_{side}"].fillna(0).mask(failed) for side in "ab")
    table = pd.DataFrame(
        {"trade_id": both["trade_id"], "book": both["book_b"].fillna(both["book_a"])}
    )
    table = table.assign(
        before=before, after=after, change=after - before, **dict.fromkeys(EFFECTS, 0.0)
    )
    table["new"] = after.where(both["status_a"].isna(), 0)
    table["dropped"] = 0 - before.where(both["status_b"].isna(), 0)
    table["time"] = 0 - before.where(both["status_b"] == "expired", 0)
    priced = (both["status_a"] == "priced") & (both["status_b"] == "priced")
    for name, effect in _revalue(a, b, both[priced], device).items():
        table.loc[priced, name] = effect
    table["residual"] = table["change"] - table[list(EFFECTS)].sum(axis=1)
    table.loc[failed, list(EFFECTS)] = np.nan
    return table
