"""whatif, against whole runs that hold the extra trades."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, command_here, run

import riskengine

WEEK = ROOT / "jobs/week"
HEDGES = pd.read_csv(WEEK / "hedges.csv")
HELD = pd.read_csv(WEEK / "wed/portfolio.csv").query("product in ('stock', 'european')")
OPTIONS = {"job": WEEK / "wed/job.toml", "measures": "greeks,stress,var"}
LIMITS = pd.read_csv(WEEK / "limits.csv").query("name != 'convertibles' and measure != 'cs01'")


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    return run(HELD, tmp_path_factory.mktemp("held"), limits=LIMITS, **OPTIONS)


def shortfall(pnl):
    """Of 250 scenarios at 97.5%: the worst 6.25."""
    worst = np.sort(pnl, axis=-1)
    return -(worst[..., :6].sum(axis=-1) + worst[..., 6] / 4) / 6.25


def total_pnl(result):
    return result.pnl.query("level == 'total' and kind == 'historical'").pnl.to_numpy()


def test_greeks_stress_risk_and_limits_are_those_of_the_whole_book(held, tmp_path, caplog):
    extra = HEDGES.assign(book=["hedges", "options", "hedges"], quantity=5 * HEDGES.quantity)
    whole = run(pd.concat([HELD, extra]), tmp_path, limits=LIMITS, **OPTIONS)
    found = riskengine.whatif(held, extra.drop(columns="sector"))
    assert [record.message for record in caplog.records] == [
        "trades: those with no sector take that of their underlying."
    ]
    for column, result in (("before", held), ("after", whole)):
        greeks = result.totals.melt(["level", "name"], var_name="measure", value_name="figure")
        tables = (
            (found.greeks, greeks, "figure"),
            (found.stress, result.stress, "pnl"),
            (found.risk, result.risk, "value"),
            (found.limits.drop(columns=["utilisation", "breached"]), result.limits, "value"),
        )
        for table, expected, name in tables:
            both = table.merge(expected, "left").fillna({name: 0})
            np.testing.assert_allclose(both[column], both[name].astype(float), atol=1e-6)
            assert "sector" in set(both.level) and both[column].any()
    assert len(found.limits) == len(whole.limits)
    assert found.limits.breached.tolist() == whole.limits.breached.tolist()
    assert {"historical", "stressed"} == set(found.risk.kind)
    assert found.limits.eval("utilisation_before > 1 and not breached").any()


def test_a_hedge_joins_the_group_of_its_own_expiry(tmp_path):
    limits = pd.DataFrame({"level": ["expiry_month"], "name": "*", "measure": "var", "limit": 1})
    options = OPTIONS | {"measures": "var", "group_by": "expiry_month", "limits": limits}
    found = riskengine.whatif(run(HELD, tmp_path / "held", **options), HEDGES).limits
    expected = run(pd.concat([HELD, HEDGES]), tmp_path / "whole", **options).limits
    assert found.set_index("name").after.to_dict() == pytest.approx(
        expected.set_index("name").value.to_dict()
    )


def test_a_run_from_before_tags_had_pnl_shows_none_for_them(tmp_path):
    earlier = run(HELD, tmp_path, totals_only="sector", limits=LIMITS[:1], **OPTIONS)
    del earlier.manifest["settings"]["totals_only"]
    (tmp_path / "manifest.json").write_text(json.dumps(earlier.manifest))
    found = riskengine.whatif(earlier, HEDGES)
    assert {*found.risk.level} == {*found.stress.level} == {"total", "book"}
    assert "sector" in {*found.greeks.level}


@pytest.mark.parametrize("bounds", [{}, {"min_multiple": 0.5, "max_multiple": 1.25}])
def test_sized_hedges_are_no_worse_than_any_on_a_grid(bounds, held, tmp_path):
    found = riskengine.whatif(held, HEDGES, minimise_es=True, **bounds)
    plain = OPTIONS | {"measures": "var", "limits": LIMITS[:1]}
    each = np.array(
        [total_pnl(run(HEDGES[n : n + 1], tmp_path / str(n), **plain)) for n in range(3)]
    )
    best = found.sizes.multiple.to_numpy()
    low, high = bounds.get("min_multiple", -9), bounds.get("max_multiple", 9)
    wide = itertools.product(np.linspace(low, high, 25), repeat=3)
    near = best + np.array(list(itertools.product((-0.01, 0, 0.01), repeat=3)))
    grid = np.vstack([list(wide), near.clip(low, high)])
    es = found.risk.query("level == 'total' and kind == 'historical' and measure == 'es'").iloc[0]
    assert es.after == pytest.approx(shortfall(total_pnl(held) + best @ each))
    assert es.after <= shortfall(total_pnl(held) + grid @ each).min() * (1 + 1e-9) < es.before
    assert (best >= low - 1e-9).all() and (best <= high + 1e-9).all()
    assert found.trades.quantity.tolist() == pytest.approx(list(best * HEDGES.quantity))


def test_a_file_with_sides_percent_and_decimal_commas_is_sized_as_a_clean_one(held, tmp_path):
    clean = HEDGES.assign(vol=[None, 0.315, None])
    untidy = clean.assign(
        side=np.where(clean.quantity < 0, "Sell", "Buy"),
        quantity=clean.quantity.abs(),
        vol=100 * clean.vol,
    ).rename(columns={"vol": "Vol (%)", "sector": "Sector"})
    untidy.to_csv(tmp_path / "untidy.csv", sep=";", decimal=",", index=False)
    target = tmp_path / "out.xlsx"
    done = command_here(
        "whatif", held.path, tmp_path / "untidy.csv", "--minimise-es", "--out", target
    )
    assert done.returncode == 0 and "used after" in done.stdout and "cash_delta" in done.stdout
    sheets, expected = pd.read_excel(target, None), riskengine.whatif(held, clean, minimise_es=True)
    np.testing.assert_allclose(sheets["sizes"].quantity, expected.sizes.quantity)
    np.testing.assert_allclose(sheets["whatif"].after, expected.risk.after)


@pytest.mark.parametrize(
    ("hedges", "options", "words"),
    [
        (HEDGES.assign(quantity=0), {"minimise_es": True}, "a quantity other than 0"),
        (HEDGES.assign(strike=-1), {"minimise_es": True}, "no P&L to size them by.*strike"),
        (HEDGES, {"max_multiple": 2}, "apply only with minimise_es=True"),
        (
            HEDGES,
            {"minimise_es": True, "min_multiple": 2, "max_multiple": 1},
            "the first the lower",
        ),
    ],
)
def test_what_cannot_be_sized_is_refused(hedges, options, words, held):
    with pytest.raises(riskengine.InputError, match=words):
        riskengine.whatif(held, hedges, **options)


def test_a_hedge_that_always_gains_needs_bounds_and_one_that_never_moves_gets_none():
    from riskengine.analyses.sizing import best_multiples

    pnl, gains = np.linspace(-5, 5, 40), np.linspace(1, 2, 40)
    with pytest.raises(riskengine.InputError, match="no minimum"):
        best_multiples(pnl, gains[None], 0.9, None, None)
    assert best_multiples(pnl, np.array([gains, 0 * gains]), 0.9, None, 3) == pytest.approx([3, 0])
