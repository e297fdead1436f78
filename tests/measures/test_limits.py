"""Limits on a book of stocks, whose every figure can be worked out by hand."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import DATE, book, command_here, run, saved, write_history

import riskengine
from riskengine.measures.limits import Figure, Limit, limits_table
from riskengine.pipeline.profile import Profile
from riskengine.pipeline.slurm import render_script
from riskengine.run.folder import RunFolder

STOCKS = book(
    {"book": "long", "underlying": "X", "quantity": 30, "sector": "oil"},
    {"book": "long", "underlying": "Y", "quantity": 10, "sector": "food"},
    {"book": "short", "underlying": "X", "quantity": -20, "sector": "oil"},
    product="stock",
    spot=100.0,
)
HEADING = "level,name,measure,limit,confidence\n"
LIMITS = """total,,var,1000,
total,total,es,1000,0.9
book,*,cash_delta,2500,
book,long,cash_delta,5000,
sector,*,Crash,250,
book,short,worst_stress,160,
underlying,Y,jump_to_default,1000,
product,stock,value,8000,
"""


@pytest.fixture
def job(tmp_path):
    STOCKS.to_csv(tmp_path / "book.csv", index=False)
    write_history(tmp_path / "history.csv", "XY")
    saved(tmp_path, "scenario,spot\nCrash,-0.2\nrally,0.1\n", "stress.csv")
    saved(tmp_path, HEADING + LIMITS, "limits.csv")
    files = "".join(f'{name} = "{name}.csv"\n' for name in ("history", "stress", "limits"))
    settings = f"""portfolio = "book.csv"\ndate = {DATE}\nwindow = 40\ngroup_by = "sector"
