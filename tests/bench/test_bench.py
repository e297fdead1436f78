"""Benchmarks and scaling studies."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import (
    CALL,
    book,
    command,
    command_here,
    mpiexec,
    priced,
)

from riskengine.bench.book import DATE as DESK_DATE
from riskengine.bench.desk import write_desk
from riskengine.bench.harness import Bench
from riskengine.bench.projection import makespan, project
from riskengine.bench.quantlib_desk import sampled
from riskengine.bench.replay import replayed_seconds
from riskengine.bench.scaling import SPANS
from riskengine.bench.simulations import BARRIER, plain_speed
from riskengine.run.shards import Shard


def bench_rows(out, *arguments, launch=command_here):
    done = launch("bench", *arguments, "--quick", "--out", out)
    assert done.returncode == 0, done.stderr
    return json.loads((out / "bench.json").read_text())["rows"]


@pytest.mark.slow
def test_bench_writes_json_and_plots(device, tmp_path):
    rows = bench_rows(tmp_path, "convergence", "europeans", "lattices", "--device", device)
    assert all(row["speed"] > 0 for row in rows) and all(
        row["error"] < 1e-9 for row in rows if "tree" in row["workload"]
    )
    assert {path.name for path in tmp_path.glob("*.png")} == {"convergence.png", "lattices.png"}


@pytest.mark.slow
def test_bench_compares_generators_and_products_on_the_cpu(tmp_path):
    suites = ["generators", "asian", "exotics", "convertible", "americans"]
    rows = bench_rows(tmp_path, *suites, "--device", "cpu")
    assert all(row["speed"] > 0 for row in rows)

    def errors(workload):
        return [row["error"] for row in rows if row["workload"].startswith(workload)]

    assert len(errors("Normal draws")) == 4 and errors("Clause convertible")
    for product in ("Asian, 256 steps", "Barrier, 365 steps", "GARCH sum lookback, 8 steps"):
        assert errors(f"{product}, philox") and errors(f"{product}, constant")
    assert max(errors("Inverse normal")) < 2e-6
    assert max(errors("American")) < 0.01  # a cent, on strikes near 100


@pytest.mark.slow
def test_notes_agree_with_their_baselines(device, tmp_path):
    *notes, best_of = bench_rows(tmp_path, "notes", "--device", device)
    assert len(notes) >= 2 and best_of["speed"] > 0
    assert all(row["error"] < 3 for row in notes)  # four errors of the 1,024 paths of a quick run


def test_the_barrier_is_timed_on_paths_though_auto_takes_a_grid(backend):
    bench = Bench(backend, quick=True)
    fewer, more = (plain_speed(bench, BARRIER, "philox", paths)[0] for paths in (1024, 2048))
    assert fewer != more


@pytest.mark.gpu
def test_bench_agrees_with_curand_and_rejection_samplers(tmp_path):
    rows = {row["workload"]: row for row in bench_rows(tmp_path, "generators", "asian")}
    for sampler in ("ziggurat", "polar"):
        assert rows[f"Normal draws, {sampler} on XORWOW"]["error"] < 0.01  # in the variance
    for generator in ("philox", "tausworthe", "wallace", "sobol"):
        row = rows[f"Asian, 256 steps, {generator}"]
        assert row["baseline"].startswith("cuRAND")
        assert row["error"] < 0.055  # five standard errors, at a million paths a side


@pytest.mark.slow
def test_bench_times_many_europeans_and_scaling(tmp_path):
    suites = ["many_europeans", "scaling"]
    fewer, more, *scalings = bench_rows(tmp_path, *suites, "--device=cpu", launch=command)
    assert more["details"]["gigabytes"] > fewer["details"]["gigabytes"] > 0 and scalings
    for row in scalings:
        point = row["details"]
        ideal = point["one_worker_seconds"] / point["workers"]
        assert row["speed"] == pytest.approx(ideal / point["seconds"]) and point["kernel"] > 0


@pytest.mark.slow
def test_bench_times_the_standard_book(device, tmp_path):
    (row,) = bench_rows(tmp_path, "standard_book", "--device", device, launch=command)
    assert row["speed"] > sum(row["details"]["stage_seconds"].values()) > 0
    assert row["details"]["gigabytes"] > 0.05


def test_quantlib_prices_the_desk_books_sample_as_we_do(tmp_path):
    options = write_desk(tmp_path, 300) | {"date": DESK_DATE}
    theirs = sampled(tmp_path, 3).set_index("trade_id")
    frame = pd.read_parquet(tmp_path / "book.parquet").set_index("trade_id").loc[theirs.index]
    ours = priced(frame, **options)
    gaps = ((theirs.price - ours.price).abs() / ours.spot).groupby(theirs["product"]).max()
    assert gaps[["european", "american"]].max() < 1.5e-4  # the promise, on both sides
    assert gaps["digital"] < 1e-3 and gaps.max() < 0.02  # its paths are few
    assert len(gaps) == 5 and (theirs.seconds > 0).all()


@pytest.mark.slow
def test_bench_times_the_desk_book_both_ways(device, tmp_path):
    suites = "desk_book", "desk_book_direct"
    auto, *direct = bench_rows(tmp_path, *suites, "--device", device, launch=command)
    assert "extrapolated" in auto["baseline"] and auto["error"] < 1.5e-4
    assert auto["ratio"] == pytest.approx(auto["baseline_speed"] / auto["speed"])
    assert len(direct) == 2 and all("--revaluation direct" in row["workload"] for row in direct)


def test_a_scaling_study(tmp_path):
    mpiexec(1)
    book(*[CALL] * 8).to_csv(path := tmp_path / "book.csv", index=False)
    line = ["scale", path, "--out", study := tmp_path / "study", "--device=cpu", "--shards=4"]
    assert command_here(*line, "--executors=dask", "--workers=1").returncode == 0
    done = command_here(*line, "--executors=mpi", "--kinds=strong,weak")
    assert done.returncode == 0 and "not measured" in done.stdout, done.stderr
    rows = pd.read_csv(study / "scaling.csv")
    assert rows.trades.tolist() == [8, 8, 8, 16] and (rows[list(SPANS)] > -1e-9).all().all()
    assert rows[list(SPANS)].sum(axis=1).tolist() == pytest.approx(rows.seconds.tolist())
    assert rows.efficiency[1] == pytest.approx(rows.seconds[0] / rows.seconds[1] / 2)
    assert rows.efficiency[3] == pytest.approx(rows.seconds[2] / rows.seconds[3])
    projected = pd.read_csv(study / "projection.csv")
    assert (
        projected.workers.tolist()[::6] == [8, 512]
        and projected.limit.str.startswith("serial").all()
    )
    assert (study / "scaling.png").stat().st_size > 10_000
    assert command_here(*line, "--executors=mpi", "--seed=1").returncode == 2


def test_a_simulation_takes_the_tasks_times_and_the_schedulers(tmp_path):
    phases = [[0.3] * 24, [0.5]]
    assert 1.1 < replayed_seconds(phases, 12, tmp_path) < 24 * 0.3
    assert not list(tmp_path.iterdir())


def test_a_simulation_has_no_more_workers_than_it_was_asked_for(tmp_path):
    assert replayed_seconds([[0.5] * 4], 1, tmp_path) > 2


@pytest.mark.slow
def test_a_study_labels_what_it_simulated(tmp_path):
    book(*[CALL] * 40).to_csv(path := tmp_path / "book.csv", index=False)
    line = ["scale", path, "--out", tmp_path / "study", "--device=cpu", "--workers=1"]
    done = command_here(*line, "--chunk-rows=10", "--simulate=8")
    assert done.returncode == 0 and "simulation" in done.stdout, done.stderr
    projected = pd.read_csv(tmp_path / "study/projection.csv").set_index("workers")
    assert projected.basis[[8, 16]].tolist() == ["simulation", "arithmetic"]
    assert projected.projected_efficiency.between(0, 1).all()


def test_a_projection_of_a_larger_portfolio_worked_by_hand(monkeypatch):
    """Four shards of 20 s and two host tasks of 1 s, with 6 s on the coordinator."""
    shards = [Shard(str(n), "mixed", 1000, 0.25, pieces=1) for n in range(4)]
    receipts = {
        shard.name: {"worker": "w", "started": 20 * n, "seconds": 20, "io_seconds": 0}
        for n, shard in enumerate(shards)
    }
    monkeypatch.setattr("riskengine.bench.projection.read_shards", lambda folder: shards)
    row = {"workers": 1, "trades": 4000, "io": 0, "kernel": 80, "host": 0}
    row |= {"queue": 3, "plan": 4, "reduce": 1}
    row["host_phases"] = {"plan": [{"wall": 2, "tasks": [1, 1]}]}
    on_8 = project(SimpleNamespace(receipts=lambda: receipts), row, copies=12)[0]
    assert on_8["projected_seconds"] == pytest.approx(6 + 3 + 120)
    assert on_8["projected_efficiency"] == pytest.approx((6 + 12 * 82) / 129 / 8)


def test_makespans_worked_by_hand():
    assert makespan([2, 3, 2, 3, 2], workers=2, dispatch=0) == 7
    assert makespan([1] * 100, workers=1000, dispatch=0.5) == 51
