"""Compiled kernels on disk, named by a digest of everything that shaped them."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from riskengine.errors import SetupError
from riskengine.files import published

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if chosen := os.environ.get("RISKENGINE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "riskengine"


def cache_path(label: str, suffix: str, *identity: str) -> Path:
    digest = hashlib.sha256("\0".join(identity).encode()).hexdigest()
    return cache_folder() / f"{label}-{digest[:20]}{suffix}"


def build_once(binary: Path, source: str, build: Callable[[Path, Path], None]) -> Path:
    """Calls build(source file, output file) unless `binary` is already there."""
    if binary.exists():
        log.debug("kernel %s is cached", binary.name)
        return binary
    started, source_file = time.perf_counter(), binary.with_suffix(".cpp")
    try:
        binary.parent.mkdir(parents=True, exist_ok=True)
        with published(source_file) as draft:
            draft.write_text(source, encoding="utf-8")
    except OSError as error:
        raise SetupError(
            f"Cannot write compiled kernels to {binary.parent} ({error.strerror}). "
            "Set RISKENGINE_CACHE to a folder that you can write to."
        ) from error
    with published(binary) as draft:
        build(source_file, draft)
    log.info("compiled %s in %.1f s", binary.name, time.perf_counter() - started)
    return binary
