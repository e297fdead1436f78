"""Tells which vendor's file this is, imports it, and returns the lines of a report."""

import datetime
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from riskengine.errors import InputError
from riskengine.importers import activity, chains, fidelity, flex, schwab, treasury
from riskengine.importers.accounts import write_account
from riskengine.importers.chains import TERMS, Chain
from riskengine.importers.folders import ImportFolder
from riskengine.importers.ledger import Ledger
from riskengine.importers.plot import plot_fit
from riskengine.importers.settings import ImportOptions
from riskengine.importers.surface import fit_chain
from riskengine.inputs.tables import Headings, Sheet, read_sheet, read_text
from riskengine.market.curves import Curve
from riskengine.notices import warn

Content = Ledger | Chain | tuple[datetime.date, Curve]

_LAYOUTS = (fidelity.LAYOUT, flex.LAYOUT, schwab.LAYOUT, activity.FIELDS, activity.POSITIONS)
_ANY_HEADINGS = Headings(
    (
        *(name for layout in _LAYOUTS for name in layout.headings.known),
        *chains.CBOE_HEADINGS.known,
        *chains.YFINANCE_HEADINGS.known,
        "date",
    )
)
_ROWS_SEARCHED = 2000  # a Flex statement may have other sections first


def _date(options: ImportOptions, own: datetime.date | None, name: str) -> datetime.date:
    if (date := options.date or own) is None:
        raise InputError(f"{name} does not say what day it is of; give --date YYYY-MM-DD.")
    if own not in (None, date):
        warn(f"{name} is of {own}, but its prices are taken for those of --date, {date}.")
    return date


def _warn_of_unused(options: ImportOptions, kind: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            warn(f"--{name} does not apply to {kind}, and is not used.")


def _chain(chain: Chain, name: str, folder: ImportFolder, options: ImportOptions) -> list[str]:
    date, offered = _date(options, chain.date, name), len(chain.quotes) + chain.dropped.total()
    known = folder.market(options.model_copy(update={"date": date}))
    held = known.curves.get(chain.currency)
    if options.rate is None:
        folder.warn_of_zero_rates(known, [chain.currency])
    rates = held if options.rate is None else Curve.flat(options.rate)
    fit = fit_chain(chain, options.spot, date, known, rates)
    spot = fit.entry.spot
    assert fit.entry.forwards is not None and fit.entry.surface is not None
    if fit.rates is not held:
        folder.merge_curves({chain.currency: fit.rates})
    owner, (times, forwards) = {"underlying": fit.name}, fit.entry.forwards
    folder.merge("spots", pd.DataFrame([owner | {"spot": spot, "currency": chain.currency}]))
    folder.merge("forwards", pd.DataFrame(owner | {"years": times, "forward": forwards}))
    smiles = (
        owner | {"years": s.time, "strike": s.strikes, "vol": s.vols}
        for s in fit.entry.surface.smiles
    )
    folder.merge("vols", pd.concat(map(pd.DataFrame, smiles)))
    stem, quotes = re.sub(r"\W", "_", fit.name), fit.quotes
    kept = ["symbol", *TERMS, "bid", "ask", "fitted_price", "within_spread", "vendor_delta"]
    folder.put(f"quotes-{stem}.csv", quotes[kept].rename(columns={"symbol": "trade_id"}))
    picture = folder.claim(f"fit-{stem}.png")
    folder.commit(date, portfolio=folder.job.get("portfolio", f"quotes-{stem}.csv"))
    plot_fit(fit, picture)
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in chain.dropped.items())
    lines = [
        f"{fit.name} at {spot:g} on {date}: {len(quotes):,} of {offered:,} quotes are live and "
        f"two-sided; dropped {dropped or 'none'}.",
        f"{len(times)} smiles reprice {quotes['within_spread'].mean():.1%} of them within bid "
        f"and ask; see {picture.name}.",
        f"Arbitrage: {'; '.join(fit.arbitrage[:5]) or 'none'}.",
    ]
    if alone := int((~quotes["years"].isin(times)).sum()):
        warn(
            f"{alone:,} quotes are of expiries with no call and put to give a forward, or with no "
            "implied volatility, and were not fitted."
        )
    if (gaps := (quotes["fitted_delta"] - quotes["vendor_delta"]).abs().dropna()).size:
        lines.append(
            f"Our deltas differ from the vendor's by {np.median(gaps):.4f} at the median, "
            f"and {gaps.max():.4f} at most."
        )
    return lines


def _reader(rows: list[list[str]]) -> Callable[[Sheet, ImportOptions], Content] | None:
    """By the first row that is some layout's heading."""
    for row in rows:
        known = set(map(_ANY_HEADINGS.resolve, row))
        if activity.is_heading(row):
            return activity.read_activity
        if {"calls", "puts"} <= known:
            return chains.read_cboe
        if chains.is_yfinance_heading(row):
            return chains.read_yfinance
        if {"mark_price", "ending_cash"} & known:
            return flex.read_flex
        if {"last_price", "current_value"} <= known:
            return fidelity.read_fidelity
        if schwab.is_heading(row):
            return schwab.read_schwab
        if "date" in known and any(map(treasury.tenor_of, row)):
            return treasury.read_treasury
    return None


def _read(path: Path, options: ImportOptions) -> Content:
    text = (read_text(path, options) or b"").lstrip()
    if text[:1] == b"{":
        return chains.read_yahoo(path.name, text)
    if text[:1] == b"<":
        return flex.read_flex_xml(path.name, text, options)
    sheet = read_sheet(path, _ANY_HEADINGS, options)
    if (read := _reader(sheet.rows[:_ROWS_SEARCHED])) is None:
        raise InputError(
            f"{path} is none of the files that import knows: Fidelity's or Schwab's positions, an "
            "Interactive Brokers Flex or activity statement, an option chain from Cboe, Yahoo or "
            "yfinance, or Treasury par yields."
        )
    return read(sheet, options)


def import_file(path: Path, out: Path, options: ImportOptions) -> list[str]:
    folder, content = ImportFolder(out, options.overwrite), _read(path, options)
    if isinstance(content, Chain):
        if (options.currency or "").upper() != content.currency:
            _warn_of_unused(options, f"a chain in {content.currency}", "currency")
        return _chain(content, path.name, folder, options)
    if isinstance(content, Ledger):
        if not content.trades:
            raise InputError(f"{path.name} holds no positions.")
        _warn_of_unused(options, "positions", "spot")
        date = _date(options, content.date, path.name)
        return write_account(content, path.name, date, folder, options)
    day, curve = content
    _warn_of_unused(options, "Treasury yields", "rate", "spot", "currency")
    folder.merge_curves({"USD": curve})
    folder.commit(options.date or day)
    return [f"A USD zero curve out to {curve.times[-1]:g} years, from the par yields of {day}."]
