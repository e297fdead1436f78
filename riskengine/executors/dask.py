"""Prices on Dask workers: an embedded cluster, or one that is already running."""

import logging
import multiprocessing.forkserver
import os
import socket
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict
from pathlib import Path
from types import NoneType
from typing import Any

from riskengine.backends import compile_all, resolve_device
from riskengine.backends.cpu import available_cores
from riskengine.backends.source import Kernel
from riskengine.errors import EngineError, ExitCode, InputError
from riskengine.executors.backlog import Backlog
from riskengine.executors.base import Executor
from riskengine.executors.census import Hardware, announce, describe, fit_to_price, introduce
from riskengine.executors.gpu_cluster import gpu_cluster, processes_a_gpu
from riskengine.executors.slots import SLOTS
from riskengine.executors.window import Window
from riskengine.files import data_folder
from riskengine.notices import collecting, some, warn
from riskengine.run.folder import RunFolder
from riskengine.run.progress import ProgressReader
from riskengine.settings import Execution
from riskengine.workers.attempts import START_SECONDS, Permit, Stall
from riskengine.workers.tasks import AnyTask, Outcome
from riskengine.workers.worker import Worker, price_shard

LOOPBACK = "127.0.0.1"
_RESTART_SECONDS, _ANSWER_SECONDS = 30, 120


def host_and_port(dashboard: str) -> tuple[str, int]:
    """Dask would bind every interface for a bare port."""
    host, _, port = dashboard.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--dashboard is '{dashboard}': write HOST:PORT, as in {LOOPBACK}:8787.")
    return host or LOOPBACK, int(port)


def _dashboard_address(wanted: str) -> str:
    """Any free port if this one is taken, without Dask's warning."""
    host, port = host_and_port(wanted)
    with socket.socket() as probe:
        try:
            probe.bind((host, port))
        except OSError:
            port = 0
    return f"{host}:{port}"


def _worker_start_method(device: str) -> str:
    """A fork server imports what workers need while this process imports Dask, and only once.

    It outlives the cluster and keeps the environment that it began with, so it is for programs
    that have chosen it, as our command line has. dask-cuda expects fresh processes.
    """
    if chosen := os.environ.get("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD"):
        return chosen
    if device == "gpu" or multiprocessing.get_start_method(allow_none=True) != "forkserver":
        return "spawn"
    multiprocessing.set_forkserver_preload([__name__, "distributed", "pandas"])
    try:
        multiprocessing.forkserver.ensure_running()
    except OSError as error:  # its socket is in TMPDIR, which may be too long or take no sockets
        warn(f"No fork server ({error}), so workers will take longer to start.")
        return "spawn"
    return "forkserver"


def cluster_settings(start_method: str) -> AbstractContextManager[Any]:
    """Set key by key over Dask's defaults, so that leaving takes nothing else away."""
    settings = {"distributed.worker.multiprocessing-method": start_method}
    import dask
    import distributed  # noqa: F401
    import yaml

    sections = yaml.safe_load((data_folder("cluster") / "dask.yaml").read_text())["distributed"]
    for section, values in sections.items():
        settings |= {f"distributed.{section}.{key}": value for key, value in values.items()}
    return dask.config.set(settings)


def _embedded_cluster(options: Execution, device: str, processes: int) -> Any:
    common = {
        "host": LOOPBACK,
        "dashboard_address": _dashboard_address(options.dashboard),
        "memory_limit": 0,
        "silence_logs": logging.ERROR,
    }
    if device == "gpu":
        return gpu_cluster(options.workers, processes, **common)
    from distributed import LocalCluster

    workers = options.workers or available_cores()
    return LocalCluster(n_workers=workers, threads_per_worker=SLOTS[device], **common)


