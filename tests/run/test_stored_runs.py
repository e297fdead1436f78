"""Runs that released code wrote, opened away from their inputs and the folder they were made in.

Each is of jobs/sample with a made-up history, a bad row and an expired option, under every measure.
That of format 2 is in three chunks, and partitioned.
"""

import shutil

import pandas as pd
import pytest
from helpers import ROOT, command_here

import riskengine
from riskengine.analyses.compare import compare
from riskengine.analyses.explain import explain
from riskengine.analyses.whatif import what_if
from riskengine.run.folder import FORMAT_VERSION, RunFolder

SHAPES = {
    1: {"trades": (11, 49), "totals": (16, 21), "risk": (28, 8), "pnl": (693, 7)},
    2: {"trades": (11, 57), "totals": (16, 24), "risk": (28, 9), "pnl": (973, 8)},
}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    shutil.unpack_archive(ROOT / f"tests/stored/format-{request.param}.zip", tmp_path / "stored")
    return riskengine.load_run(tmp_path / "stored")


def test_every_table_opens_and_exports(stored, tmp_path):
    shapes = SHAPES[stored.manifest["format_version"]] | {"vega_buckets": (49, 4)}
    assert {name: stored.table(name).shape for name in shapes} == shapes
    assert stored.trades.status.tolist() == ["priced"] * 9 + ["failed", "expired"]
    assert stored.summary["value"] == pytest.approx(stored.trades.value.sum())
    stored.export(tmp_path / "tables")
    assert {name: pd.read_csv(tmp_path / f"tables/{name}.csv").shape for name in shapes} == shapes


def test_status_and_a_new_report(stored):
    assert "finished" in command_here("status", stored.path).stdout
    (stored.path / "report.html").unlink()
    assert command_here("report", stored.path).returncode == 0
    value = {1: "124,838", 2: "124,898"}[stored.manifest["format_version"]]
    assert value in (stored.path / "report.html").read_text("utf-8")


def test_its_trades_price_again(stored):
    for trade in stored.trades.query("status == 'priced'").itertuples():
        found = explain(RunFolder(stored.path), trade.trade_id)
        assert found.reproduced == pytest.approx(trade.price, rel=1e-4, abs=6 * trade.std_error)


def test_whatif_and_compare(stored, tmp_path):
    (hedge := tmp_path / "hedge.csv").write_text(
        "trade_id,book,product,underlying,quantity\nS1,hedges,stock,ALFA,1500\n"
    )
    figures = what_if(RunFolder(stored.path), hedge, tmp_path / "new").merge(stored.risk)
    assert figures.before.tolist() == pytest.approx(figures.value.tolist())
    assert figures.query("name == 'hedges'").after.tolist() == pytest.approx([0] * 4, abs=1e-6)
    changes = compare(RunFolder(stored.path), RunFolder(tmp_path / "new")).set_index("trade_id")
    assert changes.resized["S1"] == pytest.approx(3000 * 101.25)
