"""Schwab's positions export, of one account or of all."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from riskengine.importers import holdings
from riskengine.importers.ledger import Ledger
from riskengine.importers.sections import Layout, Record, filled_rows, sections
from riskengine.inputs.spelling import SpellingError, parse_date
from riskengine.inputs.tables import Sheet
from riskengine.notices import warn
from riskengine.settings import Reading

LAYOUT = Layout.of(
    ("symbol", "description", "security_type"),
    ("quantity", "price", "market_value"),
    qty_quantity="quantity",
    qty="quantity",
    mkt_val_market_value="market_value",
    mkt_val="market_value",
    asset_type="security_type",
)
_TITLE = re.compile(r"Positions for (?:account\s+(.+?)|.+?)\s+as of\s.*?([\d/-]{6,})\W*", re.I)
_TOTAL = re.compile(r"(account|positions) total", re.I)
_CASH = re.compile(r"cash (&|and) .*|futures cash", re.I)
_FUTURES = "futures positions market value"
_BY_SYMBOL = re.compile(r"\W*|equit(y|ies)|stocks?|etfs?\b.*|.*\bfunds?|options?|cash\b.*", re.I)


def is_heading(row: list[str]) -> bool:
    return {"symbol", "market_value"} <= LAYOUT.columns(row)


def _names_account(text: str, later: list[list[str]]) -> bool:
    """A name ends in its masked number, or stands over a heading."""
    return text[-3:].isdigit() or is_heading(next(filter(any, later), []))


def _terms(record: Record) -> holdings.Terms:
    symbol, _, kind = (record[name] for name in LAYOUT.texts)
    quantity, price, value = (record[name] for name in LAYOUT.numbers)
    if _CASH.fullmatch(symbol) or (kind.lower().startswith("cash") and price == 1):
        return holdings.cash("USD", value)
    if symbol.lower() == _FUTURES:
        terms, quantity = holdings.unpriced("futures account", "only its value is listed"), 1
    elif not _BY_SYMBOL.fullmatch(kind):
        terms = holdings.unpriced("other", f"its type is {kind}")
    elif kind.lower().startswith("option") and not holdings.named_option(symbol):
        terms = holdings.unpriced("other", "its symbol does not give the option's terms")
    else:
        return holdings.us_position(symbol, quantity, price, value)
    return holdings.position(terms, quantity, value)


def _read_account(records: list[Record], account: str, ledger: Ledger) -> None:
    held = 0.0
    for record in records:
        row, symbol, value = record["row"], record["symbol"], record["market_value"]
        if _TOTAL.fullmatch(symbol):
            ledger.skip(row, "it is a total of other rows")
            if abs(held - value) > 0.01 * len(records):  # each is rounded to a cent
                warn(f"Row {row} gives a total of {value:,.2f}, but its rows add to {held:,.2f}.")
        elif (_CASH.fullmatch(symbol) or symbol.lower() == _FUTURES) and not abs(value) > 0:
            ledger.skip(row, "it holds nothing")
        else:
            description = record["description"].strip("-")
            shared = {"currency": "USD", "description": description}
            ledger.hold(row, account, symbol.strip("-") or description, **shared, **_terms(record))
            held += 0 if math.isnan(value) else value


def read_schwab(sheet: Sheet, reading: Reading) -> Ledger:
    ledger, rows, starts = Ledger(currency="USD"), list(sheet.rows), []
    accounts, is_one_account = {0: ""}, False  # each from its row on
    for number, cells in filled_rows(sheet):
        place = number - sheet.first_row
        if is_heading(cells):
            starts.append(place)
        elif title := _TITLE.fullmatch(", ".join(cells)):
            rows[place], accounts[number], is_one_account = [], title[1] or "", bool(title[1])
            with suppress(SpellingError):
                ledger.date = parse_date(title[2], "mdy")
        elif len(cells) == 1 and not is_one_account and _names_account(cells[0], rows[place + 1 :]):
            rows[place], accounts[number] = [], cells[0]
        elif len(cells) == 1 or not starts:
            rows[place] = []
            ledger.leave_out(number, "it is neither a position nor an account's name")
    parts = sections(replace(sheet, rows=rows), starts)
    records = [r for part in parts for r in LAYOUT.records(part, reading, *LAYOUT.numbers)]
    for first, own in groupby(records, lambda r: max(n for n in accounts if n < r["row"])):
        _read_account(list(own), " ".join(accounts[first].split()), ledger)
    return ledger
