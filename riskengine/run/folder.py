"""The run folder, which is a run's only state."""

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from riskengine.errors import InputError
from riskengine.files import digest_of, published
from riskengine.settings import Job

FORMAT_VERSION = 1
# The summary is written last and removed first: a folder that has one holds a finished run.
_RESULTS = (
    *("summary.json", "report.html", "trades.parquet", "totals.parquet", "vega_buckets.parquet"),
    *("pnl.parquet", "risk.parquet", "backtest.parquet", "backtest.json"),
)
_CONTENTS = (
    *_RESULTS,
    "parts",
    "shards",
    "plan",
    "inputs",
    "attempts",
    "logs",
    "slurm",
    "manifest.json",
)


def write_json(path: Path, content: Any) -> None:
    with published(path) as draft:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
        draft.write_text(text + "\n", encoding="utf-8")


def write_parquet(path: Path, table: pa.Table) -> None:
    labels = [
        f.name for f in table.schema if not pa.types.is_floating(f.type) and f.name != "trade_id"
    ]
    with published(path) as draft:
        pq.write_table(table, draft, write_page_checksum=True, use_dictionary=labels)


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read(columns)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def finished(self) -> bool:
        return (self / "summary.json").exists()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads((self / name).read_text(encoding="utf-8"))
        except (FileNotFoundError, NotADirectoryError):
            advice = (
                "finish it with riskengine resume"
                if (self / "manifest.json").exists()
                else "is it a run folder?"
            )
            raise InputError(f"{self.path} has no {name}; {advice}") from None
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self / name}: {error}") from error

    def manifest(self) -> dict[str, Any]:
        manifest = self.read_json("manifest.json")
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this riskengine reads "
                f"{FORMAT_VERSION}; open it with the release that wrote it, or a later one."
            )
        return dict(manifest)

    def job(self) -> Job:
        return Job(**self.manifest()["settings"])

    def result(self, name: str, **reading: Any) -> pa.Table | None:
        """A result table, or None if the run has none. Takes pyarrow's `columns` and `filters`."""
        path = self / f"{name}.parquet"
        return (
            pq.read_table(path, page_checksum_verification=True, **reading)
            if path.exists()
            else None
        )

    def check_free(self, overwrite: bool, inputs: list[Path]) -> None:
        """Refuses a folder where writing would lose something."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file; name a folder.")
        taken = [name for name in _CONTENTS if (self / name).exists()]
        if not taken:
            return
        try:
            self.manifest()
        except InputError:
            raise InputError(
                f"{self.path} holds {taken[0]}, which is not from a run that this release can "
                "replace; choose another --out."
            ) from None
        if not overwrite:
            state = (
                "a finished run" if self.finished else "an unfinished run (see riskengine resume)"
            )
            raise InputError(
                f"{self.path} holds {state}; choose another --out, or add --overwrite."
            )
        for path in inputs:
            if any(path.resolve().is_relative_to((self / name).resolve()) for name in taken):
                raise InputError(
                    f"Overwriting {self.path} would delete {path}; choose another --out."
                )

    def clear(self, keep: tuple[str, ...] = ()) -> None:
        """Removes a run, and nothing else that is in the folder."""
        for path in (self / name for name in _CONTENTS if name not in keep):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def commit_part(self, name: str, tables: dict[str, pa.Table], facts: dict[str, Any]) -> None:
        """A part counts only once its receipt, which holds the digests of its tables, is there."""
        digests, started = {}, time.perf_counter()
        for kind, table in tables.items():
            path = self / f"parts/{name}.{kind}.parquet"
            write_parquet(path, table)
            digests[kind] = digest_of(path)
        writing = time.perf_counter() - started
        times = {span: facts[span] + writing for span in ("seconds", "io_seconds")}
        write_json(self / f"parts/{name}.json", facts | times | {"digests": digests})

    def receipt(self, name: str, verify: bool = True) -> dict[str, Any] | None:
        """None if the part is missing or corrupt."""
        try:
            receipt: dict[str, Any] = json.loads((self / f"parts/{name}.json").read_text("utf-8"))
            paths = {kind: self / f"parts/{name}.{kind}.parquet" for kind in receipt["digests"]}
            whole = not verify or receipt["digests"] == {k: digest_of(p) for k, p in paths.items()}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return receipt if whole else None

    def receipts(self) -> dict[str, dict[str, Any]]:
        """Of every part so far, unverified."""
        names = (path.stem for path in (self / "parts").glob("[!.]*.json"))
        return {name: found for name in names if (found := self.receipt(name, verify=False))}

    def part(self, name: str, kind: str, columns: list[str] | None = None) -> pa.Table:
        return read_parquet(self / f"parts/{name}.{kind}.parquet", columns)
