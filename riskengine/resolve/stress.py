"""Stress scenarios: the user's file, and the built-in ladder."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskengine.columns import Array, Columns, Ragged, groups_of
from riskengine.errors import InputError
from riskengine.inputs.cells import distinct
from riskengine.inputs.rows import RATE, Range, Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.tables import Headings, Table, read_table
from riskengine.market.factors import tenor_years
from riskengine.market.records import BY_TENOR, WORTHLESS
from riskengine.market.scenarios import BY_TENOR_SUFFIX, ScenarioSet, check_scenarios, owners_of
from riskengine.notices import warn
from riskengine.products.terms import read_switch
from riskengine.resolve.outline import Outline
from riskengine.resolve.selectors import CURRENCY, Selection, select, tag_columns
from riskengine.settings import MAX_SCENARIOS, Reading

_SHIFT = replace(RATE, usual=(-0.2, 0.2))
_RELATIVE = Range(-1, 9, "it is a relative move from -1 to 9: write -20% as -0.2")
# A column of the file: the field of a shock that it fills, and its range unless it is a switch.
_MOVES: dict[str, tuple[str, Range | None]] = {
    "spot": ("spot", _RELATIVE),
    "vol": ("vol", Range(-4, 4, "it is an absolute move from -4 to 4: write 10 points as 0.1")),
    "relative_vol": ("vol_ratio", _RELATIVE),
    "rate": ("rate", _SHIFT),
    "credit_spread": ("spread", replace(RATE, usual=(-0.3, 0.3))),
    "dividends": ("dividends", _RELATIVE),
    "fx": ("fx", _RELATIVE),
    "skew": ("skew", Range(-0.5, 0.5, "it is from -0.5 to 0.5: write one point as 0.01")),
    "correlation": ("correlation", Range(-2, 2, "it is from -2 to 2: write 20 points as 0.2")),
    "default": ("defaulted", None),
}
_HEADINGS = Headings(
    ("scenario", "underlying", *_MOVES, "currency", "tenor"),
    {
        **dict.fromkeys(("name", "scenario_name"), "scenario"),
        **dict.fromkeys(("ticker", "symbol", "underlier"), "underlying"),
        **{"volatility": "vol", "spread": "credit_spread", "ccy": "currency"},
    },
    keys=("scenario",),
    labels=("scenario", "underlying", "currency", "tenor"),
)
LADDER_SPOTS = (-0.3, -0.2, -0.1, -0.05, 0.0, 0.05, 0.1, 0.2, 0.3)
LADDER_VOLS = (-0.25, 0.0, 0.25, 0.5)


def ladder_name(spot: float, vol: float) -> str:
    return f"ladder: spot {spot:+.0%}, vol {vol:+.0%}"


def ladder(underlyings: int) -> ScenarioSet:
    """Its moves of volatility are relative, so that none can go below zero."""
    rungs = [(spot, vol) for vol in LADDER_VOLS for spot in LADDER_SPOTS]
    series = np.vstack([np.zeros(len(rungs)), np.array(rungs).T])
    rows = {
        "spot": np.full(underlyings, 1, np.int32),
        "vol_ratio": np.full(underlyings, 2, np.int32),
    }
    return ScenarioSet("stress", np.array([ladder_name(*rung) for rung in rungs]), series, rows)


def _read_move(rows: Rows, name: str, allowed: Range | None) -> Array:
    if allowed is None:
        return read_switch(rows, name).astype(float)
    return rows.number(name, allowed, 0)


def _read_tenors(rows: Rows, entries: Array) -> Array:
    """In years, and NaN where there is none."""
    texts, codes = distinct(rows.column("tenor"))
    years = np.array([*map(tenor_years, texts), np.nan])[codes]
    rows.reject((codes >= 0) & ~(years <= 100), "tenor", "write it like 10d, 3m or 2y")
    keys = np.column_stack([entries, np.nan_to_num(years, nan=-1).round(9)])
    repeated = np.ones(len(rows), bool)
    repeated[np.unique(keys, axis=0, return_index=True)[1]] = False
    rows.reject(repeated, "scenario", "it names this underlying twice; merge the rows")
    return years


def _ranks(move: str, selection: Selection, gives: dict[str, Array]) -> Array:
    """The narrowest row replaces the others, blanks included. But a rate and an FX rate are a
    currency's: its own row's holds unless a narrower one gives another."""
    ranks, of_currency = selection.ranks, selection.ranks == CURRENCY
    if move == "fx":
        return np.where(gives[move], ranks, -1)
    if move == "rate":
        silent = np.where(of_currency, -1, np.minimum(ranks, 1 - 1 / (1 + ranks)))
        return np.where(gives[move], ranks, silent)
    others = np.any([own for name, own in gives.items() if name not in ("rate", "fx")], axis=0)
    return np.where(of_currency & ~others, -1, ranks)


def _term_structures(
    values: Array, years: Array, entries: Array, count: int
) -> tuple[Array, Array]:
    """Every tenor that some row has, and each entry's move there. The last entry is zero."""
    tenors = np.unique(years)
    moves = np.zeros((count + 1, len(tenors)))
    for entry, own in groups_of(entries):
        order = own[np.argsort(years[own])]
        moves[entry] = np.interp(tenors, years[order], values[order])
    return tenors, moves


