"""Keeps two runs out of one folder, without flock, which network filesystems may not honour."""

import os
import socket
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


def _is_alive(claim: Path) -> bool:
    """A claim is named for its host and process. On another host, only its heartbeat can tell."""
    host, process, _ = claim.name.removeprefix(".claim.").rsplit(".", 2)
    try:
        touched = claim.stat().st_mtime
        if host != socket.gethostname():
            return time.time() - touched < STALE_SECONDS
        owner = psutil.Process(int(process))
        return bool(owner.status() != psutil.STATUS_ZOMBIE and owner.create_time() <= touched + 2)
    except (FileNotFoundError, psutil.NoSuchProcess):
        return False


def live_claims(folder: Path) -> list[Path]:
    return [claim for claim in folder.glob(".claim.*.*.*") if _is_alive(claim)]


def _outlast_dead_claims(folder: Path) -> None:
    """A requeued job may start on another node while its old claim still looks fresh."""
    for claim in live_claims(folder):
        if not claim.name.startswith(f".claim.{socket.gethostname()}."):
            with suppress(FileNotFoundError):
                touched = claim.stat().st_mtime
                while _is_alive(claim) and claim.stat().st_mtime == touched:
                    time.sleep(0.5)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Each run posts its claim and then looks for others, so two can never both go ahead."""
    _outlast_dead_claims(folder)
    mine = folder / f".claim.{socket.gethostname()}.{os.getpid()}.{uuid.uuid4().hex}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        mine.touch()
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
