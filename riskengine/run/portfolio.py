"""From a portfolio table to groups of resolved trades. A bad row fails alone."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import DAYS_PER_YEAR, MORNING_YEARS, Array, Columns, groups_of
from riskengine.errors import InputError, suggestion
from riskengine.inputs.cells import as_text, distinct
from riskengine.inputs.headings import split_unit
from riskengine.inputs.names import matched
from riskengine.inputs.positions import find_quantity, read_quantity
from riskengine.inputs.rows import POSITIVE, Range, Rows
from riskengine.inputs.spelling import SpellingError, parse_moment, simplified
from riskengine.inputs.symbols import fill_from_symbols
from riskengine.inputs.tables import Headings, Table
from riskengine.market import resolve
from riskengine.market.data import MarketData, Pools
from riskengine.market.resolve import MarketResolver
from riskengine.notices import some, warn
from riskengine.pricers import METHODS, PRICERS, choose_methods
from riskengine.pricers.streams import stream_keys
from riskengine.products import PRODUCTS
from riskengine.products.base import Known, Product, Trades, compact
from riskengine.settings import Job

_COMMON = (
    *("trade_id", "product", "book", "underlying", "currency", "quantity", "multiplier"),
    *("method", "model", "expiry", "years", "expiry_time", "symbol"),
)
_TERMS = tuple(dict.fromkeys(name for product in PRODUCTS.values() for name in product.columns))
_SYNONYMS = {
    "trade_id": ("id", "trade", "trade_ref", "position_id"),
    "product": ("product_type", "instrument_type"),
    "underlying": ("ticker", "underlier", "underlying_symbol"),
    "symbol": ("occ_symbol", "osi_symbol", "option_symbol", "contract_symbol"),
    "currency": ("ccy",),
    "quantity": ("qty", "contracts"),
    "multiplier": ("contract_size",),
    "expiry": ("maturity", "expiration", "expiry_date", "expiration_date", "maturity_date"),
    "years": ("time_to_expiry", "time_to_maturity"),
    "option_type": ("call_put", "put_call", "cp", "right"),
    "strike": ("strike_price",),
    "spot": ("spot_price", "underlying_price"),
    "vol": ("volatility", "sigma"),
    "rate": ("interest_rate", "risk_free_rate"),
    "dividend_yield": ("div_yield",),
}
HEADINGS = Headings(
    (*_COMMON, *_TERMS, *resolve.COLUMNS),
    {word: name for name, words in _SYNONYMS.items() for word in words},
    keys=("product", "symbol"),
    labels=("trade_id", "product", "book", "underlying", "currency", "symbol"),
)
# Tags that probably hold what the engine reads from another column.
_MEANT = {
    "quantity": ("notional", "nominal", "face", "face_value", "size", "amount", "lots"),
    "multiplier": ("mult", "lot_size", "contract_multiplier", "point_value"),
    "dividend_yield": ("borrow", "borrow_rate", "borrow_cost", "repo", "repo_rate", "div", "q"),
    "dividends": ("divs", "cash_dividends", "dividend_amount", "ex_date"),
    "credit_spread": ("spread", "cds", "cds_spread", "credit", "z_spread", "oas"),
    "vol": ("implied_vol", "implied_volatility", "iv"),
    "coupon_rate": ("cpn", "interest"),
    "conversion_price": ("conversion_ratio", "conv_price"),
}
PRODUCT_NAMES = tuple(dict.fromkeys(product.name for product in PRODUCTS.values()))
_PRODUCT_SYNONYMS = {
    **{"equity": "stock", "share": "stock", "shares": "stock", "binary": "digital"},
    **{"convertible_bond": "convertible", "cb": "convertible"},
    **{f"{name}_option": name for name in PRODUCT_NAMES},
}
_METHOD_SYNONYMS = {"monte_carlo": "mc", "tree": "lattice", "fd": "pde"}
MAX_YEARS = 100
_YEARS = Range(
    0, MAX_YEARS, f"it must be from 0 to {MAX_YEARS}; a date goes under expiry", is_decimal=False
)


@dataclass
class Portfolio:
    """Books and underlyings are numbered by their place in `books` and `underlyings`."""

    rows: Rows
    labels: dict[str, pa.Array]
    tags: dict[str, pa.ChunkedArray]
    books: pa.Array
    underlyings: pa.Array
    currencies: list[str]
    reporting_currency: str
    expired: Array
    groups: list[Trades] = field(default_factory=list)
    pools: Pools = field(default_factory=Pools)

    def drop_failed(self) -> None:
        good = self.rows.good
        kept = (g if good[g["row"]].all() else g.take(good[g["row"]]) for g in self.groups)
        self.groups = [group for group in kept if len(group)]


def _encode(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.combine_chunks().dictionary_encode()


def _read_ids(rows: Rows) -> pa.ChunkedArray:
    ids = as_text(rows.column("trade_id"))
    rows.reject(~rows.given("trade_id"), "trade_id", "every row needs its own")
    if pc.count_distinct(ids).as_py() < len(ids) - ids.null_count:
        codes = _encode(ids).indices.fill_null(-1).to_numpy() + 1
        # Neither row of a pair can be trusted to be the right one, whatever their order.
        shared = np.bincount(codes)[codes] > 1
        rows.reject(shared, "trade_id", "it is a duplicate; give each row its own id")
    return ids


def _read_currencies(
    rows: Rows, resolver: MarketResolver, listings: Array, job: Job
) -> tuple[Array, str]:
    """Fills the resolver's list of currencies. Returns each row's place in it, and the reporting
    one."""
    texts, codes = distinct(rows.column("currency"))
    quoted = [entry.currency or "" for entry in resolver.entries]
    names = sorted({*(text.upper() for text in texts), *quoted})
    own = np.array([*(names.index(text.upper()) for text in texts), 0])[codes]
    listed = np.array([names.index(currency) for currency in quoted])[listings]
    foreign = (own > 0) & (listed > 0) & (own != listed) & ~rows.given("spot")
    rows.reject(
        foreign,
        "currency",
        "the market quotes its underlying in another; quantos are not supported",
    )
    chosen = np.where(own > 0, own, listed)
    held = [names[place] for place in np.unique(chosen[rows.good]) if place]
    if job.currency is None and len(held) > 1:
        raise InputError(
            f"The portfolio holds {', '.join(held)}; name the one to report in with --currency."
        )
    reporting = (job.currency or "".join(held)).upper()
    if len(set(held) - {reporting}) and (chosen[rows.good] == 0).any():
        rows.reject(chosen == 0, "currency", "the portfolio has several, so this row needs one")
    if resolver.market.fx.get(reporting, 1) != 1:
        raise InputError(
            f"The fx table must be in the reporting currency, but its {reporting} is not 1."
        )
    resolver.currencies = sorted({reporting, *held})
    places = [resolver.currencies.index(n if n in held else reporting) for n in names]
    return np.array(places, np.int32)[chosen], reporting


def _warn_of_times_of_day(rows: Rows) -> None:
    def has_time(text: str) -> bool:
        try:
            return parse_moment(text, rows.reader.date_order).time() != datetime.time()
        except SpellingError:
            return False

    texts, codes = distinct(rows.column("expiry"))
    timed = [
        code
        for code, text in enumerate(texts)
        if re.search(r":|^\d{5}[.,]", text) and has_time(text)
    ]
    remark = "its time of day is dropped; give years for a fraction of a day, or expiry_time am"
    rows.warn_of(np.isin(codes, timed), "expiry", remark)


def _read_years(rows: Rows) -> Array:
    dated = rows.given("expiry")
    years = rows.number("years", _YEARS, np.nan)
    rows.reject(~dated & np.isnan(years), "expiry", "give a date, or years")
    if not dated.any():
        return years
    until = rows.years_until("expiry", needed=False)
    rows.reject(until > MAX_YEARS, "expiry", f"it must be within {MAX_YEARS} years")
    differs = np.abs(np.maximum(0, until) - years) > 1.5 / DAYS_PER_YEAR
    rows.reject(differs, "years", "it disagrees with expiry; give only one of them")
    _warn_of_times_of_day(rows)
    if rows.given("expiry_time").any():
        morning = rows.choice("expiry_time", ("pm", "am"), "pm") == 1
        until = np.where(morning & (until > 0), until - MORNING_YEARS, until)
    return np.where(dated, until, years)


def _warn_of_unused_terms(rows: Rows, product: Product) -> None:
    for name in _TERMS:
        if name not in product.columns and (count := (rows.given(name) & rows.good).sum()):
            warn(f"{count:,} {product.name} rows fill in '{name}', which does not apply to them.")


def _warn_of_meant_tags(table: Table) -> None:
    """An ordinary tag is no warning, but one that looks like a column that is absent is."""
    absent = [name for name in HEADINGS.known if name not in table.columns]
    meant = {word: name for name in absent for word in _MEANT.get(name, ())}
    for tag, column in table.columns.items():
        if tag not in HEADINGS.known and column.null_count < len(column):
            word = simplified(split_unit(tag)[0])
            if hint := suggestion(meant.get(word, word), absent, 0.82):
                warn(f"{table.name}: '{tag}' is only a tag, and changes no number{hint}.")


def _read_underlyings(rows: Rows, ids: pa.ChunkedArray, market: MarketData) -> pa.DictionaryArray:
    """As the market spells them."""
    found = _encode(pc.coalesce(as_text(rows.column("underlying")), ids).fill_null(""))
    if market.underlyings:
        spelt = pa.array(matched(found.dictionary.to_pylist(), market.underlyings), pa.string())
        merged = spelt.dictionary_encode()
        found = pa.DictionaryArray.from_arrays(
            merged.indices.take(found.indices), merged.dictionary
        )
    if "underlying" in rows.table.columns:
        counts = pc.value_counts(pc.utf8_upper(found.dictionary))
        twice = counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist()
        if twice:
            warn(f"{rows.table.name} has {some(twice)} in several cases, as separate underlyings.")
    return found


def _resolve(
    rows: Rows, product: Product, model: str, common: Columns, resolver: MarketResolver
) -> Trades:
    common["spot"] = (
        resolver.spot(rows, common["listing"]) if product.has_spot else np.ones(len(rows))
    )
    columns = common | product.read(
        rows, Known(common["spot"], common["years"], common["listing"], resolver.market.fixings)
    )
    if product.has_expiry:
        columns.setdefault("smile_strike", np.zeros(len(rows)))
        columns |= resolver.dynamics(rows, model, columns)
    if product.has_credit:
        columns |= resolver.spread(rows, columns)
    _warn_of_unused_terms(rows, product)
    del columns["listing"]
    return Trades(product, model, "", {name: compact(column) for name, column in columns.items()})


def _with_stream_keys(groups: list[Trades], portfolio: Portfolio, job: Job) -> list[Trades]:
    simulated = [g["row"] for g in groups if PRICERS[g.method].simulates]
    if not simulated:
        return groups
    rows = np.concatenate(simulated)
    names = portfolio.labels["trade_id" if job.streams == "trade" else "underlying"].take(rows)
    texts, codes = distinct(pa.chunked_array([names]))
    keys = np.zeros(len(portfolio.rows), np.uint64)
    keys[rows] = stream_keys(job.seed, texts)[codes]
    return [
        g.with_columns({"stream_key": keys[g["row"]]}) if PRICERS[g.method].simulates else g
        for g in groups
    ]


def _add_product(
    portfolio: Portfolio,
    product: Product,
    rows: Rows,
    common: Columns,
    resolver: MarketResolver,
    job: Job,
) -> None:
    """`common` holds columns of the whole portfolio, and `rows` are this product's."""
    years = _read_years(rows) if product.has_expiry else np.zeros(len(rows))
    portfolio.expired[rows.positions] = years < 0
    no_rate = np.isnan(common["fx"][rows.positions]) & (years >= 0) & rows.good
    currencies = (resolver.currencies[code] for code in common["currency"][rows.positions[no_rate]])
    rows.fail(no_rate, [f"the market's fx table has no rate for {c}; add it" for c in currencies])
    models = product.read_models(rows)
    live = np.flatnonzero((years >= 0) & rows.good)
    for model, places in groups_of(models[live]):
        part = rows.subset(live[places])
        columns = {name: compact(column[part.positions]) for name, column in common.items()}
        columns["years"] = years[live[places]]
        trades = _resolve(part, product, product.models[model], columns, resolver)
        if not part.good.all():
            trades, part = trades.take(part.good), part.subset(part.good)
        groups, refusals = choose_methods(trades, trades.columns.pop("method"), job)
        for where, reason in refusals:
            part.fail(where, reason)
        portfolio.groups += groups


