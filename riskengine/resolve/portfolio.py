"""From a portfolio table to groups of resolved trades. A bad row fails alone."""

import datetime
import re
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import DAYS_PER_YEAR, MORNING_YEARS, Array, groups_of, repeated
from riskengine.inputs.cells import as_text, distinct
from riskengine.inputs.limits import MAX_LEGS, MAX_YEARS
from riskengine.inputs.positions import read_quantity
from riskengine.inputs.rows import POSITIVE, Range, Rows
from riskengine.inputs.spelling import SpellingError, parse_moment
from riskengine.inputs.symbols import fill_from_symbols
from riskengine.inputs.tables import Table
from riskengine.market.factors import Kind
from riskengine.market.pools import Pools
from riskengine.market.underliers import Underliers
from riskengine.models import BLACK_SCHOLES, MODELS, model_names
from riskengine.models.base import Model
from riskengine.pricers import PRICERS
from riskengine.pricers.choice import METHODS, choose_methods
from riskengine.pricers.streams import stream_keys
from riskengine.products import PRODUCTS
from riskengine.products.base import Contract, Product, Today
from riskengine.products.trades import Choices, Leg, Observations, Positions, Trades
from riskengine.resolve.columns import product_names, read_terms_from_tags, warn_of_unused_terms
from riskengine.resolve.labels import encoded, read_labels, without_totals
from riskengine.resolve.legs import leg_counts, legs_today, resolve_legs
from riskengine.resolve.marks import with_marks
from riskengine.resolve.outline import Outline
from riskengine.resolve.smile import by_smile, on_repaired_surfaces
from riskengine.resolve.terms import term_of
from riskengine.resolve.underliers import MarketResolver
from riskengine.settings import Job

_METHOD_SYNONYMS = {"monte_carlo": "mc", "tree": "lattice", "fd": "pde"}
_YEARS = Range(
    0, MAX_YEARS, f"it must be from 0 to {MAX_YEARS}; a date goes under expiry", is_decimal=False
)


@dataclass
class Portfolio:
    """One chunk of its rows, which trades number from zero."""

    rows: Rows
    labels: dict[str, pa.Array]
    tags: dict[str, pa.ChunkedArray]
    expired: Array
    groups: list[Trades] = field(default_factory=list)
    pools: Pools = field(default_factory=Pools)
    notes: dict[int, str] = field(default_factory=dict)  # on rows that are priced all the same

    def names_at(self, level: str) -> pa.ChunkedArray:
        """Of each row's group."""
        column = self.tags[level] if level in self.tags else pa.chunked_array([self.labels[level]])
        return as_text(column).fill_null("")

    def drop_failed(self) -> None:
        good = self.rows.good
        marked = ((group, good[group.positions.row]) for group in self.groups)
        kept = (group if own.all() else group.take(own) for group, own in marked)
        self.groups = [group for group in kept if len(group)]


@dataclass(frozen=True)
class _Book:
    """What is read of every row, whatever its product."""

    positions: Positions
    listings: Array  # places among the market's underlyings, or -1
    methods: Array
    mark_to: str  # where a row does not say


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


def _on_one_stock(
    rows: Rows,
    product: Product,
    model: Model,
    today: Today,
    contract: Contract,
    held: Positions,
    resolver: MarketResolver,
) -> Underliers:
    given = Underliers.at(today.spot, today.years)
    if np.any(contract.on_future):
        on_future, delivery = (
            repeated(own, len(rows)) for own in (contract.on_future, contract.delivery)
        )
        given = replace(given, on_future=on_future, delivery=delivery)
        remedy = "the surface is the spot's, so an option on a future cannot take it whole"
        rows.reject(on_future & model.reads_whole_surface, "model", remedy)
    if contract.smile_strike is not None:
        given = replace(given, smile_strike=contract.smile_strike)
    market = resolver.underliers(
        *(rows, given, product.needs, model, today.listing, held.currency),
        without_yield=contract.without_yield,
        marked=~np.isnan(held.market_price),
    )
    if not rows.given("quanto").any():
        return market
    market = resolver.as_quantos(rows, market, model, today.listing, held.currency, is_leg=False)
    remedy = "only options can be quantos"
    rows.reject(market.quanto & (product.needs != Product.needs), "quanto", remedy)
    return market


