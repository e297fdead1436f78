"""Writes what workers need: the shards, the market and the scenarios."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from riskengine.columns import Array, texts_at
from riskengine.files import digest_of, published
from riskengine.measures.evaluation import cost_of
from riskengine.notices import collecting
from riskengine.pipeline.cuts import Cut, cut, shard_count
from riskengine.pricers.base import speedup_of
from riskengine.resolve.preparation import Prepared
from riskengine.run import format_1
from riskengine.run.folder import RunFolder, write_json, write_parquet
from riskengine.run.shards import Shard

_HOST_SECONDS_A_TRADE = 4e-6


def estimated_seconds(prepared: Prepared, device: str) -> list[Array]:
    """For each trade of each group, on one core or one GPU."""
    costs = (cost_of(group, prepared.scope) for group in prepared.portfolio.groups)
    return [cost / speedup_of(device) + _HOST_SECONDS_A_TRADE for cost in costs]


def _rows_table(prepared: Prepared) -> pa.Table:
    portfolio = prepared.portfolio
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


def write_plan(
    folder: RunFolder,
    prepared: Prepared,
    device: str,
    workers: int,
    carried: Sequence[Cut] = (),
) -> None:
    """It keeps the warnings collected so far, for whoever resumes the run."""
    portfolio, seconds = prepared.portfolio, estimated_seconds(prepared, device)
    for name in ("plan", "shards", "parts"):
        (folder / name).mkdir(exist_ok=True)
    write_parquet(folder / "plan/rows.parquet", _rows_table(prepared))
    write_parquet(folder / "plan/books.parquet", pa.table({"name": portfolio.books}))
    write_parquet(folder / "plan/underlyings.parquet", pa.table({"name": portfolio.underlyings}))
    with published(folder / "plan/market.npz") as draft:
        format_1.write_pools(draft, portfolio.pools)
    with published(folder / "plan/scenarios.npz") as draft:
        format_1.write_scenarios(draft, prepared.scenarios)

    def write(number: int, piece: Cut) -> Shard:
        name, members = f"shard-{number:05}", piece.members
        table = format_1.shard_table([group.take(rows) for group, rows in members])
        if piece.earlier_rows is not None:
            table = table.append_column(format_1.EARLIER_ROW, pa.array(piece.earlier_rows))
        write_parquet(path := folder / f"shards/{name}.parquet", table)
        kinds = dict.fromkeys(group.product.name for group, _ in members)
        label = "_".join(kinds) if len(kinds) < 3 else "mixed"
        return Shard(
            name, label, len(table), piece.seconds, piece.pieces, digest_of(path), piece.origin
        )

    total, trades = sum(float(cost.sum()) for cost in seconds), sum(map(len, seconds))
    count = prepared.job.shards or shard_count(total, trades, workers)
    balanced_for = None if prepared.job.shards else workers
    pieces = [*(cut(portfolio.groups, seconds, count, balanced_for) if trades else ()), *carried]
    with ThreadPoolExecutor(4) as pool:
        shards = list(pool.map(write, range(len(pieces)), pieces))
    plan = {
        "shards": [asdict(shard) for shard in shards],
        "bad_rows": len(portfolio.rows.faults),
        "currencies": portfolio.currencies,
        "reporting_currency": portfolio.reporting_currency,
        "history_notes": prepared.history_notes,
        "digests": {path.name: digest_of(path) for path in sorted((folder / "plan").glob("[!.]*"))},
    }
    with collecting() as warnings:
        write_json(folder / "plan/plan.json", plan | {"warnings": warnings})
