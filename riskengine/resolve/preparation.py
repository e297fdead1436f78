"""Reads and checks everything that a job needs, before any result is touched."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.inputs.tables import Table, check_sheet_names, read_table, sheets_among
from riskengine.market.factors import Kind, RiskFactor
from riskengine.market.folder import files_by_table, read_market
from riskengine.market.history import History
from riskengine.market.snapshot import MarketSnapshot
from riskengine.measures import check_measures
from riskengine.measures.base import Scope
from riskengine.notices import Withheld, release, some, warn, withholding
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.correlations import correlations_for
from riskengine.resolve.coverage import factors_read, report_on, warn_of_still_factors
from riskengine.resolve.limits import limits_in, read_limits_file
from riskengine.resolve.outline import Outline, outline_of
from riskengine.resolve.portfolio import Portfolio, resolve_rows
from riskengine.resolve.scenarios import JobScenarios, scenarios_of
from riskengine.resolve.stress import read_stress_file, selectors_in
from riskengine.resolve.survey import Survey, survey
from riskengine.resolve.underliers import MarketResolver
from riskengine.scripts.library import Script, read_scripts
from riskengine.settings import Job


def _files_of(job: Job) -> Iterator[Path]:
    yield from filter(None, (job.portfolio, job.stress, job.history, job.limits))
    yield from files_by_table(job.market).values() if job.market else ()


def sheets_of(job: Job) -> tuple[str, ...]:
    """Those of its --sheet names that its files have."""
    present = {name.casefold() for name in sheets_among(_files_of(job))} if job.sheet else set()
    return tuple(name for name in job.sheet if name.casefold() in present)


def portfolio_of(job: Job) -> Path:
    if job.portfolio is None:
        raise InputError("Give a portfolio file, on the command line or in the job file.")
    return job.portfolio


def check_job(job: Job) -> None:
    check_measures(job)
    check_sheet_names(_files_of(job), job)


def _read_history(job: Job) -> History | None:
    replays = "stress" in job.measures and job.replays
    if not job.history:
        return None
    if not ({"var", "mcvar"} & set(job.measures) or job.vol_source == "realised" or replays):
        return None
    history = History(job.history, job)
    if unknown := sorted(
        {p for p in job.proxies.values() if RiskFactor(Kind.SPOT, p) not in history}
    ):
        raise InputError(f"{history.name} has no column for the proxies {unknown}.")
    return history


@dataclass(frozen=True)
class Remarks:
    """What resolving one chunk leaves to be said of the whole book."""

    warnings: Withheld
    off_their_surfaces: list[str]
    factors_read: dict[Kind, Array]
    groups: dict[str, pa.Array]  # the names at each level that the outline cannot give


@dataclass(frozen=True)
class Setting:
    """Everything beside its own cells that a chunk is resolved against."""

    outline: Outline
    resolver: MarketResolver
    scenarios: JobScenarios

    @property
    def scope(self) -> Scope:
        return Scope(self.scenarios.job, self.scenarios.all)

    def resolve(self, table: Table, duplicates: Array | None) -> tuple[Portfolio, Remarks]:
        resolver = self.resolver.for_a_chunk()
        with withholding() as held:
            portfolio = resolve_rows(table, self.outline, resolver, self.scope.job, duplicates)
            self.scenarios.reject_uncovered(portfolio)
        portfolio.drop_failed()
        # The cells are as large as everything else together, and no longer needed.
        portfolio.rows = portfolio.rows.without_cells()
        job = self.scope.job
        levels = ("product", *job.group_by) if job.limits else job.pnl_tags
        groups = {level: portfolio.names_at(level).unique() for level in levels}
        far = [*resolver.off_their_surfaces]
        return portfolio, Remarks(held, far, factors_read(portfolio), groups)


@dataclass
class SideInputs:
    """A job's files, but for the portfolio."""

    job: Job
    market: MarketSnapshot
    history: History | None = None
    stress: Table | None = None
    selectors: frozenset[str] = field(default_factory=frozenset)
    scripts: dict[str, Script] = field(default_factory=dict)
    limits: Table | None = None

    @classmethod
    def read(cls, job: Job) -> "SideInputs":
        stressed = "stress" in job.measures
        if not stressed and (job.stress or job.replays or job.ladder):
            warn("Stress scenarios are given, but --measures does not include stress.")
        if job.stressed_window and "var" not in job.measures:
            warn("--stressed-window is given, but --measures does not include var.")
        limits = read_limits_file(job.limits, job) if job.limits else None
        history, market = _read_history(job), read_market(job.market, job)
        scripts = read_scripts(job.payoffs) if job.payoffs else {}
        if not (stressed and job.stress):
            return cls(job, market, history, scripts=scripts, limits=limits)
        stress = read_stress_file(job.stress, job)
        return cls(job, market, history, stress, selectors_in(stress), scripts, limits)

    def setting(self, name: str, whole: Survey) -> Setting:
        outline, realised = outline_of(name, whole, self.market, self.job), None
        if self.history and self.job.vol_source == "realised":
            realised = {n: self.history.realised_vol(n) for n in outline.underlyings.to_pylist()}
        path = self.job.history
        history = functools.cache(
            lambda: self.history or (History(path, self.job) if path else None)
        )
        correlations = correlations_for(outline, self.market, history, self.job.window)
        if self.job.history and not self.history and not history.cache_info().misses:
            warn("--history is given, but --measures includes neither var nor mcvar.")
        resolver = MarketResolver(self.market, outline.currencies, realised)
        resolver.labels, resolver.reporting_currency = (
            outline.underlyings,
            outline.reporting_currency,
        )
        resolver.correlations, resolver.scripts = correlations, self.scripts
        resolver.warn_of_names(outline.underlyings.to_pylist() if self.market.underlyings else [])
        return Setting(
            outline, resolver, scenarios_of(self.job, outline, self.history, self.stress)
        )

    def conclude(self, setting: Setting, chunks: Sequence[Remarks]) -> None:
        """Makes the checks, and gives the warnings, that had to wait for every row."""
        names = {
            level: pa.chunked_array([chunk.groups[level] for chunk in chunks]).unique()
            for level in chunks[0].groups
        } | {"book": setting.outline.books, "underlying": setting.outline.underlyings}
        setting.scenarios.fit_tags(names)
        if self.limits is not None:
            limits_in(self.limits, setting.scope.job, setting.scenarios.all, names)
        release(chunk.warnings for chunk in chunks)
        if far := sorted({name for chunk in chunks for name in chunk.off_their_surfaces}):
            warn(
                f"The spot of {some(far)} is far outside the strikes of its surface, which must "
                "be prices, and not moneyness or deltas."
            )
        if self.history:
            read = [chunk.factors_read for chunk in chunks]
            for moves in setting.scenarios.from_history:
                warn_of_still_factors(self.history, setting.outline, read, moves)
            report_on(self.history, setting.outline, setting.scenarios.notes)

    def prepare(self, table: Table) -> "Prepared":
        """A portfolio that is all in one table."""
        whole, _ = survey(table, self.market, self.job, self.selectors, whole=True)
        setting = self.setting(table.name, whole)
        portfolio, remarks = setting.resolve(table, None)
        self.conclude(setting, [remarks])
        portfolio.pools = setting.resolver.builder.pools()
        return Prepared(portfolio, setting.scope)


@dataclass(frozen=True)
class Prepared:
    portfolio: Portfolio
    scope: Scope


def resolve_portfolio(table: Table, market: MarketSnapshot, job: Job) -> Portfolio:
    return SideInputs(job, market).prepare(table).portfolio


def prepare(job: Job, table: Table | None = None) -> Prepared:
    """In this process, and in one piece. `table` stands in for the job's portfolio file."""
    check_job(job)
    if table is None:
        table = read_table(portfolio_of(job), portfolio_headings(), job)
        pa.default_memory_pool().release_unused()
    return SideInputs.read(job).prepare(table)
