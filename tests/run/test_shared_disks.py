"""A network filesystem has its own clock, and remembers what it did not find."""

import os
import socket
import sys
import threading
import time
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
from helpers import EXAMPLES, book, run

from riskengine.executors import slots
from riskengine.run import lock
from riskengine.run.folder import RunFolder


@pytest.mark.parametrize("ahead", [-3600, 3600])
def test_another_host_s_claim_ages_by_the_file_server_s_clock(ahead, tmp_path, monkeypatch):
    (fresh := tmp_path / ".claim.elsewhere.1.a").touch()
    (stale := tmp_path / ".claim.elsewhere.2.b").touch()
    os.utime(stale, (0, time.time() - 2 * lock.STALE_SECONDS))
    monkeypatch.setattr(lock, "time", SimpleNamespace(time=lambda: time.time() + ahead))
    assert lock.live_claims(tmp_path) == [fresh]


def test_this_host_s_claim_lives_as_long_as_its_process(tmp_path):
    with lock.claimed(tmp_path):
        (mine,) = tmp_path.iterdir()
        os.utime(mine, (0, 0))  # a server whose clock is far behind
        namesake = tmp_path / f".claim.{socket.gethostname()}.{os.getpid()}.a"
        namesake.write_text(str(psutil.Process().create_time() - 100))
        assert lock.live_claims(tmp_path) == [mine]


def test_no_receipt_is_looked_for_before_it_is_there(tmp_path, monkeypatch):
    missed, honest = [], RunFolder.receipt

    def receipt(folder, name, verify=True):
        if (found := honest(folder, name, verify)) is None:
            missed.append(name)
        return found

    monkeypatch.setattr(RunFolder, "receipt", receipt)
    out = run(book(EXAMPLES["asian"]), tmp_path / "run", paths=2**16, shards=4).path
    assert list(out.glob("parts/*-paths-*.json")) and not missed


def test_a_tasks_file_operations_do_not_grow_with_the_run(tmp_path, monkeypatch):
    """Counted by the interpreter's audit events. A listing would cost as much as its folder."""
    counting, counts = threading.local(), []

    def hear(event, arguments):
        if getattr(counting, "events", None) is not None and event.startswith(("os.", "open")):
            counting.events.append(event)

    def counted(*order, honest=slots.price_shard):
        counting.events = []
        outcome = honest(*order)
        counts.append(Counter(vars(counting).pop("events")))
        return outcome

    sys.addaudithook(hear)
    monkeypatch.setattr(slots, "price_shard", counted)
    last = []
    for shards in (3, 60):
        run(book(*[EXAMPLES["european"]] * 60), tmp_path / str(shards), shards=shards)
        last.append(counts[-1])  # the first also opens the run
    assert last[0] == last[1] and last[0].total() <= 16
    assert not {"os.listdir", "os.scandir"} & last[0].keys()
