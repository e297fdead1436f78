"""Interactive Brokers' activity statements. Each row starts with its section's name and its kind:
Header, Data or Total."""

import datetime
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from riskengine.errors import InputError
from riskengine.importers import ibkr
from riskengine.importers.holdings import named_option
from riskengine.importers.ledger import Ledger
from riskengine.importers.sections import Layout, Record, filled_rows, sections
from riskengine.importers.settings import ImportOptions
from riskengine.inputs.spelling import SpellingError, parse_date
from riskengine.inputs.symbols import parse_symbol
from riskengine.inputs.tables import Sheet
from riskengine.notices import some, warn

FIELDS = Layout.of(("field_name", "field_value"))
POSITIONS = Layout.of(
    ("header", "data_discriminator", "asset_category", "currency", "account", "symbol"),
    ("quantity", "multiplier", "close_price", "value"),
    mult="multiplier",
)
_CASH = Layout.of(("currency_summary", "currency", "account"), ("total",))
_INSTRUMENTS = Layout.of(
    ("symbol", "description", "underlying"),
    ("multiplier",),
    ("expiry",),
    underlying_symbol="underlying",
)
# Each section that may give exchange rates, best first, with its columns of currency and rate.
_RATES = {
    "base currency exchange rate": ("currency", "rate"),
    "forex balances": ("description", "close_price"),
    "mark-to-market performance summary": ("symbol", "current_price"),
}
_RANGE = re.compile(r" [-\u2013\u2014] ")
_BOILERPLATE = {"codes", "notes/legal notes", "notes", "legal notes"}


def _cell(row: list[str], place: int) -> str:
    return row[place].strip().lower() if place < len(row) else ""


def is_heading(row: list[str]) -> bool:
    name = _cell(row, 0)
    known = name in ("statement", "cash report") or name.endswith("open positions")
    return known and _cell(row, 1) == "header"


def _tables(sheet: Sheet) -> Iterator[tuple[str, Sheet]]:
    """Each section's name, and its rows without it. A section may have several headings."""
    starts, previous = [], None
    for number, _ in filled_rows(sheet):
        row = sheet.rows[place := number - sheet.first_row]
        if _cell(row, 1) == "header" or _cell(row, 0) != previous:
            starts.append(place)
        previous = _cell(row, 0)
    for section in sections(sheet, starts):
        rows = [[] if _cell(row, 1) == "notes" else row[1:] for row in section.rows]
        yield section.rows[0][0].strip(), replace(section, rows=rows)


def _only(section: Sheet, place: int, text: str) -> Sheet:
    """Its heading, and the rows with this text in this place."""
    heading, *rows = section.rows
    return replace(section, rows=[heading, *(r if _cell(r, place) == text else [] for r in rows)])


