"""Real MPI ranks."""

import os
import subprocess
import sys
import threading

import pytest
from helpers import EXAMPLES, assert_same_results, book, command, faulty, mixed_book, mpiexec, run

import riskengine
from riskengine.executors.mpi import check_world_size, gpu_for_rank, launcher_local_rank
from riskengine.executors.slots import Slots
from riskengine.workers.worker import Worker


def on_ranks(*arguments, **keywords):
    return command(*arguments, "--executor", "mpi", launcher=mpiexec(3), **keywords)


def test_a_failing_rank_ends_the_job_and_resume_gives_the_local_bits(device, tmp_path):
    mixed_book().replace({"quantity": {3: 13}}).to_csv(path := tmp_path / "book.csv", index=False)
    expected, out = (
        run(path, tmp_path / "local", device, measures="greeks,stress", paths=65536),
        tmp_path / "mpi",
    )
    options = ["--measures", "greeks,stress", "--paths", 65536, "--device", device, "--shards", 12]
    failed = on_ranks("run", path, "--out", out, *options, env=faulty("bug"))
    assert failed.returncode == 1 and "ZeroDivisionError" in failed.stderr

    resumed = on_ranks("resume", out)
    assert resumed.returncode == 0 and resumed.stdout.count("priced") == 1, resumed.stderr
    result = riskengine.load_run(out)
    assert (result.summary["executor"], result.summary["workers"]) == ("mpi", 3)
    assert_same_results(expected, result)
    logged = "".join(path.read_text() for path in (out / "logs").iterdir())
    assert all(f"worker='rank {rank}' host=" in logged for rank in range(3))


def test_ranks_that_hold_two_tasks_do_not_deadlock_on_large_messages(tmp_path):
    book(EXAMPLES["asian"] | {"observations": 2}).to_csv(path := tmp_path / "book.csv", index=False)
    options = ["--measures=stress", "--paths=262144", "--shards=256", "--device=cpu"]
    done = on_ranks(
        "run", path, "--out", tmp_path / "mpi", *options, env=faulty("bug", FAULT_SLOTS=1)
    )
    assert done.returncode == 0, done.stderr
    expected = run(path, tmp_path / "local", measures="stress", paths=262144)
    assert_same_results(expected, riskengine.load_run(tmp_path / "mpi"))


def test_a_poll_returns_even_if_its_deadline_has_already_passed():
    """As it has when a busy machine sets the rank aside for longer than one poll."""
    replies = []

    def poll():
        replies.extend(Slots(Worker("rank 1"), 0).reply(1e-9) for _ in range(100_000))

    (thread := threading.Thread(target=poll, daemon=True)).start()
    thread.join(30)
    assert replies == [None] * 100_000


def test_refused_input_releases_every_rank(tmp_path):
    assert on_ranks("run", tmp_path / "missing.csv", "--out", tmp_path / "run").returncode == 2


def test_each_local_rank_gets_its_own_gpu():
    assert [gpu_for_rank(rank, None, 2) for rank in range(3)] == ["0", "1", "0"]
    assert [gpu_for_rank(rank, "GPU-a, MIG-b", 8) for rank in range(2)] == ["GPU-a", "MIG-b"]
    assert gpu_for_rank(3, "5", 8) == "5"


WATCHING_THE_IMPORT = """
import os, sys
from pathlib import Path

class Watcher:
    def find_spec(self, name, *rest):
        if name == "mpi4py.MPI":
            Path(sys.argv[1], os.environ["CUDA_VISIBLE_DEVICES"]).touch(exist_ok=False)

sys.meta_path.insert(0, Watcher())
import riskengine.cli.main
from riskengine.executors.mpi import ranks

with ranks():
    pass
"""


def test_a_rank_has_its_gpu_before_mpi_is_imported(tmp_path):
    line = [*mpiexec(2), sys.executable, "-c", WATCHING_THE_IMPORT, tmp_path]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b", "SLURM_LOCALID": "0"}
    subprocess.run(line, env=environment, check=True, timeout=240)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["GPU-a", "GPU-b"]


@pytest.mark.parametrize(
    "name",
    [
        *("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"),
        *("PMI_LOCAL_RANK", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"),
    ],
)
def test_the_launcher_s_local_rank_wins_over_slurm_s(name):
    assert launcher_local_rank({"SLURM_LOCALID": "0"} | {name: "3"}) == 3
    assert launcher_local_rank({}) is None


def test_a_world_that_contradicts_slurm_is_refused():
    check_world_size(4, {"SLURM_STEP_NUM_TASKS": "4"})
    with pytest.raises(riskengine.InputError, match="--mpi=pmix"):
        check_world_size(1, {"SLURM_STEP_NUM_TASKS": "4"})
