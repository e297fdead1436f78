"""What is done to each chunk of a portfolio, wherever it runs: survey, resolve and shard it."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskengine.backends.source import Kernel
from riskengine.columns import Array, texts_at
from riskengine.errors import InputError
from riskengine.files import digest_of
from riskengine.inputs.ranges import Range
from riskengine.inputs.table import Table
from riskengine.measures.evaluation import cost_of, kernels_of
from riskengine.notices import Withheld, withholding
from riskengine.pipeline.carry import carry_over
from riskengine.pipeline.cuts import MOST_SHARDS, Cut, cut
from riskengine.pipeline.duplicates import store_ids
from riskengine.pricers import PRICERS
from riskengine.pricers.base import speedup_of
from riskengine.products.trades import Trades
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.portfolio import Portfolio, may_simulate
from riskengine.resolve.preparation import Remarks, Setting
from riskengine.resolve.survey import Survey, survey
from riskengine.run import format_1
from riskengine.run.folder import RunFolder
from riskengine.run.layout import rows_file
from riskengine.run.shards import Shard
from riskengine.run.storage import write_parquet
from riskengine.workers.steps import FolderStore, Store

_HOST_SECONDS_A_TRADE = 4e-6
_FAULTS_KEPT = 20


def seconds_on(device: str, cost: Array | float, trades: int = 1) -> Array | float:
    """On one core or one GPU, from a cost in core seconds."""
    return cost / speedup_of(device) + _HOST_SECONDS_A_TRADE * trades


@dataclass(frozen=True)
class Surveyed:
    source: Range | None
    survey: Survey
    lines: int  # that its rows use up, if they are numbered from its own start
    warnings: Withheld


def _cells(store: Store, chunk: int, source: Range | None) -> tuple[Table, int] | None:
    """A range is read again for each step, which is quicker than storing its cells."""
    return source.read(portfolio_headings()) if source else (store.take(f"cells-{chunk}"), 0)


def survey_chunk(
    store: Store, chunk: int, source: Range | None, partitions: int
) -> Surveyed | None:
    """Without a `source`, its cells are in the store. None if the source cannot be read alone."""
    with withholding() as held:
        if (read := _cells(store, chunk, source)) is None:
            return None
    table, lines = read
    market, job, selectors = store.shared("survey")
    found, labels = survey(table, market, job, selectors, whole=not partitions)
    if isinstance(store, FolderStore):
        store_ids(store, chunk, labels.ids, partitions)
    else:
        store.put(f"cells-{chunk}", table)
    return Surveyed(source, found, lines, held)


@dataclass(frozen=True)
class Resolved:
    """All that the coordinator learns of a chunk's trades."""

    rows: int
    expired: int
    bad: int
    first_faults: list[tuple[str | None, str]]  # with their ids
    counts: Counter[tuple[str, str, str]]  # by product, model and method
    trades: int  # that are to be priced, and not carried over
    cost: float  # of those, in core seconds
    kernels: dict[str, set[Kernel]]  # by device
    streams: dict[str, Array]  # their keys, and the rows or underlyings that have them
    remarks: Remarks


@dataclass(frozen=True)
class Place:
    """Of a chunk in its file."""

    source: Range | None
    first_line: int
    first_row: int
    duplicates: Array | None


def _rows_table(portfolio: Portfolio) -> pa.Table:
    rows = portfolio.rows
    labels = {
        name: pc.cast(column, pa.string()) if pa.types.is_dictionary(column.type) else column
        for name, column in portfolio.labels.items()
    }
    state = {
        "row_number": rows.table.row_numbers,
        "expired": portfolio.expired,
        "message": texts_at(len(rows), rows.faults),
        "note": texts_at(len(rows), portfolio.notes),
    }
    return pa.table(labels | state | {f"tag:{name}": tag for name, tag in portfolio.tags.items()})


