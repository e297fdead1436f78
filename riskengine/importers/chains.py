"""Option chains from Cboe's quote tables and Yahoo's JSON, as one table of quotes."""

import datetime
import json
import re
import zoneinfo
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from riskengine.errors import InputError
from riskengine.inputs.cells import as_text
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import SpellingError, parse_date, parse_number
from riskengine.inputs.symbols import parse_symbol
from riskengine.inputs.tables import Headings, Sheet
from riskengine.settings import Reading

CBOE_HEADINGS = Headings(("calls", "puts", "strike", "bid", "ask"))
_SIDE = Headings(("symbol", "bid", "ask", "delta"), {"calls": "symbol", "puts": "symbol"})
TERMS = ("product", "underlying", "option_type", "strike", "expiry", "expiry_time")
_STAMP = re.compile(
    r"Date:\s*(.+?)\s+at\s+(\d+):(\d+)\s*([AP]M)?\s*(?:(?:GMT|UTC)([+-]\d+)?(?::(\d+))?(\b))?", re.I
)
_OPENING = datetime.time(9, 30)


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


def _chain(name: str, records: list[tuple[str, float, float, float]], **facts: Any) -> Chain:
    quotes, dropped = [], Counter[str]()
    for symbol, bid, ask, delta in records:
        try:
            option = parse_symbol(symbol)
        except SpellingError:
            dropped["no OCC symbol"] += 1
            continue
        if option.is_adjusted:
            dropped["adjusted contract"] += 1
            continue
        terms = {term: getattr(option, term) for term in TERMS}
        quotes.append({"symbol": symbol, **terms, "bid": bid, "ask": ask, "vendor_delta": delta})
    if not quotes:
        raise InputError(f"{name} has no quote with an OCC symbol.")
    chain = Chain(pd.DataFrame(quotes), dropped=dropped, **facts)
    chain.drop(
        chain.quotes["underlying"] != chain.quotes["underlying"].mode()[0], "another underlying"
    )
    chain.drop(chain.quotes.duplicated(list(TERMS)), "repeated")
    return chain


def _last_close(title: str) -> datetime.date | None:
    """A table saved at the weekend, or before the opening bell, holds the last session's quotes."""
    if (stamp := _STAMP.search(title)) is None:
        return None
    text, hour, minute, half, offset, minutes, zoned = stamp.groups()
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    try:
        moment = datetime.datetime.combine(parse_date(text), datetime.time(hours, int(minute)))
        if zoned is not None:
            ahead = int(offset or 0) + np.sign(int(offset or 0)) * int(minutes or 0) / 60
            zone = datetime.timezone(datetime.timedelta(hours=ahead))
            moment = moment.replace(tzinfo=zone).astimezone(zoneinfo.ZoneInfo("America/New_York"))
    except ValueError:
        return None
    day = moment.date() - datetime.timedelta(days=moment.time() < _OPENING)
    return day - datetime.timedelta(days=max(0, day.weekday() - 4))


def read_cboe(sheet: Sheet, reading: Reading) -> Chain:
    start = sheet.heading_row(CBOE_HEADINGS)
    places = {CBOE_HEADINGS.resolve(cell): place for place, cell in enumerate(sheet.rows[start])}
    if not {"calls", "puts"} <= places.keys() or places["calls"] > places["puts"]:
        raise InputError(f"{sheet.name} needs a Calls column and then a Puts one, as Cboe has it.")
    records: list[tuple[str, float, float, float]] = []
    for side in (slice(places["calls"], places["puts"]), slice(places["puts"], None)):
        cells = [row[side] for row in sheet.rows[start:]]
        rows = Rows(replace(sheet, rows=cells, first_row=start + 1).table(_SIDE), reading)
        rows.require_columns("bid", "ask")
        symbols = as_text(rows.column("symbol")).fill_null("").to_pylist()
        # An unreadable figure is junk, which is dropped and counted with the rest.
        numbers = (rows.number(name, default=np.nan).tolist() for name in ("bid", "ask", "delta"))
        records += zip(symbols, *numbers, strict=True)
        mark = rows.reader.decimal_mark
    titles, spot = [cell.strip() for row in sheet.rows[:start] for cell in row], None
    for cell in titles:
        if cell.lower().startswith("last:"):
            try:
                spot = parse_number(cell[5:], mark)[0]
            except SpellingError as error:
                raise InputError(f"{sheet.name}: in '{cell}', {error}.") from None
    return _chain(sheet.name, records, spot=spot, date=_last_close(" ".join(titles)))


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
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{name} is not a Yahoo option chain ({error!r}).") from error
    return _chain(
        name, records, spot=spot if spot > 0 else None, date=date, currency=currency.upper()
    )