def _resolve(
    rows: Rows, product: Product, model: Model, years: Array, book: _Book, resolver: MarketResolver
) -> Trades:
    positions, listings = book.positions.take(rows.positions), book.listings[rows.positions]
    tables = resolver.market.fixings, resolver.market.make_whole, resolver.scripts
    today, legs = Today(np.ones(len(rows)), years, listings, *tables), dict[str, Leg]()
    if product.has_legs:
        today = legs_today(rows, product, today, positions, resolver)
    elif Kind.SPOT in product.needs:
        today = replace(today, spot=resolver.spot(rows, listings))
    contract = product.read(rows, today)
    positions = with_marks(positions, rows, product, book.mark_to)
    if product.has_legs:
        market, legs = resolve_legs(rows, product, model, today, positions, resolver)
    else:
        market = _on_one_stock(rows, product, model, today, contract, positions, resolver)
    warn_of_unused_terms(rows, product)
    observations = contract.observations or Observations.none(len(rows))
    parts = contract.terms, observations, market, positions, Choices.unmade(len(rows))
    trades = Trades(product, model, "", *parts, legs)
    product.review(rows, trades)
    if model.reads_whole_surface:
        trades = on_repaired_surfaces(trades, rows, listings, resolver)
    return trades.compacted()


def may_simulate(trades: Trades) -> bool:
    """A formula for a path gives way to simulation in scenarios that bend a flat market."""
    return PRICERS[trades.method].simulates or trades.product.tuning.path_dependent


def _with_stream_keys(groups: list[Trades], portfolio: Portfolio, job: Job) -> list[Trades]:
    simulated = [g.positions.row for g in groups if may_simulate(g)]
    if not simulated:
        return groups
    rows = np.concatenate(simulated)
    names = portfolio.labels["trade_id" if job.streams == "trade" else "underlying"].take(rows)
    texts, codes = distinct(pa.chunked_array([names]))
    keys = np.zeros(len(portfolio.rows), np.uint64)
    keys[rows] = stream_keys(job.seed, texts)[codes]

    def keyed(group: Trades) -> Trades:
        own, legs = keys[group.positions.row], {}
        for number, leg in group.legs.items():
            stocks, places = np.unique(leg.underlying, return_inverse=True)
            names = portfolio.labels["underlying"].dictionary.take(stocks).to_pylist()
            key = own if job.streams == "trade" else stream_keys(job.seed, names)[places]
            legs[number] = replace(leg, stream_key=key)
        return replace(group, legs=legs).with_choices(stream_key=own)

    return [keyed(group) if may_simulate(group) else group for group in groups]


def _add_product(
    portfolio: Portfolio,
    product: Product,
    rows: Rows,
    book: _Book,
    resolver: MarketResolver,
    job: Job,
) -> None:
    """`rows` are this product's."""
    years = _read_years(rows) if product.has_expiry else np.zeros(len(rows))
    years = np.where(years == 0, product.last_instant, years)
    portfolio.expired[rows.positions] = years < 0
    no_rate = np.isnan(book.positions.fx[rows.positions]) & (years >= 0) & rows.good
    currencies = (
        resolver.currencies[code] for code in book.positions.currency[rows.positions[no_rate]]
    )
    rows.fail(no_rate, [f"the market's fx table has no rate for {c}; add it" for c in currencies])
    models, names = product.read_models(rows, job.model), model_names()
    counts = np.zeros(len(rows), int)
    if product.has_legs:
        counts = leg_counts(rows, resolver.labels, book.positions.underlying[rows.positions])
    live = np.flatnonzero((years >= 0) & rows.good)
    for _, places in groups_of((models * (1 + MAX_LEGS) + counts)[live]):
        code = models[live[places[0]]]
        part, model = rows.subset(live[places]), MODELS.get(names[code], BLACK_SCHOLES)
        trades = _resolve(part, product, model, years[live[places]], book, resolver)
        if not part.good.all():
            trades, part = trades.take(part.good), part.subset(part.good)
        listings, methods = book.listings[part.positions], book.methods[part.positions]
        splits = [(trades, np.arange(len(trades)))]
        if names[code] not in MODELS:
            splits = list(by_smile(trades, listings, methods, resolver, job, portfolio.notes))
        for own, among in splits:
            groups, refusals = choose_methods(own, methods[among], job)
            for where, reason in refusals:
                part.subset(among).fail(where, reason)
            portfolio.groups += groups


