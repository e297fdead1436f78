"""Option chains from Cboe's quote tables, Yahoo's JSON and yfinance, as one table of quotes."""

import datetime
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from riskengine.errors import InputError
from riskengine.importers.sections import filled_rows, sections
from riskengine.importers.stamps import last_session, session_of
from riskengine.inputs.cells import as_text
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import SpellingError, parse_number
from riskengine.inputs.symbols import ON_A_FUTURE, ListedOption, parse_symbol
from riskengine.inputs.tables import Headings, Sheet
from riskengine.notices import some, warn
from riskengine.settings import Reading

CBOE_HEADINGS = Headings(("calls", "puts", "strike", "bid", "ask"))
YFINANCE_HEADINGS = Headings(("contract_symbol", "bid", "ask", "last_trade_date", "currency"))
_SIDE = Headings(("symbol", "bid", "ask", "delta"), {"calls": "symbol", "puts": "symbol"})
TERMS = ("product", "underlying", "option_type", "strike", "expiry", "expiry_time")
_STAMP = re.compile(r"(?:Date:|^(?=[^@]*\d{4} *@))\s*(.+?)[\s,]*(?:\b(?:Bid|Last)\b.*)?$", re.I)
# Cboe's older tables: 13 Dec 125.00 (ALFA1327L125-E) gives the year, the day, a letter for the
# month and side, the strike and an exchange.
_OLD_SYMBOL = re.compile(r".*\(([A-Z]+\d?)(\d\d)(\d\d)([A-X])([\d.]+)(?:-\w+)?\)")
_INDEX = re.compile(r"\^|(?!.*(shares|spdr|fund|etf|trust))[^()]* index$", re.I)
_AMERICAN_INDEX = "OEX"

Quote = tuple[str, float, float, float]  # symbol, bid, ask and the vendor's delta


@dataclass
class Chain:
    """`quotes` has a row for each contract: its symbol and terms, bid, ask and vendor_delta."""

    quotes: pd.DataFrame
    spot: float | None
    date: datetime.date | None
    currency: str = "USD"
    dropped: Counter[str] = field(default_factory=Counter)

    def drop(self, where: pd.Series, reason: str) -> None:
        if where.any():
            self.dropped[reason] += int(where.sum())
            self.quotes = self.quotes[~where].reset_index(drop=True)


def _option(symbol: str) -> ListedOption:
    if (old := _OLD_SYMBOL.fullmatch(symbol)) is None:
        return parse_symbol(symbol)
    root, year, day, letter, strike = old.groups()
    side, month = divmod(ord(letter) - ord("A"), 12)
    option = parse_symbol(f"{root}{year}{month + 1:02}{day}{'CP'[side]}{strike}")
    # Until 2015, monthly options were dated the Saturday after they settled.
    return replace(option, expiry=option.expiry - datetime.timedelta(option.expiry.weekday() == 5))


def _chain(name: str, records: list[Quote], is_index: bool = False, **facts: Any) -> Chain:
    quotes, dropped, unread = [], Counter[str](), []
    for symbol, bid, ask, delta in records:
        try:
            option = _option(symbol)
        except SpellingError:
            dropped["no OCC symbol"] += 1
            unread += [symbol] if symbol else []
            continue
        if option.is_on_a_future:
            raise InputError(f"{name} holds {option.root} options: {ON_A_FUTURE}.")
        if option.is_adjusted:
            dropped["adjusted contract"] += 1
            continue
        terms = {term: getattr(option, term) for term in TERMS}
        quotes.append({"symbol": symbol, **terms, "bid": bid, "ask": ask, "vendor_delta": delta})
    if not quotes:
        raise InputError(f"{name} has no quote with an OCC symbol.")
    if unread:
        warn(f"{name}: {some(unread)} is no OCC symbol, and is left out.")
    chain = Chain(pd.DataFrame(quotes), dropped=dropped, **facts)
    underlying = chain.quotes["underlying"].mode()[0]
    if others := sorted(set(chain.quotes["underlying"]) - {underlying}):
        warn(f"{name}: only {underlying} is imported; give {some(others)} a file each.")
    chain.drop(chain.quotes["underlying"] != underlying, "another underlying")
    chain.drop(chain.quotes.duplicated(list(TERMS)), "repeated")
    if is_index and underlying != _AMERICAN_INDEX and chain.quotes["product"][0] == "american":
        warn(
            f"{underlying} is an index, so its options are taken as European, settled at the close."
        )
        chain.quotes["product"] = "european"
    return chain


def _texts(rows: Rows, name: str) -> list[str]:
    texts: list[str] = as_text(rows.column(name)).fill_null("").to_pylist()
    return texts


