"""What a run writes in its folder: the names of its files, and what readers count on in them."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from riskengine.market.folder import files_by_table
from riskengine.measures import measures_of
from riskengine.measures.limits import COLUMNS as LIMIT_COLUMNS
from riskengine.settings import Job

# The summary is written last and removed first: a folder that has one holds a finished run.
RESULTS = (
    *("summary.json", "report.html", "trades.parquet", "totals.parquet", "vega_buckets.parquet"),
    *("pnl.parquet", "risk.parquet", "sensitivities.parquet", "backtest.parquet", "backtest.json"),
    "limits.parquet",
)
FOLDERS = ("parts", "shards", "plan", "inputs", "attempts", "logs", "slurm")
OWN_FOLDERS = (*FOLDERS, "trades.parquet")  # which is one if it is partitioned
PLAN_FILES = ("books.parquet", "underlyings.parquet", "market.npz", "scenarios.npz")
_TASK = r"(shard-\d{5,}(-tail-[0-9a-f]{12}|-paths-[0-9a-f]{12}-\d+-\d+)?|(add|merge)-[0-9a-f]{12})"
_WORKING_FILE = re.compile(
    rf"parts/{_TASK}\.(json|\w+\.parquet)"
    r"|shards/shard-\d{5,}\.parquet"
    r"|trades\.parquet/part-\d{5}\.parquet"
    rf"|plan/(plan\.json|rows(-\d{{5}})?\.parquet|{'|'.join(map(re.escape, PLAN_FILES))})"
    rf"|attempts/([0-9a-f]{{32}}\.permit|{_TASK}\.(started|[0-9a-f]{{32}}\.(running|ended)))"
    r"|logs/slurm-\d+\.out"
    r"|slurm/(job\.sbatch|job\.json|dask\.\w{6}/.+)"
)
_WORKER_LOG = re.compile(r"logs/[^/]+-\d+\.log")


def tables_of(job: Job) -> dict[str, str]:
    """Its result tables, each with the columns that readers count on."""
    found = {n: keys for measure in measures_of(job) for n, keys in measure.tables(job).items()}
    return found | ({"limits": " ".join(LIMIT_COLUMNS.names)} if job.limits else {})


def is_working_file(name: str, path: Path) -> bool:
    """`name` is the file's path within the run folder."""
    if _WORKER_LOG.fullmatch(name):  # a user's log may well have such a name
        with path.open("rb") as log:
            return b" worker=" in log.readline(100)
    return bool(_WORKING_FILE.fullmatch(name))


def rows_file(chunk: int) -> str:
    """In plan/. The first has the name that format 1 gives its only one."""
    return f"rows-{chunk:05}.parquet" if chunk else "rows.parquet"


def partition_file(chunk: int) -> str:
    return f"part-{chunk:05}.parquet"


def receipt_keys(part: str) -> set[str]:
    keys = {"started", "seconds", "kernel_seconds", "fatal"}
    return keys | {"failed", "failures", "totals"} if re.fullmatch(r"shard-\d+", part) else keys


def input_files(name: str, path: Path) -> list[Path]:
    """A market is its tables alone, since the folder may hold anything else, runs included."""
    if not path.is_dir():
        return [path] if path.exists() else []
    if name == "market":
        return list(files_by_table(path, required=False).values())
    return sorted(file for file in path.rglob("*") if file.is_file())


def snapshot_name(name: str, path: Path) -> str:
    return f"inputs/{name}/{path.resolve().name}"


class _Input(BaseModel):
    path: str
    snapshot: str
    sha256: str
    files: list[str] = []


class _Hardware(BaseModel):
    device: str | None


class Manifest(BaseModel):
    run_id: str
    created: str
    inputs: dict[str, _Input]
    settings: Job
    tables: list[str] = []
    device: str
    code_sha256: str
    versions: dict[str, str]
    hardware: _Hardware


class _Shard(BaseModel):
    name: str
    label: str
    trades: int
    seconds: float
    pieces: int
    sha256: str
    origin: str
    chunk: int = 0


class _Note(BaseModel):
    kind: str


class _Plan(BaseModel):
    shards: list[_Shard]
    chunks: list[int] = []  # the rows of each
    kernel_chunks: list[int] | None = None
    bad_rows: int
    currencies: list[str]
    reporting_currency: str | None
    history_notes: list[_Note]
    digests: dict[str, str]


class _Figure(BaseModel):
    kind: str
    measure: str
    confidence: float
    value: float


class _Revaluation(BaseModel):
    kind: Literal["historical", "stressed", "monte_carlo"]
    scenarios: int
    interpolated: int
    share: float
    worst_scenario: str
    worst_pnl: float
    gap: float


class _Summary(BaseModel):
    trades: int
    priced: int
    expired: int
    failed: int
    complete: bool
    value: float
    std_error: float
    currency: str | None
    workers: int
    shards: int
    seconds: float
    stage_seconds: dict[str, float]
    risk: list[_Figure] = []
    revaluation: list[_Revaluation] = []
    warnings: list[str] = []


class _SlurmJob(BaseModel):
    job_id: str


FORMS: dict[str, type[BaseModel]] = {
    "summary.json": _Summary,
    "plan/plan.json": _Plan,
    "slurm/job.json": _SlurmJob,
}