def _warn_of_respellings(file: Table, names: list[str]) -> None:
    """One scenario's rows under two spellings would each move only a part of the market."""
    first: dict[str, str] = {}
    for name in names:
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := first.setdefault(key, name)) != name:
            warn(f"{file.name} has scenarios '{other}' and '{name}', which are run apart.")


def read_stress_file(path: Path, reading: Reading) -> Table:
    file = read_table(path, _HEADINGS, reading)
    file.drop_totals(unless_given=("underlying",))
    return file


def selectors_in(file: Table) -> frozenset[str]:
    """The columns that may be tags of the portfolio, simplified."""
    return frozenset(simplified(name) for name in file.columns if name not in _HEADINGS.known)


def stress_scenarios(file: Table, reading: Reading, outline: Outline) -> ScenarioSet:
    rows = Rows(file, reading)
    rows.require_columns("scenario")
    tags = tag_columns(rows, outline)
    rows.warn_of_unknown_columns(used=tags)
    if not len(rows) or not _MOVES.keys() & rows.table.columns.keys():
        raise InputError(f"{file.name} moves nothing; give rows with any of {', '.join(_MOVES)}.")
    names, scenario = rows.labels("scenario")
    if len(names) > MAX_SCENARIOS:
        raise InputError(
            f"{file.name} has {len(names):,} scenarios; the limit is {MAX_SCENARIOS:,}."
        )
    check_scenarios(len(outline.underlyings), "underlyings", len(names))
    _warn_of_respellings(file, names)
    selection = select(rows, scenario, outline, tags)
    entries, count = selection.entries, len(selection.ranks)
    years = _read_tenors(rows, entries)
    given = {move: rows.given(name) for name, (move, _) in _MOVES.items()}
    moves = {move: _read_move(rows, name, allowed) for name, (move, allowed) in _MOVES.items()}
    defaults = moves["defaulted"] > 0
    partial = defaults & given["spot"] & (moves["spot"] > WORTHLESS)
    rows.reject(partial, "spot", "a default takes the stock to zero; leave it blank")
    moves["spot"] = np.where(defaults, WORTHLESS, np.maximum(moves["spot"], WORTHLESS))
    given["spot"] |= defaults
    idle = (selection.ranks[entries] == 0) & ~np.any(list(given.values()), axis=0)
    rows.reject(idle, "scenario", "it has no moves; write 0 if none is meant")
    home = rows.says_one_of("currency", {outline.reporting_currency.lower()})
    rows.reject(
        home & (moves["fx"] != 0), "fx", "the reporting currency cannot move against itself"
    )
    dated = {
        move: own & ~np.isnan(years) & (move in BY_TENOR.fields) for move, own in given.items()
    }
    parallel = {}
    for name, (move, _) in _MOVES.items():
        own, parallel[move] = given[move] & ~dated[move], np.zeros(count + 1)
        parallel[move][entries[own]] = moves[move][own]
        differs = own & (parallel[move][entries] != moves[move])
        rows.reject(differs, name, "it has no tenors, and another row of this selection differs")
    rows.refuse_faults()

    gives = {move: np.bincount(entries, own, count) > 0 for move, own in given.items()}
    series, by_holding = [np.zeros((1, len(names)))], Columns()
    for move in (move for move, values in moves.items() if values.any()):
        winners = selection.winners(_ranks(move, selection, gives), rows, len(names))
        if parallel[move].any():
            by_holding[move] = (sum(map(len, series)) + selection.classes).astype(np.int32)
            series.append(parallel[move][winners])
        if (own := dated[move]).any():
            tenors, curves = _term_structures(moves[move][own], years[own], entries[own], count)
            bent: Array = np.any(curves[winners], axis=(1, 2))
            check_scenarios(bent.sum() * len(tenors), "points of term structures", len(names))
            places = sum(map(len, series)) + np.arange(bent.sum() * len(tenors), dtype=float)
            listed = Ragged(
                (bent * len(tenors)).astype(np.int32), np.tile(tenors, bent.sum()), places
            )
            by_holding[move + BY_TENOR_SUFFIX] = listed[selection.classes]
            series.append(curves[winners[bent]].transpose(0, 2, 1).reshape(-1, len(names)))
    for name in {"rate", "rate" + BY_TENOR_SUFFIX} & by_holding.keys() if outline.homes else ():
        by_holding[f"home_{name}"] = by_holding[name][selection.at_home]
    if "fx" in by_holding:
        reporting = outline.currencies.index(outline.reporting_currency)
        by_holding["fx"][owners_of(selection.holdings)[1] == reporting] = 0
        if len(outline.currencies) == 1:
            warn(f"{file.name} moves fx, but the portfolio is all in the reporting currency.")
    found = ScenarioSet("stress", np.array(names), np.vstack(series), {})
    return replace(found, by_holding=by_holding, holdings=selection.holdings)
