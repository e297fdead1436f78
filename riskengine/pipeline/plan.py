"""Writes what workers need: the shards, the market and the scenarios."""

import uuid
from dataclasses import asdict

import numpy as np
import pyarrow as pa

from riskengine.backends.source import Kernel
from riskengine.files import digest_of, published
from riskengine.notices import collecting
from riskengine.pipeline.chunks import Allotment, write_chunk
from riskengine.pipeline.cuts import shard_count
from riskengine.pipeline.validation import Validated
from riskengine.run import format_1
from riskengine.run.folder import RunFolder
from riskengine.run.layout import PLAN_FILES, rows_file
from riskengine.run.storage import write_json, write_parquet


def _allotments(book: Validated, device: str, workers: int, may_grow: bool) -> list[Allotment]:
    """Each chunk gets shards in proportion to its cost."""
    seconds, fixed = book.seconds(device), book.job.shards
    count = fixed or shard_count(float(seconds.sum()), book.total("trades"), workers)
    shares = seconds / (seconds.sum() or 1)
    counts = np.diff(np.rint(count * np.cumsum(shares)), prepend=0).clip(1).astype(int)
    scenarios, tags = len(book.setting.scope.scenarios), book.job.pnl_tags
    # A GPU's other streams hide a shard's fixed cost, and a lone worker may run several at once.
    taper = device == "cpu" and workers > 1 and not may_grow
    return [
        Allotment(device, own, None if fixed else workers, share, scenarios, tags, taper)
        for own, share in zip(counts.tolist(), shares.tolist(), strict=True)
    ]


def _kernel_chunks(book: Validated, device: str) -> list[int] | None:
    """The first chunk to need each kernel, so that `resume` need not read the whole book."""
    if device not in book.chunks[0].kernels:
        return None
    firsts: dict[Kernel, int] = {}
    for number, chunk in enumerate(book.chunks):
        firsts = dict.fromkeys(chunk.kernels[device], number) | firsts
    return sorted(set(firsts.values()))


def write_plan(
    folder: RunFolder, book: Validated, device: str, workers: int, may_grow: bool = False
) -> None:
    """It keeps the warnings collected so far, for whoever resumes the run."""
    setting, outline = book.setting, book.setting.outline
    for name in ("plan", "shards", "parts"):
        (folder / name).mkdir(exist_ok=True)
    write_parquet(folder / "plan/books.parquet", pa.table({"name": outline.books}))
    write_parquet(folder / "plan/underlyings.parquet", pa.table({"name": outline.underlyings}))
    with published(folder / "plan/market.npz") as draft:
        format_1.write_pools(draft, setting.resolver.builder.pools())
    with published(folder / "plan/scenarios.npz") as draft:
        format_1.write_scenarios(draft, setting.scenarios.all)
    arguments = [(folder.path, one) for one in _allotments(book, device, workers, may_grow)]
    # The folder has just been cleared, so no earlier try's shards are there to be kept.
    written = book.staging.each(f"shard-{uuid.uuid4().hex[:12]}", write_chunk, arguments)
    digests = {name: digest_of(folder / f"plan/{name}") for name in PLAN_FILES}
    plan = {
        "shards": [asdict(shard) for shards, _ in written for shard in shards],
        "chunks": [chunk.rows for chunk in book.chunks],
        "kernel_chunks": _kernel_chunks(book, device),
        "bad_rows": book.total("bad"),
        "currencies": outline.currencies,
        "reporting_currency": outline.reporting_currency,
        "history_notes": setting.scenarios.notes,
        "digests": digests | {rows_file(n): digest for n, (_, digest) in enumerate(written)},
    }
    with collecting() as warnings:
        write_json(folder / "plan/plan.json", plan | {"warnings": warnings})
