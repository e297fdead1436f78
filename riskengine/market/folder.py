"""Reads a market folder. Any table may be absent, but a bad row in one refuses the run."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, groups_of
from riskengine.errors import InputError
from riskengine.inputs.cells import distinct
from riskengine.inputs.limits import MAX_SCHEDULE, check_size
from riskengine.inputs.names import matched
from riskengine.inputs.rows import NOT_NEGATIVE, POSITIVE, RATE, SPREAD, VOLATILITY, Range, Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.tables import SUFFIXES, Headings, Table, read_table
from riskengine.market.curves import Curve
from riskengine.market.factors import RiskFactor
from riskengine.market.fixings import Fixings
from riskengine.market.make_whole import MakeWhole
from riskengine.market.snapshot import MarketSnapshot, Underlying
from riskengine.market.surfaces import Smile, Surface
from riskengine.notices import warn
from riskengine.settings import Reading

_TENOR = Range(0, 200, "it must be from 0 to 200 years", is_decimal=False)
_CORRELATION = Range(-1, 1, "it must be from -1 to 1: write 40% as 0.4")
_SINCE_OR_UNTIL = Range(-200, 200, "it must be from -200 to 200 years", is_decimal=False)
_SYNONYMS = {
    "underlying": ("ticker", "symbol", "name"),
    "currency": ("ccy",),
    "vol": ("volatility", "implied_vol", "iv"),
    "spot": ("price", "spot_price"),
    "close": ("price", "fixing"),
    "expiry": ("maturity", "expiration"),
    "years": ("tenor",),
    "rate": ("zero_rate", "fx_rate"),
    "spread": ("credit_spread",),
    "correlation": ("corr", "rho"),
    "shares": ("additional_shares", "extra_shares"),
    "stock_price": ("share_price", "price"),
    "amount": ("dividend",),
    "ex_date": ("date", "ex_dividend_date"),
    "dividend_yield": ("div_yield", "yield"),
}
# Words in the name of a file that is probably meant as one of the tables.
_FILE_WORDS = {
    **dict.fromkeys(("prices", "borrow", "repo"), "spots"),
    **dict.fromkeys(("rates", "yields", "zeros", "discount"), "curves"),
    **dict.fromkeys(("volatility", "volatilities", "surface", "smile", "iv"), "vols"),
    **{"divs": "dividends", "spreads": "credit", "cds": "credit", "fwds": "forwards"},
    **dict.fromkeys(("whole", "makewhole"), "make_whole"),
}


def _times(rows: Rows, date_column: str) -> Array:
    dated = rows.given(date_column)
    years = rows.number("years", _TENOR, needed=~dated)
    times = np.where(dated, rows.years_until(date_column, needed=False), years)
    rows.warn_of(times < 0, date_column, "it has passed, so the row is not used")
    return times


def _by_label(
    rows: Rows, label: str, keys: list[Array], values: Array
) -> Iterator[tuple[str, Array]]:
    """Each label's rows, sorted by the keys. Rows may repeat a key only if they agree."""
    names, codes = rows.labels(label)
    if label == "currency":
        names, merged = (
            a.tolist() for a in np.unique([n.upper() for n in names], return_inverse=True)
        )
        codes = np.append(merged, -1).astype(int)[codes]
    order = np.lexsort([*reversed(keys), codes])
    repeats = np.logical_and.reduce([np.diff(key[order]) == 0 for key in (codes, *keys)])
    ordered = values[order].reshape(len(order), -1)
    same = (ordered[1:] == ordered[:-1]) | (np.isnan(ordered[1:]) & np.isnan(ordered[:-1]))
    conflicts = np.zeros(len(rows), bool)
    conflicts[order[1:][repeats & ~same.all(axis=1)]] = True
    rows.reject(conflicts, label, "an earlier row gives the same point another value; keep one")
    rows.refuse_faults()
    order = order[np.append(True, ~repeats)]
    for code, places in groups_of(codes[order]):
        yield names[code], order[places]


def _knots(
    rows: Rows, label: str, times: Array, values: Array
) -> Iterator[tuple[str, Array, Array]]:
    for name, places in _by_label(rows, label, [times], values):
        live = places[times[places] > 0]
        if len(live):
            yield name, times[live], values[live]
        elif len(places) == 1 and times[places[0]] == 0:  # one knot means flat, wherever it is
            yield name, np.array([1.0]), values[places]


def _underlying(market: MarketSnapshot, name: str) -> Underlying:
    return market.underlyings.setdefault(name, Underlying())


