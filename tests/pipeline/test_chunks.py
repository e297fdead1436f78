"""A portfolio that is read and added up in chunks gives just what it gives whole."""

import threading

import numpy as np
import pandas as pd
import pytest
import skewed
from chunked import assert_same, chunks_of
from helpers import (
    CALL,
    EXAMPLES,
    book,
    command_here,
    run,
    wait_until,
    write_history,
)

import riskengine
from riskengine.analyses.compare import compare
from riskengine.analyses.explain import explain
from riskengine.analyses.whatif import what_if
from riskengine.pipeline import completion
from riskengine.pipeline.workforce import Workforce
from riskengine.resolve.preparation import SideInputs
from riskengine.run.folder import RunFolder
from riskengine.workers.tasks import SecondPassTask


@pytest.fixture(scope="module")
def desk(device, tmp_path_factory):
    """On a skew, under every measure: a book, its options, and its run in one piece."""
    folder = tmp_path_factory.mktemp("chunks")
    kinds = ("european", "american", "digital", "asian", "split_convertible")
    rows = [skewed.TRADES[name] | {"underlying": "X"} for name in kinds for _ in range(3)]
    rows += [CALL | {"underlying": "Y", "years": None, "expiry": "2020-01-01"}]
    rows += [CALL | {"underlying": name, "vol": 0.01} for name in ("Y", "Z", "unheard of")]
    frame = book(*rows, EXAMPLES["stock"] | {"underlying": "Z"})
    frame = frame.assign(book=[*"ABC" * 7][: len(frame)], quantity=np.arange(len(frame)) - 7)
    frame.assign(sector=frame.underlying.str.lower()).to_csv(folder / "book.csv", index=False)
    (folder / "stress.csv").write_text("scenario,sector,spot,vol\nfall,x,-0.2,0.1\ncalm,,0,-0.02\n")
    write_history(history := folder / "history.csv", days=61)
    options = skewed.market(folder / "market") | {
        "history": history,
        "stress": folder / "stress.csv",
        "measures": "greeks,sensitivities,stress,var",
        **{"window": 60, "group_by": "sector", "sensitivities_by_trade": True, "paths": 1024},
    }
    return (
        folder / "book.csv",
        options,
        run(folder / "book.csv", folder / "whole", device, **options),
    )


@pytest.mark.parametrize(("rows", "partitioned"), [(1, False), (7, True)])
def test_every_table_has_the_same_bits(desk, rows, partitioned, device, tmp_path):
    path, options, whole = desk
    cut = run(path, tmp_path, device, chunk_rows=rows, partitioned=partitioned, **options)
    assert whole.summary["left_out"] and whole.summary["failed"] and whole.summary["expired"]
    assert (
        len(chunks_of(cut)) >= 14 // rows and (tmp_path / "trades.parquet").is_dir() == partitioned
    )
    assert_same(whole, cut)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "trades.parquet"), whole.trades)


@pytest.mark.parametrize("rows", [2, 100])
def test_tables_made_a_few_groups_at_a_time_are_the_same(desk, rows, device, tmp_path, monkeypatch):
    for constant, value in {
        "measures.long_sums._INTEGERS_A_PIECE": 400,
        "measures.pnl_sums._INTEGERS_A_BAND": 600,
        "measures.risk._CELLS_A_BAND": 130,
        "measures.sensitivity_sums._GROUPS_A_PIECE": 3,
        "run.storage._PACKED_BYTES_A_ROW_GROUP": 2400,
        "pipeline.cuts._MOST_CELLS_A_SHARD": 1,
    }.items():
        monkeypatch.setattr(f"riskengine.{constant}", value)
    path, options, whole = desk
    cut = run(path, tmp_path, device, chunk_rows=rows, shards=1, **options)
    assert_same(whole, cut)
    assert max(len(piece) for piece in RunFolder(tmp_path).pieces("pnl")) == 2 * 62
    shards = (pd.read_parquet(shard) for shard in tmp_path.glob("shards/*"))
    assert {shard.underlying.nunique() for shard in shards} == {1}


