"""Interactive Brokers' Flex statements, as CSV or XML: open positions and the cash report."""

import datetime
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

from riskengine.errors import InputError
from riskengine.importers.ledger import Ledger, amounts, option_terms
from riskengine.inputs.cells import as_text
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import SpellingError
from riskengine.inputs.symbols import ListedOption, parse_symbol
from riskengine.inputs.tables import Headings, Sheet
from riskengine.settings import Reading

_TEXTS = (
    *("symbol", "asset_class", "client_account_id", "currency_primary", "description"),
    *("underlying_symbol", "put_call", "level_of_detail"),
)
_NUMBERS = (
    *("quantity", "mark_price", "position_value", "multiplier", "strike", "fx_rate_to_base"),
    "ending_cash",
)
_DAYS = ("expiry", "report_date", "to_date")
HEADINGS = Headings(
    (*_TEXTS, *_NUMBERS, *_DAYS),
    {  # as the XML has them
        "asset_category": "asset_class",
        "account_id": "client_account_id",
        "currency": "currency_primary",
        "position": "quantity",
    },
)
_FRAMES = {"BOF", "EOF", "BOA", "EOA", "BOS", "EOS"}
_SUMMARY = "BASE_SUMMARY"


def xml_sheet(name: str, text: bytes) -> Sheet:
    """The statement's elements, laid out as its CSV form has them. Rows count the elements."""
    try:
        root = ElementTree.fromstring(text.decode().strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{name} is not valid XML: {error}.") from error
    rows = []
    for tag in ("OpenPosition", "CashReportCurrency"):
        found = [element.attrib for element in root.iter(tag)]
        if keys := list(dict.fromkeys(key for one in found for key in one)):
            rows += [keys, *([one.get(key, "") for key in keys] for one in found)]
    return Sheet(name, rows)


def _sections(sheet: Sheet, ledger: Ledger) -> Iterator[Sheet]:
    """Each section has its own heading row. Blank rows stand in for the rest, to keep numbers."""
    rows = [[] if row and row[0] in _FRAMES else row for row in sheet.rows]
    starts = [n for n, row in enumerate(rows) if HEADINGS.score(row) > 1 or row[:1] == ["HEADER"]]
    for start, end in pairwise([*starts, len(rows)]):
        if {"mark_price", "ending_cash"} & set(map(HEADINGS.resolve, rows[start])):
            yield replace(sheet, rows=rows[start:end], first_row=start + 1)
        else:
            for number in range(start + 1, end):
                if any(rows[number]):
                    ledger.skip(number + 1, "it is in a section that holds no positions")


def _records(section: Sheet, reading: Reading) -> list[dict[str, Any]]:
    rows = Rows(section.table(HEADINGS), reading)
    if "mark_price" in rows.table.columns:
        rows.require_columns("symbol", "asset_class", "quantity")
    columns: dict[str, list[Any]] = {"row": rows.table.row_numbers.tolist()}
    columns |= {name: as_text(rows.column(name)).fill_null("").to_pylist() for name in _TEXTS}
    columns |= {name: amounts(rows, name) for name in _NUMBERS}
    columns |= {name: rows.day(name, needed=False).astype("M8[D]").tolist() for name in _DAYS}
    columns["currency_primary"] = [name.upper() for name in columns["currency_primary"]]
    columns["is_cash"] = ["ending_cash" in rows.table.columns] * len(rows)
    rows.refuse_faults()
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _option(record: dict[str, Any]) -> dict[str, Any]:
    try:
        option = parse_symbol(record["symbol"])
    except SpellingError:  # listed outside the US
        side = {"C": "call", "P": "put"}.get(record["put_call"][:1].upper(), "")
        option = ListedOption(
            record["underlying_symbol"] or "?", record["expiry"], side, record["strike"]
        )
        terms = option_terms(option, record["mark_price"]) | {"note": f"taken as {option.product}"}
        if math.isnan(record["multiplier"]):
            return {"product": "other", "note": "add Multiplier to the Flex query"}
    else:
        terms = option_terms(option, record["mark_price"])
        if option.is_adjusted:
            return {"product": "adjusted option"}
        if option.product == "american" and record["underlying_symbol"]:
            terms["underlying"] = record["underlying_symbol"]
    return terms | (
        {} if math.isnan(record["multiplier"]) else {"multiplier": record["multiplier"]}
    )


def _terms(record: dict[str, Any], currency: str | None) -> dict[str, Any]:
    if record["is_cash"]:
        amount = record["ending_cash"]
        return {
            "product": "cash",
            "underlying": currency,
            "quantity": amount,
            "broker_value": amount,
        }
    terms = {"quantity": record["quantity"], "broker_value": record["position_value"]}
    kind = record["asset_class"].upper()
    if kind in ("STK", "FUND"):
        return terms | {
            "product": "stock",
            "underlying": record["symbol"],
            "spot": record["mark_price"],
        }
    return terms | (_option(record) if kind == "OPT" else {"product": kind.lower() or "other"})


def _day(record: dict[str, Any]) -> datetime.date | None:
    day: datetime.date | None = record["report_date"] or record["to_date"]
    return day


def read_flex(sheet: Sheet, reading: Reading) -> Ledger:
    ledger = Ledger()
    records = [
        record for section in _sections(sheet, ledger) for record in _records(section, reading)
    ]
    days = {day for record in records if (day := _day(record))}
    ledger.date = reading.date if reading.date in days else max(days, default=None)
    current = [record for record in records if _day(record) in (None, ledger.date)]
    ledger.fx = {
        r["currency_primary"]: r["fx_rate_to_base"] for r in current if r["fx_rate_to_base"] > 0
    }
    currencies = {record["currency_primary"] for record in current} - {_SUMMARY, ""}
    bases = [name for name, rate in ledger.fx.items() if rate == 1] or list(currencies)
    ledger.currency = bases[0] if len(bases) == 1 else None
    summed = {
        (r["client_account_id"], r["symbol"])
        for r in current
        if r["level_of_detail"].upper() != "LOT"
    }
    itemised = {
        r["client_account_id"]
        for r in current
        if r["is_cash"] and r["currency_primary"] != _SUMMARY
    }
    for record in records:
        row, account, currency = (
            record[n] for n in ("row", "client_account_id", "currency_primary")
        )
        if _day(record) not in (None, ledger.date):
            ledger.skip(row, f"it is of {_day(record)}")
        elif record["level_of_detail"].upper() == "LOT" and (account, record["symbol"]) in summed:
            ledger.skip(row, "it is a lot of a position that is also listed whole")
        elif currency == _SUMMARY and account in itemised:
            ledger.skip(row, "it is the sum of cash that is also listed by currency")
        else:
            currency = ledger.currency if currency in (_SUMMARY, "") else currency
            symbol = " ".join(record["symbol"].split()) or f"cash {currency}"
            shared = {"currency": currency, "description": record["description"]}
            ledger.hold(row, account, symbol, **shared, **_terms(record, currency))
    return ledger
