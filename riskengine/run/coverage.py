"""Says what a history lacks that the book depends on, and what it holds that goes unused."""

import re
from typing import Any

import numpy as np

from riskengine.inputs.history import History, factor_kind
from riskengine.market.scenarios import ScenarioSet
from riskengine.notices import some, warn
from riskengine.run.portfolio import Portfolio

_REMARKS = {
    "gap": "has gaps in {}, which are filled with the last level",
    "jump": "has jumps in {} that look like unadjusted splits",
    "missing": "does not cover the whole window for {}",
}


def warn_of_still_factors(history: History, portfolio: Portfolio, moves: ScenarioSet) -> None:
    names = np.array(portfolio.underlyings.to_pylist(), object)
    currencies = np.array([currency or "*" for currency in portfolio.currencies], object)
    foreign = np.array(portfolio.currencies) != portfolio.reporting_currency
    still: dict[str, set[str]] = {kind: set() for kind in ("fx", "vol", "credit", "rate")}
    for group in portfolio.groups:
        good = portfolio.rows.good[group["row"]]
        held, paid_in = (np.unique(group[column][good]) for column in ("underlying", "currency"))
        still["fx"].update(currencies[paid_in[(foreign & (moves.by_currency["fx"] == 0))[paid_in]]])
        if group.product.has_expiry:
            still["vol"].update(names[held[moves.by_underlying["vol_ratio"][held] == 0]])
            still["rate"].update(currencies[paid_in[moves.by_currency["rate"][paid_in] == 0]])
        if group.product.has_credit:
            still["credit"].update(names[held[moves.by_underlying["spread"][held] == 0]])
    for kind, owners in still.items():
        if factors := [f"{owner}:{kind}" for owner in sorted(owners)]:
            warn(
                f"{history.name} has no {some(factors, 10)}. The book depends on it, but it stands "
                "still in every scenario from the history."
            )


def report_on(history: History, portfolio: Portfolio, notes: list[dict[str, Any]]) -> None:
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
    held = {name.casefold() for name in portfolio.underlyings.to_pylist()}
    currencies = [currency for currency in portfolio.currencies if currency]
    meant = [
        factor
        for factor in unused
        if not factor_kind(factor)
        and (
            ":" in factor
            or held.intersection(re.split(r"[\s_.()/=^]+", factor.casefold()))
            or any(re.match(rf"([A-Z]{{3}}/?)?{re.escape(c)}", factor.upper()) for c in currencies)
        )
    ]
    if meant:
        warn(
            f"{history.name}: no use is made of {some(meant, 10)}. Series are named like ALFA, "
            "ALFA:vol, ALFA:credit, USD:rate and EUR:fx."
        )
