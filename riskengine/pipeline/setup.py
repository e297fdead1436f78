"""The steps before pricing, for a run that starts now or one that will wait in a queue."""

from riskengine.errors import InputError
from riskengine.files import published
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import input_paths, new_manifest, snapshot_inputs
from riskengine.run.storage import json_text
from riskengine.settings import Job


def folder_for(job: Job) -> RunFolder:
    if job.out is None:
        raise InputError("Give a folder for the results with --out.")
    return RunFolder(job.out.resolve())


def check_free(folder: RunFolder, job: Job) -> None:
    folder.check_free(job.overwrite, input_paths(job))


def begin(
    folder: RunFolder, job: Job, device: str, hardware: str | None, earlier: RunFolder | None = None
) -> None:
    """For the holder of the folder's claim: replaces what was there with a manifest and inputs."""
    check_free(folder, job)
    manifest = new_manifest(folder, job, device, hardware)
    if earlier:
        manifest["rerun_of"] = {"path": str(earlier.path), "run_id": earlier.manifest()["run_id"]}
    # A disk too full for the manifest leaves the earlier run as it was.
    with published(folder / "manifest.json") as draft:
        draft.write_text(json_text(manifest), encoding="utf-8")
        folder.clear(keep=("manifest.json",))
    snapshot_inputs(folder, manifest)
