"""A portfolio that is read and added up in chunks gives just what it gives whole."""

import gzip
import json
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import skewed
from helpers import (
    CALL,
    DATE,
    EXAMPLES,
    book,
    command,
    command_here,
    faulty,
    mpiexec,
    run,
    wait_until,
    write_history,
)

import riskengine
from riskengine.analyses.compare import compare
from riskengine.analyses.explain import explain
from riskengine.analyses.whatif import what_if
from riskengine.executors.dask import DaskExecutor
from riskengine.inputs.job import make_job
from riskengine.measures.evaluation import kernels_of
from riskengine.pipeline import completion, driver, validation, workforce
from riskengine.pipeline.reduction import Reduction
from riskengine.pipeline.slurm import plan_ahead
from riskengine.pipeline.workforce import Workforce
from riskengine.resolve.preparation import SideInputs, prepare
from riskengine.run.folder import RunFolder
from riskengine.run.shards import StoredPlan, read_shards
from riskengine.workers.tasks import SecondPassTask

FIGURES = ("trades", "priced", "expired", "failed", "left_out", "value", "std_error", "capped")


def assert_same(whole, cut):
    for name in whole.manifest["tables"]:
        pd.testing.assert_frame_equal(whole.table(name), cut.table(name), check_exact=True)
    for name in (*FIGURES, "warnings", "risk", "revaluation"):
        assert whole.summary.get(name) == cut.summary.get(name), name
    assert not list(cut.path.glob(".staging")) and not list(cut.path.glob("parts/[am]*"))


def chunks_of(result):
    return json.loads((result.path / "plan/plan.json").read_text())["chunks"]


