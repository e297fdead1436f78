"""Interactive Brokers' Flex statements, as CSV or XML: open positions and the cash report."""

import math
from dataclasses import replace
from xml.etree import ElementTree

from riskengine.errors import InputError
from riskengine.importers import ibkr
from riskengine.importers.holdings import named_option
from riskengine.importers.ledger import Ledger
from riskengine.importers.sections import Layout, Record, filled_rows, sections
from riskengine.importers.settings import ImportOptions
from riskengine.inputs.spelling import SpellingError
from riskengine.inputs.symbols import ListedOption, parse_symbol
from riskengine.inputs.tables import Sheet
from riskengine.notices import some, warn

LAYOUT = Layout.of(
    (
        *("symbol", "asset_class", "client_account_id", "currency_primary", "description"),
        *("underlying_symbol", "put_call", "level_of_detail"),
    ),
    (
        *("quantity", "mark_price", "position_value", "multiplier", "strike", "fx_rate_to_base"),
        "ending_cash",
    ),
    ("expiry", "report_date", "to_date"),
    # As the XML has them.
    asset_category="asset_class",
    account_id="client_account_id",
    currency="currency_primary",
    position="quantity",
)
_FRAMES = {"BOF", "EOF", "BOA", "EOA", "BOS", "EOS"}
_TABLE_TAGS = ("OpenPosition", "CashReportCurrency")
_OTHER_TAGS = ("FlexQueryResponse", "FlexStatements", "FlexStatement", "AccountInformation")


def _option(record: Record) -> tuple[ListedOption | None, bool]:
    """Its terms, and whether it has an OCC symbol."""
    try:
        return parse_symbol(record["symbol"]), True
    except SpellingError:
        side = {"C": "call", "P": "put"}.get(record["put_call"][:1].upper())
    root, expiry, strike = (record[name] for name in ("underlying_symbol", "expiry", "strike"))
    if root and expiry and side and not math.isnan(strike):
        return ListedOption(root, expiry, side, strike), False
    return named_option(record["description"]), False


def _position(record: Record, is_cash: bool) -> ibkr.Position:
    option, is_occ = _option(record)
    return ibkr.Position(
        row=record["row"],
        account=record["client_account_id"],
        day=record["report_date"] or record["to_date"],
        currency=record["currency_primary"].upper(),
        asset_class=ibkr.BALANCE if is_cash else record["asset_class"],
        quantity=record["ending_cash" if is_cash else "quantity"],
        symbol=record["symbol"],
        description=record["description"],
        price=record["mark_price"],
        value=record["position_value"],
        multiplier=record["multiplier"],
        is_lot=record["level_of_detail"].upper() == "LOT",
        underlying=record["underlying_symbol"],
        expiry=record["expiry"],
        option=option,
        is_occ=is_occ,
    )


def read_flex(sheet: Sheet, options: ImportOptions, base: str | None = None) -> Ledger:
    ledger, positions, rates = Ledger(currency=base, needs_rate=True), [], []
    # Blank rows stand in for the frames, so that the others keep their numbers.
    rows = [[] if row and row[0].strip() in _FRAMES else row for row in sheet.rows]
    starts = [n for n, r in enumerate(rows) if len(LAYOUT.columns(r)) > 1 or r[:1] == ["HEADER"]]
    for section in sections(replace(sheet, rows=rows), starts):
        columns = LAYOUT.columns(section.rows[0])
        if not columns & {"mark_price", "ending_cash"}:
            for number, _ in list(filled_rows(section))[1:]:
                ledger.leave_out(number, "it is in a section that holds no positions")
            continue
        required = ("symbol", "asset_class", "quantity") if "mark_price" in columns else ()
        for record in LAYOUT.records(section, options, *required):
            positions.append(_position(record, "ending_cash" in columns))
            rates.append(record["fx_rate_to_base"])
    ledger.date = ibkr.valuation_day(positions, options.date)
    for one, rate in zip(positions, rates, strict=True):
        if rate > 0 and one.day in (None, ledger.date) and one.currency not in (ibkr.IN_BASE, ""):
            if not math.isclose(ledger.fx.get(one.currency, rate), rate, rel_tol=0.01):
                raise ibkr.mixed_bases(sheet.name)
            ledger.fx[one.currency] = rate
    if list(ledger.fx.values()).count(1) > 1 and len({one.account for one in positions}) > 1:
        raise ibkr.mixed_bases(sheet.name)
    ibkr.post(sheet.name, positions, ledger, options)
    return ledger


def read_flex_xml(name: str, text: bytes, options: ImportOptions) -> Ledger:
    """The statement's elements are laid out as its CSV form has them. Rows count the elements."""
    try:
        root = ElementTree.fromstring(text.decode().strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{name} is not valid XML: {error}.") from error
    rows = []
    for tag in _TABLE_TAGS:
        found = [element.attrib for element in root.iter(tag)]
        if keys := list(dict.fromkeys(key for one in found for key in one)):
            rows += [keys, *([one.get(key, "") for key in keys] for one in found)]
    tags = {element.tag for element in root.iter() if element.attrib}
    if unused := sorted(tags.difference(_TABLE_TAGS, _OTHER_TAGS)):
        warn(f"{name}: only positions and cash are imported, and not {some(unused, 20)}.")
    bases = {one.get("currency", "").upper() for one in root.iter("AccountInformation")} - {""}
    if len(bases) > 1:
        raise ibkr.mixed_bases(name)
    return read_flex(Sheet(name, rows), options, min(bases, default=None))
