"""What a run was made from, and whether it may be continued here."""

import datetime
import functools
import hashlib
import platform
import shutil
import socket
import uuid
from importlib import metadata
from pathlib import Path
from typing import Any

from riskengine import __version__
from riskengine.backends.cpu import available_cores
from riskengine.errors import InputError
from riskengine.files import PACKAGE, data_folder, digest_of, published
from riskengine.run.folder import FORMAT_VERSION, RunFolder
from riskengine.run.layout import input_files, snapshot_name, tables_of
from riskengine.settings import Job

INPUT_NAMES = ("portfolio", "market", "stress", "history", "payoffs", "limits")
_LIBRARIES = (
    "numpy",
    "scipy",
    "pyarrow",
    "distributed",
    "dask-cuda",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "mpi4py",
)


@functools.cache
def code_digest() -> str:
    files = [*sorted(PACKAGE.rglob("*.py")), *sorted(data_folder("kernels").rglob("*.hpp"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def library_versions() -> dict[str, str]:
    versions = {"riskengine": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions


def input_paths(job: Job) -> dict[str, Path]:
    return {name: path for name in INPUT_NAMES if (path := getattr(job, name)) and path.exists()}


def _input_digest(name: str, path: Path) -> str:
    if name != "market":
        return digest_of(path)
    tables = "".join(f"{file.name} {digest_of(file)}\n" for file in input_files(name, path))
    return hashlib.sha256(tables.encode()).hexdigest()


def input_digests(job: Job) -> dict[str, str]:
    return {name: _input_digest(name, path) for name, path in input_paths(job).items()}


def describe_hardware(device: str | None) -> dict[str, Any]:
    """`device` is None while a run waits in a queue."""
    return {"device": device, "host": socket.gethostname(), "cores": available_cores()}


def new_manifest(folder: RunFolder, job: Job, device: str, hardware: str | None) -> dict[str, Any]:
    paths = input_paths(job)
    resolved = job.model_copy(update={name: path.resolve() for name, path in paths.items()})
    inputs = {
        name: {
            "path": str(path.resolve()),
            "snapshot": snapshot_name(name, path),
            "files": [str(file.relative_to(path)) for file in input_files(name, path)],
            "sha256": _input_digest(name, path),
        }
        for name, path in paths.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "run_id": uuid.uuid4().hex,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "inputs": inputs,
        "settings": resolved.model_dump(mode="json") | {"out": str(folder.path)},
        "tables": list(tables_of(job)),
        "seed": job.seed,
        "device": device,
        "code_sha256": code_digest(),
        "versions": library_versions(),
        "hardware": describe_hardware(hardware),
    }


def _is_copied(folder: RunFolder, name: str, entry: dict[str, Any]) -> bool:
    return all(file.exists() for file in folder.snapshot_files(name, entry))


def snapshot_inputs(folder: RunFolder, manifest: dict[str, Any]) -> None:
    """Makes the copies that are missing, each whole or not at all, from the originals that are
    still there."""
    for name, entry in manifest["inputs"].items():
        for copy in folder.snapshot_files(name, entry):
            source = Path(entry["path"]) / copy.relative_to(folder / entry["snapshot"])
            if source.is_file() and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                with published(copy) as draft:
                    shutil.copyfile(source, draft)


def _check_copy(folder: RunFolder, name: str, entry: dict[str, Any], is_optional: bool) -> None:
    copy = folder / entry["snapshot"]
    if _is_copied(folder, name, entry):
        if _input_digest(name, copy) == entry["sha256"]:
            return
        fault, first = f"{copy} has changed since the run copied it", "delete it and "
    elif is_optional:
        return
    else:
        lost = next(file for file in folder.snapshot_files(name, entry) if not file.exists())
        fault, first = f"{lost} is missing", ""
    raise InputError(
        f"{fault}. Restore it, or start a new run. If {entry['path']} is as it was, you can "
        f"{first}use `riskengine resume`, which copies it again."
    )


def check_snapshots(folder: RunFolder, optional: tuple[str, ...] = ()) -> None:
    """Refuses copies that are not what the run read. Those that are `optional` may be missing."""
    for name, entry in folder.manifest()["inputs"].items():
        _check_copy(folder, name, entry, name in optional)


def check_snapshot(folder: RunFolder, name: str) -> Path:
    """The copy of one input."""
    _check_copy(folder, name, entry := folder.manifest()["inputs"][name], is_optional=False)
    return folder / str(entry["snapshot"])


def snapshot_job(folder: RunFolder, unused: tuple[str, ...] = ()) -> Job:
    """The run's job, reading its own copies of the inputs, but for those `unused`."""
    check_snapshots(folder, unused)
    copies = {
        name: folder / entry["snapshot"] for name, entry in folder.manifest()["inputs"].items()
    }
    return folder.job().model_copy(update=copies)


def check_unchanged(folder: RunFolder, device: str, from_snapshot: bool = False) -> None:
    """Parts from different inputs, code or devices must never be added together."""
    manifest, changes = folder.manifest(), []
    check_snapshots(folder, optional=INPUT_NAMES)
    for name, entry in manifest["inputs"].items():
        original, copied = Path(entry["path"]), _is_copied(folder, name, entry)
        matters = original.exists() and not (from_snapshot and copied)
        if matters and _input_digest(name, original) != entry["sha256"]:
            advice = " (--from-snapshot uses the run's own copy)" if copied else ""
            changes.append(f"{original} has changed{advice}")
    if manifest["code_sha256"] != code_digest():
        changes.append("the engine's code has changed")
    if manifest["device"] != device:
        changes.append(f"it began on the {manifest['device']}, not the {device}")
    if changes:
        raise InputError(f"Cannot continue {folder.path}: {'; '.join(changes)}. Start a new run.")
