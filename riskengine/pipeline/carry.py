"""Finds the trades of a corrected portfolio that can keep an earlier run's results."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from riskengine.columns import Array, Ragged, chunks_of, places_in
from riskengine.inputs.cells import as_text
from riskengine.market.scenarios import Scenarios
from riskengine.measures.results import level_column
from riskengine.pipeline.cuts import Cut
from riskengine.products.trades import Trades
from riskengine.resolve.portfolio import Portfolio
from riskengine.resolve.preparation import Setting
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan, read_shards

_LABELS = ("book", "underlying", "currency")  # numbered afresh in each run, so compared by name
_TAGS = "positions.tags."  # and so are these


def _equal(old: Array | Ragged, new: Array | Ragged) -> Array:
    if isinstance(old, Ragged) and isinstance(new, Ragged):
        same = old.counts == new.counts
        a, b = old[same], new[same]
        same[same] = ~a.any((a.times != b.times) | (a.values != b.values))
        return np.asarray(same)
    return np.asarray((old == new) | ((old != old) & (new != new)))


def _same_terms(old: Trades, new: Trades) -> Array:
    same, before = np.ones(len(old), bool), old.leaves()
    renumbered = {f"positions.{name}" for name in ("row", *_LABELS)}
    for path, column in new.leaves().items():
        # Both runs read one market, so an underlying's curves are the same wherever they start.
        if path not in renumbered and not (path.endswith(".start") or path.startswith(_TAGS)):
            same &= _equal(before[path], column)
    return same


def _same_moves(old: Trades, new: Trades, before: Scenarios, after: Scenarios) -> Array:
    """Monte Carlo VaR is fitted to the underlyings held, so a new one can move them all."""
    same = np.ones(len(old), bool)
    if len(after):
        codes = np.column_stack(
            [getattr(side.positions, n) for side in (old, new) for n in _LABELS[1:]]
        )
        distinct, places = np.unique(codes, axis=0, return_inverse=True)
        agree, tenors = np.ones(len(distinct), bool), {0, *before.all_tenors, *after.all_tenors}
        for chunk in chunks_of(np.full(len(distinct), len(after)), 1 << 18):
            owners = distinct[chunk].T
            for name, years in itertools.product(before.factors | after.factors, tenors):
                moves = (
                    before.moves_at(name, years, *owners[:2]),
                    after.moves_at(name, years, *owners[2:]),
                )
                agree[chunk] &= np.equal(*moves).all(axis=1)
        same = agree[places]
    return same


def _new_rows(plan: StoredPlan, chunk: int, portfolio: Portfolio, levels: Sequence[str]) -> Array:
    """Each earlier row's place in the new chunk, or -1 if it is not there, or is in another group
    at any of these levels."""
    stored = plan.chunk_columns(chunk)
    columns = {level: level_column(stored, level) for level in ("trade_id", *levels)}
    old = plan.chunk_rows(chunk, list(columns.values()))
    rows = places_in(old["trade_id"], portfolio.labels["trade_id"])
    for level in levels:
        new = portfolio.names_at(level).take(np.maximum(rows, 0))
        rows[~pc.equal(as_text(old[columns[level]]).fill_null(""), new).to_numpy()] = -1
    return rows


def carry_over(
    earlier: RunFolder, portfolio: Portfolio, setting: Setting, first_row: int
) -> tuple[list[Trades], list[Cut]]:
    """A chunk's trades that must be priced, and shards of the others. They are looked for in the
    earlier chunks that held these rows of the file."""
    plan, size = StoredPlan(earlier), len(portfolio.rows)
    if plan.numbering()["currency"].to_pylist() != setting.outline.currencies or not size:
        return portfolio.groups, []
    starts, before = plan.chunk_starts(), plan.scenarios()
    near = np.flatnonzero((starts[:-1] < first_row + size) & (starts[1:] > first_row)).tolist()
    job = setting.scope.job
    levels = (*_LABELS, *job.pnl_tags)
    moved = {n: _new_rows(plan, n, portfolio, levels) for n in near}
    # A trade with legs is always priced again.
    kinds = {
        (g.product, g.model, g.method): n for n, g in enumerate(portfolio.groups) if not g.legs
    }
    # Each new row's group and place in it. The last entry answers for -1.
    group_of, place_of = np.full((2, size + 1), -1)
    for number, group in enumerate(portfolio.groups):
        group_of[group.positions.row], place_of[group.positions.row] = number, np.arange(len(group))
    cuts, carried, whole = [], np.zeros(size, bool), size == setting.outline.survey.rows
    for shard in read_shards(earlier):
        if (new_rows := moved.get(shard.chunk)) is None or earlier.receipt(shard.name) is None:
            continue
        part = earlier.part(shard.name, "trades", ["row", "failed"])
        # Carrying part of a shard means pricing the rest, so only the chunk with most of it does.
        if not whole and 2 * (new_rows[part["row"].to_numpy()] >= 0).sum() <= len(part):
            continue
        new_rows[part["row"].to_numpy()[part["failed"].to_numpy()]] = -1
        members, earlier_rows = [], []
        for old in plan.groups(plan.rows(shard.name)):
            number = kinds.get((old.product, old.model, old.method), -2)
            if not len(old := old.take(group_of[new_rows[old.positions.row]] == number)):
                continue
            new = portfolio.groups[number].take(place_of[new_rows[old.positions.row]])
            same = _same_terms(old, new) & _same_moves(old, new, before, setting.scenarios.all)
            if same.any():
                members.append((new, np.flatnonzero(same)))
                earlier_rows.append(old.positions.row[same])
                carried[new.positions.row[same]] = True
        if members:
            kept = np.concatenate(earlier_rows)
            seconds = len(kept) / shard.trades * shard.seconds
            cuts.append(Cut(members, seconds, shard.pieces, shard.name, kept))
    changed = (group.take(~carried[group.positions.row]) for group in portfolio.groups)
    return [group for group in changed if len(group)], cuts