def _read_spots(rows: Rows, market: MarketSnapshot) -> None:
    numbers = np.column_stack(
        [
            rows.number("spot", POSITIVE, np.nan),
            rows.number("dividend_yield", RATE, 0),
            rows.number("borrow", RATE, 0),
        ]
    )
    currencies, codes = distinct(rows.column("currency"))
    for name, (row,) in _by_label(rows, "underlying", [], np.column_stack([numbers, codes])):
        entry = _underlying(market, name)
        entry.spot, entry.dividend_yield, entry.borrow = numbers[row]
        entry.currency = currencies[codes[row]].upper() if codes[row] >= 0 else None


def _read_forwards(rows: Rows, market: MarketSnapshot) -> None:
    times, forwards = _times(rows, "expiry"), rows.number("forward", POSITIVE)
    for name, places in _by_label(rows, "underlying", [times], forwards):
        if len(live := places[times[places] > 0]):
            _underlying(market, name).forwards = times[live], forwards[live]


def _read_curves(rows: Rows, market: MarketSnapshot) -> None:
    for name, times, rates in _knots(
        rows, "currency", _times(rows, "date"), rows.number("rate", RATE)
    ):
        market.curves[name] = Curve(times, rates)


def _read_credit(rows: Rows, market: MarketSnapshot) -> None:
    spreads = rows.number("spread", SPREAD)
    for name, times, rates in _knots(rows, "underlying", _times(rows, "date"), spreads):
        _underlying(market, name).credit = Curve(times, rates)


def _read_vols(rows: Rows, market: MarketSnapshot) -> None:
    times, vols = _times(rows, "expiry"), rows.number("vol", VOLATILITY)
    strikes = rows.number("strike", POSITIVE, np.nan)
    for name, places in _by_label(rows, "underlying", [times, np.nan_to_num(strikes)], vols):
        smiles = []
        for time, within in groups_of(times[places]):
            quoted = places[within]
            if len(quoted) > 1 and np.isnan(strikes[quoted]).any():
                raise InputError(
                    f"{rows.table.name}: a smile of {name} has a quote with no strike."
                )
            if time > 0:
                smiles.append(Smile(time, np.nan_to_num(strikes[quoted], nan=1), vols[quoted]))
        if smiles:
            _underlying(market, name).surface = Surface(tuple(smiles))


def _read_dividends(rows: Rows, market: MarketSnapshot) -> None:
    times, amounts = rows.time("ex_date"), rows.number("amount", NOT_NEGATIVE)
    # A regular and a special dividend may share a date, so only exact repeats are merged.
    for name, places in _by_label(rows, "underlying", [times, amounts], amounts):
        entry, coming = _underlying(market, name), times[places] > 0
        entry.dividends, entry.past_dividends = (
            (times[own], amounts[own]) for own in (places[coming], places[~coming])
        )


def _read_fx(rows: Rows, market: MarketSnapshot) -> None:
    rates = rows.number("rate", POSITIVE)
    vols = rows.number("vol", VOLATILITY, np.nan)
    for name, (row,) in _by_label(rows, "currency", [], np.column_stack([rates, vols])):
        market.fx[name], market.fx_vols[name] = rates[row], vols[row]


def _read_correlations(rows: Rows, market: MarketSnapshot) -> None:
    def names_in(column: str) -> list[str]:
        texts, codes = rows.labels(column)
        spelt = [str(RiskFactor.parse(name)) for name in matched(texts, market.underlyings)]
        return [[*spelt, ""][code] for code in codes]

    values = rows.number("correlation", _CORRELATION)
    pairs = list(map(frozenset, zip(names_in("first"), names_in("second"), strict=True)))
    firsts = [market.correlations.setdefault(*one) for one in zip(pairs, values, strict=True)]
    rows.reject(values != firsts, "correlation", "an earlier row gives this pair another; keep one")
    alone = np.array([len(pair) == 1 for pair in pairs])
    rows.reject(alone & (values != 1), "correlation", "that of a name with itself is 1")
    rows.refuse_faults()


def _read_fixings(rows: Rows, market: MarketSnapshot) -> None:
    days, closes = rows.day("date"), rows.number("close", POSITIVE, np.nan)
    rows.reader.today("date")
    by_name = dict(_by_label(rows, "underlying", [days], closes))
    for name in by_name:
        _underlying(market, name)
    owners = np.full(len(rows), -1)
    for number, name in enumerate(market.underlyings):
        owners[by_name.get(name, [])] = number
    kept = (owners >= 0) & ~np.isnan(closes)
    market.fixings = Fixings.from_rows(owners[kept], days[kept], closes[kept])