measures = "greeks,stress,var"\nes_confidence = [0.975, 0.9]\n"""
    return saved(tmp_path, files + settings, "job.toml")


def test_each_figure_and_its_utilisation(job, tmp_path):
    done = command_here("run", "--job", job, "--out", tmp_path / "run")
    moves = pd.read_csv(tmp_path / "history.csv")[["X", "Y"]].pct_change().dropna()
    losses = np.sort(-1000 * moves.sum(axis=1))[::-1]
    expected = {
        ("short", "worst_stress"): (200, 1.25),
        ("Y", "jump_to_default"): (1000, 1),
        ("food", "Crash"): (200, 0.8),
        ("oil", "Crash"): (200, 0.8),
        ("long", "cash_delta"): (4000, 0.8),
        ("short", "cash_delta"): (-2000, 0.8),
        ("stock", "value"): (2000, 0.25),
        ("total", "var"): (losses[0], losses[0] / 1000),
        ("total", "es"): (losses[:4].mean(), losses[:4].mean() / 1000),
    }
    result = riskengine.load_run(tmp_path / "run")
    found = result.table("limits").set_index(["name", "measure"])
    assert len(found) == 9 and found.utilisation.is_monotonic_decreasing
    for key, figures in expected.items():
        assert found.loc[key, ["value", "utilisation"]].tolist() == pytest.approx(figures)
    assert found.breached.tolist() == [True] + [False] * 8 and result.summary["breached"] == 1

    first, *_ = (line.split() for line in done.stdout.splitlines() if "%" in line)
    assert first == ["125.0%", "BREACHED", "book", "short", "worst_stress", "200.00", "160.00"]
    assert done.returncode == 5 and done.stdout.split()[0] == "utilisation"
    assert "breached: 1 of 9" in command_here("status", tmp_path / "run").stdout


def test_the_closing_table_has_the_worst_stress(job, tmp_path):
    lines = command_here("run", "--job", job, "--out", tmp_path / "run").stdout.splitlines()
    assert [line.split() for line in lines if line.split()[:1] in (["Crash"], ["rally"])] == [
        ["Crash", "-400.00", "long", "-800.00"],
        ["rally", "200.00", "short", "-200.00"],
    ]


def test_resume_and_rerun_keep_the_limits(job, tmp_path):
    first = run(None, tmp_path / "first", job=job, chunk_rows=2)
    expected = first.table("limits")
    for path in (tmp_path / "limits.csv", first.path / "limits.parquet"):
        path.unlink()
    assert command_here("resume", first.path).returncode == 5
    pd.testing.assert_frame_equal(first.table("limits"), expected)

    STOCKS.assign(quantity=[30, 10, -15]).to_csv(tmp_path / "book.csv", index=False)
    again = ("rerun", first.path, tmp_path / "book.csv", "--out")
    assert command_here(*again, tmp_path / "second").returncode == 5
    found = riskengine.load_run(tmp_path / "second").table("limits").query("breached")
    assert found[["name", "measure"]].to_numpy().tolist() == [["oil", "Crash"]]
    wider = saved(tmp_path, HEADING + "sector,*,crash,301,\n", "wider.csv")
    assert command_here(*again, tmp_path / "third", "--limits", wider).returncode == 0


def test_an_incomplete_figure_is_never_within_its_limit(job, tmp_path):
    STOCKS.assign(spot=[100, -1, 100]).to_csv(tmp_path / "book.csv", index=False)
    saved(tmp_path, HEADING + "sector,*,var,1e9,\nbook,*,cash_delta,1e9,\n", "limits.csv")
    done = command_here("run", "--job", job, "--out", tmp_path / "run")
    found = riskengine.load_run(tmp_path / "run").table("limits").set_index("name")
    assert found.breached.to_dict() == {"food": True, "long": True, "oil": False, "short": False}
    assert done.returncode == 3 and done.stdout.split().count("incomplete") == 2


def test_a_gain_uses_nothing_and_an_unknown_default_is_incomplete():
    columns = {"level": ["book"] * 2, "name": ["a", "b"], "complete": [True] * 2}
    totals = pa.table(columns | {"jump_to_default": [50.0, -1.0], "default_unknown": [0, 1]})
    limit = Limit("book", "*", Figure("jump_to_default", "totals", "jump_to_default"), 10)
    found = limits_table([limit], lambda name: [totals]).to_pandas().set_index("name")
    assert found[["utilisation", "breached"]].T.to_dict("list") == {
        **{"a": [0, False], "b": [0.1, True]}
    }


def test_stressed_and_simulated_figures_and_terms(job, tmp_path):
    text = "expiry_year,*,Stressed VaR,1,\nexpiry_year,*,mc_es,1,90%\n"
    options = {"measures": "var,mcvar", "stressed_window": "2025-11-10:2025-11-30", "stress": None}
    limits = saved(tmp_path, HEADING + text, "limits.csv")
    result = run(None, tmp_path / "run", job=job, group_by="expiry_year", limits=limits, **options)
    risk = result.risk.query("level == 'total'").set_index(["kind", "confidence"]).value
    found = result.table("limits").set_index("measure").value.to_dict()
    assert found == {"stressed_var": risk["stressed", 0.99], "mc_es": risk["monte_carlo", 0.9]}


def test_an_untidy_file_reads_as_a_clean_one(job, tmp_path):
    clean = saved(tmp_path, HEADING + "total,,es,1250.5,0.9\nbook,long,cash_delta,5000,\n", "a.csv")
    text = "Desk limits\r\n\r\nLevel;Name;Measure;Limit\r\nTotal;;ES (90,0%);1.250,50\r\n"
    untidy = saved(tmp_path, f"\ufeff{text}BOOK; Long ;Cash Delta;5.000,00 €\r\n;;;\r\n", "b.csv")
    pd.read_csv(clean).to_parquet(typed := tmp_path / "c.parquet")
    first, *others = (
        run(None, tmp_path / path.stem, job=job, limits=path).table("limits")
        for path in (clean, untidy, typed)
    )
    assert first.limit.tolist() == [5000, 1250.5]
    for other in others:
        pd.testing.assert_frame_equal(first, other)


def test_accents_match_however_they_are_encoded(tmp_path):
    limits = saved(tmp_path, HEADING + "book,Zu\u0308rich,value,4000,\n", "limits.csv")
    found = run(STOCKS.assign(book="Z\xfcrich"), tmp_path / "run", limits=limits).table("limits")
    assert found[["name", "utilisation"]].to_numpy().tolist() == [["Z\xfcrich", 0.5]]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("book,lnog,var,1,", "row 2: name is 'lnog': name a book .*mean 'long'"),
        ("sector,gas,var,1,", "name a sector"),
        ("book,,var,1,", "name is blank"),
        ("total,long,var,1,", "leave it blank"),
        ("desk,*,var,1,", "level is 'desk'.*one of total, product, book, underlying, sector"),
        ("product,*,var,1,", "added up only if"),
        ("book,*,crsh,1,", "mean 'Crash'"),
        ("book,*,delta,1,", "mean 'cash_delta'"),
        ("book,*,mc_var,1,", "needs mcvar"),
        ("book,*,stressed_es,1,", "needs .*stressed.window"),
        ("book,*,var,1,0.95", "the run has 0.99"),
        ("book,*,var 95%,1,", "the run has 0.99"),
        ("book,*,es 90%,1,0.975", "the measure states another"),
        ("book,*,value,1,0.99", "only VaR and ES"),
        ("book,*,var,-5,", "above 0"),
        ("book,*,var,,", "limit is blank"),
        ("book,*,var,5%,", "limit is '5%'"),
        ("book,long,var,1,\nbook,LONG,VaR,2,0.99", "row 3: .*another row"),
        ("", "has no limits"),
        pytest.param("book,*,var,1,\n" * 100_001, "the limit is 100,000", id="too many"),
    ],
)
def test_a_limit_that_cannot_be_checked_is_refused(job, rows, said, tmp_path):
    saved(tmp_path, f"{HEADING}{rows}\n", "limits.csv")
    with pytest.raises(riskengine.InputError, match=said):
        run(None, tmp_path / "run", job=job)
    assert not (tmp_path / "run").exists()


def test_a_submitted_job_ends_at_a_breach(job, tmp_path):
    folder = RunFolder(run(None, tmp_path / "run", job=job).path)
    (tools := tmp_path / "bin").mkdir()
    for name, text in {"srun": "exit 5", "scontrol": "echo requeued"}.items():
        saved(tools, f"#!/bin/sh\n{text}\n", name).chmod(0o755)
    script = render_script(folder, folder.job(), Profile())
    environment = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    line = [shutil.which("bash"), "-c", script]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 5 and "requeue" not in done.stdout