def plain_book(count=90):
    """Later rows bring other products, books and underlyings, and a few faults."""
    number = np.arange(count)
    frame = book(*[CALL] * count).assign(
        strike=80 + number / 2,
        book=np.char.add("B", (number // 25).astype(str)),
        underlying=np.array(list("XYZ"))[number * number // 40 % 3],
        quantity=(-1) ** number * (1 + number % 7),
    )
    frame.loc[count - 20 :, "product"] = "american"
    frame.loc[[3, count - 2], "trade_id"] = "twice"
    frame.loc[[11, 57], "vol"] = -1
    return frame.assign(sector=frame.underlying.map({"X": "oil", "Y": "oil", "Z": "food"}))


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


@pytest.mark.gpu
def test_gpu_workers_leave_while_the_tables_are_written(tmp_path, monkeypatch):
    left, close, write = threading.Event(), DaskExecutor.close, Reduction.write_trades
    monkeypatch.setattr("riskengine.pipeline.validation._WORTH_STARTING_EARLY", 0)
    monkeypatch.setattr(DaskExecutor, "close", lambda self: (close(self), left.set()))
    monkeypatch.setattr(Reduction, "write_trades", lambda *both: left.wait(60) and write(*both))
    on_dask, here = (
        run(book(CALL), tmp_path / name, "gpu", executor=name, dashboard="127.0.0.1:0")
        for name in ("dask", "local")
    )
    assert_same(here, on_dask)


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


def as_csv(change=lambda text: text, encoding="utf-8", **options):
    def save(frame, folder):
        text = change(frame.to_csv(index=False, **options))
        (folder / "book.csv").write_bytes(text.encode(encoding))
        return folder / "book.csv"

    return save


def as_gzip(frame, folder):
    (folder / "book.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    return folder / "book.csv.gz"


def as_parquet(frame, folder):
    pq.write_table(pa.table(frame), folder / "book.parquet", row_group_size=37)
    return folder / "book.parquet"


def as_dataset(frame, folder):
    frame.to_parquet(folder / "book", partition_cols=["book"], index=False)
    return folder / "book"


def with_line(place, line):
    def change(text):
        lines = text.splitlines(keepends=True)
        return "".join([*lines[:place], line, *lines[place:]])

    return change


FORMS = {
    "csv": as_csv(),
    "a mark, a title and CRLF": as_csv(
        with_line(0, "Positions\r\n\r\n"), "utf-8-sig", lineterminator="\r\n"
    ),
    "blank lines": as_csv(with_line(40, "\n\n")),
    "totals": as_csv(lambda text: with_line(30, ",,,,,,,,Total,,,,\n")(text) + ",,,,,,,,Sum,,,,\n"),
    "an unnamed column, filled late": as_csv(lambda text: text.replace("\n", ",\n")[:-1] + "x\n"),
    "a short row": as_csv(with_line(70, "european,call\n")),
    "a second heading": as_csv(lambda text: with_line(50, text.partition("\n")[0] + "\n")(text)),
    "line breaks in cells": as_csv(lambda text: text.replace(",food", ',"fo\n\n\n\nod"')),
    "Windows-1252, late": as_csv(lambda text: text[:-2] + "é\n", "cp1252"),
    "UTF-16": as_csv(encoding="utf-16"),
    "gzip": as_gzip,
    "parquet": as_parquet,
    "a folder of parquet": as_dataset,
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_keep_their_order_numbers_and_faults(form, tmp_path):
    path = FORMS[form](plain_book(), tmp_path)
    whole, cut = run(path, tmp_path / "whole"), run(path, tmp_path / "cut", chunk_rows=9)
    assert len(chunks_of(cut)) > 8  # so ids fall into two partitions
    assert whole.trades.message.str.contains("duplicate").sum() == 2
    assert_same(whole, cut)


def late(frame, column, usual, last):
    return frame.assign(**{column: [usual] * (len(frame) - 1) + [last]})


SETTLED_LATE = {
    "the decimal mark": lambda f: late(f, "strike", "100,125", "99,5").assign(
        spot=100, years=1, vol="25%", rate="4%", dividend_yield=0
    ),
    "the order of dates": lambda f: late(f, "expiry", "03/04/2027", "25/04/2027").assign(
        years=None
    ),
    "that quantities have signs": lambda f: late(f, "quantity", 2, -2).assign(side="sell"),
    "that a column is of sides": lambda f: late(f, "side", "other", "sell").assign(quantity=2),
    "the quantity's column": lambda f: late(f, "position", None, 5).drop(columns="quantity"),
    "the currency": lambda f: late(f, "currency", None, "EUR"),
    "a symbol": lambda f: late(f, "symbol", None, "AAPL").drop(columns="underlying"),
    "a rate in percent": lambda f: f.assign(rate=np.where(f.index % 20 == 15, 0.6, 0.03), cash=1),
}


@pytest.mark.parametrize("convention", SETTLED_LATE)
def test_the_last_row_settles_conventions_for_the_first(convention, tmp_path):
    path = as_csv()(SETTLED_LATE[convention](plain_book()), tmp_path)
    whole, cut = (run(path, tmp_path / str(n), chunk_rows=n, date=DATE) for n in (1000, 20))
    assert_same(whole, cut)
    assert (cut.trades.status[0] == "failed") == (convention == "that a column is of sides")


@pytest.mark.parametrize("fault", ["strict", "currencies", "no date"])
def test_a_refusal_leaves_an_earlier_run_as_it_was(fault, tmp_path):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in out.rglob("*")}

    out, frame = run(book(CALL), tmp_path / "run").path, plain_book()
    before = contents()
    if fault == "currencies":
        frame = late(frame, "currency", "USD", "EUR")
    if fault == "no date":
        frame = late(frame, "expiry", None, "2027-01-02")
    path, messages = as_csv()(frame, tmp_path), set()
    for folder, rows in ((out, 1000), (out, 20), (tmp_path / "new", 20)):
        with pytest.raises(riskengine.InputError) as refusal:
            run(path, folder, chunk_rows=rows, overwrite=True, strict=fault == "strict")
        messages.add(str(refusal.value))
    assert len(messages) == 1 and contents() == before and not (tmp_path / "new").exists()


def test_a_file_that_changes_between_the_steps_is_refused(tmp_path, monkeypatch):
    path = as_csv()(plain_book(), tmp_path)

    def places(*arguments, honest=validation._places):
        path.write_text(path.read_text().replace("food", "fuel"))
        return honest(*arguments)

    monkeypatch.setattr(validation, "_places", places)
    with pytest.raises(riskengine.InputError, match="changed while it was being read"):
        run(path, tmp_path / "run", chunk_rows=20)


def test_only_a_file_that_can_be_cut_may_pass_the_limit_on_whole_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("riskengine.inputs.limits.MAX_WHOLE_ROWS", 50)
    for save in (as_csv(), as_parquet):
        assert len(
            run(save(plain_book(), tmp_path), tmp_path / save.__name__, chunk_rows=20).trades
        )
    with pytest.raises(
        riskengine.InputError, match=r"90 rows.*must be Parquet, or an uncompressed"
    ):
        run(as_gzip(plain_book(), tmp_path), tmp_path / "packed", chunk_rows=20)
    monkeypatch.setattr("riskengine.inputs.limits.MAX_ROWS", 60)
    for name in ("book.csv", "book.parquet"):
        with pytest.raises(riskengine.InputError, match="rows; the limit is 60"):
            run(tmp_path / name, tmp_path / "past", chunk_rows=20)


@pytest.fixture(scope="module")
def risky(device, tmp_path_factory):
    """The flags of a quick job with VaR, and its run in one piece."""
    folder = tmp_path_factory.mktemp("risky")
    write_history(history := folder / "history.csv")
    options = {"history": history, "window": 40, "date": DATE}
    options |= {"measures": "greeks,var", "device": device}
    path = as_csv()(plain_book().replace({"quantity": {7: 13}}), folder)  # for `faulty`
    flags = [path, "--chunk-rows=9", *(f"--{name}={value}" for name, value in options.items())]
    return flags, run(path, folder / "whole", **options)


def tasks_logged(folder):
    lines = (line for log in folder.glob("logs/*.log") for line in log.read_text().splitlines())
    return [line.split("shard=")[1].split()[0] for line in lines if line.endswith("started")]


def test_a_resume_finds_every_kernel_in_a_few_chunks(tmp_path):
    trades = plain_book()
    trades.loc[40, ["product", "observations"]] = "asian", 12
    path = as_csv()(trades, tmp_path)
    job = make_job(portfolio=path, out=tmp_path / "run", chunk_rows=9, measures="greeks", shards=30)
    plan_ahead(job, "cpu", 2)
    folder, whole = RunFolder(tmp_path / "run"), prepare(job)
    assert len(StoredPlan(folder).kernel_chunks()) == 3 < len(read_shards(folder))
    assert driver._kernels(folder, "cpu") == kernels_of(whole.portfolio.groups, whole.scope, "cpu")


def test_mpi_ranks_do_every_stage(risky, tmp_path):
    flags, whole = risky
    done = command("run", *flags, "--executor=mpi", "--out", tmp_path, launcher=mpiexec(2))
    assert done.returncode == 3, done.stderr
    assert_same(whole, riskengine.load_run(tmp_path))
    assert all("shard=add-" in log.read_text() for log in tmp_path.glob("logs/*.log"))


@pytest.mark.parametrize("stage", ["resolve", "trades", "add_up"])
def test_a_dask_worker_that_dies_in_a_stage_is_replaced(stage, risky, tmp_path):
    flags, whole = risky
    dying = faulty("die", FAULT_IN=stage, FAULT_FLAG=tmp_path / "flag", FAULT_LARGE=1)
    line = ["--executor=dask", f"--workers={1 if whole.summary['device'] == 'gpu' else 2}"]
    done = command("run", *flags, *line, "--out", tmp_path / "run", env=dying)
    assert done.returncode == 3 and (tmp_path / "flag").exists(), done.stderr
    cut = riskengine.load_run(tmp_path / "run")
    if stage == "trades":
        assert cut.summary["warnings"].pop().startswith("After a fault, some shards ran")
    assert_same(whole, cut)


@pytest.mark.slow
@pytest.mark.parametrize("early", [False, True])
def test_a_gpu_hosts_idle_cores_get_a_cluster_of_their_own(risky, tmp_path, monkeypatch, early):
    """With no GPU, only the choice of executors is made to think that there is one."""
    flags, whole = risky
    monkeypatch.setitem(workforce._WORTH_A_CLUSTER_ROWS, "gpu", 10)
    if early:
        monkeypatch.setattr(validation, "_WORTH_STARTING_EARLY", 0)
    monkeypatch.setattr(workforce, "resolve_device", lambda device: "gpu")
    done = command_here("run", *flags, "--executor=dask", "--workers=1", "--out", tmp_path)
    assert done.returncode == 3, done.stderr
    assert_same(whole, riskengine.load_run(tmp_path))
    logs = [log.read_text() for log in tmp_path.glob("logs/*.log")]
    assert all(("shard=add-" in log) != ("shard=shard-" in log) for log in logs)


@pytest.mark.parametrize("stage", ["read", "duplicates", "resolve", "shard", "add_up", "merge"])
def test_each_stage_goes_on_after_a_kill(stage, risky, tmp_path):
    (flags, whole), out = risky, tmp_path / "run"
    line = ["run", *flags, "--executor=local", "--workers=1", "--out", out]
    assert command(*line, env=faulty("die", FAULT_IN=stage)).returncode == -9
    begun = (out / "manifest.json").exists()
    assert begun == (stage in ("shard", "add_up", "merge"))
    if not begun:  # the steps that had ended must not run again
        (staged,) = out.glob(".staging/*/parts")
        (log := tmp_path / "logs").mkdir()
        ended = {path.stem for path in staged.glob("*.json")}
        for old in staged.parent.glob("logs/*"):
            old.unlink()
        (staged.parent / "logs").rmdir()
        (staged.parent / "logs").symlink_to(log)
    done = command_here(*(["resume", out] if begun else line))
    assert done.returncode == 3, done.stderr
    assert_same(whole, riskengine.load_run(out))
    if begun:
        assert stage == "shard" or sum(n == "shard-00000" for n in tasks_logged(out)) == 1
    else:
        assert ended and tasks_logged(tmp_path) and ended.isdisjoint(tasks_logged(tmp_path))


def test_a_rerun_keeps_results_though_rows_move_between_chunks(risky, tmp_path):
    flags, _ = risky
    frame = plain_book()
    frame.loc[40, "strike"] = 50
    as_csv()(pd.concat([book(CALL | {"trade_id": "new", "underlying": "X"}), frame]), tmp_path)
    here, corrected = "--executor=local", tmp_path / "book.csv"
    command_here("run", *flags, here, "--out", tmp_path / "first")
    command_here("run", corrected, *flags[2:], here, "--out", tmp_path / "fresh")
    done = command_here("rerun", tmp_path / "first", corrected, here, "--out", tmp_path / "again")
    assert done.returncode == 3, done.stderr
    again = riskengine.load_run(tmp_path / "again")
    assert_same(riskengine.load_run(tmp_path / "fresh"), again)
    assert again.summary["carried"] > 45 and len(chunks_of(again)) > 8
