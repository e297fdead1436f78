"""Fidelity's "Portfolio Positions" export."""

import math
import re
from contextlib import suppress

from riskengine.importers import holdings
from riskengine.importers.ledger import Ledger
from riskengine.importers.sections import Layout
from riskengine.inputs.spelling import SpellingError, parse_date
from riskengine.inputs.tables import Sheet
from riskengine.settings import Reading

LAYOUT = Layout.of(
    ("symbol", "account_number", "description"),
    ("quantity", "last_price", "last_price_change", "current_value"),
)
_DOWNLOADED = re.compile(r"Date downloaded\s+(\S+)", re.I)


def read_fidelity(sheet: Sheet, reading: Reading) -> Ledger:
    ledger = Ledger(currency="USD", needs_rate=True)
    required = ("symbol", "quantity", "last_price", "current_value")
    for record in LAYOUT.records(sheet, reading, *required):
        symbol, account, description = (record[name] for name in LAYOUT.texts)
        quantity, price, change, value = numbers = [record[name] for name in LAYOUT.numbers]
        if not symbol and not description and all(map(math.isnan, numbers)):
            if downloaded := _DOWNLOADED.match(account):
                with suppress(SpellingError):
                    ledger.date = parse_date(downloaded[1], "mdy")
            ledger.skip(record["row"], "it holds no position")
            continue
        if not symbol and re.search(r"\btotals?\b", f"{account} {description}", re.I):
            ledger.skip(record["row"], "it is a total of other rows")
            continue
        symbol = symbol.removeprefix("'").strip()
        if "pending activity" in f"{symbol} {description}".lower():
            # Some exports put this amount one column to the left.
            terms = holdings.cash("USD", change if math.isnan(value) else value)
        else:
            terms = holdings.us_position(symbol, quantity, price, value)
        name = symbol.lstrip("-") or description
        ledger.hold(record["row"], account, name, currency="USD", description=description, **terms)
    return ledger
