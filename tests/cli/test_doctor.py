"""`doctor` calls ok only what it has used, and the scripts install what suits the machine."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT, mpiexec

from riskengine.cli import doctor


def finding(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(doctor, "_CHECKS", {name: doctor._CHECKS[name]})
        ((_, works, words),) = doctor.diagnose()
    return works, words


@pytest.fixture
def program(tmp_path, monkeypatch):
    def write(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return write


@pytest.mark.parametrize(
    "name",
    [
        *("kernel cache", "C++ compiler", "Dask", "mpi4py"),
        *(pytest.param(name, marks=pytest.mark.gpu) for name in ("GPUs", "NVRTC", "dask-cuda")),
    ],
)
def test_what_works_is_ok(name):
    if name == "mpi4py":
        mpiexec(1)
    works, words = finding(name)
    assert works, words


@pytest.mark.parametrize(("name", "module"), [("dask-cuda", "dask_cuda"), ("mpi4py", "mpi4py")])
def test_a_library_that_cannot_be_imported_is_not_ok(name, module, tmp_path, monkeypatch):
    (tmp_path / f"{module}.py").write_text("raise AttributeError('made for another release')")
    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    works, words = finding(name)
    assert not works and "made for another release" in words and "pip install" in words


def test_a_broken_compiler_and_a_cache_that_is_a_file(program, tmp_path, monkeypatch):
    program("broken", "echo cannot execute cc1plus >&2; exit 1")
    monkeypatch.setenv("CXX", "broken")
    monkeypatch.setenv("RISKENGINE_CACHE", str(tmp_path / "broken"))
    for name, cause in (("C++ compiler", "cc1plus"), ("kernel cache", "Cannot write")):
        works, words = finding(name)
        assert not works and cause in words


def test_slurm_is_ok_only_if_its_controller_answers(program):
    program("sbatch", "")
    program("sinfo", "echo Unable to contact slurm controller >&2; exit 1")
    works, words = finding("Slurm")
    assert not works and "Unable to contact" in words
    program("sinfo", "echo gpu; echo debug")
    assert finding("Slurm") == (True, "the controller lists the partitions gpu, debug")


@pytest.mark.parametrize(
    ("driver", "cards", "extras"),
    [
        ("13.0", "9.0", "test cuda13"),
        ("13.0", "7.5 12.0", "test cuda13"),
        ("13.0", "10.0 7.0", "test cuda12"),
        ("12.4", "9.0", "test cuda12"),
        ("11.8", "8.0", "test nvrtc"),
        ("", "", "test nvrtc"),
    ],
)
def test_the_scripts_install_one_nvrtc_that_suits_the_cards(driver, cards, extras, program):
    listing = f'[ $# = 0 ] && echo "| CUDA Version: {driver} |" || printf "%s\\n" {cards}'
    program("nvidia-smi", listing if driver else "exit 9")
    line = ["bash", "-c", "source scripts/environment.sh; test_extras; gpu_extra"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout.split() == extras.split()