def resolve_portfolio(
    table: Table, market: MarketData, job: Job, realised_vol: Callable[[str], float] | None = None
) -> Portfolio:
    table.drop_totals(unless_given=("product", "strike", "expiry", "years"))
    find_quantity(table)
    rows = Rows(table, job)
    fill_from_symbols(rows)
    rows.require_columns("trade_id", "product")
    _warn_of_meant_tags(table)
    if not len(rows):
        raise InputError(f"{table.name} has no trades.")
    ids = _read_ids(rows)
    kinds = rows.choice("product", PRODUCT_NAMES, synonyms=_PRODUCT_SYNONYMS)
    books = _encode(as_text(rows.column("book")).fill_null("default"))
    underlyings = _read_underlyings(rows, ids, market)
    listed = pc.index_in(underlyings.dictionary, pa.array(list(market.underlyings), pa.string()))
    listings = listed.fill_null(-1).to_numpy()[underlyings.indices.to_numpy()]

    resolver = MarketResolver(market, [], realised_vol)
    currency, reporting = _read_currencies(rows, resolver, listings, job)
    fx = np.array([1 if c == reporting else market.fx.get(c, np.nan) for c in resolver.currencies])[
        currency
    ]
    quantity = read_quantity(rows, bool({"stress", "var", "mcvar"} & set(job.measures)))
    pa.default_memory_pool().release_unused()
    common = {
        "row": np.arange(len(rows)),
        "book": books.indices.to_numpy(),
        "underlying": underlyings.indices.to_numpy(),
        "listing": listings,
        "currency": currency,
        "method": rows.choice("method", METHODS, job.method, _METHOD_SYNONYMS),
        "fx": fx,
        "size": quantity * rows.number("multiplier", POSITIVE, 1) * fx,
    }

    product_names = pa.array(PRODUCT_NAMES).take(pa.array(kinds, mask=kinds < 0))
    labels = {
        "trade_id": ids.combine_chunks(),
        "book": books,
        "product": _encode(
            pc.coalesce(pa.chunked_array([product_names]), as_text(rows.column("product")))
        ),
        "underlying": underlyings,
        "currency": pa.DictionaryArray.from_arrays(
            pa.array(currency, mask=np.full(len(rows), not reporting)), resolver.currencies
        ),
        "quantity": pa.array(quantity),
    }
    tags = {
        name: column
        for name, column in table.columns.items()
        if name not in HEADINGS.known or name == "symbol"
    }
    portfolio = Portfolio(
        rows,
        labels,
        tags,
        books.dictionary,
        underlyings.dictionary,
        resolver.currencies,
        reporting,
        np.zeros(len(rows), bool),
    )

    for product in PRODUCTS.values():
        named = rows.subset((kinds == PRODUCT_NAMES.index(product.name)) & rows.good)
        if len(own := named.subset(product.claims(named))):
            _add_product(portfolio, product, own, common, resolver, job)
    resolver.warn_of_names(underlyings.dictionary.to_pylist() if market.underlyings else [])
    portfolio.expired &= rows.good
    portfolio.groups = _with_stream_keys(portfolio.groups, portfolio, job)
    portfolio.pools = resolver.builder.pools()
    return portfolio