@dataclass
class _Statement:
    """What has been read so far. A file may hold several accounts' statements, one by one."""

    options: ImportOptions
    ledger: Ledger = field(default_factory=Ledger)
    account: str = ""
    day: datetime.date | None = None
    positions: list[ibkr.Position] = field(default_factory=list)
    instruments: dict[str, Record] = field(default_factory=dict)
    rates: list[tuple[int, datetime.date | None, str, float]] = field(default_factory=list)

    def read_fields(self, section: Sheet) -> None:
        for _, cells in filled_rows(section):
            # A spreadsheet, or a missing quote, may have split a date at its comma.
            name, value = _cell(cells, 1), ", ".join(cells[2:])
            if name == "account":
                self.account = value.partition(" (")[0]
            elif name == "base currency":
                if self.ledger.currency not in (None, value.upper()):
                    raise ibkr.mixed_bases(section.name)
                self.ledger.currency = value.upper()
            elif name == "period":
                try:
                    self.day = parse_date(_RANGE.split(value)[-1], self.options.date_order)
                except SpellingError as error:
                    if self.options.date is None:
                        raise InputError(
                            f"{section.name}: the period is '{value}': {error}, or give --date."
                        ) from None

    def read_positions(self, section: Sheet) -> None:
        required = ("asset_category", "currency", "symbol", "quantity", "close_price")
        records, symbol = POSITIONS.records(section, self.options, *required), ""
        for record in records:
            if _is_total(record):
                self.ledger.skip(record["row"], "it is a total of other rows")
                continue
            is_lot = record["data_discriminator"].lower() == "lot"
            symbol = record["symbol"] or (symbol if is_lot else "")
            one = self._position(record, record["asset_category"], record["quantity"])
            figures = {"price": record["close_price"], "value": record["value"]}
            self.positions.append(
                replace(
                    one, symbol=symbol, is_lot=is_lot, multiplier=record["multiplier"], **figures
                )
            )
        # A total in another currency is followed by the same in the base one.
        for own, converted in pairwise(records):
            in_base = converted["currency"] == self.ledger.currency != own["currency"]
            if in_base and _is_total(own) and _is_total(converted) and own["value"]:
                rate = converted["value"] / own["value"]
                self.rates.append((len(_RATES), self.day, own["currency"], rate))

    def read_cash(self, section: Sheet) -> None:
        ending = _only(section, 1, "ending cash")
        if not (records := _CASH.records(ending, self.options, "currency", "total")):
            warn(f"{section.name}: the Cash Report has no Ending Cash, so no cash is imported.")
        for record in records:
            if record["currency"].lower() == "base currency summary":
                record["currency"] = ibkr.IN_BASE
            self.positions.append(self._position(record, ibkr.BALANCE, record["total"]))

    def read_instruments(self, section: Sheet) -> None:
        for record in _INSTRUMENTS.records(section, self.options):
            # An instrument that was renamed lists all its symbols.
            for name in (record["description"], *record["symbol"].split(",")):
                self.instruments[" ".join(name.split())] = record

    def read_rates(self, name: str, section: Sheet) -> None:
        currency, rate = _RATES[name]
        layout = Layout.of((currency,), (rate,), exchange_rate="rate")
        if layout.columns(section.rows[0]) >= {currency, rate}:
            quoted = _only(section, 1, "forex") if currency != "currency" else section
            self.rates += [
                (list(_RATES).index(name), self.day, record[currency].upper(), record[rate])
                for record in layout.records(quoted, self.options)
            ]

    def _position(self, record: Record, asset_class: str, quantity: float) -> ibkr.Position:
        account, currency = record["account"] or self.account, record["currency"].upper()
        return ibkr.Position(record["row"], account, self.day, currency, asset_class, quantity)

    def described(self, one: ibkr.Position) -> ibkr.Position:
        """With its terms as an option, and what the list of instruments adds."""
        one = replace(one, option=named_option(one.symbol), is_occ=one.currency == "USD")
        if not one.symbol or not (known := self.instruments.get(" ".join(one.symbol.split()))):
            return one
        one = replace(one, description=known["description"], underlying=known["underlying"])
        one = replace(one, expiry=known["expiry"])
        if math.isnan(one.multiplier):
            one = replace(one, multiplier=known["multiplier"])
        try:  # only the OCC symbol tells SPXW from SPX, or shows that a contract was adjusted
            return replace(one, option=parse_symbol(known["symbol"].split(",")[0]), is_occ=True)
        except SpellingError:
            return replace(one, option=one.option or named_option(one.description))


def _is_total(record: Record) -> bool:
    labels = (record["header"], record["data_discriminator"], record["asset_category"])
    return any("total" in label.lower() for label in labels)


def read_activity(sheet: Sheet, options: ImportOptions) -> Ledger:
    statement, unused = _Statement(options), dict[str, None]()
    ledger = statement.ledger
    for title, section in _tables(sheet):
        name = title.lower()
        if name in ("statement", "account information"):
            statement.read_fields(section)
        elif name.endswith("open positions"):
            statement.read_positions(section)
        elif name == "cash report":
            statement.read_cash(section)
        elif name == "financial instrument information":
            statement.read_instruments(section)
        elif name in _RATES:
            statement.read_rates(name, section)
        elif name not in _BOILERPLATE and any(map(any, section.rows)):
            unused[title] = None
    if not statement.positions:
        raise InputError(
            f"{sheet.name} has no Open Positions or Cash Report. Download the statement in "
            "English, with those sections."
        )
    if unused:
        warn(f"{sheet.name}: only positions and cash are imported, and not {some([*unused], 20)}.")
    ledger.date = ibkr.valuation_day(statement.positions, options.date)
    held = {one.currency for one in statement.positions} | {(options.currency or "").upper()}
    for _, day, currency, rate in sorted(statement.rates, key=lambda quote: quote[0]):
        if day == ledger.date and currency in held and rate > 0:
            ledger.fx.setdefault(currency, rate)
    ibkr.post(sheet.name, list(map(statement.described, statement.positions)), ledger, options)
    entered = {entry["row"] for entry in ledger.entries}
    for number, cells in filled_rows(sheet):
        if number not in entered and _cell(cells, 1) != "header":
            ledger.skip(number, f"it is no position or balance, but part of {cells[0]}")
    return ledger
