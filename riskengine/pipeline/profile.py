"""A site profile: how jobs are to be submitted to one Slurm cluster."""

import sys
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from riskengine.errors import InputError
from riskengine.inputs.job import explain_refusal, read_toml
from riskengine.settings import Options

Line = Annotated[str, Field(pattern=r"^[^\r\n]+$")]


class Profile(Options):
    """docs/clusters.md describes each key."""

    mode: Literal["mpi", "dask"] = "mpi"
    nodes: int = Field(1, ge=1)
    gpus_per_node: int = Field(0, ge=0)
    workers_per_node: int | None = Field(None, ge=1)
    cpus_per_worker: int | None = Field(None, ge=1)
    minutes: int = Field(240, ge=1)
    signal_seconds: int = Field(120, ge=1, le=65535)
    max_restarts: int = Field(10, ge=0)
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    memory: Line | None = None
    directives: tuple[Line, ...] = ()
    setup: tuple[str, ...] = ()
    python: Line = sys.executable
    mpi: Line = "pmix"
    interface: Line | None = None
    tls: bool = True
    compute_capability: str | None = Field(None, pattern=r"^\d+\.?\d$")
    cpu_level: Literal["avx512", "avx2", "portable"] | None = None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.gpus_per_node and not self.compute_capability:
            raise ValueError('give the GPUs\' compute_capability, such as "9.0" for an H100')
        if self.mode == "dask" and self.gpus_per_node not in (0, self.tasks_per_node):
            raise ValueError("dask-cuda runs one worker on each GPU; leave out workers_per_node")
        if self.signal_seconds >= 60 * self.minutes:
            raise ValueError("signal_seconds must be shorter than the time limit")
        return self

    @property
    def device(self) -> str:
        return "gpu" if self.gpus_per_node else "cpu"

    @property
    def tasks_per_node(self) -> int:
        return self.workers_per_node or self.gpus_per_node or 1

    @property
    def cpus_per_task(self) -> int:
        return self.cpus_per_worker or (2 if self.gpus_per_node else 1)

    @property
    def workers(self) -> int:
        return self.nodes * self.tasks_per_node

    @property
    def target(self) -> str | None:
        """What to compile for; None means the submitting machine's own processor."""
        return (
            (self.compute_capability or "").replace(".", "")
            if self.gpus_per_node
            else self.cpu_level
        )

    def sized(self, workers: int) -> Self:
        """The same site with this many workers, on as few nodes as hold them."""
        nodes = -(-workers // self.tasks_per_node)
        if workers % nodes:
            raise InputError(f"{workers} workers do not divide evenly over {nodes} nodes.")
        each = workers // nodes
        gpus = min(self.gpus_per_node, each)
        return self.model_copy(
            update={"nodes": nodes, "workers_per_node": each, "gpus_per_node": gpus}
        )


def read_profile(path: Path) -> Profile:
    try:
        return Profile(**{key.replace("-", "_"): value for key, value in read_toml(path).items()})
    except ValidationError as error:
        raise InputError(f"{path}: {explain_refusal(error, Profile.model_fields)}") from None
