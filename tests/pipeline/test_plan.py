"""How heavy trades are shared out."""

from collections import Counter

import numpy as np
import pytest
from helpers import DATE, EXAMPLES, book, resolved, run, write_history

from riskengine.backends import open_backend
from riskengine.inputs.job import make_job
from riskengine.pipeline.cuts import cut, shard_count
from riskengine.pipeline.validation import validating
from riskengine.pipeline.workforce import Workforce


def planned(heavy, light_seconds, workers):
    """The cuts of some heavy trades among a thousand light ones."""
    seconds = np.array([*heavy, *[light_seconds / 1000] * 1000])
    _, trades = resolved(open_backend("cpu"), EXAMPLES["asian"], len(seconds))
    count = shard_count(seconds.sum(), len(seconds), workers)
    return list(cut([trades], [seconds], count, workers))


@pytest.mark.parametrize("workers", [2, 8, 16])
@pytest.mark.parametrize(("heavy", "light"), [([34, 29, 23, 22, 10, 7, 5], 142), ([40], 0.01)])
def test_workers_end_together_though_heavy_trades_take_twice_their_estimate(heavy, light, workers):
    cuts = planned(heavy, light, workers)
    rows = np.concatenate([rows for one in cuts for _, rows in one.members])
    assert sorted(rows) == list(range(len(heavy) + 1000))
    tasks = [
        (2 if one.members[0][1][0] < len(heavy) else 1) * one.seconds / one.pieces
        for one in cuts
        for _ in range(one.pieces)
    ]
    busy = np.zeros(workers)
    for seconds in sorted(tasks, reverse=True):
        busy[busy.argmin()] += seconds
    assert busy.max() < 1.06 * busy.mean()


def test_one_worker_splits_only_what_would_be_long_to_lose():
    assert [one.pieces > 1 for one in planned([50, 200], 1, workers=1)[:2]] == [False, True]


def test_a_short_simulation_of_a_heavy_trade_takes_fewer_tasks(tmp_path):
    heavy = book(EXAMPLES["asian"])
    result = run(heavy, tmp_path / "run", shards=8, paths=2**16, measures="greeks")
    parts = (result.path / "parts").glob("*-paths-*.json")
    tasks = Counter(part.name.split("-")[3] for part in parts).values()
    assert len(tasks) > 1 and min(tasks) < max(tasks) <= 8


@pytest.mark.parametrize("workers", [64, 512])
def test_many_workers_all_get_shards_but_no_faster_than_a_scheduler_deals_them(workers):
    count = shard_count(total := 8000, 10**7, workers)
    assert count >= 2 * workers and count / (total / workers) < 100


def test_the_plan_counts_the_extra_paths_of_a_clause_bonds_scenarios(tmp_path):
    write_history(history := tmp_path / "history.csv", days=21)
    bond = book(EXAMPLES["clause_convertible"] | {"underlying": "X"})
    bond.to_csv(path := tmp_path / "bond.csv", index=False)

    def cost(**options):
        job = make_job(portfolio=path, date=DATE, **options)
        with Workforce() as here, validating(job, here) as found:
            return found.total("cost")

    def of_var(**options):
        return cost(measures="var", history=history, window=20, **options) - cost(**options)

    assert of_var(target_error=0.5) == pytest.approx(4 * of_var(paths=8192))
