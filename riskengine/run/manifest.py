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
from riskengine.files import PACKAGE, data_folder, digest_of
from riskengine.inputs.market_folder import files_by_table
from riskengine.run.folder import FORMAT_VERSION, RunFolder
from riskengine.settings import Job

INPUT_NAMES = ("portfolio", "market", "stress", "history")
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
    """A market is its tables alone, since the folder may hold anything else, runs included."""
    if name != "market":
        return digest_of(path)
    tables = "".join(f"{file.name} {digest_of(file)}\n" for file in files_by_table(path).values())
    return hashlib.sha256(tables.encode()).hexdigest()


def describe_hardware(device: str | None) -> dict[str, Any]:
    """`device` is None while a run waits in a queue."""
    return {"device": device, "host": socket.gethostname(), "cores": available_cores()}


def new_manifest(folder: RunFolder, job: Job, device: str, hardware: str | None) -> dict[str, Any]:
    paths = input_paths(job)
    resolved = job.model_copy(update={name: path.resolve() for name, path in paths.items()})
    inputs = {
        name: {
            "path": str(path.resolve()),
            "snapshot": f"inputs/{name}/{path.resolve().name}",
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
        "seed": job.seed,
        "device": device,
        "code_sha256": code_digest(),
        "versions": library_versions(),
        "hardware": describe_hardware(hardware),
    }


def snapshot_inputs(folder: RunFolder, manifest: dict[str, Any]) -> None:
    for name, entry in manifest["inputs"].items():
        source, copy = Path(entry["path"]), folder / entry["snapshot"]
        (copy if name == "market" else copy.parent).mkdir(parents=True, exist_ok=True)
        if name == "market":
            for table in files_by_table(source).values():
                shutil.copyfile(table, copy / table.name)
        elif source.is_dir():
            shutil.copytree(source, copy, dirs_exist_ok=True)
        else:
            shutil.copyfile(source, copy)


def snapshot_job(folder: RunFolder) -> Job:
    """The run's job, reading its own copies of the inputs."""
    copies = {
        name: folder / entry["snapshot"] for name, entry in folder.manifest()["inputs"].items()
    }
    return folder.job().model_copy(update=copies)


def check_unchanged(folder: RunFolder, device: str, from_snapshot: bool = False) -> None:
    """Parts from different inputs, code or devices must never be added together."""
    manifest, changes = folder.manifest(), []
    for name, entry in manifest["inputs"].items():
        original, copy = Path(entry["path"]), folder / entry["snapshot"]
        for path in (copy,) if from_snapshot and copy.exists() else (original, copy):
            if path.exists() and _input_digest(name, path) != entry["sha256"]:
                advice = " (--from-snapshot uses the run's own copy)" if path == original else ""
                changes.append(f"{path} has changed{advice}")
    if manifest["code_sha256"] != code_digest():
        changes.append("the engine's code has changed")
    if manifest["device"] != device:
        changes.append(f"it began on the {manifest['device']}, not the {device}")
    if changes:
        raise InputError(f"Cannot continue {folder.path}: {'; '.join(changes)}. Start a new run.")