def _streams(groups: Sequence[Trades], first_row: int, by_trade: bool) -> dict[str, Array]:
    keys, owners = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
    for group in filter(may_simulate, groups):
        keys.append(group.choices.stream_key)
        owners.append(first_row + group.positions.row if by_trade else group.positions.underlying)
        for leg in () if by_trade else group.legs.values():
            keys.append(leg.stream_key)
            owners.append(leg.underlying)
    distinct, firsts = np.unique(np.concatenate(owners), return_index=True)
    return {"keys": np.concatenate(keys)[firsts], "owners": distinct}


def resolve_chunk(
    store: Store, chunk: int, place: Place, devices: Sequence[str], earlier: RunFolder | None
) -> Resolved:
    setting: Setting = store.shared("setting")
    with withholding():  # the survey has given them
        read = _cells(store, chunk, place.source)
    if read is None:
        raise InputError(f"{setting.outline.name} changed while it was being read.")
    (table, _), scope = read, setting.scope
    table = replace(table, row_numbers=table.row_numbers + place.first_line)
    portfolio, remarks = setting.resolve(table, place.duplicates)
    del table, read
    groups, carried, faults = portfolio.groups, list[Cut](), portfolio.rows.faults
    if earlier:
        groups, carried = carry_over(earlier, portfolio, setting, place.first_row)
    costs = [cost_of(group, scope) for group in groups]
    store.put(f"trades-{chunk}", (_rows_table(portfolio), groups, costs, carried))
    counts, ids = Counter[tuple[str, str, str]](), portfolio.labels["trade_id"]
    for one in portfolio.groups:
        counts[one.product.name, one.model.key, PRICERS[one.method].public_name] += len(one)
    return Resolved(
        *(len(portfolio.rows), int(portfolio.expired.sum()), len(faults)),
        [(ids[row].as_py(), faults[row]) for row in sorted(faults)[:_FAULTS_KEPT]],
        counts,
        sum(map(len, groups)),
        sum(float(cost.sum()) for cost in costs),
        {device: kernels_of(portfolio.groups, scope, device) for device in devices},
        _streams(portfolio.groups, place.first_row, scope.job.streams == "trade"),
        remarks,
    )


@dataclass(frozen=True)
class Allotment:
    """How the plan wants one chunk cut."""

    device: str
    shards: int
    workers: int | None  # that they are to be balanced for
    share_of_book: float
    scenarios: int
    pnl_tags: tuple[str, ...]  # which only the whole book could settle
    taper: bool


def _by(levels: tuple[str, ...], trades: Trades) -> Trades:
    tags = {level: trades.positions.tags[level] for level in levels}
    return replace(trades, positions=replace(trades.positions, tags=tags))


def write_chunk(store: Store, chunk: int, out: Path, wanted: Allotment) -> tuple[list[Shard], str]:
    """Returns its shards, and the digest of its rows."""
    rows, groups, costs, carried = store.take(f"trades-{chunk}")

    def write(number: int, piece: Cut) -> Shard:
        name, members = f"shard-{2 * MOST_SHARDS * chunk + number:05}", piece.members
        table = format_1.shard_table([_by(wanted.pnl_tags, g.take(own)) for g, own in members])
        if piece.earlier_rows is not None:
            table = table.append_column(format_1.EARLIER_ROW, pa.array(piece.earlier_rows))
        write_parquet(path := out / f"shards/{name}.parquet", table)
        kinds = dict.fromkeys(group.product.name for group, _ in members)
        label = "_".join(kinds) if len(kinds) < 3 else "mixed"
        sizes = len(table), piece.seconds, piece.pieces
        return Shard(name, label, *sizes, digest_of(path), piece.origin, chunk)

    seconds = [np.asarray(seconds_on(wanted.device, cost)) for cost in costs]
    sizes = wanted.shards, wanted.workers, wanted.share_of_book, wanted.scenarios
    own = cut(groups, seconds, *sizes, wanted.taper) if groups else ()
    pieces, path = [*own, *carried], out / "plan" / rows_file(chunk)
    with ThreadPoolExecutor(4) as pool:
        written = pool.submit(write_parquet, path, rows)
        shards = list(pool.map(write, range(len(pieces)), pieces))
    written.result()
    return shards, digest_of(path)
