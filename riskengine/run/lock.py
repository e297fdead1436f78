"""Keeps two runs out of one folder, without flock, which network filesystems may not honour."""

import os
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from riskengine.errors import InputError

HEARTBEAT_SECONDS = 5
STALE_SECONDS = 90


def _now_at(folder: Path) -> float:
    """By the clock that stamps its files, which is the file server's."""
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".clock") as probe:
            return os.fstat(probe.fileno()).st_mtime
    except OSError:  # one who cannot write here is only watching
        return time.time()


def _is_alive(claim: Path) -> bool:
    """A claim is named for its host and process, and holds the time at which that began, since
    ids are used again. On another host, only its heartbeat can tell."""
    host, process, _ = claim.name.removeprefix(".claim.").rsplit(".", 2)
    try:
        if host != socket.gethostname():
            return _now_at(claim.parent) - _touched(claim) < STALE_SECONDS
        owner, began = psutil.Process(int(process)), claim.read_text()
        is_same = not began or abs(owner.create_time() - float(began)) < 2
        return bool(is_same and owner.status() != psutil.STATUS_ZOMBIE)
    except (FileNotFoundError, psutil.NoSuchProcess):
        return False
    except PermissionError:  # another user's, so there is no telling that it is dead
        return True


def _touched(claim: Path) -> float:
    with claim.open("rb") as file:  # opening makes NFS ask the server, where stat may not
        return os.fstat(file.fileno()).st_mtime


def live_claims(folder: Path) -> list[Path]:
    return [claim for claim in folder.glob(".claim.*.*.*") if _is_alive(claim)]


def _outlast_dead_claims(folder: Path) -> None:
    """A requeued job may start on another node while its old claim still looks fresh."""
    for claim in live_claims(folder):
        if not claim.name.startswith(f".claim.{socket.gethostname()}."):
            with suppress(FileNotFoundError):
                touched = _touched(claim)
                while _is_alive(claim) and _touched(claim) == touched:
                    time.sleep(0.5)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Each run posts its claim and then looks for others, so two can never both go ahead."""
    _outlast_dead_claims(folder)
    mine = folder / f".claim.{socket.gethostname()}.{os.getpid()}.{uuid.uuid4().hex}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        mine.write_text(str(psutil.Process().create_time()))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(mine)

    try:
        for _ in range(3):
            if not (others := set(live_claims(folder)) - {mine}):
                break
            if min(others) < mine:  # of two that start together, the later name gives way
                break
            time.sleep(0.2)
        if others:
            owner = min(others).name.removeprefix(".claim.").rsplit(".", 1)[0]
            raise InputError(
                f"Another run ({owner}) is using {folder}; wait, or choose another folder."
            )
        for dead in set(folder.glob(".claim.*.*.*")) - {mine, *live_claims(folder)}:
            dead.unlink(missing_ok=True)
        threading.Thread(target=beat, daemon=True).start()
        yield
    finally:
        stop.set()
        mine.unlink(missing_ok=True)
