"""Stress scenarios: the user's file, and the built-in ladder."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.errors import InputError
from riskengine.inputs.cells import distinct
from riskengine.inputs.names import matched
from riskengine.inputs.rows import RATE, Range, Rows
from riskengine.inputs.tables import Headings, read_table
from riskengine.market.scenarios import ScenarioSet, check_scenarios
from riskengine.notices import some, warn
from riskengine.settings import MAX_SCENARIOS, Reading

_SHIFT = replace(RATE, usual=(-0.2, 0.2))
_RELATIVE = Range(-1, 9, "it is a relative move from -1 to 9: write -20% as -0.2")
# A column of the file: the field of a shock that it fills, and its range.
_MOVES = {
    "spot": ("spot", _RELATIVE),
    "vol": ("vol", Range(-4, 4, "it is an absolute move from -4 to 4: write 10 points as 0.1")),
    "relative_vol": ("vol_ratio", _RELATIVE),
    "rate": ("rate", _SHIFT),
    "credit_spread": ("spread", replace(RATE, usual=(-0.3, 0.3))),
}
_HEADINGS = Headings(
    ("scenario", "underlying", *_MOVES),
    {
        **dict.fromkeys(("name", "scenario_name"), "scenario"),
        **dict.fromkeys(("ticker", "symbol", "underlier"), "underlying"),
        **{"volatility": "vol", "spread": "credit_spread"},
    },
    keys=("scenario",),
    labels=("scenario", "underlying"),
)
_WORTHLESS = -1 + 1e-10  # a stock at exactly zero has no logarithm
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


def read_stress(path: Path, reading: Reading, underlyings: pa.Array) -> ScenarioSet:
    file = read_table(path, _HEADINGS, reading)
    file.drop_totals(unless_given=("underlying",))
    rows = Rows(file, reading)
    rows.require_columns("scenario")
    rows.warn_of_unknown_columns()
    if not len(rows) or not _MOVES.keys() & rows.table.columns.keys():
        raise InputError(f"{path} moves nothing; give rows with any of {', '.join(_MOVES)}.")
    names, scenario = rows.labels("scenario")
    if len(names) > MAX_SCENARIOS:
        raise InputError(f"{path} has {len(names):,} scenarios; the limit is {MAX_SCENARIOS:,}.")
    check_scenarios(len(underlyings), "underlyings", len(names))
    written, codes = distinct(rows.column("underlying"))
    held = underlyings.to_pylist()
    named, spelling = np.unique(np.array(matched(written, held), object), return_inverse=True)
    targets = named.tolist()
    target = np.append(spelling, -1)[codes]
    everything = (target < 0) | (target == (targets.index("*") if "*" in targets else -1))
    target = np.where(everything, len(targets), target)
    repeated = np.ones(len(rows), bool)
    repeated[np.unique(np.column_stack([scenario, target]), axis=0, return_index=True)[1]] = False
    rows.reject(repeated, "scenario", "it names this underlying twice; merge the rows")
    moved = np.logical_or.reduce([rows.given(name) for name in _MOVES])
    rows.reject(everything & ~moved, "scenario", "it has no moves; write 0 if none is meant")
    moves = {field: rows.number(name, allowed, 0) for name, (field, allowed) in _MOVES.items()}
    moves["spot"] = np.maximum(moves["spot"], _WORTHLESS)
    rows.refuse_faults()

    if absent := sorted(set(targets) - (holds := set(held)) - {"*"}):
        warn(f"{path.name} shocks {some(absent, 10)}, which the portfolio does not hold.")
    # Only names that are held get a row of moves. The last row is for all the others.
    kept = np.flatnonzero([name in holds and name != "*" for name in targets])
    row_of = {targets[place]: row for row, place in enumerate(kept)}
    places = np.array([row_of.get(name, len(kept)) for name in held])
    own = np.isin(target, kept)
    series, by_underlying = [np.zeros((1, len(names)))], {}
    for field, values in moves.items():
        if values.any():
            table = np.zeros((len(kept) + 1, len(names)))
            table[:, scenario[everything]] = values[everything]
            table[np.searchsorted(kept, target[own]), scenario[own]] = values[own]
            by_underlying[field] = (places + sum(map(len, series))).astype(np.int32)
            series.append(table)
    return ScenarioSet("stress", np.array(names), np.vstack(series), by_underlying)