def _quotes(rows: Rows, symbol: str) -> list[Quote]:
    rows.require_columns("bid", "ask")
    # An unreadable figure is junk, which is dropped and counted with the rest.
    numbers = (rows.number(name, default=np.nan).tolist() for name in ("bid", "ask", "delta"))
    return list(zip(_texts(rows, symbol), *numbers, strict=True))


def _last_close(title: str) -> datetime.date | None:
    stamp = _STAMP.search(title)
    return session_of(stamp[1]) if stamp else None


def _last_price(name: str, titles: list[list[str]], mark: str | None) -> float | None:
    for cell in (cell for title in titles for cell in title):
        if cell.lower().startswith("last:"):
            try:
                return parse_number(cell[5:], mark)[0]
            except SpellingError as error:
                raise InputError(f"{name}: in '{cell}', {error}.") from None
    # The older layout has the ticker and (the name), then the price and its change.
    for title in titles:
        for label, cell in pairwise(title):
            if label.endswith(")"):
                with suppress(SpellingError):
                    return parse_number(cell, mark)[0]
    return None


def read_cboe(sheet: Sheet, reading: Reading) -> Chain:
    start = sheet.heading_row(CBOE_HEADINGS)
    places = {CBOE_HEADINGS.resolve(cell): place for place, cell in enumerate(sheet.rows[start])}
    if not {"calls", "puts"} <= places.keys() or places["calls"] > places["puts"]:
        raise InputError(f"{sheet.name} needs a Calls column and then a Puts one, as Cboe has it.")
    records: list[Quote] = []
    for side in (slice(places["calls"], places["puts"]), slice(places["puts"], None)):
        cells = [row[side] for row in sheet.rows[start:]]
        rows = Rows(replace(sheet, rows=cells, first_row=start + 1).table(_SIDE), reading)
        records += _quotes(rows, "symbol")
    titles = [cells for _, cells in filled_rows(replace(sheet, rows=sheet.rows[:start]))]
    spot = _last_price(sheet.name, titles, rows.reader.decimal_mark)
    days = (_last_close(", ".join(cells)) for cells in titles)
    return _chain(
        sheet.name,
        records,
        is_index=any(_INDEX.match(cells[0]) for cells in titles),
        spot=spot if spot and spot > 0 else None,
        date=next(filter(None, days), None),
    )


def is_yfinance_heading(row: list[str]) -> bool:
    return "contract_symbol" in map(YFINANCE_HEADINGS.resolve, row)


def read_yfinance(sheet: Sheet, reading: Reading) -> Chain:
    """Calls, puts or both, under one heading or each under its own. It has no spot and no date."""
    starts = [place for place, row in enumerate(sheet.rows) if is_yfinance_heading(row)]
    parts = [Rows(part.table(YFINANCE_HEADINGS), reading) for part in sections(sheet, starts)]
    currencies = {text.upper() for rows in parts for text in _texts(rows, "currency")} - {""}
    if len(currencies) > 1:
        raise InputError(f"{sheet.name} is in {some(sorted(currencies))}; give each its own file.")
    traded = [text for rows in parts for text in _texts(rows, "last_trade_date")]
    latest = pd.to_datetime(pd.Series(traded), utc=True, errors="coerce", format="ISO8601").max()
    date = None
    if reading.date is None and not pd.isna(latest):
        date = last_session(latest.to_pydatetime())
        warn(f"{sheet.name} has no date, so it is its last trade's, {date}; --date gives another.")
    records = [quote for rows in parts for quote in _quotes(rows, "contract_symbol")]
    # OCC's contracts are in dollars.
    return _chain(sheet.name, records, spot=None, date=date, currency=min(currencies or {"USD"}))


def _figure(record: dict[str, Any], name: str) -> float:
    """Yahoo's formatted responses wrap each number."""
    value = record.get(name)
    value = value.get("raw") if isinstance(value, dict) else value
    return np.nan if value is None else float(value)


def read_yahoo(name: str, text: bytes) -> Chain:
    try:
        result = json.loads(text)["optionChain"]["result"][0]
        quote = result["quote"]
        records = [
            (
                str(contract["contractSymbol"]),
                _figure(contract, "bid"),
                _figure(contract, "ask"),
                np.nan,
            )
            for expiry in result["options"]
            for contract in (*expiry.get("calls", ()), *expiry.get("puts", ()))
        ]
        local = _figure(quote, "regularMarketTime") + quote.get("gmtOffSetMilliseconds", 0) / 1000
        date = (
            None if np.isnan(local) else datetime.datetime.fromtimestamp(local, datetime.UTC).date()
        )
        spot, currency = _figure(quote, "regularMarketPrice"), str(quote.get("currency", "USD"))
        is_index = quote.get("quoteType") == "INDEX"
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{name} is not a Yahoo option chain ({error!r}).") from error
    return _chain(
        name,
        records,
        is_index,
        spot=spot if spot > 0 else None,
        date=date,
        currency=currency.upper(),
    )
