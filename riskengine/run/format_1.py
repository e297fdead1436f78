"""Format 1 of a plan's trades, market and scenarios.

Every stored name and layout is spelled out here, so that the engine's own can change freely. A
product's terms and a model's parameters keep their names; if one is renamed, map it here.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columns, Ragged, compact, groups_of, repeated
from riskengine.market.pools import Pools
from riskengine.market.scenarios import Scenarios, ScenarioSet
from riskengine.market.underliers import Curves, Slices, Underliers
from riskengine.models import MODELS
from riskengine.products import PRODUCTS
from riskengine.products.base import Product
from riskengine.products.trades import Choices, Leg, Observations, Positions, Trades

_GROUP, ROW = "group", "row"
EARLIER_ROW = "earlier_row"  # in a rerun's carried shards
_REQUIRED, _NO_DATES = object(), object()
_NONE = np.int32(0)
_CURVES = ("rate", "carry", "spread", "home_rate")
# For each field of Trades: its stored column, and its value in rows that have none.
_COLUMNS: dict[str, tuple[str, Any]] = {
    **{f"positions.{n}": (n, _REQUIRED) for n in ("row", "book", "underlying", "currency")},
    "positions.fx": ("fx", _REQUIRED),
    "positions.size": ("size", _REQUIRED),
    "positions.market_price": ("market_price", np.nan),
    "positions.marked_clean": ("marked_clean", False),
    "positions.mark_to": ("mark_to", np.int8(0)),
    "observations.count": ("observations", _NONE),
    "observations.dates": ("dates", _NO_DATES),
    "observations.continuous": ("continuous", False),
    "underliers.spot": ("spot", _REQUIRED),
    "underliers.years": ("years", _REQUIRED),
    **{
        f"underliers.{curve}.{part}": (f"{curve}.{part}", absent)
        for curve in _CURVES
        for part, absent in (("flat", 0.0), ("knots.start", _NONE), ("knots.count", _NONE))
    },
    "underliers.dividends": ("dividends", _NO_DATES),
    "underliers.vol": ("vol", 0.0),
    "underliers.smiles.start": ("smiles.start", _NONE),
    "underliers.smiles.count": ("smiles.count", _NONE),
    "underliers.smile_strike": ("smile_strike", 0.0),
    "underliers.skewed": ("skewed", False),
    "underliers.typical_vol": ("typical_vol", 0.0),
    "underliers.unevenness": ("unevenness", 1.0),
    "underliers.flat": ("flat", False),
    "underliers.vol_shift": ("vol_shift", 0.0),
    "underliers.spread_shift": ("spread_shift", 0.0),
    "underliers.on_future": ("on_future", False),
    "underliers.delivery": ("delivery", 0.0),
    "underliers.dividends_to_delivery": ("dividends_to_delivery", _NO_DATES),
    "underliers.quanto": ("quanto", False),
    "underliers.fx_covariance": ("fx_covariance", 0.0),
    "underliers.correlations": ("correlations", _NO_DATES),
    "choices.automatic": ("automatic", _REQUIRED),
    "choices.conditioned": ("conditioned", _REQUIRED),
    "choices.stream_key": ("stream_key", np.uint64(0)),
}
_TAKEN = {_GROUP, EARLIER_ROW, *(name for name, _ in _COLUMNS.values())}
_RETIRED = ("smile_times",)  # in early runs, and no longer needed
_LEVEL = "level."  # goes before a level that P&L is added up by, beyond book and underlying
_TERM = "term."  # goes before a term whose name is taken, or may be another product's
# Terms that a product's earlier runs lack, each with the value that keeps their meaning.
_NO_DAY_COUNT = {"day_count": _NONE, "valuation_day": _NONE}
_LATER_TERMS: dict[str, dict[str, Any]] = {
    "clause_convertible": _NO_DAY_COUNT | {"call_start": 0.0, "puts": _NO_DATES},
    "split_convertible": {
        **_NO_DAY_COUNT,
        **dict.fromkeys(("call_days", "call_window", "today_counts_for"), _NONE),
        **dict.fromkeys(
            ("call_notice", "trigger_shift", "first_day_shift", "handover_shift", "lone_day_shift"),
            0.0,
        ),
        **dict.fromkeys(("counted_days", "make_whole_dates", "make_whole"), _NO_DATES),
        "dividend_cap": np.inf,
    },
}
_POOL_FIELDS = {
    "knots": ("time", "value"),
    "smiles": ("time", "quotes"),
    "quotes": ("strike", "log_strike", "vol"),
}
# The stored name of each move of a scenario.
_MOVES = {
    name: name
    for name in (
        *("spot", "vol", "vol_ratio", "rate", "spread", "fx", "dividends", "skew", "defaulted"),
        *("correlation", "home_rate", "home_rate_by_tenor"),
        *("vol_by_tenor", "vol_ratio_by_tenor", "rate_by_tenor", "spread_by_tenor"),
    )
}
_OWNERS = ("underlying", "currency", "holding")
_RAGGED = ("counts", "times", "values")


def _columns_of(legs: int) -> dict[str, tuple[str, Any]]:
    """A leg's market is stored as a trade's own is, after its number."""
    each = {path: own for path, own in _COLUMNS.items() if path.startswith("underliers.")}
    each |= {name: (name, _REQUIRED) for name in ("underlying", "rank", "stream_key")}
    return _COLUMNS | {
        f"legs.{leg}.{path}": (f"leg.{leg}.{name}", absent)
        for leg in range(legs)
        for path, (name, absent) in each.items()
    }


def _is_absent(column: Any, absent: Any) -> bool:
    if isinstance(column, Ragged):
        return absent is _NO_DATES and not len(column.times)
    own = column[:1] if column.strides == (0,) else column
    return absent is not _REQUIRED and np.array_equal(own, repeated(absent, len(own)), True)


def _term_column(product: Product, name: str) -> str:
    """Built-in products agree on the types of the terms that they share. Others need not."""
    if any(product.key == added.key for added in PRODUCTS.added):
        return f"{_TERM}{product.key}.{name}"
    return _TERM * (name in _TAKEN) + name


def _term_name(product: str, column: str) -> str:
    """Undoes `_term_column`."""
    return column.removeprefix(f"{_TERM}{product}.").removeprefix(_TERM)


def shard_table(groups: Sequence[Trades]) -> pa.Table:
    """Of any mix of products. A column that a group does without is null in its rows."""
    tables = []
    for trades in groups:
        leaves, model = trades.leaves(), trades.model.key
        columns = {
            name: leaves[path]
            for path, (name, absent) in _columns_of(len(trades.legs)).items()
            if not _is_absent(leaves[path], absent)
        }
        columns |= {_LEVEL + level: codes for level, codes in trades.positions.tags.items()}
        columns |= {f"{model}.{name}": own for name, own in trades.underliers.parameters.items()}
        columns |= {_term_column(trades.product, name): own for name, own in trades.terms.items()}
        arrays = {
            name: column.to_arrow() if isinstance(column, Ragged) else np.ascontiguousarray(column)
            for name, column in columns.items()
        }
        legs = f"/{len(trades.legs)}" if trades.legs else ""
        label = pa.repeat(f"{trades.product.key}/{model}/{trades.method}{legs}", len(trades))
        tables.append(pa.table({_GROUP: label, **arrays}))
    return pa.concat_tables(tables, promote_options="permissive")


def _column(stored: pa.ChunkedArray | None, absent: Any, size: int) -> Array | Ragged:
    if stored is None or stored.null_count == size:
        if absent is _REQUIRED:
            raise ValueError("a shard lacks a column that its trades need")
        return Ragged.empty(size) if absent is _NO_DATES else repeated(absent, size)
    whole = stored.combine_chunks()
    if whole.null_count:  # rows of several shards
        whole = whole.fill_null(pa.scalar([] if absent is _NO_DATES else absent).cast(whole.type))
    if pa.types.is_list(whole.type):
        return Ragged.from_arrow(whole)
    return compact(whole.to_numpy(zero_copy_only=False))  # type: ignore[no-any-return]


def _trades(label: str, table: pa.Table) -> Trades:
    product, model, method, legs = f"{label}/0".split("/")[:4]
    size, left = len(table), dict(zip(table.column_names, table.columns, strict=True))
    found: Columns = {
        path: _column(left.pop(name, None), absent, size)
        for path, (name, absent) in _columns_of(int(legs)).items()
    }
    parameters = {
        name: _column(left.pop(f"{model}.{name}", None), _REQUIRED, size)
        for name in MODELS[model].parameters
        if f"{model}.{name}" in left and not left[f"{model}.{name}"].null_count
    }
    tags = {
        name.removeprefix(_LEVEL): _column(left.pop(name), _REQUIRED, size)
        for name in table.column_names
        if name.startswith(_LEVEL)
    }
    terms = {name: _column(None, own, size) for name, own in _LATER_TERMS.get(product, {}).items()}
    terms |= {
        _term_name(product, name): _column(stored, _REQUIRED, size)
        for name, stored in left.items()
        if name not in (_GROUP, EARLIER_ROW, *_RETIRED) and not stored.null_count
    }

    def under(prefix: str) -> Columns:
        own = {
            path.removeprefix(f"{prefix}."): c
            for path, c in found.items()
            if path.startswith(f"{prefix}.")
        }
        return {name: column for name, column in own.items() if "." not in name}

    def market(path: str) -> Underliers:
        curves: Columns = {
            name: Curves(found[f"{path}.{name}.flat"], Slices(**under(f"{path}.{name}.knots")))
            for name in _CURVES
        }
        smiles = Slices(**under(f"{path}.smiles"))
        return Underliers(**under(path), **curves, smiles=smiles, parameters=parameters)

    return Trades(
        *(PRODUCTS[product], MODELS[model], method, terms),
        Observations(**under("observations")),
        market("underliers"),
        Positions(**under("positions"), tags=tags),
        Choices(**under("choices"), paths=Choices.unmade(size).paths),
        {
            str(n): Leg(market(f"legs.{n}.underliers"), **under(f"legs.{n}"))
            for n in range(int(legs))
        },
    )


def groups_in(table: pa.Table) -> Iterator[Trades]:
    """In order of their first rows."""
    labels = table[_GROUP].combine_chunks().dictionary_encode()
    for code, rows in groups_of(labels.indices.to_numpy()):
        together = rows[-1] - rows[0] < len(rows)
        part = table.slice(rows[0], len(rows)) if together else table.take(rows)
        yield _trades(labels.dictionary[code].as_py(), part)


def write_pools(path: Path, pools: Pools) -> None:
    arrays = {name: getattr(pools, name)[list(fields)] for name, fields in _POOL_FIELDS.items()}
    with path.open("wb") as file:
        np.savez(file, **arrays)


def read_pools(path: Path) -> Pools:
    """Field by field, so that a struct may be laid out anew; one that gains a field raises."""
    pools = Pools()
    with np.load(path) as stored:
        for name in _POOL_FIELDS:
            old = stored[name]
            setattr(pools, name, new := np.empty(len(old), getattr(pools, name).dtype))
            for field in new.dtype.names or ():
                new[field] = old[field]
    return pools


def write_scenarios(path: Path, scenarios: Scenarios) -> None:
    arrays: dict[str, Array] = {}
    for number, one in enumerate(scenarios.sets):
        parts = {"kind": np.array(one.kind), "names": one.names, "series": one.series}
        parts |= {"holdings": one.holdings, "vol_decay": np.array(one.vol_decay)}
        maps = one.by_underlying, one.by_currency, one.by_holding
        for owner, moves in zip(_OWNERS, maps, strict=True):
            for move, rows in moves.items():
                key = f"{owner}.{_MOVES[move]}"
                if isinstance(rows, Ragged):
                    parts |= {f"{key}.{part}": getattr(rows, part) for part in _RAGGED}
                else:
                    parts[key] = rows
        arrays |= {f"{number}.{name}": array for name, array in parts.items()}
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_scenarios(path: Path) -> Scenarios:
    with np.load(path) as stored:

        def moves(prefix: str) -> Columns:
            found: Columns = {}
            for move, name in _MOVES.items():
                if (key := f"{prefix}.{name}") in stored:
                    found[move] = stored[key]
                elif f"{key}.counts" in stored:
                    found[move] = Ragged(*(stored[f"{key}.{part}"] for part in _RAGGED))
            return found

        def scenario_set(n: int) -> ScenarioSet:
            kind, names, series = (stored[f"{n}.{name}"] for name in ("kind", "names", "series"))
            by_underlying, by_currency, by_holding = (moves(f"{n}.{owner}") for owner in _OWNERS)
            return ScenarioSet(
                *(str(kind), names, series, by_underlying, by_currency, by_holding),
                holdings=stored.get(f"{n}.holdings", np.zeros(0, np.int64)),
                vol_decay=float(stored.get(f"{n}.vol_decay", 0)),
            )

        count = sum(key.endswith(".kind") for key in stored)
        return Scenarios(tuple(map(scenario_set, range(count))))
