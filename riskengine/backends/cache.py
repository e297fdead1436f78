"""Compiled kernels on disk, named by a digest of everything that shaped them.

Each ends in a checksum, which loaders ignore. Loading a damaged library would kill the process.
"""

import hashlib
import logging
import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from riskengine.errors import SetupError
from riskengine.files import published
from riskengine.notices import warn

log = logging.getLogger(__name__)

_CHECKSUM = "sha256"
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("RISKENGINE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riskengine"


def cache_path(label: str, suffix: str, *identity: str) -> Path:
    digest = hashlib.sha256("\0".join([_CHECKSUM, *identity]).encode()).hexdigest()
    return cache_folder() / f"{label}-{digest[:20]}{suffix}"


def _checksum(content: bytes) -> bytes:
    return hashlib.new(_CHECKSUM, content).digest()


def _is_whole(binary: Path) -> bool:
    try:
        content = binary.read_bytes()
    except FileNotFoundError:
        return False
    return content[-_CHECKSUM_BYTES:] == _checksum(content[:-_CHECKSUM_BYTES])


def _publish(draft: Path, binary: Path) -> None:
    """Never over a whole one: on NFS, that takes it from the nodes that have loaded it."""
    with draft.open("r+b") as file:
        file.write(_checksum(file.read()))
        file.flush()
        os.fsync(file.fileno())
    with suppress(OSError):  # it is there already, or the filesystem has no hard links
        os.link(draft, binary)
    if not _is_whole(binary):
        draft.replace(binary)


def build_once(binary: Path, source: str, build: Callable[[Path, Path], None]) -> Path:
    """Calls build(source file, output file) unless `binary` is already there, and whole."""
    was_there = binary.exists()
    if was_there and _is_whole(binary):
        log.debug("kernel %s is cached", binary.name)
        return binary
    if was_there:
        warn(f"Damaged kernels in {binary.parent} are compiled again.")
    started, source_file = time.perf_counter(), binary.with_suffix(".cpp")
    try:
        binary.parent.mkdir(parents=True, exist_ok=True)
        if not source_file.exists() or source_file.read_bytes() != source.encode():
            with published(source_file) as draft:
                draft.write_bytes(source.encode())
        (draft := binary.with_name(f".{uuid.uuid4().hex}.{binary.name}")).touch()
    except OSError as error:
        raise SetupError(
            f"Cannot write compiled kernels to {binary.parent} ({error.strerror}). "
            "Set RISKENGINE_CACHE to a folder that you can write to."
        ) from error
    try:
        build(source_file, draft)
        _publish(draft, binary)
    finally:
        draft.unlink(missing_ok=True)
    log.info("compiled %s in %.1f s", binary.name, time.perf_counter() - started)
    return binary
