"""What holds for a whole portfolio: its conventions, its tags, and the names that it numbers."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, places_in
from riskengine.errors import InputError, suggestion
from riskengine.inputs.rows import require_columns
from riskengine.market.scenarios import holding_of
from riskengine.market.snapshot import MarketSnapshot
from riskengine.notices import some, warn
from riskengine.resolve.columns import is_tag, warn_of_meant_tags, warn_of_renamed_tags
from riskengine.resolve.survey import Survey
from riskengine.resolve.terms import TERMS
from riskengine.settings import Job

LABELS = ("trade_id", "book", "product", "underlying", "currency", "quantity")


@dataclass(frozen=True)
class Outline:
    """Books, underlyings and currencies are numbered by their places here."""

    name: str
    survey: Survey
    tags: list[str]
    currencies: list[str]
    reporting_currency: str
    homes: dict[str, str] = field(default_factory=dict)  # the currencies of quantos' stocks

    @property
    def books(self) -> pa.Array:
        return self.survey.names["book"]

    @property
    def underlyings(self) -> pa.Array:
        return self.survey.names["underlying"]

    def currency_codes(self, names: pa.Array | pa.ChunkedArray) -> Array:
        """A row that names none, or that is bad, counts as in the reporting one."""
        places = places_in(names, pa.array(self.currencies))
        home = self.currencies.index(self.reporting_currency)
        return np.where(places < 0, home, places).astype(np.int32)

    @property
    def holdings(self) -> Array:
        """In order. A book with none has one all the same, so that arrays have a shape."""
        held = self.survey.holdings
        owners = places_in(held["underlying"], self.underlyings), self.currency_codes(held["value"])
        return np.unique(holding_of(*owners)) if len(held) else np.zeros(1, np.int64)


def _currencies(survey: Survey, market: MarketSnapshot, job: Job) -> tuple[list[str], str]:
    held = sorted(filter(None, survey.holdings["value"].unique().to_pylist()))
    if job.currency is None and len(held) > 1:
        raise InputError(
            f"The portfolio holds {', '.join(held)}; name the one to report in with --currency."
        )
    reporting = (job.currency or "".join(held)).upper()
    if market.fx.get(reporting, 1) != 1:
        raise InputError(
            f"The fx table must be in the reporting currency, but its {reporting} is not 1."
        )
    return sorted({reporting, *held}), reporting


def _warn_of_cases(name: str, underlyings: pa.Array) -> None:
    counts = pc.value_counts(pc.utf8_upper(underlyings))
    if twice := counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist():
        warn(f"{name} has {some(twice)} in several cases, as separate underlyings.")


def _check_levels(job: Job, tags: list[str]) -> None:
    if "total" in job.group_by:
        raise InputError("--group-by cannot name 'total', which is the whole book's level.")
    if unknown := sorted(set(job.group_by) - {*tags, *LABELS, *TERMS}):
        raise InputError(
            f"--group-by names {unknown}{suggestion(unknown[0], (*tags, *LABELS, *TERMS))}, but "
            f"the tags are {sorted(tags)}. It also takes product, currency, {', '.join(TERMS)}."
        )


def outline_of(name: str, survey: Survey, market: MarketSnapshot, job: Job) -> Outline:
    columns = [one for one in survey.columns if one not in survey.unnamed - survey.filled]
    require_columns(name, columns, ("trade_id", "product"))
    warn_of_meant_tags(name, columns, survey.filled)
    warn_of_renamed_tags(name, columns)
    if not survey.rows:
        raise InputError(f"{name} has no trades.")
    if "underlying" in columns:
        _warn_of_cases(name, survey.names["underlying"])
    tags = list(filter(is_tag, columns))
    currencies, reporting = _currencies(survey, market, job)
    _check_levels(job, tags)
    homes = {stock: market.underlyings[stock].currency or "" for stock, _ in sorted(survey.quantos)}
    return Outline(name, survey, tags, currencies, reporting, homes)
