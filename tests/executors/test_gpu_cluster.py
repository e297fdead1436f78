"""Several processes on each GPU of an embedded cluster."""

import os
from contextlib import closing

import pytest

from riskengine.backends.cuda import Gpu, is_exclusive, visible_gpus
from riskengine.errors import InputError
from riskengine.executors import gpu_cluster
from riskengine.executors.dask import DaskExecutor
from riskengine.settings import Execution

LIMIT = "CUPY_GPU_MEMORY_LIMIT"


def pretend(monkeypatch, gigabytes, cores=64, exclusive=()):
    gpus = [Gpu("card", "90", 132, size * 10**9, f"GPU-{n}") for n, size in enumerate(gigabytes)]
    monkeypatch.setattr(gpu_cluster, "visible_gpus", lambda: gpus)
    monkeypatch.setattr(gpu_cluster, "available_cores", lambda: cores)
    monkeypatch.setattr(gpu_cluster, "is_exclusive", lambda index: index in exclusive)
    monkeypatch.delenv(LIMIT, raising=False)


@pytest.mark.parametrize(
    ("machine", "workers", "processes"),
    [
        ({"gigabytes": [85], "cores": 16}, None, 3),
        ({"gigabytes": [85], "cores": 2}, None, 1),
        ({"gigabytes": [85] * 8, "cores": 48}, None, 2),
        ({"gigabytes": [85] * 8, "cores": 48}, 2, 3),
        ({"gigabytes": [85, 42]}, None, 1),
        ({"gigabytes": [16]}, None, 1),
        ({"gigabytes": [85, 85], "exclusive": [1]}, None, 1),
        ({"gigabytes": [85, 85], "exclusive": [1]}, 1, 3),
    ],
)
def test_a_card_is_shared_only_with_room_for_it(machine, workers, processes, monkeypatch):
    pretend(monkeypatch, **machine)
    assert gpu_cluster.processes_a_gpu(workers) == processes
    monkeypatch.setenv(LIMIT, "50%")
    assert gpu_cluster.processes_a_gpu(workers) == 1


class OneWorkerACard:
    """As dask-cuda's cluster makes its workers."""

    def __init__(self, n_workers, threads_per_worker):
        self.worker_spec, self.threads = {}, threads_per_worker
        while len(self.worker_spec) < n_workers:
            self.worker_spec |= self.new_worker_spec()

    def new_worker_spec(self):
        card = min({0, 1, 2} - set(self.worker_spec))
        return {card: {"options": {"env": {"CUDA_VISIBLE_DEVICES": str(card)}}}}


def test_each_card_gets_as_many_processes(monkeypatch):
    pretend(monkeypatch, [85] * 3)
    monkeypatch.setattr(gpu_cluster, "gpu_cluster_class", lambda: OneWorkerACard)

    def settings(workers, processes):
        specs = gpu_cluster.gpu_cluster(workers, processes).worker_spec.values()
        return [tuple(spec["options"]["env"].values()) for spec in specs]

    assert settings(2, 3) == [("0", "25%")] * 3 + [("1", "25%")] * 3
    assert settings(None, 1) == [("0",), ("1",), ("2",)]
    with pytest.raises(InputError, match="--workers 4 needs as many GPUs, and 3 are visible"):
        settings(4, 3)


@pytest.mark.gpu
def test_processes_that_share_a_card_are_one_worker_and_divide_its_memory(monkeypatch):
    def pool_limit():
        import cupy

        return os.getpid(), cupy.get_default_memory_pool().get_limit()

    if is_exclusive(0):
        pytest.skip("the card takes one process")
    monkeypatch.setattr("riskengine.executors.dask.processes_a_gpu", lambda workers: 2)
    options = Execution(device="gpu", workers=1, dashboard=":0")
    with closing(DaskExecutor(options, is_long=True)) as executor:
        limits = dict(executor._client.run(pool_limit).values())
        assert executor.workers == 1
    assert list(limits.values()) == pytest.approx([0.37 * visible_gpus()[0].memory_bytes] * 2, 0.02)
