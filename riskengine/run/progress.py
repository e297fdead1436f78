"""How far a run has got, read from its folder, so that it works under any executor."""

import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from riskengine.run.folder import RunFolder
from riskengine.run.lock import live_claims
from riskengine.run.shards import Shard, StoredPlan, read_shards

_MOST_FAILURES = 10


@dataclass(frozen=True)
class Progress:
    state: str  # queued, running, finished or interrupted
    shards: int = 0
    shards_done: int = 0
    share_done: float = 0.0  # of the estimated work
    trades_done: int = 0
    failed: int = 0
    failures: list[tuple[str, str]] = field(default_factory=list)  # the first few
    totals: dict[str, float] = field(default_factory=dict)
    trades_a_second: float | None = None
    seconds_left: float | None = None

    def describe(self) -> str:
        line = (
            f"{self.state}: {self.shards_done:,} of {self.shards:,} shards, "
            f"{self.trades_done:,} trades, "
            f"{self.failed:,} failed, value {self.totals.get('value', 0):,.2f}"
        )
        if self.state == "running" and self.seconds_left is not None:
            line += f", {self.trades_a_second:,.1f} trades/s, about {self.seconds_left:,.0f} s left"
        return line + ("; riskengine resume finishes it" if self.state == "interrupted" else "")


def is_with_slurm(folder: RunFolder) -> bool:
    """Whether a job that was submitted for this folder is still waiting or running."""
    if not (folder / "slurm/job.json").exists() or not shutil.which("squeue"):
        return False
    job_id = folder.read_json("slurm/job.json")["job_id"]
    line = ["squeue", "--noheader", "--format=%T", f"--jobs={job_id}"]
    return bool(subprocess.run(line, capture_output=True, check=False).stdout.strip())


class ProgressReader:
    """Reads each receipt once, so that it can be asked often."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._shards: dict[str, Shard] = {}
        self._receipts: dict[str, dict[str, Any]] = {}
        self._failures: list[tuple[str, str]] = []
        self._bad_rows = 0

    def _state(self) -> str:
        if live_claims(self.folder.path):
            return "running"
        self.folder.manifest()
        if self.folder.finished:
            return "finished"
        return "queued" if is_with_slurm(self.folder) else "interrupted"

    def _rows(self, chunk: int) -> pa.Table:
        return StoredPlan(self.folder).chunk_rows(chunk, ["trade_id", "message"])

    def _read_plan(self) -> None:
        self._shards = {shard.name: shard for shard in read_shards(self.folder)}
        plan, self._failures = self.folder.read_json("plan/plan.json"), []
        self._bad_rows = plan["bad_rows"]
        for chunk in range(len(plan.get("chunks", [0]))):
            if (room := min(self._bad_rows, _MOST_FAILURES) - len(self._failures)) > 0:
                rows = self._rows(chunk)
                bad = rows.filter(rows["message"].is_valid())[:room].to_pylist()
                self._failures += [(row["trade_id"] or "(no id)", row["message"]) for row in bad]

    def _read_new_receipts(self) -> None:
        for path in (self.folder / "parts").glob("*.json"):
            name = path.stem
            if name in self._shards and name not in self._receipts:
                if (receipt := self.folder.receipt(name, verify=False)) is None:
                    continue
                self._receipts[name] = receipt
                if shown := receipt["failures"][: _MOST_FAILURES - len(self._failures)]:
                    ids = self._rows(self._shards[name].chunk)["trade_id"]
                    self._failures += [(ids[one["row"]].as_py(), one["message"]) for one in shown]

    def _pace(self) -> tuple[float, float] | None:
        """From the parts of the present execution alone: a pause before a resume is not work."""
        began = max(
            (p.stat().st_mtime for p in self.folder.path.glob("attempts/*.permit")), default=0
        )
        fresh = {n: r for n, r in self._receipts.items() if r["started"] >= began - 1}
        if not fresh:
            return None
        elapsed = max(1e-3, time.time() - min(receipt["started"] for receipt in fresh.values()))
        left = sum(s.seconds for name, s in self._shards.items() if name not in self._receipts)
        done = [self._shards[name] for name in fresh]
        return sum(s.trades for s in done) / elapsed, elapsed * left / sum(s.seconds for s in done)

    def read(self) -> Progress:
        state = self._state()
        if not (self.folder / "plan/plan.json").exists():
            return Progress(state)
        if not self._shards:
            self._read_plan()
        self._read_new_receipts()
        done, totals = [self._shards[name] for name in self._receipts], Counter[str]()
        for receipt in self._receipts.values():
            totals.update(receipt["totals"])
        cost = sum(shard.seconds for shard in self._shards.values())
        return Progress(
            state,
            len(self._shards),
            len(done),
            sum(shard.seconds for shard in done) / cost if cost else 1.0,
            sum(shard.trades for shard in done),
            self._bad_rows + sum(receipt["failed"] for receipt in self._receipts.values()),
            self._failures,
            dict(totals),
            *(self._pace() or ()),
        )
