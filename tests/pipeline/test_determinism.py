"""The same bits for any row order, plan, layout, vector width and executor."""

import re
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
import skewed
from helpers import (
    DATE,
    EXAMPLES,
    HESTON,
    assert_same_results,
    book,
    mixed_book,
    priced,
    resolved,
    run,
    slow_cases,
    write_history,
)

from riskengine.backends import cpu
from riskengine.backends.cpu import CpuBackend
from riskengine.executors.dask import DaskExecutor
from riskengine.measures.totals import from_limbs, limb_totals
from riskengine.pricers import value_cells, variants
from riskengine.pricers.request import Request, shock_table
from riskengine.settings import Execution

GENERATORS = ["sobol", "philox", "tausworthe", "wallace"]


@pytest.fixture
def risk_options(tmp_path):
    write_history(tmp_path / "history.csv")
    return {
        **{"measures": "price,greeks,stress,var,mcvar", "history": tmp_path / "history.csv"},
        **{"date": DATE, "window": 20, "mcvar_scenarios": 10, "target_error": 2e-3},
    }


@pytest.fixture(scope="module")
def client(device):
    with closing(DaskExecutor(Execution(device=device, dashboard=":0"))) as executor:
        yield executor._client


def test_row_order_shards_workers_and_executor(device, risk_options, tmp_path):
    trades = mixed_book()
    first = run(trades, tmp_path / "first", device, shards=1, workers=1, **risk_options)
    assert first.summary["priced"] == len(trades) and first.summary["shards"] == 1
    plans = [
        {"shards": 4, "workers": 2},
        {"shards": 40},
        {"shards": 5, "executor": "dask", "workers": 1},
    ]
    if device == "cpu":
        plans.append({"shards": 9, "executor": "dask", "workers": 2})
    for number, plan in enumerate(plans):
        other = run(
            trades.sample(frac=1, random_state=number),
            tmp_path / str(number),
            device,
            **plan,
            **risk_options,
        )
        assert other.summary["shards"] > 1 and other.summary["executor"] == plan.get(
            "executor", "local"
        )
        assert_same_results(first, other)


def test_a_trade_does_not_depend_on_the_others(device):
    trades, options = mixed_book(), {"measures": "price,greeks", "target_error": 2e-3}
    together = priced(trades, device, **options)
    for row in range(len(trades)):
        alone = priced(trades.iloc[[row]], device, **options)
        for column in ("price", "std_error", "delta", "gamma", "vega", "theta"):
            assert alone[column].item() == together[column][row]


@pytest.mark.parametrize("rng", GENERATORS)
@pytest.mark.parametrize(
    "paths", [{"paths": 200_000}, {"target_error": 2e-5}], ids=["fixed", "doubling"]
)
def test_paths_split_over_shards(rng, paths, device, client, tmp_path):
    heavy = book(EXAMPLES["barrier"], method="mc")
    whole = run(heavy, tmp_path / "whole", device, shards=1, rng=rng, **paths)
    way = {"executor": "dask", "client": client} if "paths" in paths else {}
    split = run(heavy, tmp_path / "split", device, shards=7, rng=rng, **way, **paths)
    assert_same_results(whole, split)

    # A counter holds the path number, so pieces that tile a range never share a counter.
    ranges = defaultdict(list)
    for part in (split.path / "parts").glob("*-paths-*.json"):
        simulation, first, end = re.search(r"paths-(\w+)-(\d+)-(\d+)", part.name).groups()
        ranges[simulation].append((int(first), int(end)))
    (pieces,) = (np.array(sorted(found)) for found in ranges.values())
    assert len(pieces) >= 7
    assert (pieces[1:, 0] == pieces[:-1, 1]).all() and 32 * pieces[-1, 1] == whole.trades.paths[0]


def test_greeks_and_scenarios_of_a_split_trade(device, risk_options, tmp_path):
    heavy, options = book(EXAMPLES["asian"], underlying="X"), risk_options | {"paths": 65536}
    assert_same_results(
        *(run(heavy, tmp_path / str(n), device, shards=n, **options) for n in (1, 3))
    )


@pytest.mark.parametrize("rng", GENERATORS[:3])
def test_both_layouts(rng, device):
    names = ["asian", "barrier", "clause_convertible"] if rng == "philox" else ["asian"]
    trades = book(*(EXAMPLES[name] for name in names))
    spread, thread = (
        priced(trades, device, rng=rng, layout=layout, paths=4096)
        for layout in ("spread", "thread")
    )
    assert spread.price.tolist() == thread.price.tolist()
    assert spread.std_error.tolist() == thread.std_error.tolist()


