"""A heavy trade's task finds again the paths that it asked for."""

import numpy as np
from helpers import DATE, EXAMPLES, book, resolved, run, write_history

from riskengine.backends import open_backend
from riskengine.market.records import SHOCK
from riskengine.pricers.request import Request
from riskengine.run.folder import RunFolder
from riskengine.run.shards import Shard
from riskengine.workers.sharing import PathTask


def test_a_tasks_name_depends_on_the_shocks_and_not_on_their_padding(tmp_path):
    _, trade = resolved(open_backend("cpu"), EXAMPLES["asian"])

    def name(padding, spot):
        shocks = np.full((1, SHOCK.dtype.itemsize), padding, np.uint8).view(SHOCK.dtype)
        for field in SHOCK.fields:
            shocks[field] = spot if field == "spot" else 0
        shard = Shard("shard-00000", "asian", 1, 1.0, pieces=2)
        return PathTask(tmp_path, "run", shard, Request(trade, shocks), 0, 32).name

    assert name(0, 0.1) == name(255, 0.1) != name(0, 0.2)


def test_interpolated_scenarios_use_every_path_that_they_ask_for(device, tmp_path, monkeypatch):
    write_history(history := tmp_path / "history.csv", days=121)
    read, part = set(), RunFolder.part
    monkeypatch.setattr(
        RunFolder, "part", lambda self, name, *more: read.add(name) or part(self, name, *more)
    )
    heavy = book(EXAMPLES["asian"], underlying="X")
    options = {"measures": "var", "history": history, "window": 120, "date": DATE, "paths": 2**15}
    whole, split = (run(heavy, tmp_path / str(n), device, shards=n, **options) for n in (1, 3))

    made = {path.stem for path in (split.path / "parts").glob("*-paths-*.json")}
    assert made and made <= read
    assert split.trades.exact_valuations[0] < 120
    assert split.pnl.equals(whole.pnl)