def _read_make_whole(rows: Rows, market: MarketSnapshot) -> None:
    dated = rows.given("date")
    years = rows.number("years", _SINCE_OR_UNTIL, needed=~dated)
    times = np.where(dated, rows.years_until("date", needed=False), years)
    prices, shares = rows.number("stock_price", POSITIVE), rows.number("shares", NOT_NEGATIVE)
    for name, places in _by_label(rows, "name", [times, prices], shares):
        own = np.unique(times[places]), np.unique(prices[places])
        if len(own[1]) < 2 or len(places) != len(own[0]) * len(own[1]):
            raise InputError(
                f"{rows.table.name}: {name} needs the same stock prices, two or more, on each date."
            )
        check_size(f"{rows.table.name}: {name}", len(places), MAX_SCHEDULE, "rows")
        market.make_whole[name] = MakeWhole(*own, shares[places].reshape(len(own[0]), -1))


_TABLES: dict[str, tuple[tuple[str, ...], Callable[[Rows, MarketSnapshot], None]]] = {
    "spots": (("underlying", "spot", "currency", "dividend_yield", "borrow"), _read_spots),
    "forwards": (("underlying", "forward", "years", "expiry"), _read_forwards),
    "curves": (("currency", "rate", "years", "date"), _read_curves),
    "vols": (("underlying", "vol", "years", "expiry", "strike"), _read_vols),
    "dividends": (("underlying", "amount", "ex_date"), _read_dividends),
    "credit": (("underlying", "spread", "years", "date"), _read_credit),
    "fx": (("currency", "rate", "vol"), _read_fx),
    "fixings": (("underlying", "close", "date"), _read_fixings),
    "correlations": (("first", "second", "correlation"), _read_correlations),
    "make_whole": (("name", "shares", "stock_price", "years", "date"), _read_make_whole),
}


TABLE_NAMES = tuple(_TABLES)


def _meant_by(path: Path) -> str | None:
    if path.name.startswith((".", "~$")) or path.suffix.lower() in (".png", ".pdf", ".html"):
        return None
    meanings = {name: name for name in _TABLES} | _FILE_WORDS
    for word in re.findall("[a-z]+", simplified(path.name)):
        for close in difflib.get_close_matches(word, meanings, 1, 0.8):
            return meanings[close]
    return None


def files_by_table(folder: Path, required: bool = True) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"--market {folder} is not a folder.")
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        stem, dot, suffix = path.name.lower().partition(".")
        if stem in _TABLES and dot + suffix in SUFFIXES:
            if stem in found:
                raise InputError(f"{folder} has both {found[stem].name} and {path.name}; keep one.")
            found[stem] = path
        elif meant := _meant_by(path):
            warn(
                f"{path.name} in the market folder is not used. If it is the {meant} table, save "
                f"it as {meant}.csv, {meant}.parquet or {meant}.xlsx."
            )
    if required and not found:
        raise InputError(f"{folder} holds none of the market tables: {', '.join(_TABLES)}.")
    return found


def _warn_of_lookalikes(market: MarketSnapshot) -> None:
    """A misspelt name would quietly take its quote out of a surface or a curve."""
    for kind, names in (("underlyings", market.underlyings), ("currencies", market.curves)):
        first_spelling: dict[str, str] = {}
        for name in names:
            if (other := first_spelling.setdefault(simplified(name), name)) != name:
                warn(f"The market has both {other!r} and {name!r}, as two {kind}.")


def _respell(table: Table, market: MarketSnapshot) -> None:
    """Writes names as earlier tables do, unless this one itself tells the spellings apart."""
    names, codes = distinct(table.columns["underlying"])
    spelt = matched(names, market.underlyings)
    counts = Counter(spelt)
    spelt = [new if counts[new] == 1 else old for old, new in zip(names, spelt, strict=True)]
    if spelt != names:
        table.columns["underlying"] = pa.chunked_array(
            [pa.array(spelt).take(pa.array(codes, mask=codes < 0))]
        )


def read_market(folder: Path | None, reading: Reading) -> MarketSnapshot:
    market = MarketSnapshot()
    files = files_by_table(folder) if folder else {}
    for table_name, (columns, read) in _TABLES.items():
        if table_name in files:
            synonyms = {word: name for name in columns for word in _SYNONYMS.get(name, ())}
            headings = Headings(columns, synonyms, keys=columns[:1], labels=(columns[0], "second"))
            rows = Rows(table := read_table(files[table_name], headings, reading), reading)
            rows.require_columns(*columns[:2])
            rows.warn_of_unknown_columns()
            if "underlying" in columns:
                _respell(table, market)
            if len(rows):
                read(rows, market)
    _warn_of_lookalikes(market)
    return market