def _numbered(own: pa.DictionaryArray, names: pa.Array) -> pa.DictionaryArray:
    places = pc.index_in(own.dictionary, names)
    return pa.DictionaryArray.from_arrays(places.take(own.indices), names)


def _read_currencies(rows: Rows, stated: pa.DictionaryArray, outline: Outline) -> Array:
    codes = stated.indices.to_numpy()
    if len(outline.currencies) > 1:
        rows.reject(codes == 0, "currency", "the portfolio has several, so this row needs one")
    return np.asarray(outline.currency_codes(stated.dictionary)[codes])


def resolve_rows(
    table: Table, outline: Outline, resolver: MarketResolver, job: Job, duplicates: Array | None
) -> Portfolio:
    table, market, whole = without_totals(table), resolver.market, outline.survey
    whole.quantities.fill_in(table)
    written = dict(table.columns)
    read_terms_from_tags(table)
    rows = Rows(table, job, whole.evidence)
    fill_from_symbols(rows)
    read = read_labels(rows, market, duplicates)
    books = _numbered(read.books, outline.books)
    underlyings = _numbered(read.underlyings, outline.underlyings)
    currency, home = _read_currencies(rows, read.currencies, outline), outline.reporting_currency
    fx = np.array([1 if c == home else market.fx.get(c, np.nan) for c in outline.currencies])
    quantity = read_quantity(rows, whole.quantities, job.has_scenarios)
    methods = rows.choice("method", METHODS, job.method, _METHOD_SYNONYMS)
    positions = Positions(
        *(np.arange(len(rows)), books.indices.to_numpy(), underlyings.indices.to_numpy(), currency),
        fx=fx[currency],
        size=quantity * rows.number("multiplier", POSITIVE, 1) * fx[currency],
        market_price=repeated(np.nan, len(rows)),
        marked_clean=repeated(False, len(rows)),
        mark_to=repeated(np.int8(0), len(rows)),
    )

    names, _ = product_names()
    products = pa.array(names).take(pa.array(read.kinds, mask=read.kinds < 0))
    products = pc.coalesce(pa.chunked_array([products]), as_text(rows.column("product")))
    labels = {
        "trade_id": read.ids.combine_chunks(),
        "book": books,
        "product": encoded(products),
        "underlying": underlyings,
        "currency": pa.DictionaryArray.from_arrays(
            pa.array(currency, mask=np.full(len(rows), not home)), outline.currencies
        ),
        "quantity": pa.array(quantity),
    }
    tags = {name: (table.columns | written)[name] for name in outline.tags}
    terms = (level for level in job.group_by if level not in (*tags, *labels))
    tags |= {name: term_of(name, table, job, whole.evidence) for name in terms}
    portfolio = Portfolio(rows, labels, tags, np.zeros(len(rows), bool))
    codes = {level: encoded(portfolio.names_at(level)).indices.to_numpy() for level in job.pnl_tags}
    book = _Book(replace(positions, tags=codes), read.listings, methods, job.mark_to)
    for product in PRODUCTS.values():
        named = rows.subset((read.kinds == names.index(product.name)) & rows.good)
        if len(own := named.subset(product.claims(named))):
            _add_product(portfolio, product, own, book, resolver, job)
    portfolio.expired &= rows.good
    portfolio.groups = _with_stream_keys(portfolio.groups, portfolio, job)
    return portfolio