def _connect(address: str) -> Any:
    from distributed import Client

    is_file = Path(address).exists() or ":" not in address
    if is_file and not Path(address).is_file():
        raise InputError(f"--scheduler {address} is neither a scheduler file nor an address.")
    try:
        target = {"scheduler_file" if is_file else "address": address}
        return Client(**target, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the Dask scheduler at {address}: {error}") from error


def _close_quietly(dask_worker: Any) -> None:
    """Closing cuts off any heartbeat that is under way, which Dask logs with a traceback."""
    logging.getLogger("distributed.worker").addFilter(
        lambda record: dask_worker.status.name not in ("closing", "closed")
    )


def _introduce(device: str, dask_worker: Any) -> Hardware:
    return introduce(dask_worker.address, device)


def _compile_on_worker(kernels: list[Kernel], device: str, target: str) -> list[str]:
    with collecting() as given:
        compile_all(kernels, device, target)
    return given


def _price_on_worker(task: AnyTask, permit: Permit) -> Outcome | None:
    """None once it is done. Dask tells a result's type unasked, which spares fetching it."""
    from distributed import get_worker

    worker = get_worker()
    exit_for_nanny = (lambda: os._exit(ExitCode.FAULT)) if worker.nanny else None
    outcome = price_shard(task, permit, Worker(worker.address, replace_process=exit_for_nanny))
    return outcome if outcome.needs else None


def _went_away(reason: object) -> EngineError:
    return EngineError(
        f"The Dask cluster went away ({reason}); riskengine resume finishes the run."
    )


class DaskExecutor(Executor):
    name = "dask"

    def __init__(self, options: Execution, client: Any = None, is_long: bool = False) -> None:
        """A client that is passed in is left open. A job that `is_long` repays starting several
        processes on each GPU, which count as one worker."""
        self._progress: ProgressReader | None = None
        processes = 1
        self.remote = client is not None or options.scheduler is not None
        with ExitStack() as stack:
            if not self.remote:
                self.device = resolve_device(options.device)
                if is_long and self.device == "gpu":
                    processes = processes_a_gpu(options.workers)
                stack.enter_context(cluster_settings(_worker_start_method(self.device)))
                cluster = stack.enter_context(_embedded_cluster(options, self.device, processes))
                from distributed import Client  # only once the fork server is under way

                client = Client(cluster, set_as_default=False)
                stack.callback(client.close)
            elif client is None:
                client = _connect(options.scheduler or "")
                stack.callback(client.close)
            self._client, self.dashboard = client, client.dashboard_link
            # Only a cluster that is not our own can grow.
            backlog = Backlog(client) if self.remote else None
            if backlog:
                stack.callback(backlog.show, 0)
                backlog.show(0 if client.nthreads() else 1)
            self._await_workers((options.workers or 1) * processes)
            if self.remote:
                self.device = self._remote_device(options.device)
            elif self.device == "cpu":  # where workers are many, and their cores busy
                client.run(_close_quietly)
            found = client.run(_introduce, self.device)
            self._census = fit_to_price([found[name] for name in sorted(found)], processes)
            self.workers = -(-len(self._census) // processes)
            # The cluster may be someone else's, so a bad worker is passed over, and not closed.
            unfit = found.keys() - {worker.name for worker in self._census}
            self._tried = set(found)
            self._window = Window(client, _price_on_worker, unfit, backlog, self._try_newcomers)
            self._add_page()
            self._resources = stack.pop_all()

    def _await_workers(self, wanted: int) -> None:
        try:
            self._client.wait_for_workers(wanted, timeout=START_SECONDS)
        except TimeoutError as error:
            if not (count := len(self._client.nthreads())):
                raise EngineError(f"The Dask cluster has too few workers: {error}") from error
            warn(f"Only {count} of {wanted} Dask workers started; the run goes on with those.")

    def _try_newcomers(self, workers: Collection[str]) -> set[str]:
        """Returns those that cannot price. In our own cluster, one only replaces its like."""
        if not self.remote or not (new := set(workers) - self._tried):
            return set()
        self._tried |= new
        # One that has left again, or cannot run this, is found out by its first task.
        asked = {"workers": list(new), "on_error": "ignore", "callback_timeout": _ANSWER_SECONDS}
        try:
            found = self._client.run(_introduce, self.device, **asked)
        except TimeoutError:
            warn(f"Workers that joined are left out, since not all answered: {some(sorted(new))}.")
            return new
        for worker in found.values():
            announce(worker)
        return {name for name, worker in found.items() if worker.fault}

    def _remote_device(self, requested: str) -> str:
        if requested != "auto":
            return requested
        devices: set[str] = set(self._client.run(resolve_device, requested).values())
        if len(devices) > 1:
            raise InputError("Only some of the cluster's workers have a GPU; use --device cpu.")
        return devices.pop()

    def _add_page(self) -> None:
        from riskengine.executors.dashboard import PAGE, add_page

        try:
            self._client.run_on_scheduler(add_page)
        except (ImportError, RuntimeError) as error:
            warn(f"The scheduler cannot show riskengine's page: {error}")
        else:
            self.progress_page = f"{(self.dashboard or '').removesuffix('/status')}/{PAGE}"

    def describe_device(self) -> str:
        return describe(self._census)

    def call(self, function: Callable[..., Any], *arguments: Any, on: str | None = None) -> Any:
        """Starts a task, on that worker while it lives, and returns its future."""
        place = {"workers": [on], "allow_other_workers": True} if on else {}
        return self._client.submit(function, *arguments, pure=False, **place)

    def compile(self, kernels: Iterable[Kernel]) -> None:
        if not self.remote:
            return super().compile(kernels)
        kernels, builders = list(kernels), {worker.target: worker.name for worker in self._census}
        futures = [
            self.call(_compile_on_worker, kernels, self.device, target, on=name)
            for target, name in builders.items()
        ]
        for future in futures:
            for message in future.result():
                warn(message)

    def _check_connected(self) -> None:
        if self._client.status != "running":
            raise _went_away("its scheduler no longer answers")

    def submit(self, task: AnyTask, permit: Permit, urgent: bool = False) -> None:
        self._check_connected()
        self._window.add(task, permit, urgent)

    def next_outcome(self, timeout: float) -> Outcome | None:
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError
        from distributed.scheduler import NoWorkerError

        try:
            ended = self._window.next_ended(timeout)
        except OSError as error:
            raise _went_away(error) from error
        if ended is None:
            self._check_connected()
            return None
        task, future = ended
        try:
            outcome: Outcome | None = None if future.type is NoneType else future.result()
        except KilledWorker as error:
            raise EngineError(f"{task.name} killed every worker that ran it: {error}") from error
        except (CancelledError, CommClosedError, NoWorkerError) as error:
            raise _went_away(error) from error
        finally:
            future.release()  # a held future would be computed again if its worker died
        return outcome or Outcome(task)

    def abandon(self, stall: Stall) -> None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        if stall.place not in workers:
            return  # it died, and Dask has already passed the task on
        if not workers[stall.place]["nanny"]:
            return super().abandon(stall)
        warn(f"{stall}; restarting that worker.")
        self._client.restart_workers([stall.place], timeout=_RESTART_SECONDS, raise_for_error=False)

    def nothing_started(self, seconds: float) -> None:
        """A shared cluster may be busy, and Dask itself notices workers that fall silent."""

    def show_progress(self, folder: RunFolder) -> None:
        from riskengine.executors.dashboard import METADATA_KEY

        self._check_connected()
        self._progress = self._progress or ProgressReader(folder)
        shown = asdict(self._progress.read()) | {"folder": str(folder.path), "device": self.device}
        try:
            self._client.set_metadata([METADATA_KEY, str(folder.path)], shown)
        except OSError as error:
            raise _went_away(error) from error

    def close(self) -> None:
        self._window.close()
        self._resources.close()
