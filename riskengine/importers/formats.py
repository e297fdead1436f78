"""Tells which vendor's file this is, imports it, and returns the lines of a report."""

import datetime
import re
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from riskengine.errors import InputError
from riskengine.importers import chains, fidelity, flex, treasury
from riskengine.importers.chains import TERMS, Chain
from riskengine.importers.folders import ImportFolder
from riskengine.importers.ledger import Ledger
from riskengine.importers.plot import plot_fit
from riskengine.importers.settings import ImportOptions
from riskengine.importers.surface import fit_chain
from riskengine.inputs.tables import Headings, read_sheet, read_text
from riskengine.market.curves import Curve

_ANY_HEADINGS = Headings(
    (*fidelity.HEADINGS.known, *flex.HEADINGS.known, *chains.CBOE_HEADINGS.known, "date")
)
_ROWS_SEARCHED = 2000  # a Flex statement may have other sections first
_PRICED = {"stock", "cash", "american", "european"}


def _date(options: ImportOptions, own: datetime.date | None, name: str) -> datetime.date:
    if (date := options.date or own) is None:
        raise InputError(f"{name} does not say what day it is of; give --date YYYY-MM-DD.")
    return date


def _curve_table(currency: str, curve: Curve) -> pd.DataFrame:
    return pd.DataFrame({"currency": currency, "years": curve.times, "rate": curve.rates})


def _positions(
    ledger: Ledger, name: str, folder: ImportFolder, options: ImportOptions
) -> list[str]:
    if not ledger.trades:
        raise InputError(f"{name} holds no positions.")
    date, trades = _date(options, ledger.date, name), ledger.portfolio()
    currency = (options.currency or ledger.currency or "").upper()
    if not currency:
        raise InputError(f"{name} does not show the account's currency; give --currency.")
    if missing := trades["trade_id"][trades["quantity"].isna()].tolist():
        raise InputError(f"{name} gives no quantity or amount for {', '.join(missing[:5])}.")
    is_option = trades["product"].isin(["american", "european"])
    curves = folder.market(options.model_copy(update={"date": date})).curves
    if options.rate is not None:
        folder.merge("curves", _curve_table(currency, Curve.flat(options.rate)))
    elif is_option.any() and currency not in curves:
        raise InputError(
            "Options need a rate: give --rate, or first import Treasury yields into --out."
        )
    if len(ledger.fx.keys() - {currency}):
        rates = {other: rate / ledger.fx.get(currency, 1) for other, rate in ledger.fx.items()}
        folder.merge("fx", pd.DataFrame({"currency": list(rates), "rate": list(rates.values())}))
    folder.put("portfolio.csv", trades)
    folder.put("ledger.csv", pd.DataFrame(ledger.entries).sort_values("row"))
    folder.commit(date, portfolio="portfolio.csv", currency=currency)
    counts = Counter(entry["outcome"] for entry in ledger.entries)
    lines = [
        f"{len(ledger.entries)} rows as of {date}: "
        + ", ".join(f"{n} {what}" for what, n in counts.items())
        + "; see ledger.csv."
    ]
    unpriced = trades["product"].isin(_PRICED - {"cash"}) & trades["spot"].isna()
    if unpriced.any():
        names = ", ".join(sorted(set(trades["underlying"][unpriced])))
        lines.append(f"The file has no price for {names}; their rows fail until spots.csv has one.")
    if (others := ~trades["product"].isin(_PRICED)).any():
        lines.append(f"{others.sum()} rows are of kinds that cannot be priced, and will fail.")
    return lines


def _chain(chain: Chain, name: str, folder: ImportFolder, options: ImportOptions) -> list[str]:
    date, spot, offered = (
        _date(options, chain.date, name),
        options.spot or chain.spot,
        len(chain.quotes) + chain.dropped.total(),
    )
    if spot is None or not spot > 0:
        raise InputError(f"{name} does not give the underlying's price; give --spot.")
    known = folder.market(options.model_copy(update={"date": date}))
    held = known.curves.get(chain.currency)
    fit = fit_chain(
        chain, spot, date, known, held if options.rate is None else Curve.flat(options.rate)
    )
    assert fit.entry.forwards is not None and fit.entry.surface is not None
    if fit.rates is not held:
        folder.merge("curves", _curve_table(chain.currency, fit.rates))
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
        lines.append(
            f"{alone:,} quotes are of expiries with no call and put to give a forward, and "
            "were not fitted."
        )
    if (gaps := (quotes["fitted_delta"] - quotes["vendor_delta"]).abs().dropna()).size:
        lines.append(
            f"Our deltas differ from the vendor's by {np.median(gaps):.4f} at the median, "
            f"and {gaps.max():.4f} at most."
        )
    return lines


def _format(cells: set[str]) -> Literal["fidelity", "flex", "cboe", "treasury"] | None:
    known = set(map(_ANY_HEADINGS.resolve, cells))
    if {"calls", "puts"} <= known:
        return "cboe"
    if {"mark_price", "ending_cash"} & known:
        return "flex"
    if {"last_price", "current_value"} <= known:
        return "fidelity"
    return "treasury" if "date" in known and any(map(treasury.tenor_of, cells)) else None


def import_file(path: Path, out: Path, options: ImportOptions) -> list[str]:
    folder, text = ImportFolder(out, options.overwrite), read_text(path, options) or b""
    if text.lstrip()[:1] == b"{":
        return _chain(chains.read_yahoo(path.name, text), path.name, folder, options)
    if text.lstrip()[:1] == b"<":
        return _positions(
            flex.read_flex(flex.xml_sheet(path.name, text), options), path.name, folder, options
        )
    sheet = read_sheet(path, _ANY_HEADINGS, options)
    match _format({cell for row in sheet.rows[:_ROWS_SEARCHED] for cell in row}):
        case "cboe":
            return _chain(chains.read_cboe(sheet, options), path.name, folder, options)
        case "flex":
            return _positions(flex.read_flex(sheet, options), path.name, folder, options)
        case "fidelity":
            return _positions(fidelity.read_fidelity(sheet, options), path.name, folder, options)
        case "treasury":
            day, curve = treasury.read_treasury(sheet, options)
            folder.merge("curves", _curve_table("USD", curve))
            folder.commit(options.date or day)
            return [
                f"A USD zero curve out to {curve.times[-1]:g} years, from the par yields of {day}."
            ]
    raise InputError(
        f"{path} is none of the files that import knows: Fidelity positions, an Interactive "
        "Brokers Flex statement, a Cboe quote table, a Yahoo option chain or Treasury par yields."
    )
