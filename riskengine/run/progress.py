"""How far a run has got, read from its folder, so that it works under any executor."""

import time
from dataclasses import dataclass

from riskengine.run.folder import RunFolder
from riskengine.run.lock import live_claims
from riskengine.run.plan import read_shards


@dataclass(frozen=True)
class Progress:
    state: str  # running, finished or interrupted
    shards: int = 0
    shards_done: int = 0
    trades_done: int = 0
    failed: int = 0
    value: float = 0.0
    trades_a_second: float | None = None
    seconds_left: float | None = None

    def describe(self) -> str:
        line = (
            f"{self.state}: {self.shards_done:,} of {self.shards:,} shards, "
            f"{self.trades_done:,} trades, "
            f"{self.failed:,} failed, value {self.value:,.2f}"
        )
        if self.state == "running" and self.seconds_left is not None:
            line += f", {self.trades_a_second:,.0f} trades/s, about {self.seconds_left:,.0f} s left"
        return line + ("; riskengine resume finishes it" if self.state == "interrupted" else "")


def progress_of(folder: RunFolder) -> Progress:
    running = bool(live_claims(folder.path))
    if not running:
        folder.manifest()
    state = "running" if running else "finished" if folder.finished else "interrupted"
    if not (folder / "plan/plan.json").exists():
        return Progress(state)
    shards, receipts = read_shards(folder), folder.receipts()
    done = [(shard, receipts[shard.name]) for shard in shards if shard.name in receipts]
    trades, cost = sum(s.trades for s, _ in done), sum(s.seconds for s, _ in done)
    failed = folder.read_json("plan/plan.json")["bad_rows"] + sum(r["failed"] for _, r in done)
    pace: tuple[float, ...] = ()
    if done:
        elapsed = max(1e-3, time.time() - min(receipt["started"] for _, receipt in done))
        pace = trades / elapsed, elapsed * (sum(shard.seconds for shard in shards) / cost - 1)
    return Progress(
        state, len(shards), len(done), trades, failed, sum(r["value"] for _, r in done), *pace
    )
