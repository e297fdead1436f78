"""What a broker's row holds, as the columns of a portfolio. Every broker's reader uses these."""

import datetime
import math
import re
from typing import Any

from riskengine.inputs.spelling import SpellingError, parse_date, parse_number
from riskengine.inputs.symbols import CONTRACT_SIZE, ON_A_FUTURE, ListedOption, parse_symbol

Terms = dict[str, Any]

# As Schwab and Interactive Brokers spell them: ALFA 09/18/2026 50.00 P, and ALFA 18SEP26 50 P.
_SPELLED_OUT = re.compile(r"\$?(.+?) +(\d\d?/\d\d?/\d{2,4}|\d\d[A-Z]{3}\d\d) +([\d.,]+) +([CP])")


def named_option(text: str) -> ListedOption | None:
    """The option that an OCC symbol or a broker's own spelling names, if either does."""
    try:
        if (spelled := _SPELLED_OUT.fullmatch(text.upper())) is None:
            return parse_symbol(text)
        root, expiry, strike, side = spelled.groups()
        return ListedOption(
            root,
            parse_date(expiry, "mdy"),
            "call" if side == "C" else "put",
            parse_number(strike)[0],
        )
    except SpellingError:
        return None


def cash(currency: str, amount: float) -> Terms:
    return {"product": "cash", "underlying": currency, "quantity": amount, "broker_value": amount}


def stock(symbol: str, price: float) -> Terms:
    return {"product": "stock", "underlying": symbol, "spot": price}


def future(symbol: str, price: float, multiplier: float, expiry: datetime.date) -> Terms:
    """It is its own underlying, and has been settled up to today's price."""
    terms = {"product": "future", "underlying": symbol, "spot": price, "strike": price}
    return terms | {"multiplier": multiplier, "expiry": expiry, "spot_is_future": True}


def unpriced(kind: str, reason: str) -> Terms:
    """`kind` is no product's name, so the row fails in a run and its totals are incomplete."""
    return {"product": kind, "note": reason}


def option(listed: ListedOption, mark: float, multiplier: float) -> Terms:
    if listed.is_on_a_future:
        return unpriced("option on a future", ON_A_FUTURE)
    names = ("product", "underlying", "option_type", "strike", "expiry", "expiry_time")
    terms = {name: getattr(listed, name) for name in names}
    return terms | {"multiplier": multiplier, "market_price": mark}


def us_option(listed: ListedOption, mark: float, multiplier: float = math.nan) -> Terms:
    if listed.is_adjusted and not listed.is_on_a_future:
        return unpriced("adjusted option", "the file does not say what the contract delivers")
    return option(listed, mark, CONTRACT_SIZE if math.isnan(multiplier) else multiplier)


def position(terms: Terms, quantity: float, value: float) -> Terms:
    """Checked against the broker's own value, which shows up bonds, quoted per 100 of face, and
    contracts of another size."""
    price = terms["spot"] if "spot" in terms else terms.get("market_price", math.nan)
    size = terms.get("multiplier", 1)
    if abs(quantity * price * size - value) > 0.02 * abs(value) + 0.01 * size * abs(quantity):
        terms = unpriced("other", "its value is not its quantity times its price")
    return terms | {"quantity": quantity, "broker_value": value}


def us_position(symbol: str, quantity: float, price: float, value: float) -> Terms:
    """For a row that has only its symbol to say what it is."""
    if symbol.endswith("**") or (re.fullmatch("[A-Z]{3}XX", symbol) and price == 1):
        return cash("USD", value)  # a money-market fund
    listed = named_option(symbol)
    return position(us_option(listed, price) if listed else stock(symbol, price), quantity, value)
