"""Real MPI ranks."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
from helpers import assert_same_results, mixed_book, run

import riskengine
from riskengine.executors.mpi import check_world_size, gpu_for_rank

ENVIRONMENT = {
    **{"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"},
    **{
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    },
    **{"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"},
}
FAULTY_RANK = """
from mpi4py import MPI
from riskengine.cli.main import main
from riskengine.run.tasks import Task
if MPI.COMM_WORLD.rank == 1:
    Task.compute = lambda *arguments: 1 / 0
main()
"""


def on_ranks(*arguments, program=("-m", "riskengine")):
    if not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs mpiexec and mpi4py")
    line = [
        "mpiexec",
        "-n",
        "3",
        sys.executable,
        *program,
        *map(str, arguments),
        "--executor",
        "mpi",
    ]
    return subprocess.run(
        line, capture_output=True, text=True, check=False, timeout=300, env=os.environ | ENVIRONMENT
    )


def test_a_failing_rank_ends_the_job_and_resume_gives_the_local_bits(device, tmp_path):
    mixed_book().to_csv(path := tmp_path / "book.csv", index=False)
    expected, out = (
        run(path, tmp_path / "local", device, measures="greeks,stress", paths=65536),
        tmp_path / "mpi",
    )
    options = ["--measures", "greeks,stress", "--paths", 65536, "--device", device, "--shards", 12]
    failed = on_ranks("run", path, "--out", out, *options, program=("-c", FAULTY_RANK))
    assert (
        failed.returncode == 1
        and "Rank 1 failed" in failed.stderr
        and "ZeroDivisionError" in failed.stderr
    )

    resumed = on_ranks("resume", out)
    assert resumed.returncode == 0 and resumed.stdout.count("priced") == 1, resumed.stderr
    result = riskengine.load_run(out)
    assert (result.summary["executor"], result.summary["workers"]) == ("mpi", 3)
    assert_same_results(expected, result)


def test_refused_input_releases_every_rank(tmp_path):
    assert on_ranks("run", tmp_path / "missing.csv", "--out", tmp_path / "run").returncode == 2


def test_each_local_rank_gets_its_own_gpu():
    assert [gpu_for_rank(rank, None, 2) for rank in range(3)] == ["0", "1", "0"]
    assert [gpu_for_rank(rank, "GPU-a, MIG-b", 8) for rank in range(2)] == ["GPU-a", "MIG-b"]
    assert gpu_for_rank(3, "5", 8) == "5"


def test_a_world_that_contradicts_slurm_is_refused():
    check_world_size(4, {"SLURM_STEP_NUM_TASKS": "4"})
    with pytest.raises(riskengine.InputError, match="--mpi=pmix"):
        check_world_size(1, {"SLURM_STEP_NUM_TASKS": "4"})