@pytest.mark.parametrize("rows", [5, 100])
def test_risk_is_written_during_the_second_pass_and_resumes_if_that_fails(
    desk, rows, device, tmp_path, monkeypatch
):
    def execute(executor, folder, tasks, *more, real=completion.execute):
        if isinstance(tasks[0], SecondPassTask):
            wait_until((tmp_path / "risk.parquet").exists, seconds=60)
            raise ConnectionError
        real(executor, folder, tasks, *more)

    path, options, whole = desk
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(completion, "execute", execute)
        run(path, tmp_path, device, chunk_rows=rows, **options)
    assert not RunFolder(tmp_path).finished
    assert command_here("resume", tmp_path, "--executor", "local").returncode == 3
    assert_same(whole, riskengine.load_run(tmp_path))


def test_runs_in_other_orders_and_chunks_compare_as_whole_ones_do(tmp_path):
    ids = [f"T{n}" for n in range(30)]
    first = book(*({"trade_id": name, "quantity": n} for n, name in enumerate(ids)), **CALL)
    first.loc[[3, 20], "trade_id"] = "twice"
    second = first[5:].assign(spot=101.0).sample(frac=1, random_state=1)
    second.iloc[::6, second.columns.get_loc("trade_id")] += " new"
    found = {}
    for name, sizes in (("whole", (100, 100)), ("cut", (7, 4)), ("mixed", (100, 9))):
        paths = [tmp_path / f"{name}-{n}" for n in (0, 1)]
        for frame, path, rows in zip((first, second), paths, sizes, strict=True):
            run(frame, path, chunk_rows=rows)
        found[name] = compare(*map(RunFolder, paths))
        done = command_here("compare", *paths, "--out", tmp_path / f"{name}.csv")
        assert done.returncode == 3 and "1 trades failed" in done.stderr
        assert sorted(pd.read_csv(tmp_path / f"{name}.csv").trade_id) == list(found[name].trade_id)
    assert found["whole"][["new", "dropped", "spot"]].sum().abs().min() > 0
    for name in ("cut", "mixed"):
        pd.testing.assert_frame_equal(found[name], found["whole"], check_exact=True)


def test_the_market_is_read_while_workers_start(desk, tmp_path, monkeypatch):
    path, options, whole = desk
    started, start = threading.Event(), Workforce.start
    read = SideInputs.read
    monkeypatch.setattr("riskengine.pipeline.validation._WORTH_STARTING_EARLY", 1)
    monkeypatch.setattr(Workforce, "start", lambda *both: (start(*both), started.set()))
    monkeypatch.setattr(SideInputs, "read", lambda job: started.wait(60) and read(job))
    assert_same(whole, run(path, tmp_path, whole.summary["device"], chunk_rows=7, **options))


def test_questions_about_a_partitioned_run(desk, device, tmp_path):
    path, options, whole = desk
    cut = run(path, tmp_path / "cut", device, chunk_rows=4, partitioned=True, **options)
    folders = RunFolder(whole.path), RunFolder(cut.path)
    for name in ("T0", "T13", "T19"):
        first, second = (explain(folder, name) for folder in folders)
        assert first == second and second.reproduced == second.stored
    assert (compare(*folders).drop(columns=["before", "after"]).sum(numeric_only=True) == 0).all()
    book(CALL | {"underlying": "Y"}).to_csv(extra := tmp_path / "extra.csv", index=False)
    tables = (what_if(one, extra, tmp_path / f"more{n}") for n, one in enumerate(folders))
    pd.testing.assert_frame_equal(*tables)
    for name, result in (("a", whole), ("b", cut)):
        result.export(tmp_path / name)
        result.export(tmp_path / f"{name}.xlsx")
    assert (tmp_path / "a/trades.csv").read_text() == (tmp_path / "b/trades.csv").read_text()
    pd.testing.assert_frame_equal(*(pd.read_excel(tmp_path / f"{name}.xlsx") for name in "ab"))
    largest = (
        (one.path / "report.html").read_text().split("Largest pos")[1] for one in (whole, cut)
    )
    assert len({text.split("</table>")[0] for text in largest}) == 1
    run(book(CALL), cut.path, overwrite=True)
    assert (cut.path / "trades.parquet").is_file()
