"""The command line: exit codes, run folders, resuming, and the tools."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from conftest import why_no_gpu
from helpers import (
    CALL,
    DATE,
    ROOT,
    assert_same_results,
    book,
    command,
    command_here,
    command_line,
    faulty,
    mixed_book,
    run,
    slow_book,
    write_history,
)

import riskengine
from riskengine.backends import cpu, open_backend
from riskengine.pipeline import driver
from riskengine.run.folder import RunFolder
from riskengine.run.lock import claimed
from riskengine.settings import Execution


def test_a_run_writes_its_files_and_is_never_overwritten_unasked(portfolio, tmp_path):
    out = tmp_path / "run"
    done = command_here("run", portfolio, "--out", out)
    assert done.returncode == 0 and "[bold]A" in done.stdout and "total" in done.stdout
    result = riskengine.load_run(out)
    assert {
        "trades": 2,
        "priced": 2,
        "expired": 0,
        "failed": 0,
        "complete": True,
        "std_error": 0,
    }.items() <= result.summary.items()
    assert {
        "format_version",
        "inputs",
        "settings",
        "seed",
        "versions",
        "hardware",
    } <= result.manifest.keys()

    (out / "notes.txt").write_text("mine")
    again = command_here("run", portfolio, "--out", out)
    assert again.returncode == 2 and "--overwrite" in again.stderr
    assert (
        command_here("run", tmp_path / "missing.csv", "--out", out, "--overwrite").returncode == 2
    )
    assert (
        command_here(
            "run", out / "inputs/portfolio/book.csv", "--out", out, "--overwrite"
        ).returncode
        == 2
    )
    assert riskengine.load_run(out).manifest == result.manifest
    assert command_here("run", portfolio, "--out", out, "--overwrite").returncode == 0
    assert riskengine.load_run(out).manifest != result.manifest and (out / "notes.txt").exists()


def test_a_folder_that_is_not_a_run_keeps_its_files(portfolio, tmp_path):
    (tmp_path / "inputs").mkdir()
    with pytest.raises(riskengine.InputError, match="not from a run"):
        run(portfolio, tmp_path, overwrite=True)


def test_bad_rows_exit_3_or_with_strict_2(tmp_path):
    book({}, {"vol": -1}, **CALL).to_csv(path := tmp_path / "book.csv", index=False)
    for name, arguments, code in (
        ("run", ["--out", tmp_path / "run"], 3),
        ("run", ["--out", tmp_path / "strict", "--strict"], 2),
        ("validate", [], 3),
    ):
        done = command(name, path, *arguments)
        assert done.returncode == code and "row 3: vol is '-1" in done.stderr
    assert not (tmp_path / "strict").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"trade_id,product\n",
        b"a,b\n1,2\n",
        bytes(range(256)) * 9,
        b"PAR1junk",
        b"PK\x03\x04junk",
        b"\x1f\x8bjunk",
        b'trade_id,product\n"a,stock\nb,stock\n',
    ],
    ids=range(8),
)
def test_an_unreadable_file_exits_2_without_a_traceback(content, tmp_path):
    (tmp_path / "book.csv").write_bytes(content)
    done = command_here("run", tmp_path / "book.csv", "--out", tmp_path / "run")
    assert done.returncode == 2 and "book.csv" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--paths=0", "paths is '0'"),
        ("--rng=dice", "rng is 'dice'"),
        ("--measures=var", "need --history"),
        ("--measures=greks", "did you mean 'greeks'"),
        ("--date=soon", "date is 'soon'"),
        ("--scheduler=missing.json", "--scheduler missing.json is neither"),
    ],
)
def test_refused_options_exit_2(option, words, portfolio, tmp_path):
    done = command_here("run", portfolio, "--out", tmp_path / "run", option)
    assert done.returncode == 2 and words in done.stderr


def test_a_missing_gpu_or_compiler_names_the_remedy(portfolio, tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = command("run", portfolio, "--out", tmp_path / "run", "--device", "gpu", env=hidden)
    assert done.returncode == 2 and ("pip install" in done.stderr or "nvidia-smi" in done.stderr)
    bare = hidden | {"CXX": "no-such-compiler", "RISKENGINE_CACHE": str(tmp_path / "cache")}
    done = command("run", portfolio, "--out", tmp_path / "run", env=bare)
    assert done.returncode == 2 and "apt install g++" in done.stderr
    assert command("doctor", env=bare).returncode == 1


@pytest.mark.gpu
def test_the_gpu_needs_no_host_compiler(portfolio, tmp_path):
    bare = os.environ | {"CXX": "no-such-compiler", "RISKENGINE_CACHE": str(tmp_path / "cache")}
    assert (
        command("run", portfolio, "--out", tmp_path / "run", "--device", "gpu", env=bare).returncode
        == 0
    )


def test_everything_is_compiled_before_dispatch(tmp_path, monkeypatch):
    write_history(tmp_path / "history.csv")
    planned, launched, backend = set(), set(), open_backend("cpu", None)
    launch = backend.launch
    monkeypatch.setattr(
        "riskengine.executors.base.compile_all", lambda kernels, device: planned.update(kernels)
    )
    monkeypatch.setattr(
        backend, "launch", lambda kernel, *rest: (launched.add(kernel), launch(kernel, *rest))
    )
    trades = mixed_book(market_price=9.0)
    run(
        trades,
        tmp_path / "run",
        measures="greeks,var",
        history=tmp_path / "history.csv",
        date=DATE,
        window=5,
        paths=2048,
    )
    assert launched and launched <= planned


def test_an_interrupted_run_exits_4_and_resumes_to_the_same_bits(tmp_path):
    slow_book(40).to_csv(path := tmp_path / "book.csv", index=False)
    expected, out = run(path, tmp_path / "whole"), tmp_path / "run"
    line = command_line("run", path, "--out", out, "--shards=40", "--executor=local")
    with subprocess.Popen([*line, "--device=cpu"], env=faulty("slow")) as process:
        while process.poll() is None and len(list(out.glob("parts/shard*.json"))) < 3:
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 4 and not (out / "summary.json").exists()
    assert command_here("status", out).stdout.startswith("interrupted")

    kept, truncated, flipped = (
        out / f"parts/{name}.trades.parquet" for name in sorted(RunFolder(out).receipts())[:3]
    )
    truncated.write_bytes(truncated.read_bytes()[:100])
    damaged = bytearray(flipped.read_bytes())
    damaged[60] ^= 1
    flipped.write_bytes(damaged)
    written = kept.stat().st_mtime_ns
    assert command_here("resume", out).returncode == 0
    assert_same_results(expected, riskengine.load_run(out))
    assert kept.stat().st_mtime_ns == written


def test_resume_rebuilds_a_damaged_plan_and_refuses_changed_inputs(portfolio, tmp_path):
    expected = run(portfolio, tmp_path / "whole")
    folder = RunFolder(shutil.copytree(expected.path, tmp_path / "run"))
    (folder / "shards/shard-00000.parquet").write_bytes(b"")
    driver.resume(folder, Execution())
    assert_same_results(expected, riskengine.load_run(folder.path))
    with pytest.raises(riskengine.InputError, match="began on the cpu"):
        driver.resume(folder, Execution(device="gpu"))
    portfolio.write_text(portfolio.read_text().replace("0.25", "0.26"))
    with pytest.raises(riskengine.InputError, match="has changed"):
        driver.resume(folder, Execution())


def test_two_runs_cannot_share_a_folder(portfolio, tmp_path):
    with claimed(tmp_path / "run"):
        done = command("run", portfolio, "--out", tmp_path / "run")
    assert done.returncode == 2 and "Another run" in done.stderr


def test_a_later_format_is_refused(portfolio, tmp_path):
    result = run(portfolio, tmp_path / "run")
    (result.path / "manifest.json").write_text(json.dumps(result.manifest | {"format_version": 99}))
    with pytest.raises(riskengine.InputError, match="format version 99"):
        riskengine.load_run(result.path)


@pytest.mark.slow
def test_demo(device, tmp_path):
    done = command(
        "demo",
        "--trades",
        8,
        "--device",
        device,
        "--dashboard",
        "127.0.0.1:0",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
    )
    assert done.returncode == 0, done.stderr
    assert "Dashboard: http://127.0.0.1:" in done.stdout and "Historical VaR" in done.stdout
    result = riskengine.load_run(tmp_path / "runs/demo-1")
    assert (result.summary["executor"], result.summary["device"]) == ("dask", device)
    assert result.trades["product"].nunique() == 8 and set(result.pnl.kind) == {
        "stress",
        "historical",
    }
    report = (result.path / "report.html").read_text("utf-8")
    for title in ("Limits by utilisation", "Vega by tenor and moneyness", "Cheap by"):
        assert title in report


def test_generate_makes_a_valid_job_and_loses_nothing(tmp_path):
    assert (
        command_here(
            "generate", tmp_path / "sample", "--trades", 500, "--format", "parquet"
        ).returncode
        == 0
    )
    checked = command_here("validate", "--job", tmp_path / "sample/job.toml")
    assert (
        checked.returncode == 0
        and "500 rows: 0 expired, 0 bad" in checked.stdout
        and not checked.stderr
    )
    assert command_here("generate", tmp_path / "sample").returncode == 2


def test_the_sample_job(tmp_path):
    done = command_here("run", "--job", ROOT / "jobs/sample/job.toml", "--out", tmp_path)
    assert done.returncode == 0, done.stderr


def test_doctor():
    done = command("doctor")
    assert (
        done.returncode == 0
        and "ok CPU kernels" in done.stdout
        and cpu.chosen_level() in done.stdout
    )
    assert ("ok GPU kernels" in done.stdout) == (why_no_gpu() is None)
