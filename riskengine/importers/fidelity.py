"""Fidelity's "Portfolio Positions" export."""

import math
import re
from contextlib import suppress
from typing import Any

from riskengine.importers.ledger import Ledger, amounts, option_terms
from riskengine.inputs.cells import as_text
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import SpellingError, parse_date
from riskengine.inputs.symbols import CONTRACT_SIZE, parse_symbol
from riskengine.inputs.tables import Headings, Sheet
from riskengine.settings import Reading

_TEXTS = ("account_number", "symbol", "description")
_NUMBERS = ("quantity", "last_price", "last_price_change", "current_value")
HEADINGS = Headings(("symbol", "quantity", "last_price", "current_value", *_TEXTS, *_NUMBERS))
_DOWNLOADED = re.compile(r"Date downloaded\s+(\S+)", re.I)


def _terms(
    symbol: str, description: str, quantity: float, price: float, change: float, value: float
) -> dict[str, Any]:
    if "pending activity" in f"{symbol} {description}".lower():
        # Some exports put this amount one column to the left.
        amount = change if math.isnan(value) else value
        return {"product": "cash", "underlying": "USD", "quantity": amount, "broker_value": amount}
    if symbol.endswith("**") or (re.fullmatch("[A-Z]{3}XX", symbol) and price == 1):
        return {"product": "cash", "underlying": "USD", "quantity": value}
    try:
        terms, size = option_terms(option := parse_symbol(symbol), price), CONTRACT_SIZE
        if option.is_adjusted:
            return {"product": "adjusted option", "quantity": quantity}
    except SpellingError:
        terms, size = {"product": "stock", "underlying": symbol, "spot": price}, 1
    # Bonds are quoted per 100 of face, and so show themselves here.
    if abs(quantity * price * size - value) > 0.02 * abs(value) + 0.01 * size * abs(quantity):
        terms = {"product": "other", "note": "its value is not its quantity times its price"}
    return terms | {"quantity": quantity}


def read_fidelity(sheet: Sheet, reading: Reading) -> Ledger:
    ledger, rows = Ledger(currency="USD"), Rows(sheet.table(HEADINGS), reading)
    rows.require_columns(*HEADINGS.known[:4])
    texts = (as_text(rows.column(name)).fill_null("").to_pylist() for name in _TEXTS)
    records = list(
        zip(
            rows.table.row_numbers.tolist(),
            *texts,
            *(amounts(rows, n) for n in _NUMBERS),
            strict=True,
        )
    )
    rows.refuse_faults()
    for row, account, symbol, description, *numbers in records:
        if not symbol and not description and all(map(math.isnan, numbers)):
            if downloaded := _DOWNLOADED.match(account):
                with suppress(SpellingError):
                    ledger.date = parse_date(downloaded[1], "mdy")
            ledger.skip(row, "it holds no position")
            continue
        if not symbol and re.search(r"\btotals?\b", f"{account} {description}", re.I):
            ledger.skip(row, "it is a total of other rows")
            continue
        symbol = symbol.removeprefix("'").strip()
        shared = {"currency": "USD", "description": description, "broker_value": numbers[-1]}
        terms = shared | _terms(symbol, description, *numbers)
        ledger.hold(row, account, symbol.lstrip("-") or description, **terms)
    return ledger
