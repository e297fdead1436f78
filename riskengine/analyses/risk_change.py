"""Why VaR and expected shortfall changed between two runs.

Four steps lead from the first run's P&L in its scenarios to the second's. Trades that have gone
are taken out. Those that stay move to the second run's market, still in the first's scenarios.
The scenarios become the second's. Then new trades and sizes come in. Each step starts from a
stored P&L, so only the trades and the scenarios that differ are valued.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from riskengine.analyses.pairs import Held, amended, elapsed_years, pieces_of
from riskengine.analyses.stored import backend_for
from riskengine.columns import Array, chunks_of, places_in
from riskengine.market.scenarios import Scenarios
from riskengine.measures.interpolation import node_counts
from riskengine.measures.risk import CONTRIBUTIONS
from riskengine.measures.scenario_prices import fitted_to, scenario_prices
from riskengine.measures.tail import expected_shortfall, value_at_risk
from riskengine.pricers.engine import Engine
from riskengine.products.trades import Trades
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan

CAUSES = ("trades", "market", "window")
READ = {"var": value_at_risk, "es": expected_shortfall}


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    engine: Engine
    scenarios: dict[str, Scenarios]
    numbering: dict[str, pa.Array]
    fits: bool

    @classmethod
    def of(cls, folder: RunFolder, device: str) -> "_Run":
        plan, job = StoredPlan(folder), folder.job()
        engine = Engine(backend_for(folder, device), job, plan.pools())
        total = folder.table("pnl", ["kind", "scenario"], [("level", "=", "total")]).to_pandas()
        # Of all the moves that a search for the worst year valued, the results hold that year's.
        scenarios = {
            kind: _only(own, np.isin(own.names, total["scenario"][total["kind"] == kind]))
            for kind, own in plan.scenarios().by_kind().items()
            if kind in CONTRIBUTIONS
        }
        return cls(folder, engine, scenarios, plan.numbering(), job.revaluation == "auto")

    def stored(self, kind: str, books: pa.Array) -> tuple[Array, Array]:
        """The P&L by book and scenario, and whose is complete."""
        rows = self.folder.table("pnl", filters=[("level", "=", "book"), ("kind", "=", kind)])
        count = len(self.scenarios[kind])
        places = places_in(rows["name"], books)[::count]
        pnl, complete = np.zeros((len(books), count)), np.ones(len(books), bool)
        pnl[places] = rows["pnl"].to_numpy().reshape(-1, count)
        complete[places] = rows["complete"].to_numpy()[::count]
        return pnl, complete

    def add(
        self, trades: Trades, scenarios: Scenarios, weights: list[tuple[Array, Array]], sums: Array
    ) -> None:
        """Adds the trades' P&L to `sums`, for each pair of their books and sizes. A trade that
        fails in a scenario is left out, as a run leaves it out."""
        if not (len(trades) and len(scenarios)):
            return
        download = self.engine.backend.download
        for group, places in fitted_to(scenarios, trades, self.engine.numerics):
            counts = node_counts(group, len(scenarios)) if self.fits else []
            for block in scenario_prices(self.engine, group, scenarios, counts):
                sound = ~download(block.valuation.status).any(axis=1)
                prices, rows = download(block.valuation.price)[sound], places[block.rows][sound]
                fx = 1 + block.shocks.fx[block.shocks.rows[sound]]
                pnl = prices[:, 1:] * fx - prices[:, :1]
                for books, sizes in weights:
                    np.add.at(sums, books[rows], pnl * sizes[rows, None])


def _shared_scenarios(first: _Run, second: _Run, kind: str) -> Array:
    """For each of the first run's, the second's that has the same moves, or -1. A history may
    have been revised, and Monte Carlo VaR is fitted afresh."""
    old, new = first.scenarios[kind], second.scenarios[kind]
    places = places_in(pa.array(old.names), pa.array(new.names))
    owners = []
    for level in ("underlying", "currency"):
        theirs = places_in(first.numbering[level], second.numbering[level])
        owners.append((np.flatnonzero(theirs >= 0), theirs[theirs >= 0]))
    if not all(len(own) for own, _ in owners):
        return places  # no trade stays
    count = max(len(own) for own, _ in owners)
    stocks, currencies = ([np.resize(side, count) for side in pair] for pair in owners)
    tenors = {0.0, 1.0, *old.all_tenors, *new.all_tenors}
    for chunk in chunks_of(np.full(count, len(old)), 1 << 18):
        for name, years in ((n, t) for n in old.factors | new.factors for t in tenors):
            was, now = (
                own.moves_at(name, years, stocks[side][chunk], currencies[side][chunk])
                for side, own in enumerate((old, new))
            )
            places = np.where((was == now[:, places]).all(axis=0), places, -1)
    return places


def _only(scenarios: Scenarios, wanted: Array) -> Scenarios:
    (one,) = scenarios.sets
    return Scenarios((replace(one, names=one.names[wanted], series=one.series[:, wanted]),))


@dataclass
class _Steps:
    """Of one kind of scenario. Each sum is by book and scenario."""

    shared: Array
    only_earlier: Scenarios
    gone: Array  # in the first run's market and scenarios
    added: Array  # in the second's
    staying: Array  # in the second's market, and `only_earlier`


@dataclass
class _Split:
    first: _Run
    second: _Run
    books: pa.Array
    steps: dict[str, _Steps] = field(default_factory=dict)

    def begin(self, kind: str) -> None:
        shared = _shared_scenarios(self.first, self.second, kind)
        counts = len(shared), len(self.second.scenarios[kind]), (shared < 0).sum()
        sums = (np.zeros((len(self.books), count)) for count in counts)
        self.steps[kind] = _Steps(shared, _only(self.first.scenarios[kind], shared < 0), *sums)

    def _books(self, held: Held) -> Array:
        return places_in(held.results["book"], self.books)

    def _as_first_numbers(self, old: Trades, new: Trades) -> Trades:
        was = old.positions
        held = replace(new.positions, underlying=was.underlying, currency=was.currency)
        legs = {n: replace(leg, underlying=old.legs[n].underlying) for n, leg in new.legs.items()}
        return replace(new, positions=held, legs=legs)

    def take_out(self, old: Held) -> None:
        weights = [(self._books(old), old.trades.positions.size)]
        for kind, steps in self.steps.items():
            self.first.add(old.trades, self.first.scenarios[kind], weights, steps.gone)

    def bring_in(self, new: Held, less: list[tuple[Array, Array]]) -> None:
        weights = [(self._books(new), new.trades.positions.size), *less]
        for kind, steps in self.steps.items():
            self.second.add(new.trades, self.second.scenarios[kind], weights, steps.added)

    def keep(self, old: Held, new: Held) -> None:
        was, now, books = old.trades.positions, new.trades.positions, self._books(old)
        sizes, trades = was.size / was.fx * now.fx, self._as_first_numbers(old.trades, new.trades)
        for steps in self.steps.values():
            self.second.add(trades, steps.only_earlier, [(books, sizes)], steps.staying)
        same = np.isclose(sizes, now.size, rtol=1e-14, atol=0) & (books == self._books(new))
        changed = np.flatnonzero(~same)
        self.bring_in(new.take(changed), [(books[changed], -sizes[changed])])

    def figures(self, kind: str, wanted: pd.DataFrame) -> list[pd.DataFrame]:
        steps = self.steps[kind]
        (before, whole), (after, still) = (
            run.stored(kind, self.books) for run in (self.first, self.second)
        )
        moved = (without := after - steps.added)[:, steps.shared]
        moved[:, steps.shared < 0] = steps.staying
        stages = [
            np.vstack([own.sum(axis=0), own])
            for own in (before, before - steps.gone, moved, without, after)
        ]
        labels = {
            "level": ["total", *["book"] * len(self.books)],
            "name": ["total", *self.books.to_pylist()],
            "kind": kind,
        }
        complete, found = np.append((whole & still).all(), whole & still), []
        for measure, confidence in wanted[["measure", "confidence"]].itertuples(index=False):
            a, b, c, d, e = (READ[measure](pnl, confidence) for pnl in stages)
            figures = {"measure": measure, "confidence": confidence}
            figures |= {"before": a, "after": e, "change": e - a}
            figures |= dict(zip(CAUSES, (b - a + e - d, c - b, d - c), strict=True))
            found.append(pd.DataFrame(labels | figures | {"complete": complete}))
        return found


def risk_change(first: RunFolder, second: RunFolder, device: str = "auto") -> pd.DataFrame | None:
    """For the total and each book, at the second run's confidence levels. None if the runs share
    no kind of VaR."""
    elapsed = elapsed_years(first, second)
    was, now = (own.result("risk", filters=[("level", "=", "total")]) for own in (first, second))
    if was is None or now is None:
        return None
    wanted = now.to_pandas()
    if not len(wanted := wanted[wanted["kind"].isin(was["kind"].to_pylist())]):
        return None
    runs = _Run.of(first, device), _Run.of(second, device)
    books = sorted({name for run in runs for name in run.numbering["book"].to_pylist()})
    split = _Split(*runs, pa.array(books, pa.string()))
    for kind in wanted["kind"].unique():
        split.begin(kind)
    for old, new in (pair for piece in pieces_of(first, second) for pair in piece.pairs()):
        if old and new:
            stays = ~amended(old, new, elapsed)
            if len(rows := np.flatnonzero(stays)):
                split.keep(old.take(rows), new.take(rows))
            old, new = old.take(np.flatnonzero(~stays)), new.take(np.flatnonzero(~stays))
        if old:
            split.take_out(old)
        if new:
            split.bring_in(new, [])
    tables = (
        t for kind, own in wanted.groupby("kind", sort=False) for t in split.figures(kind, own)
    )
    return pd.concat(tables, ignore_index=True)
