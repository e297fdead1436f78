"""What the market did between two runs: its closes, its dividends and its exchange rates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.analyses.pairs import Held
from riskengine.columns import DAYS_PER_YEAR, SAME_DATE, Array, Ragged, places_in
from riskengine.inputs.cells import as_text
from riskengine.inputs.ranges import ranges_of
from riskengine.inputs.rows import POSITIVE, Rows
from riskengine.inputs.table import Table
from riskengine.inputs.tables import read_table
from riskengine.market.factors import Kind
from riskengine.market.folder import read_market
from riskengine.market.snapshot import MarketSnapshot, Underlying
from riskengine.notices import some, warn, withholding
from riskengine.products.cash_flows import OWN_DIVIDENDS
from riskengine.products.trades import Trades
from riskengine.resolve.columns import portfolio_headings
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import INPUT_NAMES, snapshot_job
from riskengine.run.shards import StoredPlan
from riskengine.settings import Job


def _job_reading(folder: RunFolder, name: str) -> Job:
    return snapshot_job(folder, unused=tuple(other for other in INPUT_NAMES if other != name))


def market_of(folder: RunFolder) -> MarketSnapshot:
    job = _job_reading(folder, "market")
    with withholding():  # the run has given them
        return read_market(job.market, job)


def _portfolio_of(job: Job) -> Iterator[Table]:
    assert job.portfolio is not None
    headings = portfolio_headings()
    for source in (ranges := ranges_of(job.portfolio, headings, job.chunk_rows)):
        if (read := source.read(headings)) is None:
            break
        yield read[0]
    if not ranges or read is None:
        yield read_table(job.portfolio, headings, job)


@dataclass
class Interval:
    """Trades are the first run's. Each file is read only once something needs it."""

    first: RunFolder
    second: RunFolder
    years: float

    def __post_init__(self) -> None:
        self._unfixed, self._unquoted = set[str](), set[str]()

    @cached_property
    def before(self) -> MarketSnapshot:
        return market_of(self.first)

    @cached_property
    def after(self) -> MarketSnapshot:
        return market_of(self.second)

    @cached_property
    def _numbering(self) -> dict[str, pa.Array]:
        return StoredPlan(self.first).numbering()

    @cached_property
    def names(self) -> Array:
        return np.array(self._numbering["underlying"].to_pylist(), object)

    @cached_property
    def _listings(self) -> Array:
        listed = pa.array(list(self.after.underlyings), pa.string())
        return places_in(self._numbering["underlying"], listed)

    @cached_property
    def _last_spots(self) -> Array:
        """By underlying: the market's, or else that of one of the second run's trades."""
        quoted = [entry.spot for entry in self.after.underlyings.values()]
        spots = np.array([*quoted, np.nan])[self._listings]
        if np.isnan(spots).any() and self.second.read_json("summary.json")["priced"]:
            for piece in self.second.pieces("trades", ["underlying", "spot", "product"]):
                own = piece.filter(pc.field("spot").is_valid() & (pc.field("product") != "cash"))
                places = places_in(self._numbering["underlying"], own["underlying"])
                found = np.append(own["spot"].to_numpy(), np.nan)[places]
                spots = np.where(np.isnan(spots), found, spots)
        return spots

    @cached_property
    def _spots_of_expired(self) -> pd.Series:
        """Those in the second portfolio's own rows, by trade id. Its results have none."""
        found = pd.Series(dtype=float)
        expired = self.second.table("trades", ["trade_id"], [("status", "=", "expired")])[0]
        job = _job_reading(self.second, "portfolio")
        with withholding():
            for table in _portfolio_of(job) if len(expired) else ():
                if "spot" not in table.columns:
                    break
                ids = as_text(table.columns["trade_id"])
                own = Rows(table, job).subset(wanted := places_in(ids, expired) >= 0)
                spots = pd.Series(own.number("spot", POSITIVE, np.nan), ids.filter(wanted))
                found = spots if found.empty else found.combine_first(spots)
        return found

    def last_spots(self, old: Held) -> Array:
        """By trade and stock, of trades that the second run does not price. NaN if unknown."""
        spots = self._last_spots[old.trades.stocks]
        own = self._spots_of_expired.reindex(old.column("trade_id")).to_numpy()[:, None]
        return np.where(np.isnan(own), spots, own)

    def fixings(self, trades: Trades, dates: Ragged) -> Array:
        """By date and stock, and NaN where the second run's market has none."""
        if not self.years or Kind.SPOT not in trades.product.needs:
            return np.full((len(dates.times), trades.stocks.shape[1]), np.nan)
        start = np.datetime64(self.first.job().date, "D").astype(int)
        days = start + np.round(dates.times * DAYS_PER_YEAR)
        return self.after.fixings.on(self._listings[trades.stocks[dates.owners]], days[:, None])

    def note_stand_ins(self, stocks: Array, have_later_spot: Array) -> None:
        self._unfixed.update(self.names[stocks[have_later_spot]])
        self._unquoted.update(self.names[stocks[~have_later_spot]])

    def dividends(self, trades: Trades) -> Ragged:
        """The row's own, or else those that the second market shows as paid, or else those that
        the first expected."""
        if not self.years:
            return Ragged.empty(len(trades))
        stocks, codes = np.unique(trades.positions.underlying, return_inverse=True)
        lists = []
        for name in self.names[stocks]:
            times, amounts = self.after.underlyings.get(name, Underlying()).past_dividends
            times = times + self.years
            if not (times > SAME_DATE).any():
                times, amounts = self.before.underlyings.get(name, Underlying()).dividends
            lists.append((times, amounts))
        counts = np.array([len(times) for times, _ in lists], np.int32)
        cash = Ragged(counts, *map(np.concatenate, zip(*lists, strict=True)))[codes]
        if (own := trades.terms.get(OWN_DIVIDENDS)) is not None:
            cash = cash.replaced(own.counts > 0, own)
        last = trades.underliers.years if trades.product.has_expiry else np.inf
        last = np.minimum(np.full(len(trades), self.years), last)
        return cash.keep((cash.times > SAME_DATE) & (cash.times < cash.each(last) + SAME_DATE))

    def currencies(self, trades: Trades) -> Array:
        return np.array(self._numbering["currency"].to_pylist(), object)[trades.positions.currency]

    def last_fx(self, trades: Trades) -> Array:
        rates, held = np.array(trades.positions.fx), self.currencies(trades)
        for name in sorted({*held} - {"", self.first.read_json("summary.json")["currency"]}):
            if name in self.after.fx:
                rates[held == name] = self.after.fx[name]
            else:
                warn(f"{self.second.path} has no rate for {name}, so payments take the earlier.")
        return rates

    def warn_of_stand_ins(self) -> None:
        for names, run in ((self._unfixed, "its own"), (self._unquoted, "the earlier run's")):
            if names:
                warn(
                    f"The fixings of {self.second.path} lack closes of {some(sorted(names))} that "
                    f"decide payments since {self.first.job().date}, so {run} spots stand in."
                )
