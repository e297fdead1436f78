"""Writes a broker's ledger to a folder, with the rates that it needs, and says what it lacks."""

import datetime
from collections import Counter

import pandas as pd

from riskengine.errors import InputError
from riskengine.importers.folders import ImportFolder
from riskengine.importers.ledger import OPTIONS, Ledger
from riskengine.importers.settings import ImportOptions
from riskengine.market.curves import Curve
from riskengine.market.snapshot import MarketSnapshot
from riskengine.notices import some, warn

_PRICED = ("stock", "cash", "future", *OPTIONS)


def _rates(
    ledger: Ledger, currency: str, needed: set[str], known: MarketSnapshot, given: float | None
) -> dict[str, Curve]:
    """The curves to add, for options in the `needed` currencies."""
    missing = sorted(needed - known.curves.keys())
    if given is not None:
        if others := [other for other in missing if other != currency]:
            warn(f"--rate is taken for {some(others)} as well as {currency}; see curves.csv.")
        return dict.fromkeys([currency, *missing], Curve.flat(given))
    if missing and ledger.needs_rate and currency not in known.curves:
        raise InputError(
            "Options need a rate: give --rate, or first import Treasury yields into --out."
        )
    if missing:
        warn(
            f"No interest rate was given, so {some(missing)} is ASSUMED TO BE 0 in curves.csv. "
            "Options keep the broker's values, but their implied volatilities, Greeks and "
            "scenarios depend on it. Import again with --rate and --overwrite, or edit curves.csv."
        )
    return dict.fromkeys(missing, Curve.flat(0))


def _exchange_rates(name: str, ledger: Ledger, currency: str) -> dict[str, float]:
    """In the reporting currency, which may not be the account's."""
    rates = dict(ledger.fx)
    if ledger.currency not in (None, currency):
        rates[ledger.currency] = 1
    if not rates.keys() - {currency}:
        return {}
    if ledger.currency != currency and currency not in rates:
        if not ledger.fx:
            return {}
        raise InputError(
            f"{name} is in {ledger.currency} and has no rate for {currency}; leave out --currency."
        )
    return {other: rate / rates.get(currency, 1) for other, rate in rates.items()}


def _warn_of_notes(name: str, ledger: Ledger) -> None:
    for reason, rows in ledger.unused.items():
        warn(f"{name}: row {some(rows)} is left out: {reason}.")
    noted = dict[tuple[bool, str], list[str]]()
    for entry in ledger.entries:
        if entry["trade_id"] and entry["note"]:
            key = entry["outcome"] in _PRICED, entry["note"]
            noted.setdefault(key, []).append(entry["trade_id"])
    for (is_priced, note), names in noted.items():
        if is_priced:
            warn(f"{some(names)}: {note}. If that is wrong, change portfolio.csv.")
        else:
            warn(f"{some(names)} cannot be priced, and will fail in a run: {note}.")


def _warn_of_gaps(
    name: str, trades: pd.DataFrame, known: MarketSnapshot, convertible: set[str]
) -> None:
    quoted = [ticker for ticker, entry in known.underlyings.items() if entry.spot > 0]
    lacking = trades["product"].isin(["stock", *OPTIONS]) & trades["spot"].isna()
    if names := sorted(set(trades["underlying"][lacking]).difference(quoted)):
        warn(f"{name} has no price for {some(names, 20)}; their rows fail until spots.csv has one.")
    unmarked = trades["product"].isin(OPTIONS) & ~(trades["market_price"] > 0)
    if unmarked.any():
        warn(
            f"{name} has no mark above 0 to imply a volatility from for "
            f"{some(trades['trade_id'][unmarked].tolist())}; vols.csv can give one."
        )
    if names := sorted(set(trades["currency"]) - convertible):
        warn(f"{name} has no exchange rate for {some(names)}; its rows fail until fx.csv has one.")


def write_account(
    ledger: Ledger, name: str, date: datetime.date, folder: ImportFolder, options: ImportOptions
) -> list[str]:
    trades = ledger.portfolio()
    currency = (options.currency or ledger.currency or "").upper()
    if not currency:
        raise InputError(f"{name} does not show the account's currency; give --currency.")
    if missing := trades["trade_id"][trades["quantity"].isna()].tolist():
        raise InputError(f"{name} gives no quantity or amount for {some(missing)}.")
    known = folder.market(options.model_copy(update={"date": date}))
    needed = set(trades["currency"][trades["product"].isin(["future", *OPTIONS])])
    if curves := _rates(ledger, currency, needed, known, options.rate):
        folder.merge_curves(curves)
    folder.warn_of_zero_rates(known, needed - curves.keys())
    if fx := _exchange_rates(name, ledger, currency):
        folder.merge("fx", pd.DataFrame({"currency": list(fx), "rate": list(fx.values())}))
    folder.put("portfolio.csv", trades)
    folder.put("ledger.csv", pd.DataFrame(ledger.entries).sort_values("row"))
    folder.commit(date, portfolio="portfolio.csv", currency=currency)
    _warn_of_notes(name, ledger)
    _warn_of_gaps(name, trades, known, {currency, *fx, *known.fx})
    counts = Counter(entry["outcome"] for entry in ledger.entries)
    outcomes = ", ".join(f"{count} {what}" for what, count in counts.items())
    return [f"{len(ledger.entries)} rows as of {date}: {outcomes}; see ledger.csv."]
