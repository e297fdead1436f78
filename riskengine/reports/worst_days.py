"""What moved on the worst days?"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from riskengine.columns import Array, places_in
from riskengine.market.scenarios import ScenarioSet
from riskengine.reports import charts
from riskengine.reports.frame import Section, heading, side_by_side
from riskengine.reports.losses import LOSS_FIELDS, PNL, Losses
from riskengine.reports.results import Results, highest
from riskengine.reports.tables import Field, Inner, table, with_figures
from riskengine.reports.text import KIND_NAMES, risk_label
from riskengine.run.shards import StoredPlan

_WORST, _MOST_DAYS = 10, 2500
_VOL_YEARS, _CURVE_YEARS = 0.25, 2.0
_OWN_MOVES = (Field("spot", "Its stock", "move"), Field("vol_ratio", "Its vol", "move"))
_NOTE = (
    "Stocks and vols are the median move of the underlyings, with vols relative and at 3 months. "
    "Curves are at 2 years. A row opens to the underlyings that lost most."
)


class _Moves:
    """The market's, in a few scenarios."""

    def __init__(self, every: ScenarioSet, chosen: Array, numbering: dict[str, pa.Array]) -> None:
        self._moves = replace(every, names=every.names[chosen], series=every.series[:, chosen])
        self._names, self._currencies = numbering["underlying"], numbering["currency"].to_pylist()
        every_name = np.arange(len(self._names))
        self._of_stocks = {
            name: self._moves.moves_at(name, years, every_name, 0 * every_name)
            for name, years in (("spot", 0), ("vol_ratio", _VOL_YEARS), ("spread", _CURVE_YEARS))
        }
        # A basket's name has no moves, nor has cash.
        self._has_moves = every.by_underlying["spot"] > 0
        self._has_moves &= ~pc.match_substring(self._names, ";").to_numpy()

    def _largest(self, name: str, years: float) -> tuple[str, Array]:
        """The currency that moved most."""
        each = np.arange(len(self._currencies))
        moves = self._moves.moves_at(name, years, 0 * each, each)
        place = int(np.abs(moves).sum(axis=1).argmax())
        return self._currencies[place], moves[place]

    def market(self) -> dict[Field, Array]:
        found = {}
        for field in (
            *(Field("spot", "Stocks", "move"), Field("vol_ratio", "Vols", "move")),
            Field("spread", "Credit", "basis_points"),
        ):
            if self._has_moves.any():
                found[field] = np.median(self._of_stocks[field.key][self._has_moves], axis=0)
        (curve, rates), (currency, fx) = self._largest("rate", _CURVE_YEARS), self._largest("fx", 0)
        found[Field("rate", f"{curve} rates".strip(), "basis_points")] = rates
        return found | {Field("fx", currency, "move"): fx}

    def add_own(self, scenario: int, losers: list[dict[str, Any]]) -> None:
        places = places_in(pa.array([row["name"] for row in losers], pa.string()), self._names)
        for row, place in zip(losers, places, strict=True):
            if place >= 0 and self._has_moves[place]:
                row |= {f.key: float(self._of_stocks[f.key][place, scenario]) for f in _OWN_MOVES}


def _worst(kind: str, pnl: pa.Table, chosen: Array, losses: Losses, moves: _Moves) -> Markup:
    rows, losers = losses.explained(kind, pnl.take(chosen))
    market = moves.market()
    for number, row in enumerate(rows):
        row |= {field.key: own[number] for field, own in market.items()}
        moves.add_own(number, losers[number])
    name = "Scenario" if kind == "monte_carlo" else "Day"
    fields = with_figures([*LOSS_FIELDS[:2], *market, *LOSS_FIELDS[2:]], rows)
    inner = Inner([Field("name", "Underlying", "text"), PNL, *_OWN_MOVES], losers)
    title = f"Worst {name.lower()}s"
    return table(title, [Field("scenario", name, "day"), *fields], rows, note=_NOTE, inner=inner)


def _charts(run: Results, kind: str, pnl: pa.Table) -> Markup:
    amounts = pnl["pnl"].to_numpy()
    levels = {risk_label(f): -f["value"] for f in run.figures if f["kind"] == kind}
    shown = [charts.histogram("Distribution of P&L", amounts, levels)]
    if kind != "monte_carlo" and len(pnl) <= _MOST_DAYS:
        title, days = "P&L of today's book on each day", pnl["scenario"].to_pylist()
        shown.insert(0, charts.by_date(title, days, bars={"P&L": amounts}, levels=levels))
    return side_by_side(*shown)


def worst_days(run: Results, contributors: Callable[[str], Markup]) -> Section:
    blocks: list[Markup] = []
    totals = {kind: pnl for kind in run.tails if (pnl := run.pnl(kind))}
    if totals:
        chosen = {kind: highest(-pnl["pnl"].to_numpy(), _WORST) for kind, pnl in totals.items()}
        losses = Losses(run, {k: totals[k]["scenario"].take(own) for k, own in chosen.items()})
        plan = StoredPlan(run.folder)
        sets, numbering = {one.kind: one for one in plan.scenarios().sets}, plan.numbering()
    for kind, pnl in totals.items():
        moves = _Moves(sets[kind], chosen[kind], numbering)
        blocks += [heading(f"{KIND_NAMES[kind]} scenarios")] * (len(totals) > 1)
        blocks += [_charts(run, kind, pnl), _worst(kind, pnl, chosen[kind], losses, moves)]
        blocks.append(contributors(kind))
    return Section("worst-days", "What moved on the worst days?", blocks, "Worst days")
