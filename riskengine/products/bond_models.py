"""Which convertible model a row takes, and the terms that each can honour."""

import numpy as np

from riskengine.columns import DAYS_PER_YEAR, SAME_DATE, Array
from riskengine.inputs.rows import Rows
from riskengine.products.term_sheet import COUPON_COLUMNS, PERIOD_COLUMNS, read_periods

_EVERY = (
    *("conversion_price", "coupons", "accrual_start", "recovery", *COUPON_COLUMNS),
    *("day_count", "exchange", "market_clean_price"),
)
_OPTIONAL = (*_EVERY, "conversion_start", "redemption", "call_trigger", *PERIOD_COLUMNS, "puts")
_COUNTING = ("call_days", "call_window")
_US_TERMS = ("call_notice_days", "make_whole", "dividend_protection")
_DATED = (*_OPTIONAL, *_COUNTING, "calls", *_US_TERMS)
_OWN = {
    "mandatory": ("mandatory_price",),
    "jump_to_default": ("default_drop", "credit_elasticity"),
    "clause": (
        *("call_price", "put_trigger", "put_start", "put_days", "put_price", "put_rule"),
        *("put_reset_probability", "reset_trigger", "reset_days", "reset_window"),
        *("reset_probability", "reset_markup", "reset_floor", "history"),
    ),
}
TERMS = {
    "tf": _DATED,
    "jump_to_default": (*_DATED, *_OWN["jump_to_default"]),
    "clause": (*_OPTIONAL, *_COUNTING, *_OWN["clause"]),
    "mandatory": (*_EVERY, "dividend_protection", *_OWN["mandatory"]),
}
# Portfolios may have had these as tags before they were terms.
TAG_COLUMNS = (
    *("day_count", "exchange", "market_clean_price", "call_notice_days", "make_whole"),
    *("dividend_protection", "mandatory_price", *_OWN["jump_to_default"]),
)
COLUMNS = tuple(dict.fromkeys(n for own in TERMS.values() for n in own if n not in TAG_COLUMNS))
_NAMES = tuple(TERMS)
_SYNONYMS = {"tsiveriotis_fernandes": "tf", "jtd": "jump_to_default", "afv": "jump_to_default"}
_SLACK_YEARS = 7 / DAYS_PER_YEAR


def any_given(rows: Rows, names: tuple[str, ...]) -> Array:
    return np.asarray(np.logical_or.reduce([rows.given(name) for name in names]))


def lasts_until_maturity(rows: Rows, last_day: int, years: float) -> bool:
    return (last_day - rows.reader.today("call_periods")) / DAYS_PER_YEAR >= years - _SLACK_YEARS


def _reads_as_clause(rows: Rows) -> Array:
    """Of rows whose only sign of a model is a count of closes. A clause counts them whenever
    conversion is open, while a US bond has dates and terms of its own."""
    clause = ~any_given(rows, ("calls", "puts", "put_periods", *_US_TERMS))
    if periods := read_periods(rows, "call_periods"):
        today, opening = rows.reader.today("call_periods"), rows.time("conversion_start", 0)
        years = rows.years_until("expiry", needed=False)
        years = np.where(np.isnan(years), rows.number("years", default=np.nan), years)
        for row, (period, *others) in periods.items():
            start = (period.first - today) / DAYS_PER_YEAR
            together = abs(max(0, start) - max(0, opening[row])) <= SAME_DATE
            whole = not others and lasts_until_maturity(rows, period.last, years[row])
            clause[row] &= together and whole
    return clause


def has_model(rows: Rows, name: str) -> Array:
    stated = rows.given("model")
    own = [any_given(rows, columns) for columns in _OWN.values()]
    counting = any_given(rows, _COUNTING) & ~stated & ~np.any(own, axis=0)
    counting[counting] = _reads_as_clause(rows.subset(counting))
    models = np.select([*own, counting], [*map(_NAMES.index, (*_OWN, "clause"))], 0)
    models[stated] = rows.subset(stated).choice("model", _NAMES, synonyms=_SYNONYMS)
    return np.asarray(models == _NAMES.index(name))


def reject_other_terms(rows: Rows, model: str) -> None:
    for name in (name for name in (*COLUMNS, *TAG_COLUMNS) if name not in TERMS[model]):
        able = " or ".join(other for other, own in TERMS.items() if name in own)
        remedy = f"the {model} model cannot honour it; that takes model {able}"
        rows.reject(rows.given(name), name, remedy)
