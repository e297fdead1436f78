"""The dashboard's page, status, and scaling studies."""

import html
import re
import urllib.request
from contextlib import closing

import pandas as pd
import pytest
from helpers import CALL, book, command_here, in_browser, mpiexec, run

from riskengine.bench.projection import makespan
from riskengine.bench.scaling import SPANS
from riskengine.executors.dask import DaskExecutor
from riskengine.settings import Execution


def test_our_dashboard_page_in_a_browser(tmp_path):
    trades = book(*[CALL] * 5, CALL | {"vol": "<script>document.title='hacked'</script>"})
    with closing(DaskExecutor(Execution(device="cpu", workers=1, dashboard=":0"))) as executor:
        options = {"client": executor._client, "shards": 3, "measures": "greeks"}
        result = run(trades, tmp_path / "run", executor="auto", **options)
        page = in_browser(executor.progress_page, tmp_path / "profile")
        prefixes = executor._client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.task_prefixes)
        )
    cards = dict(re.findall(r'class="card[^"]*">([^<]+)<b>([^<]+)', page))
    assert (cards["shards done"], cards["failed"], cards["time left"]) == ("3 of 3", "1", "0 s")
    assert cards["value so far"] == f"{result.summary['value']:,.2f}"
    assert cards["cash delta so far"] == f"{result.totals.cash_delta[0]:,.2f}"
    assert float(cards["trades a second"]) > 0 and "price_european" in prefixes
    assert "<title>riskengine</title>" in page and "<script>" not in page
    assert f"T5: {result.trades.message[5]}" in html.unescape(page)


@pytest.mark.gpu
def test_the_dashboard_has_gpu_panels():
    with closing(DaskExecutor(Execution(device="gpu", dashboard=":0"))) as executor:
        address = executor.dashboard.replace("/status", "/gpu")
        with urllib.request.urlopen(address, timeout=60) as page:
            assert "bokeh" in page.read().decode().lower()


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


def test_makespans_worked_by_hand():
    assert makespan([2, 3, 2, 3, 2], workers=2, dispatch=0) == 7
    assert makespan([1] * 100, workers=1000, dispatch=0.5) == 51
