"""Prices on Dask workers: an embedded cluster, or one that is already running."""

import itertools
import logging
import queue
import socket
import warnings
from collections.abc import Iterable
from concurrent.futures import CancelledError
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from riskengine.backends import compile_all, describe_device, resolve_device
from riskengine.backends.cpu import available_cores
from riskengine.backends.cuda import visible_gpus
from riskengine.backends.nvrtc import INSTALL_HINT
from riskengine.backends.source import Kernel
from riskengine.errors import EngineError, InputError, SetupError
from riskengine.executors.base import Executor
from riskengine.files import data_folder
from riskengine.run.tasks import Outcome, Task, price_shard
from riskengine.settings import Execution

LOOPBACK = "127.0.0.1"
_WAIT_FOR_WORKERS_SECONDS = 120


def _dashboard_address(wanted: str) -> str:
    """Dask would bind every interface for a bare port, and warn if the port is taken."""
    host, _, port = wanted.rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise InputError(f"--dashboard is '{wanted}': write HOST:PORT, such as {LOOPBACK}:8787.")
    with socket.socket() as probe:
        try:
            probe.bind((host or LOOPBACK, int(port)))
        except OSError:
            port = "0"
    return f"{host or LOOPBACK}:{port}"


def _embedded_cluster(options: Execution, device: str) -> Any:
    common = {
        "host": LOOPBACK,
        "dashboard_address": _dashboard_address(options.dashboard),
        "worker_dashboard_address": f"{LOOPBACK}:0",
        "threads_per_worker": 1,
        "memory_limit": 0,
        "silence_logs": logging.ERROR,
    }
    if device == "cpu":
        from distributed import LocalCluster

        return LocalCluster(n_workers=options.workers or available_cores(), **common)
    if (options.workers or 1) > len(visible_gpus()):
        raise InputError(
            f"--workers {options.workers} needs as many GPUs, and "
            f"{len(visible_gpus())} are visible."
        )
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError as error:
        raise SetupError(
            f"Dask on GPUs needs dask-cuda; {INSTALL_HINT}, or use --executor local."
        ) from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="dask_cuda")
        # A second thread reads and writes one shard while the GPU prices another.
        return LocalCUDACluster(n_workers=options.workers, **common | {"threads_per_worker": 2})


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


def _compile_on_worker(kernels: list[Kernel], device: str) -> None:
    # Living in this module brings the records that the kernels include.
    compile_all(kernels, device)


class DaskExecutor(Executor):
    name = "dask"

    def __init__(self, options: Execution, client: Any = None) -> None:
        """A client that is passed in is left open."""
        import dask
        import yaml
        from distributed import Client

        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._running: dict[Any, Task] = {}
        self._order = itertools.count()
        self._remote = client is not None or options.scheduler is not None
        with ExitStack() as stack:
            if not self._remote:
                self.device = resolve_device(options.device)
                settings = yaml.safe_load((data_folder("cluster") / "dask.yaml").read_text())
                stack.enter_context(dask.config.set(settings))
                cluster = stack.enter_context(_embedded_cluster(options, self.device))
                client = Client(cluster, set_as_default=False)
                stack.callback(client.close)
            elif client is None:
                client = _connect(options.scheduler or "")
                stack.callback(client.close)
            self._client, self.dashboard = client, client.dashboard_link
            try:
                client.wait_for_workers((options.workers or 1), timeout=_WAIT_FOR_WORKERS_SECONDS)
            except TimeoutError as error:
                raise EngineError(f"The Dask cluster has too few workers: {error}") from error
            self.workers = len(client.nthreads())
            if self._remote:
                devices = set(client.run(resolve_device, options.device).values())
                if len(devices) > 1:
                    raise InputError(
                        "Only some of the cluster's workers have a GPU; use --device cpu."
                    )
                self.device = devices.pop()
            self._resources = stack.pop_all()

    def describe_device(self) -> str:
        if not self._remote:
            return super().describe_device()
        return ", ".join(sorted(set(self._client.run(describe_device, self.device).values())))

    def compile(self, kernels: Iterable[Kernel]) -> None:
        if not self._remote:
            return super().compile(kernels)
        self._client.submit(_compile_on_worker, list(kernels), self.device, pure=False).result()

    def submit(self, task: Task) -> None:
        number = next(self._order)
        key = (task.label, f"{task.run_id[:8]}-{task.name}-{id(self):x}-{number}")
        future = self._client.submit(price_shard, task, key=key, priority=-number)
        self._running[future] = task
        future.add_done_callback(self._done.put)

    def next_outcome(self) -> Outcome:
        from distributed import KilledWorker
        from distributed.comm.core import CommClosedError

        future = self._done.get()
        task = self._running.pop(future)
        try:
            outcome: Outcome = future.result()
        except KilledWorker as error:
            raise EngineError(f"{task.name} killed every worker that ran it: {error}") from error
        except (CancelledError, CommClosedError) as error:
            raise EngineError(
                f"The Dask cluster went away ({error}); riskengine resume finishes the run."
            ) from error
        finally:
            future.release()  # a held future would be computed again if its worker died
        return outcome

    def close(self) -> None:
        if self._running:
            self._client.cancel(list(self._running))
        self._resources.close()
