"""OCC option symbols, such as AAPL  260116C00190000, as a way to state a trade."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array
from riskengine.inputs.cells import as_text, distinct
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import SpellingError

CONTRACT_SIZE = 100
# North America's index options are European, but for OEX.
# Each root's index, and when it settles.
INDEX_ROOTS = {
    **{root: (root, "am") for root in ("SPX", "NDX", "RUT", "DJX")},
    **{root: (root, "pm") for root in ("XSP", "XND", "MRUT", "XEO")},
    **{"SPXW": ("SPX", "pm"), "NDXP": ("NDX", "pm"), "RUTW": ("RUT", "pm")},
    **{root: (root, "am") for root in ("RUI", "RLG", "RLV", "SPESG", "SOX", "OSX", "HGX", "UTY")},
    **{root: (root, "am") for root in ("BKX", "CBTX", "MBTX", "SXO")},
    **{root: (root, "pm") for root in ("MXEA", "MXEF", "MXACW", "MXUSA", "MXWLD", "NQX", "XAU")},
    **{"SPXPM": ("SPX", "pm"), "SPXQ": ("SPX", "pm"), "RUTQ": ("RUT", "pm")},
    **{"DJXW": ("DJX", "pm"), "CBTXW": ("CBTX", "pm"), "MBTXW": ("MBTX", "pm")},
}
# A volatility index cannot be held, so its options follow its futures and not its spot.
_VOLATILITY_ROOTS = {
    *("VIX", "VIXW", "VXN", "VXST", "RVX", "OVX", "GVZ", "VXEEM", "VXEWZ", "VOLQ", "SPIKE"),
    *("V2TX", "V2X", "VSTOXX", "OVS", "OVS2"),
}
ON_A_FUTURE = (
    "an option on a volatility index is on a future: give it as a european, with that future's "
    "price as its spot and spot_is_future true"
)
_SYMBOL = re.compile(r"(?:O:|[-+.])?([A-Z][A-Z./]*?[0-9]?) *([0-9]{6})([CP])([0-9.]+)", re.ASCII)
_TICKER = r"^[A-Z]{1,5}([./-][A-Z]{1,2})?$"


@dataclass(frozen=True)
class ListedOption:
    root: str
    expiry: datetime.date
    option_type: str
    strike: float

    @property
    def product(self) -> str:
        return "european" if self.root in INDEX_ROOTS else "american"

    @property
    def underlying(self) -> str:
        return INDEX_ROOTS.get(self.root, (self.root, "pm"))[0]

    @property
    def expiry_time(self) -> str:
        return INDEX_ROOTS.get(self.root, (self.root, "pm"))[1]

    @property
    def is_adjusted(self) -> bool:
        """After a corporate action, the contract delivers something other than 100 shares."""
        return self.root[-1].isdigit()

    @property
    def is_on_a_future(self) -> bool:
        return self.root in _VOLATILITY_ROOTS


def parse_symbol(text: str) -> ListedOption:
    """Eight digits of strike are thousandths; brokers' short form (C190, P92.5) is in dollars."""
    match = _SYMBOL.fullmatch(text.strip().removeprefix("'").upper())
    if match is None or not re.fullmatch(r"[0-9]{8}|(0|[1-9][0-9]{0,4})(\.[0-9]{1,3})?", match[4]):
        raise SpellingError("it is not an OCC symbol, such as AAPL260116C00190000")
    root, date, side, strike = match.groups()
    try:
        expiry = datetime.date(2000 + int(date[:2]), int(date[2:4]), int(date[4:]))
    except ValueError:
        raise SpellingError(f"its expiry, {date}, is not a date as YYMMDD") from None
    level = int(strike) / 1000 if re.fullmatch("[0-9]{8}", strike) else float(strike)
    return ListedOption(root, expiry, "call" if side == "C" else "put", level)


def _fill(rows: Rows, name: str, where: Array, texts: pa.Array) -> None:
    """Puts `texts` into the blank cells of these rows."""
    column, filling = rows.column(name), pc.if_else(where, texts, None)
    rows.table.columns[name] = pc.coalesce(as_text(column), pa.chunked_array([filling]))


def fill_from_symbols(rows: Rows) -> None:
    """In a row with no strike of its own, an option's symbol fills in whatever is blank. In a row
    with no product and no terms, a ticker is a stock."""
    if "symbol" not in rows.table.columns:
        return
    _ = rows.reader.decimal_mark, rows.reader.date_order  # settled by the user's own cells
    symbols, (texts, codes) = (
        as_text(rows.column("symbol")).combine_chunks(),
        distinct(rows.column("symbol")),
    )
    options, remedies = dict[int, ListedOption](), dict[str, list[int]]()
    for code, text in enumerate(texts):
        try:
            options[code] = parse_symbol(text)
        except SpellingError as error:
            remedies.setdefault(str(error), []).append(code)
    listed = np.isin(codes, list(options)) & ~rows.given("strike")
    bare = ~np.logical_or.reduce([rows.given(n) for n in ("product", "strike", "expiry", "years")])
    stock = bare & pc.match_substring_regex(symbols, _TICKER).fill_null(False).to_numpy(False)
    for remedy, which in remedies.items():
        rows.reject(bare & ~stock & np.isin(codes, which), "symbol", remedy)
    if not (listed | stock).any():
        return

    def each(term: str) -> pa.Array:
        values = (
            getattr(options[code], term) if code in options else None for code in range(len(texts))
        )
        # With an exponent, a strike reads the same under either decimal mark.
        cells = [f"{round(v * 1000)}e-3" if isinstance(v, float) else v and str(v) for v in values]
        return pa.array(cells, pa.string()).take(pa.array(codes, mask=codes < 0))

    adjusted = np.isin(codes, [code for code, option in options.items() if option.is_adjusted])
    remedy = "the contract was adjusted, so give its underlying and multiplier"
    rows.reject(
        listed & adjusted & ~(rows.given("underlying") & rows.given("multiplier")), "symbol", remedy
    )
    on_futures = np.isin(codes, [code for code, option in options.items() if option.is_on_a_future])
    rows.reject(listed & on_futures & ~rows.given("product"), "symbol", ON_A_FUTURE)
    if len(stating := rows.subset(listed)):
        sides = pc.utf8_lower(pc.utf8_slice_codeunits(as_text(stating.column("option_type")), 0, 1))
        other_side = pc.not_equal(
            sides, pc.utf8_slice_codeunits(each("option_type").filter(listed), 0, 1)
        )
        stating.reject(
            other_side.fill_null(False).to_numpy(), "option_type", "it contradicts the symbol"
        )
        days = each("expiry").filter(listed).cast(pa.date32()).cast(pa.int32()).to_numpy()
        stating.reject(
            np.abs(stating.day("expiry", needed=False) - days) > 0,
            "expiry",
            "it contradicts the symbol",
        )
    for name in ("product", "underlying", "option_type", "strike", "expiry", "expiry_time"):
        _fill(rows, name, listed, each(name))
    _fill(rows, "multiplier", listed, pa.repeat(str(CONTRACT_SIZE), len(rows)))
    _fill(rows, "product", stock, pa.repeat("stock", len(rows)))
    _fill(rows, "underlying", stock, symbols)
    _fill(rows, "trade_id", listed | stock, symbols)
