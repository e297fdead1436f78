"""Takes every chunk of a portfolio through its checks, before any result is touched."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskengine.backends.source import Kernel
from riskengine.columns import Array, starts_of
from riskengine.errors import InputError
from riskengine.inputs import limits
from riskengine.inputs.ranges import Range, ranges_of
from riskengine.inputs.rows import refusal
from riskengine.inputs.tables import read_table
from riskengine.notices import release
from riskengine.pipeline.chunks import (
    Place,
    Resolved,
    Surveyed,
    resolve_chunk,
    seconds_on,
    survey_chunk,
)
from riskengine.pipeline.duplicates import CHUNKS_A_PARTITION, find_duplicates
from riskengine.pipeline.staging import Staging, staging_in
from riskengine.pipeline.workforce import Workforce
from riskengine.pricers.streams import check_distinct
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.labels import listings_of
from riskengine.resolve.preparation import Setting, SideInputs, check_job, portfolio_of
from riskengine.resolve.survey import Survey
from riskengine.run.folder import RunFolder
from riskengine.run.layout import input_files
from riskengine.run.manifest import code_digest, input_digests
from riskengine.settings import Execution, Job

_WORTH_STARTING_EARLY = 500_000  # rows; a smaller job would only wait longer for a refusal


@dataclass(frozen=True)
class Validated:
    """The trades themselves wait in the staging's store."""

    setting: Setting
    chunks: list[Resolved]
    staging: Staging

    @property
    def job(self) -> Job:
        return self.setting.scope.job

    def total(self, name: str) -> int:
        return sum(getattr(chunk, name) for chunk in self.chunks)

    @property
    def first_faults(self) -> list[tuple[str | None, str]]:
        return [fault for chunk in self.chunks for fault in chunk.first_faults]

    def seconds(self, device: str) -> Array:
        """For each chunk, on one core or one GPU."""
        return np.array([seconds_on(device, chunk.cost, chunk.trades) for chunk in self.chunks])

    def kernels(self, device: str) -> set[Kernel]:
        return set().union(*(chunk.kernels[device] for chunk in self.chunks))

    def refuse_if_strict(self) -> None:
        if self.job.strict and (bad := self.total("bad")):
            raise refusal(self.setting.outline.name, [why for _, why in self.first_faults], bad)


def _key(job: Job, *more: object) -> str:
    """Of all that the steps' results depend on."""
    settings = job.model_dump(exclude={*Execution.model_fields, "overwrite"} - {"chunk_rows"})
    identity = settings, input_digests(job), code_digest(), more
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]


def _stamps(path: Path) -> list[tuple[int, int]]:
    found = (file.stat() for file in input_files("portfolio", path))
    return [(one.st_size, one.st_mtime_ns) for one in found]


def _partitions(chunks: int) -> int:
    return -(-chunks // CHUNKS_A_PARTITION)


def _survey(staging: Staging, side: SideInputs, sources: Sequence[Range | None]) -> list[Surveyed]:
    """Empty if the ranges cannot be read apart."""
    partitions = _partitions(len(sources)) if len(sources) > 1 else 0
    staging.store.put("survey", (side.market, side.job, side.selectors))
    kind = "read" if sources[0] else "survey"
    found = staging.each(kind, survey_chunk, [(source, partitions) for source in sources])
    return [] if None in found else [one for one in found if one]


def _places(staging: Staging, surveyed: list[Surveyed]) -> list[Place]:
    if (count := len(surveyed)) == 1:
        return [Place(None, 0, 0, None)]
    found = staging.each("duplicates", find_duplicates, [(count,)] * _partitions(count))
    duplicates: list[list[Array]] = [[np.empty(0, int)] for _ in surveyed]
    for chunk, rows in (pair for partition in found for pair in partition.items()):
        duplicates[chunk].append(rows)
    lines = starts_of(np.array([one.lines for one in surveyed])).tolist()
    rows = starts_of(np.array([one.survey.rows for one in surveyed])).tolist()
    return list(
        map(Place, (one.source for one in surveyed), lines, rows, map(np.concatenate, duplicates))
    )


def _check_streams(chunks: list[Resolved], seed: int) -> None:
    keys, owners = (np.concatenate([one.streams[n] for one in chunks]) for n in ("keys", "owners"))
    check_distinct(keys[np.unique(owners, return_index=True)[1]], seed)


def _side_inputs(job: Job, workforce: Workforce, rows: int) -> SideInputs:
    """Read while the workers of a large portfolio start."""
    if rows < _WORTH_STARTING_EARLY:
        return SideInputs.read(job)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(copy_context().run, SideInputs.read, job)
        workforce.start(rows)
        return reading.result()


@contextmanager
def validating(
    job: Job,
    workforce: Workforce,
    devices: Sequence[str] = (),
    out: Path | None = None,
    earlier: RunFolder | None = None,
    afresh: bool = False,
) -> Iterator[Validated]:
    """Finds the kernels for these `devices`. A portfolio of several chunks is staged in `out`,
    where an interrupted try's steps are taken up again unless `afresh`. Trades that are the same as
    in `earlier`, a run on the same market and settings, will keep its results."""
    with ExitStack() as stack:
        with workforce.stages("validate"):
            check_job(job)
            path, size, staging = portfolio_of(job), job.chunk_rows, Staging()

            def apart(rows: int) -> Staging:
                source = earlier and earlier.manifest()["run_id"]
                key = uuid.uuid4().hex if afresh else _key(job, devices, source)
                return stack.enter_context(staging_in(out, key, workforce, rows))

            stamps, ranges = _stamps(path), ranges_of(path, portfolio_headings(), size)
            table = None if ranges else read_table(path, portfolio_headings(), job)
            side, surveyed = _side_inputs(job, workforce, len(ranges or ()) * size), []
            if ranges:
                surveyed = _survey(staging := apart(len(ranges) * size), side, ranges)
            if not surveyed:
                table = read_table(path, portfolio_headings(), job) if table is None else table
                starts = range(0, max(1, len(table)), size)
                if len(starts) > 1 and not ranges:
                    staging = apart(len(table))
                for chunk, start in enumerate(starts):
                    cells = table.slice(start, start + size) if len(starts) > 1 else table
                    staging.store.put(f"cells-{chunk}", cells)
                del table, cells
                surveyed = _survey(staging, side, [None] * len(starts))
            found = _resolve(staging, side, path.name, surveyed, devices, earlier)
            if ranges and _stamps(path) != stamps:
                raise InputError(f"{path} changed while it was being read.")
            pa.default_memory_pool().release_unused()
        yield found


def _resolve(
    staging: Staging,
    side: SideInputs,
    name: str,
    surveyed: list[Surveyed],
    devices: Sequence[str],
    earlier: RunFolder | None,
) -> Validated:
    release(one.warnings for one in surveyed)
    whole = Survey.joined([one.survey for one in surveyed])
    limits.check_size(name, whole.rows, limits.MAX_ROWS, "rows")
    setting = side.setting(name, whole)
    if len(surveyed) > 1:
        setting.resolver.pool_ahead(
            np.unique(listings_of(setting.outline.underlyings, side.market))
        )
    if earlier:
        earlier.check_plan()
    staging.store.put("setting", setting)
    arguments = [(place, devices, earlier) for place in _places(staging, surveyed)]
    chunks = staging.each("resolve", resolve_chunk, arguments)
    side.conclude(setting, [chunk.remarks for chunk in chunks])
    _check_streams(chunks, side.job.seed)
    return Validated(setting, chunks, staging)
