"""How heavy trades are shared out."""

from collections import Counter

import numpy as np
import pytest
from helpers import DATE, EXAMPLES, book, resolved, run, write_history

from riskengine.backends import open_backend
from riskengine.inputs.job import make_job
from riskengine.pipeline.cuts import cut, shard_count
from riskengine.pipeline.plan import write_plan
from riskengine.pipeline.validation import validating
from riskengine.pipeline.workforce import Workforce
from riskengine.run.folder import RunFolder
from riskengine.run.shards import read_shards


def planned(heavy, light_seconds, workers, taper=False):
    """The cuts of some heavy trades among a thousand light ones."""
    seconds = np.array([*heavy, *[light_seconds / 1000] * 1000])
    _, trades = resolved(open_backend("cpu"), EXAMPLES["asian"], len(seconds))
    count = shard_count(seconds.sum(), len(seconds), workers)
    return list(cut([trades], [seconds], count, workers, taper=taper))


def longest_over_mean(tasks, workers):
    """Of the workers' times, when each task in turn goes to the first that is free."""
    busy = np.zeros(workers)
    for seconds in tasks:
        busy[busy.argmin()] += seconds
    return busy.max() / busy.mean()


@pytest.mark.parametrize("taper", [False, True])
@pytest.mark.parametrize("workers", [2, 8, 16])
@pytest.mark.parametrize(("heavy", "light"), [([34, 29, 23, 22, 10, 7, 5], 142), ([40], 0.01)])
def test_workers_end_together_though_heavy_trades_take_twice_their_estimate(
    heavy, light, workers, taper
):
    cuts = planned(heavy, light, workers, taper)
    rows = np.concatenate([rows for one in cuts for _, rows in one.members])
    assert sorted(rows) == list(range(len(heavy) + 1000))
    tasks = [
        (2 if one.members[0][1][0] < len(heavy) else 1) * one.seconds / one.pieces
        for one in cuts
        for _ in range(one.pieces)
    ]
    assert longest_over_mean(sorted(tasks, reverse=True), workers) < 1.06


@pytest.mark.parametrize("workers", [2, 16])
def test_tapered_shards_are_far_fewer_and_bear_a_wrong_estimate_of_any(workers):
    even, tapered = (planned([], 15 * workers, workers, taper) for taper in (False, True))
    assert len(tapered) < 0.4 * len(even)
    seconds = np.sort([one.seconds for one in tapered])[::-1]
    for slow in np.eye(len(seconds)):
        assert longest_over_mean(seconds * (1 + slow), workers) < 1.06


def test_tapering_makes_no_shard_long_to_lose():
    assert max(one.seconds for one in planned([], 1000, workers=4, taper=True)) < 21


@pytest.mark.parametrize(
    ("device", "may_grow", "is_tapered"),
    [("cpu", False, True), ("cpu", True, False), ("gpu", False, False)],
)
def test_only_a_fixed_number_of_cores_get_tapered_shards(device, may_grow, is_tapered, tmp_path):
    book(*[EXAMPLES["asian"]] * 500).to_csv(path := tmp_path / "book.csv", index=False)
    job = make_job(portfolio=path, paths=2**20 if device == "cpu" else 2**28)
    with Workforce() as here, validating(job, here) as found:
        write_plan(folder := RunFolder(tmp_path), found, device, 2, may_grow)
    sizes = [shard.trades for shard in read_shards(folder)]
    assert len(sizes) > 10 and (max(sizes) > 2 * min(sizes)) == is_tapered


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
