"""The columns of a portfolio, which follow from the registered products and models."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from riskengine.errors import suggestion
from riskengine.inputs.headings import Headings, split_unit
from riskengine.inputs.rows import Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.table import Table, is_text
from riskengine.measures import result_columns
from riskengine.models import MODELS
from riskengine.notices import warn
from riskengine.products import PRODUCTS
from riskengine.products.base import Product
from riskengine.resolve import underliers

_COMMON = (
    *("trade_id", "product", "book", "underlying", "currency", "quantity", "multiplier"),
    *("method", "model", "expiry", "years", "expiry_time", "symbol"),
)
_NO = ("n", "no", "none", "false", "n/a", "-")  # as a tag says that there is no such term
_MAY_BE_DENIED = ("make_whole", "dividend_protection", "call_notice_days", "cap", "exchange")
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
# Tags that probably hold what the engine reads from another column.
_MEANT = {
    "quantity": ("notional", "nominal", "face", "face_value", "size", "amount", "lots"),
    "multiplier": ("mult", "lot_size", "contract_multiplier", "point_value"),
    "dividend_yield": ("borrow", "borrow_rate", "borrow_cost", "repo", "repo_rate", "div", "q"),
    "dividends": ("divs", "cash_dividends", "dividend_amount", "ex_date"),
    "credit_spread": ("spread", "cds", "cds_spread", "credit", "z_spread", "oas"),
    "vol": ("implied_vol", "implied_volatility", "iv"),
    "coupon_rate": ("cpn", "interest"),
    "call_notice_days": ("call_notice", "notice", "notice_days"),
    "market_clean_price": ("clean_mark", "market_clean"),
    "conversion_price": ("conversion_ratio", "conv_price"),
}
# Results whose names were never free for a tag. Brokers' files are full of them.
_ALWAYS_TAKEN = frozenset(
    """price std_error value paths spot vol years implied_vol delta gamma vega rho theta vanna
    dividend_rho cash_delta cash_gamma vega_1pt rho_1bp cs01 theta_1d cash_vanna dividend_rho_1bp
    dividend_1pct delta_std_error gamma_std_error vega_std_error rho_std_error theta_std_error
    dirty_price clean_price accrued bond_floor parity premium jump_to_default call_probability
    put_probability reset_probability es_contribution mc_es_contribution""".split()  # noqa: SIM905
)


def _terms() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for product in PRODUCTS.values() for name in product.columns))


def _tag_terms() -> Headings:
    """Terms that stay tags as well, under the heading as it was written."""
    own = (name for product in PRODUCTS.values() for name in product.tag_columns)
    return Headings(tuple(dict.fromkeys(("mark_to", "quanto", *own))))


def heading_of(table: Table, term: str) -> str:
    """Of a term that is a tag as well."""
    terms = Headings((term,))
    return term if term in table.columns else next(filter(terms.resolve, table.columns), term)


def read_terms_from_tags(table: Table) -> None:
    terms = _tag_terms()
    for tag in list(table.columns):
        if (name := terms.resolve(tag)) and (name == tag or name not in table.columns):
            column = table.columns[tag]
            if name in _MAY_BE_DENIED and is_text(column):
                column = pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(_NO)), None, column)
            table.columns[name] = column
            if (parts := split_unit(tag)[1]) > 1:
                (table.in_percent if parts == 100 else table.in_basis_points).add(name)


def portfolio_headings() -> Headings:
    parameters = (name for model in MODELS.values() for name in model.columns.values())
    return Headings(
        (*_COMMON, *_terms(), *underliers.COLUMNS, *parameters),
        {word: name for name, words in _SYNONYMS.items() for word in words},
        keys=("product", "symbol"),
        labels=("trade_id", "product", "book", "underlying", "currency", "symbol"),
    )


def product_names() -> tuple[tuple[str, ...], dict[str, str]]:
    """And their synonyms."""
    names = tuple(dict.fromkeys(product.name for product in PRODUCTS.values()))
    synonyms = {f"{name}_option": name for name in names}
    synonyms |= {word: p.name for p in PRODUCTS.values() for word in p.synonyms}
    return names, synonyms


def is_tag(column: str) -> bool:
    return column not in portfolio_headings().known or column == "symbol"


def warn_of_unused_terms(rows: Rows, product: Product) -> None:
    template = "{count} {1} rows fill in '{2}', which does not apply to them."
    for name in _terms():
        if (
            name in rows.table.columns
            and name not in product.columns
            and not product.takes_any_column
        ):
            filled = rows.positions[rows.given(name) & rows.good]
            rows.table.warn_of(filled, template, product.name, name)


def warn_of_renamed_tags(file: str, columns: Sequence[str]) -> None:
    """A program that reads such a tag back would get the engine's figure."""
    taken = {"model_used", *(column.name for column in result_columns())} - _ALWAYS_TAKEN
    for tag in filter(is_tag, columns):
        if tag in taken:
            warn(f"{file}: '{tag}' is also the name of a result, so the trades have 'tag_{tag}'.")


def warn_of_meant_tags(file: str, columns: Sequence[str], filled: Collection[str]) -> None:
    """An ordinary tag is no warning, but one that looks like a column that is absent is."""
    known, terms = portfolio_headings().known, _tag_terms()
    present = {*columns, *map(terms.resolve, columns)}
    absent = [name for name in (*known, *terms.known) if name not in present]
    meant = {word: name for name in absent for word in _MEANT.get(name, ())}
    for tag in columns:
        if tag not in known and tag in filled and not terms.resolve(tag):
            word = simplified(split_unit(tag)[0])
            if hint := suggestion(meant.get(word, word), absent, 0.82):
                warn(f"{file}: '{tag}' is only a tag, and changes no number{hint}.")
