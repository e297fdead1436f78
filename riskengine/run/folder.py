"""The run folder, which is a run's only state."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.files import DRAFT_PREFIX, digest_of
from riskengine.run import layout
from riskengine.run.storage import (
    damaged,
    read_parquet,
    reading,
    require_columns,
    write_json,
    write_parquet,
)
from riskengine.settings import Job

FORMAT_VERSION = 2


def _final_name(path: Path) -> Path:
    """A process that was killed may have left a draft."""
    return path.with_name(DRAFT_PREFIX.sub("", path.name) or path.name)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def finished(self) -> bool:
        return (self / "summary.json").exists()

    def read_json(self, name: str) -> Any:
        path = self / name
        if not path.exists() and not (self / "manifest.json").exists():
            raise InputError(f"{self.path} has no {name}; is it a run folder?")
        if not path.exists() and name == "summary.json":
            raise InputError(f"{self.path} has no {name}; finish it with riskengine resume")
        with reading(path):
            content = json.loads(path.read_text(encoding="utf-8"))
            if name in layout.FORMS:
                layout.FORMS[name].model_validate(content)
        return content

    def manifest(self) -> dict[str, Any]:
        manifest, path = self.read_json("manifest.json"), self / "manifest.json"
        if not isinstance(manifest, dict) or "format_version" not in manifest:
            raise damaged(path, "is damaged (it has no format_version)")
        if (version := manifest["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{self.path} has format version {version}, and this riskengine reads "
                f"up to {FORMAT_VERSION}; open it with the release that wrote it, or a later one."
            )
        with reading(path):
            layout.Manifest.model_validate(manifest)
        return manifest

    def job(self) -> Job:
        """A run that does not record these ignored the skew, and valued every scenario."""
        unrecorded = {"model": "black_scholes", "revaluation": "direct"}
        return Job(**unrecorded | self.manifest()["settings"])

    def table_names(self) -> list[str]:
        """The manifest lists them, since an added measure may not be registered here."""
        return self.manifest().get("tables") or list(layout.tables_of(self.job()))

    def _dataset(self, name: str, columns: list[str] | None) -> pyarrow.dataset.Dataset:
        """Inside `reading`. A partitioned table is a folder of files."""
        path, keys = self / f"{name}.parquet", layout.tables_of(self.job()).get(name, "")
        files = [path]
        if path.is_dir():
            count = len(self.read_json("plan/plan.json")["chunks"])
            files = [path / layout.partition_file(chunk) for chunk in range(count)]
        with files[0].open("rb") as file:
            schema = pq.read_schema(file)
        require_columns(schema, [*keys.split(), *(columns or [])])
        checking = pyarrow.dataset.ParquetFragmentScanOptions(page_checksum_verification=True)
        form = pyarrow.dataset.ParquetFileFormat(default_fragment_scan_options=checking)
        return pyarrow.dataset.dataset(files, schema, form)

    def table(self, name: str, columns: list[str] | None = None, filters: Any = None) -> pa.Table:
        """A result table that the run must have. `filters` are as pyarrow's."""
        wanted = filters and pq.filters_to_expression(filters)
        with reading(self / f"{name}.parquet"):
            return self._dataset(name, columns).to_table(columns, wanted)

    def columns_of(self, name: str) -> list[str]:
        with reading(self / f"{name}.parquet"):
            return list(self._dataset(name, None).schema.names)

    def _row_groups(self, name: str, columns: list[str] | None) -> Iterator[Any]:
        for file in self._dataset(name, columns).get_fragments():
            yield from file.split_by_row_group()

    def pieces(
        self, name: str, columns: list[str] | None = None, filters: Any = None
    ) -> Iterator[pa.Table]:
        """The same, a row group at a time, for a table that may be too large to hold."""
        wanted = filters and pq.filters_to_expression(filters)
        with reading(self / f"{name}.parquet"):
            yield self._dataset(name, columns).head(0, columns)  # so that there is always one
            for group in self._row_groups(name, columns):
                yield group.to_table(columns=columns, filter=wanted)

    def rows_at(self, name: str, places: Array, columns: list[str] | None = None) -> pa.Table:
        """In the order of the table. Only the row groups that hold them are read."""
        with reading(self / f"{name}.parquet"):
            found, start = [self._dataset(name, columns).head(0, columns)], 0
            for group in self._row_groups(name, columns):
                end = start + group.row_groups[0].num_rows
                if len(own := places[(places >= start) & (places < end)]):
                    found.append(group.to_table(columns=columns).take(np.sort(own) - start))
                start = end
        return pa.concat_tables(found)

    def result(self, name: str, **reading: Any) -> pa.Table | None:
        """Like `table`, but None if the run's measures give no such table."""
        made = name in layout.tables_of(self.job()) or (self / f"{name}.parquet").exists()
        return self.table(name, **reading) if made else None

    def check_plan(self, shard: str | None = None) -> None:
        """Refuses a plan or shard that is not as it was written. Checks one shard, or all."""
        plan = self.read_json("plan/plan.json")
        chunks = () if shard else range(len(plan.get("chunks", [0])))
        names = (*layout.PLAN_FILES, *map(layout.rows_file, chunks))
        digests = {f"plan/{name}": plan["digests"].get(name) for name in names}
        for entry in plan["shards"]:
            if shard in (None, entry["name"]):
                digests[f"shards/{entry['name']}.parquet"] = entry["sha256"]
        for name, digest in digests.items():
            with reading(self / name):
                if digest_of(self / name) != digest:
                    raise ValueError("it has changed since plan/plan.json recorded its digest")

    def snapshot_files(self, name: str, entry: dict[str, Any]) -> list[Path]:
        """The copies of one of the manifest's inputs. Older manifests do not list them."""
        copy = self / entry["snapshot"]
        if "files" in entry:
            return [copy / file for file in entry["files"]]
        return layout.input_files(name, copy) or [copy]

    def _own_files(self) -> list[Path]:
        """What the run here has written, with the summary first and the manifest last."""
        if not (manifest := self / "manifest.json").exists():
            return []
        tables = (f"{name}.parquet" for name in self.table_names())
        named = {manifest, *(self / name for name in (*layout.RESULTS, *tables))}
        for name, entry in self.manifest()["inputs"].items():
            named.update(self.snapshot_files(name, entry))
        inner = (path for name in layout.OWN_FOLDERS for path in (self / name).rglob("*"))
        found = []
        for path in filter(Path.is_file, (*self.path.iterdir(), *inner)):
            final = _final_name(path)
            if final in named or layout.is_working_file(str(final.relative_to(self.path)), path):
                found.append(path)
        return sorted(found, key=lambda path: (path != self / "summary.json", path == manifest))

    def check_free(self, overwrite: bool, inputs: dict[str, Path]) -> None:
        """Refuses a folder where writing would lose something."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file; name a folder.")
        names = (*layout.RESULTS, *layout.FOLDERS, "manifest.json")
        if not (taken := [name for name in names if (self / name).exists()]):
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
        own = {path.resolve() for path in self._own_files()}
        for name, path in inputs.items():
            for file in layout.input_files(name, path):
                if file.resolve() in own:
                    raise InputError(
                        f"Overwriting {self.path} would delete {file}; choose another --out."
                    )
            for file in layout.input_files(name, self / layout.snapshot_name(name, path)):
                if file.resolve() not in own:
                    raise InputError(
                        f"{file} is not from the run in {self.path}, and lies where the new run "
                        f"would copy its {name}; move it, or choose another --out."
                    )

    def clear(self, keep: tuple[str, ...] = ()) -> None:
        """Removes a run, and nothing else that is in the folder."""
        emptied = {Path(name) for name in layout.OWN_FOLDERS if name not in keep}
        for path in self._own_files():
            if (name := _final_name(path).relative_to(self.path)).parts[0] not in keep:
                path.unlink(missing_ok=True)
                emptied.update(name.parents[:-1])
        for name in sorted(emptied, reverse=True):
            with suppress(OSError):  # it holds someone's files, or was never made
                (self.path / name).rmdir()

    def commit_part(self, name: str, tables: dict[str, pa.Table], facts: dict[str, Any]) -> None:
        """A part counts only once its receipt, which holds the digests of its tables, is there."""
        digests, started = {}, time.perf_counter()
        for kind, table in tables.items():
            write_parquet(path := self.part_path(name, kind), table)
            digests[kind] = digest_of(path)
        writing = time.perf_counter() - started
        times = {span: facts[span] + writing for span in ("seconds", "io_seconds")}
        long = [kind for kind, table in tables.items() if not isinstance(table, pa.Table)]
        listing = {"digests": digests, "in_pieces": long}
        write_json(self / f"parts/{name}.json", facts | times | listing)

    def receipt(self, name: str, verify: bool = True) -> dict[str, Any] | None:
        """None if the part is missing or corrupt."""
        try:
            receipt: dict[str, Any] = json.loads((self / f"parts/{name}.json").read_text("utf-8"))
            paths = {kind: self.part_path(name, kind) for kind in receipt["digests"]}
            whole = not verify or receipt["digests"] == {k: digest_of(p) for k, p in paths.items()}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return receipt if whole and layout.receipt_keys(name) <= receipt.keys() else None

    def parts_listed(self) -> set[str]:
        """Look only for these: NFS remembers a failed lookup, and would hide a later receipt."""
        return {path.stem for path in (self / "parts").glob("*.json")}

    def receipts(self) -> dict[str, dict[str, Any]]:
        """Of every shard's parts so far, unverified."""
        names = (path.stem for path in (self / "parts").glob("shard-*.json"))
        return {name: found for name in names if (found := self.receipt(name, verify=False))}

    def drop_part(self, name: str) -> None:
        kinds = (self.receipt(name, verify=False) or {}).get("digests", ())
        for path in (self / f"parts/{name}.json", *(self.part_path(name, k) for k in kinds)):
            path.unlink(missing_ok=True)

    def part_path(self, name: str, kind: str) -> Path:
        return self / f"parts/{name}.{kind}.parquet"

    def part(self, name: str, kind: str, columns: list[str] | None = None) -> pa.Table:
        return read_parquet(self.part_path(name, kind), columns)
