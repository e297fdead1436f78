"""What Interactive Brokers' Flex and activity statements share: lots, cash, currencies and options
listed around the world."""

import datetime
import math
from dataclasses import dataclass, replace

from riskengine.errors import InputError
from riskengine.importers import holdings
from riskengine.importers.ledger import Ledger
from riskengine.importers.settings import ImportOptions
from riskengine.inputs.symbols import ON_A_FUTURE, ListedOption
from riskengine.notices import warn

BALANCE = "balance"  # the asset class of a row of the cash report
IN_BASE = "BASE_SUMMARY"  # the currency of all cash, added up in the account's
_STOCKS = {"stk", "fund", "stocks", "mutual funds", "funds"}
_OPTIONS = {"opt", "equity and index options", "options", "stock options", "index options"}
_FUTURES = {"fut", "futures"}
_FUTURES_OPTIONS = {"fop", "fsfop", "options on futures", "future options", "futures options"}
# Indices with European options, by the broker's symbols and the exchanges'. The currency matters,
# since in dollars DAX is a fund and Z is a stock.
_INDICES = {
    "EUR": "DAX ODAX ODXS MDAX TDX TECDAX ESTX50 SX5E OESX SX7E SXXP DJ600 CAC40 PX1 EOE AEX IBEX "
    "IBEX35 FTMIB MIBO BFX BEL20 ATX",
    "CHF": "SMI OSMI SLI",
    "GBP": "Z UKX ESX",
    "SEK": "OMXS30",
    "NOK": "OBX",
    "JPY": "N225 N225M TOPX",
    "HKD": "HSI MHI HHI HHI.HK MCH.HK HSTECH",
    "KRW": "K200 K200M",
    "AUD": "AP XJO",
    "INR": "NIFTY NIFTY50 BANKNIFTY FINNIFTY SENSEX",
    "CAD": "TSE60 SXO",
}


@dataclass(frozen=True)
class Position:
    row: int
    account: str
    day: datetime.date | None
    currency: str
    asset_class: str
    quantity: float
    symbol: str = ""
    description: str = ""
    price: float = math.nan
    value: float = math.nan
    multiplier: float = math.nan
    is_lot: bool = False
    underlying: str = ""
    expiry: datetime.date | None = None
    option: ListedOption | None = None
    is_occ: bool = False  # listed in North America, where its root gives its style


def _option(one: Position) -> holdings.Terms:
    if one.option is None:
        return holdings.unpriced("other", "the file does not give the option's terms")
    if one.is_occ:
        terms = holdings.us_option(one.option, one.price, one.multiplier)
        named = terms["product"] == "american" and one.underlying
        return terms | {"underlying": one.underlying} if named else terms
    if math.isnan(one.multiplier):
        return holdings.unpriced("other", "add Multiplier to the statement's columns")
    listed = replace(one.option, root=one.underlying or one.option.root)
    terms = holdings.option(listed, one.price, one.multiplier)
    if listed.is_on_a_future:
        return terms
    if listed.root in _INDICES.get(one.currency, "").split():
        return terms | {"product": "european"}
    guess = f"taken as {listed.product}, since the file does not give the exercise style"
    return terms | {"note": guess}


def _option_on_a_future(one: Position) -> holdings.Terms:
    if (
        one.option is None
        or one.option.is_on_a_future
        or not (one.underlying and one.multiplier > 0)
    ):
        lack = "the file does not give its terms and its future"
        is_vix = one.option and one.option.is_on_a_future
        return holdings.unpriced("option on a future", ON_A_FUTURE if is_vix else lack)
    terms = holdings.option(replace(one.option, root=one.underlying), one.price, one.multiplier)
    guess = "taken as american, since the file does not give the exercise style"
    return terms | {"product": "american", "spot_is_future": True, "note": guess}


def _terms(one: Position, currency: str) -> holdings.Terms:
    kind = one.asset_class.lower()
    if kind == BALANCE:
        return holdings.cash(currency, one.quantity)
    if kind in _STOCKS:
        terms = holdings.stock(one.symbol, one.price)
    elif kind in _OPTIONS:
        terms = _option(one)
    elif kind in _FUTURES_OPTIONS:
        terms = _option_on_a_future(one)
    elif kind in _FUTURES and one.expiry and one.multiplier > 0:
        terms = holdings.future(one.symbol, one.price, one.multiplier, one.expiry)
    elif kind in _FUTURES:
        terms = holdings.unpriced("other", "the file lacks the future's expiry or multiplier")
    else:
        terms = holdings.unpriced("other", f"its asset class is {one.asset_class or 'blank'}")
    return holdings.position(terms, one.quantity, one.value)


def mixed_bases(name: str) -> InputError:
    return InputError(f"{name} has accounts in different base currencies; export each on its own.")


def valuation_day(positions: list[Position], asked: datetime.date | None) -> datetime.date | None:
    days = {one.day for one in positions if one.day}
    return asked if asked in days else max(days, default=None)


def _base_currency(name: str, ledger: Ledger, held: set[str], asked: str | None) -> str | None:
    """A currency whose rate is not 1 is never the base."""
    at_par = [currency for currency, rate in ledger.fx.items() if rate == 1]
    if len(at_par) == 1:
        return at_par[0]
    if asked:
        return asked if ledger.fx.get(asked, 1) == 1 else None
    named = held - {IN_BASE, ""}
    if len(named) != 1 or named & ledger.fx.keys():
        return None
    (only,) = named
    if held != named:
        warn(
            f"{name} does not name its base currency, so amounts in it are taken as {only}, like "
            "the positions; --currency gives another."
        )
    return only


def post(name: str, positions: list[Position], ledger: Ledger, options: ImportOptions) -> None:
    """Enters each row in a ledger that has its date and exchange rates."""
    current = [one for one in positions if one.day in (None, ledger.date)]
    whole = {(one.account, one.symbol) for one in current if not one.is_lot}
    itemised = {p.account for p in current if p.asset_class == BALANCE and p.currency != IN_BASE}
    kept = []
    for one in positions:
        if one.day not in (None, ledger.date):
            ledger.leave_out(one.row, f"it is not of {ledger.date}")
        elif one.is_lot and (one.account, one.symbol) in whole:
            ledger.skip(one.row, "it is a lot of a position that is also listed whole")
        elif one.currency == IN_BASE and one.account in itemised:
            ledger.skip(one.row, "it is the sum of cash that is also listed by currency")
        else:
            kept.append(one)
    asked = options.currency and options.currency.upper()
    held = {one.currency for one in kept}
    ledger.currency = ledger.currency or _base_currency(name, ledger, held, asked)
    for one in kept:
        currency = ledger.currency if one.currency in (IN_BASE, "") else one.currency
        if currency is None:
            raise InputError(
                f"{name}: row {one.row} is in the account's base currency, which the file does "
                "not name; give it with --currency. It is not one whose exchange rate differs "
                "from 1."
            )
        symbol = " ".join(one.symbol.split()) or f"cash {currency}"
        shared = {"currency": currency, "description": one.description}
        ledger.hold(one.row, one.account, symbol, **shared, **_terms(one, currency))
