"""Says what a history lacks that the book depends on, and what it holds that goes unused."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from riskengine.columns import Array, Ragged
from riskengine.market.factors import Kind, RiskFactor
from riskengine.market.history import History
from riskengine.market.scenarios import BY_TENOR_SUFFIX, ScenarioSet
from riskengine.notices import some, warn
from riskengine.resolve.outline import Outline
from riskengine.resolve.portfolio import Portfolio

_REMARKS = {
    "gap": "has gaps in {}, which are filled with the last level",
    "jump": "has jumps in {} that look like unadjusted splits",
    "missing": "does not cover the whole window for {}",
}
_MAY_STAND_STILL = (Kind.FX, Kind.VOL, Kind.CREDIT, Kind.RATE)


def factors_read(portfolio: Portfolio) -> dict[Kind, Array]:
    """For each kind, the currencies or underlyings whose factor some trade depends on."""
    found = {}
    for kind in _MAY_STAND_STILL:
        held = (g for g in portfolio.groups if kind in {Kind.FX, *g.product.needs})
        owners = (g.positions.currency if kind.of_a_currency else g.stocks.ravel() for g in held)
        found[kind] = np.flatnonzero(np.bincount(np.concatenate([np.empty(0, int), *owners])))
    return found


def warn_of_still_factors(
    history: History, outline: Outline, read: Sequence[dict[Kind, Array]], moves: ScenarioSet
) -> None:
    currencies, underlyings = outline.currencies, outline.underlyings.to_pylist()
    for kind in _MAY_STAND_STILL:
        names = currencies if kind.of_a_currency else underlyings
        own = moves.by_currency if kind.of_a_currency else moves.by_underlying
        tenors = own.get(kind.move + BY_TENOR_SUFFIX, Ragged.empty(len(names)))
        still = (own[kind.move] == 0) & (tenors.counts == 0)
        depended_on = np.zeros(len(names), bool)
        for chunk in read:
            depended_on[chunk[kind]] = True
        if kind is Kind.FX:
            depended_on[currencies.index(outline.reporting_currency)] = False
        lacking = (RiskFactor(kind, names[n] or "*") for n in np.flatnonzero(still & depended_on))
        if factors := sorted(map(str, lacking)):
            warn(
                f"{history.name} has no {some(factors, 10)}. The book depends on it, but it stands "
                "still in every scenario from the history."
            )


def report_on(history: History, outline: Outline, notes: list[dict[str, Any]]) -> None:
    """Warns of the notes so far, and adds one of the series that nothing used."""
    for kind, remark in _REMARKS.items():
        if factors := sorted({note["factor"] for note in notes if note["kind"] == kind}):
            warn(f"{history.name} {remark.format(some(factors, 10))}; the report lists the dates.")
    if not (unused := history.unused):
        return
    notes.append(
        {
            "factor": some(unused, 20),
            "kind": "unused",
            "count": len(unused),
            "dates": [],
            "detail": "the book does not depend on it",
        }
    )
    # A history may well cover more than the book. Another word beside a held name is different.
    held = {name.casefold() for name in outline.underlyings.to_pylist()}
    currencies = [currency for currency in outline.currencies if currency]

    def looks_meant(name: str) -> bool:
        words = re.split(r"[\s_.()/=^]+", name.casefold())
        pairs = (rf"([A-Z]{{3}}/?)?{re.escape(currency)}" for currency in currencies)
        return (
            ":" in name
            or not held.isdisjoint(words)
            or any(re.match(p, name.upper()) for p in pairs)
        )

    dated = {(f.kind, f.name.casefold()) for f in {*history.factors} - {*unused} if f.tenor}
    meant = [
        f
        for f in unused
        if f.strike is not None
        or (f.kind, f.name.casefold()) in dated
        or (f.kind is Kind.SPOT and looks_meant(f.name))
    ]
    if meant:
        warn(
            f"{history.name}: no use is made of {some(meant, 10)}. Series are named like ALFA, "
            "ALFA:vol, ALFA:credit, USD:rate and EUR:fx, or else by tenor, like USD:rate:2y."
        )
