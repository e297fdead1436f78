"""What workers have to price on, and what the run does about it."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from helpers import CALL, assert_same_results, book, command, faulty, mpiexec, run

import riskengine
from riskengine.backends.cards import cards_in_use
from riskengine.backends.cpu import supported_levels
from riskengine.backends.cuda import visible_gpus
from riskengine.errors import SetupError
from riskengine.executors import dask
from riskengine.executors.census import Hardware, fit_to_price, introduce
from riskengine.measures.evaluation import kernels_of
from riskengine.notices import collecting
from riskengine.pipeline.slurm import plan_ahead
from riskengine.resolve.preparation import prepare
from riskengine.run.folder import RunFolder
from riskengine.settings import Execution, Job


@pytest.fixture
def portfolio(tmp_path):
    trades = book(*({"strike": 90.0 + n} for n in range(12)), **CALL)
    trades.to_csv(tmp_path / "book.csv", index=False)
    return tmp_path / "book.csv"


def on_card(uuid, cards="ab", host="n1", **more):
    return Hardware("a rank", host, uuid=uuid, open_cards=frozenset(cards), **more)


@pytest.mark.parametrize(
    ("workers", "idle"),
    [
        ([on_card("a"), on_card("a")], 1),
        ([on_card("a", "a", allotted=4), on_card("a", "a", allotted=4)], 3),
        ([on_card("a"), on_card("b")], 0),
        ([on_card("a"), on_card("b"), on_card("a")], 0),
        ([on_card("a")], 0),
        ([on_card("a", "a"), on_card("a", "a")], 0),
        ([on_card("a", allotted=1), on_card("a", allotted=1)], 0),
        ([on_card("a", "a"), on_card("a", "a"), on_card("c", "cd", host="n2")], 0),
    ],
)
def test_a_shared_card_is_a_warning_only_beside_an_idle_one_of_the_job(workers, idle):
    with collecting() as given:
        assert fit_to_price(workers) == workers
    assert [re.search(r"share a while (\d)", text)[1] for text in given] == [str(idle)] * bool(idle)
    with collecting() as given:
        fit_to_price(workers, processes=2)
    assert not given


def test_a_run_with_no_usable_worker_is_refused(monkeypatch):
    monkeypatch.setenv("RISKENGINE_CPU_LEVEL", "avx1024")
    with pytest.raises(SetupError, match=r"No worker can price.*avx1024"):
        fit_to_price([introduce("rank 0", "cpu")])


def test_nvml_s_cards_leave_out_one_that_has_failed(monkeypatch):
    def handle(index):
        if index == 1:
            raise LookupError
        return index

    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 3,
        nvmlDeviceGetHandleByIndex=handle,
        nvmlDeviceGetUUID="GPU-{}".format,
        nvmlDeviceGetComputeRunningProcesses=lambda card: ["a process"] * card,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert cards_in_use() == {"GPU-0": False, "GPU-2": True}


@pytest.mark.parametrize("executor", ["mpi", "dask"])
def test_a_bad_worker_is_left_out_and_a_shared_card_is_said(executor, portfolio, tmp_path):
    sharing = {"uuid": "GPU-a", "allotted": 4}
    census = json.dumps([{"fault": "uncorrectable ECC error"}, sharing, sharing])
    done = command(
        *("run", portfolio, "--out", tmp_path / "run", "--device=cpu", "--shards=12"),
        *("--executor", executor, "--workers=3", "--dashboard=:0"),
        launcher=mpiexec(3) if executor == "mpi" else (),
        env=faulty("bug", FAULT_CENSUS=census),
    )
    assert done.returncode == 0, done.stderr
    result = riskengine.load_run(tmp_path / "run")
    left_out, shared = result.summary["warnings"]
    assert "left out of the run: uncorrectable ECC error" in left_out
    assert "share GPU-a while 2 of its GPUs are idle" in shared and result.summary["workers"] == 2
    used = {receipt["worker"] for receipt in RunFolder(result.path).receipts().values()}
    assert left_out.partition(" on ")[0] not in used and len(used) == 2
    assert_same_results(run(portfolio, tmp_path / "here"), result)


def test_resume_compiles_once_for_each_target_before_it_deals(portfolio, tmp_path):
    if len(levels := supported_levels()) < 2:
        pytest.skip("needs a CPU with two instruction sets")
    plan_ahead(Job(portfolio=portfolio, out=tmp_path / "run", shards=12), "cpu", 3)
    census = json.dumps([{}, {}, {"target": levels[-1]}])
    done = command(
        *("--verbose", "resume", tmp_path / "run", "--executor=mpi"),
        launcher=mpiexec(3),
        env=faulty("bug", FAULT_CENSUS=census, RISKENGINE_CACHE=tmp_path / "cache"),
    )
    assert done.returncode == 0, done.stderr
    prepared = prepare(Job(portfolio=portfolio))
    planned = kernels_of(prepared.portfolio.groups, prepared.scope, "cpu")
    built = sorted(path.name for path in (tmp_path / "cache").glob("*.so"))
    assert sorted(re.findall(r"compiled (\S+)", done.stderr)) == built
    assert len(built) == 2 * len(planned) > 0


def test_a_newcomer_that_never_answers_is_left_out(monkeypatch):
    from distributed import Client

    async def silent(device):
        await asyncio.sleep(30)

    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        Client(n_workers=1, processes=False, set_as_default=False, **here) as client,
        collecting() as given,
        closing(dask.DaskExecutor(Execution(device="cpu"), client)) as executor,
    ):
        (first,) = client.nthreads()
        monkeypatch.setattr(dask, "_introduce", silent)
        monkeypatch.setattr(dask, "_ANSWER_SECONDS", 0.5)
        client.cluster.scale(2)
        client.wait_for_workers(2)
        assert executor.next_outcome(0) is None
        (late,) = client.nthreads().keys() - {first}
    assert given == [f"Workers that joined are left out, since not all answered: {late}."]


def test_dask_goes_on_with_the_workers_that_came(monkeypatch):
    from distributed import Client

    monkeypatch.setattr(dask, "START_SECONDS", 0.5)
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        Client(n_workers=1, processes=False, set_as_default=False, **here) as client,
        collecting() as given,
        closing(dask.DaskExecutor(Execution(device="cpu", workers=2), client)) as executor,
    ):
        assert executor.workers == 1
    assert given == ["Only 1 of 2 Dask workers started; the run goes on with those."]


@pytest.mark.gpu
def test_cuda_and_nvml_name_a_card_alike():
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs nvidia-smi")
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True).stdout
    worker = introduce("here", "gpu")
    assert worker.fault is None and worker.uuid.removeprefix("GPU-") in listed
    assert worker.uuid in worker.open_cards and ("MIG" in listed or worker.uuid in cards_in_use())


@pytest.mark.gpu
@pytest.mark.parametrize("executor", ["local", "dask", "mpi"])
def test_workers_log_their_gpu_s_uuid(executor, portfolio, tmp_path):
    done = command(
        *("run", portfolio, "--out", out := tmp_path / "run", "--device=gpu", "--shards=4"),
        f"--executor={executor}",
        launcher=mpiexec(2) if executor == "mpi" else (),
    )
    assert done.returncode == 0, done.stderr
    logged = set(re.findall(r"gpu=(\S+)", "".join(p.read_text() for p in out.glob("logs/*"))))
    assert logged and logged <= {gpu.uuid for gpu in visible_gpus()}


@pytest.mark.gpu
def test_a_rank_that_sees_no_gpu_is_left_out(portfolio, tmp_path):
    blind = (
        'test "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 1 || export CUDA_VISIBLE_DEVICES=; exec "$@"'
    )
    done = command(
        *("run", portfolio, "--out", tmp_path / "run", "--device=gpu", "--executor=mpi"),
        launcher=[*mpiexec(2), "sh", "-c", blind, "sh"],
    )
    assert done.returncode == 0, done.stderr
    summary = riskengine.load_run(tmp_path / "run").summary
    assert summary["workers"] == 1 and summary["warnings"][0].startswith("rank 0 on")