@pytest.mark.parametrize("name", ["european", "asian", *slow_cases("american", "bermudan")])
def test_every_vector_width(name):
    if len(levels := cpu.supported_levels()) < 2:
        pytest.skip("this processor has one instruction set")
    prices = set()
    for level in levels:
        engine, trades = resolved(CpuBackend(1, level), EXAMPLES[name], paths=2048)
        prices.add(value_cells(engine, Request(trades)).price.item())
    assert len(prices) == 1


@pytest.mark.parametrize("name", ["lookback", "clause_convertible"])
def test_every_vector_width_reads_tables_alike(name, tmp_path):
    """Local volatility's cells and a clause bond's guide are read in a way of each width's own."""
    if len(levels := cpu.supported_levels()) < 2:
        pytest.skip("this processor has one instruction set")
    terms = skewed.trades(name).iloc[0].dropna().drop("trade_id").to_dict()
    shocks, prices = shock_table({}, {"spot": -0.2, "vol_ratio": 0.3}, {"spot": 0.3}), set()
    for level in levels:
        engine, trades = resolved(
            CpuBackend(1, level), terms, paths=2048, **skewed.market(tmp_path)
        )
        assert trades.model.reads_whole_surface or trades.product.guided(trades).all()
        prices.add(tuple(value_cells(engine, Request(trades, shocks)).price[0]))
    assert len(prices) == 1 and len(set(*prices)) == 3


@pytest.mark.parametrize(
    "terms",
    [
        EXAMPLES["barrier"] | {"observations": 250},
        EXAMPLES["barrier"] | {"barrier_type": "up_in", "barrier": 120.0, "observations": 37},
        {**EXAMPLES["lookback"], "strike": 1.0, "option_type": "put", "observations": 502},
    ],
    ids=["down", "up", "lookback"],
)
@pytest.mark.parametrize("reach", [0.05, 0.7, 1], ids=["near", "far", "to zero vol"])
def test_scenarios_that_share_extremes_have_the_bits_of_each_alone(terms, reach, backend):
    engine, trades = resolved(backend, terms, method="mc", paths=4096)
    moves = [{"vol_ratio": x, "rate": x / 5, "spot": x / 10} for x in np.linspace(-reach, reach, 7)]

    def prices(trades, moves):
        return backend.download(value_cells(engine, Request(trades, shock_table(*moves))).price)[0]

    together = prices(trades, moves)
    assert together.tolist() == [prices(trades, [move]).item() for move in moves]
    stepped = prices(trades.with_market(flat=np.array([False])), moves)
    np.testing.assert_allclose(together, stepped, atol=1e-4)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        (EXAMPLES["asian"] | HESTON, {"rng": "philox", "steps": 37}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                (EXAMPLES["clause_convertible"], {}),
                (EXAMPLES["asian"], {"rng": "wallace", "precision": "double"}),
                (
                    EXAMPLES["barrier"] | {"dividends": "0.3:2", "method": "mc"},
                    {"layout": "thread"},
                ),
            )
        ),
    ],
    ids=["two factors", "clauses", "double", "by thread"],
)
def test_recorded_draws_give_the_bits_of_fresh_ones(terms, options, backend, monkeypatch):
    years = terms["years"] * np.array([1, 1.3, 2])
    engine, trades = resolved(backend, terms | {"years": years}, 3, paths=5120, **options)
    shocks = shock_table(*({"spot": x, "vol_ratio": -x} for x in np.linspace(-0.1, 0.1, 35)))

    def batches(fewest_tiles):
        monkeypatch.setitem(variants.FEWEST_TILES_TO_RECORD, backend.name, fewest_tiles)
        return backend.download(
            value_cells(engine, Request(trades, shocks, detail=True)).batches
        ).tolist()

    fresh = batches(np.inf)
    assert batches(1) == fresh
    monkeypatch.setattr(backend, "scratch_bytes", 1 << 20)  # so the paths go in several spans
    assert batches(1) == fresh


def test_totals_are_exact_in_any_order():
    generator = np.random.default_rng(0)
    amounts = generator.normal(size=5000) * 10.0 ** generator.integers(-3, 13, 5000)
    amounts, groups = np.concatenate([amounts, -amounts[1:]]), np.zeros(9999, int)
    totals = {
        from_limbs(limb_totals(generator.permutation(amounts), groups, 1)).item() for _ in range(3)
    }
    assert len(totals) == 1 and totals.pop() == pytest.approx(amounts[0], rel=1e-15, abs=2**-40)
