"""Risk by tag and by term, against separate runs on each group's trades."""

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import (
    CALL,
    DATE,
    EXAMPLES,
    assert_same_results,
    black_scholes,
    book,
    command_here,
    run,
    saved,
    write_history,
)

import riskengine


@pytest.fixture(scope="module")
def desk(device, tmp_path_factory):
    """On a skew, with tags that cut across books and underlyings."""
    folder = tmp_path_factory.mktemp("groups")
    kinds = ("european", "american", "asian", "split_convertible")
    rows = [skewed.TRADES[name] | {"underlying": "X"} for name in kinds for _ in range(2)]
    rows += [CALL | {"underlying": name, "years": 0.3} for name in "YZY"]
    rows += [EXAMPLES["stock"] | {"underlying": "Z"}]
    frame = book(*rows).assign(
        book=[*"AB"] * 6, trader=["ann", "bo", None] * 4, quantity=np.arange(12) * 10 - 33
    )
    write_history(folder / "history.csv", days=61)
    options = skewed.market(folder / "market") | {"history": folder / "history.csv", "window": 60}
    options |= {
        "measures": "sensitivities,stress,var",
        "paths": 1024,
        "group_by": "trader,expiry_month",
    }
    return frame, options, run(frame, folder / "whole", device, **options)


def at(result, table, level, name):
    found = result.table(table).query("level == @level and name == @name")
    return found.drop(columns=["level", "name"]).reset_index(drop=True)


@pytest.mark.parametrize(
    ("level", "name", "count"),
    [("trader", "bo", 4), ("trader", "", 4), ("expiry_month", "2027-01", 6)],
)
def test_a_group_s_risk_is_that_of_a_run_on_its_trades(desk, device, tmp_path, level, name, count):
    frame, options, whole = desk
    own = frame[whole.trades[level].fillna("") == name]
    alone = run(own, tmp_path / "alone", device, **options | {"group_by": ()})
    assert len(own) == count
    for table in ("pnl", "risk", "vega_buckets", "sensitivities"):
        found, expected = at(whole, table, level, name), at(alone, table, "total", "total")
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert (at(whole, "risk", level, name).std_error > 0).all()


def test_grouping_changes_no_other_level(desk, device, tmp_path):
    frame, options, whole = desk
    plain = run(frame, tmp_path / "plain", device, **options | {"group_by": ()})
    for table in set(plain.manifest["tables"]) - {"trades"}:
        found = whole.table(table).query("level not in ('trader', 'expiry_month')")
        pd.testing.assert_frame_equal(
            found.reset_index(drop=True), plain.table(table), check_exact=True
        )
    deltas = at(whole, "sensitivities", "trader", "ann").query("kind == 'cash_delta'")
    expected = whole.trades.query("trader == 'ann'").groupby("underlying").cash_delta.sum()
    assert deltas.set_index("key").value.to_dict() == pytest.approx(expected.to_dict())


def test_shards_chunks_and_order_change_no_bit(desk, device, tmp_path):
    frame, options, whole = desk
    cut = run(frame[::-1], tmp_path / "cut", device, shards=5, chunk_rows=5, **options)
    assert_same_results(whole, cut)
    shares = whole.totals.query("level == 'trader'").es_contribution
    assert shares.sum() == pytest.approx(whole.summary["risk"][1]["value"])


def test_a_rerun_follows_a_trade_to_its_new_tag(desk, device, tmp_path):
    frame, options, whole = desk
    after = frame.assign(trader=["cy", *frame.trader[1:]]).query("trader != 'bo'")
    after.to_csv(path := tmp_path / "after.csv", index=False)
    done = command_here("rerun", whole.path, path, "--out", tmp_path / "second")
    assert "7 of 8 trades kept" in done.stdout, done.stderr
    fresh = run(path, tmp_path / "fresh", device, **options)
    assert_same_results(fresh, riskengine.load_run(tmp_path / "second"))


def test_terms_group_alike_however_they_are_written(tmp_path):
    text = """trade_id;product;option_type;strike;expiry;years;spot;vol;rate;quantity
a;european;C;100;18.12.2026;;100;0,25;0,04;1
b;european;Call;100,0;2026-12-18;;100;0,25;0,04;2
c;european;p;90,5;;0,2;100;0,25;0,04;3
bad;european;PUT;90,50;16.03.2026;;100;-1;0,04;1
old;european;put;90,5;31.12.2025;;100;0,25;0,04;1
stock;stock;;;;;100;;;1
"""
    terms = ["expiry", "expiry_month", "expiry_quarter", "expiry_year", "expiry_bucket"]
    terms += ["option_type", "strike"]
    stress = saved(tmp_path, "scenario,spot\nfall,-0.1\n", "stress.csv")
    options = {"date": DATE, "measures": "stress", "stress": stress, "group_by": terms}
    result = run(saved(tmp_path, text), tmp_path / "run", **options)
    assert result.trades[terms].fillna("").to_numpy().tolist() == [
        *[["2026-12-18", "2026-12", "2026-Q4", "2026", "6m-1y", "call", "100"]] * 2,
        *[["2026-03-16", "2026-03", "2026-Q1", "2026", "1m-3m", "put", "90.5"]] * 2,
        ["2025-12-31", "2025-12", "2025-Q4", "2025", "expired", "put", "90.5"],
        [""] * 7,
    ]
    months = result.pnl.query("level == 'expiry_month'").set_index("name")
    assert months.complete.to_dict() == {
        **{"": True, "2025-12": True, "2026-03": False, "2026-12": True}
    }
    calls = 3 * np.diff(black_scholes(np.array([100, 90]), 100, 350 / 365, 0.25, 0.04))[0]
    puts = 3 * np.diff(black_scholes(np.array([100, 90]), 90.5, 0.2, 0.25, 0.04, -1))[0]
    assert months.pnl.tolist() == pytest.approx([-10, 0, puts, calls])


def test_a_tag_wins_over_a_term_of_its_name(tmp_path):
    result = run(book(CALL, expiry_month="Jan"), tmp_path / "run", group_by="expiry_month")
    assert result.totals.query("level == 'expiry_month'").name.tolist() == ["Jan"]


@pytest.mark.parametrize(
    ("level", "said"),
    [("expiry_mnth", "mean 'expiry_month'"), ("total", "whole book"), ("expiry", "valuation")],
)
def test_what_cannot_be_grouped_by_is_refused(level, said, tmp_path):
    with pytest.raises(riskengine.InputError, match=said):
        run(book(CALL, total="x"), tmp_path / "run", group_by=level)


@pytest.mark.parametrize(("level", "chunk_rows"), [("ticket", 50_000), ("expiry", 4000)])
def test_a_tag_with_too_many_groups_keeps_its_totals(level, chunk_rows, tmp_path):
    number = np.arange(10_001)
    frame = pd.DataFrame({"trade_id": number, "ticket": number, "years": (1 + number) / 365})
    frame = frame.assign(product="forward", underlying="X", spot=100, strike=0, rate=0, quantity=2)
    frame = frame.assign(desk=number % 2)
    write_history(tmp_path / "history.csv")
    options = {"history": tmp_path / "history.csv", "window": 40, "date": DATE}
    options |= {"group_by": (level, "desk"), "measures": "mcvar", "chunk_rows": chunk_rows}
    limits = saved(tmp_path, f"level,name,measure,limit\n{level},*,var,9\n", "limits.csv")
    with pytest.raises(riskengine.InputError, match=rf"'{level}'.*no VaR.*20,000,000 cells"):
        run(frame, tmp_path / "run", limits=limits, **options)
    assert not (tmp_path / "run").exists()

    limits.write_text(f"level,name,measure,limit\n{level},*,value,400\n")
    result = run(frame, tmp_path / "run", limits=limits, **options)
    warning = result.summary["warnings"][0]
    assert f"'{level}' gets totals" in warning and "10,001 groups times 2,000" in warning
    assert result.totals.query("level == @level").value.tolist() == pytest.approx([200] * 10_001)
    assert result.limits.utilisation.tolist() == pytest.approx([0.5] * 10_001)
    assert {*result.pnl.level} == {*result.risk.level} == {"total", "book", "underlying", "desk"}
    assert riskengine.whatif(result, frame[:1]).risk.change.min() > 0


def test_totals_only_spares_a_tag_its_pnl_and_nothing_else(desk, device, tmp_path):
    frame, options, whole = desk
    spared = run(frame, tmp_path / "spared", device, totals_only="trader", **options)
    for table in set(whole.manifest["tables"]) - {"trades"}:
        expected = whole.table(table)
        expected = expected.query("level != 'trader'") if table in ("pnl", "risk") else expected
        pd.testing.assert_frame_equal(
            spared.table(table), expected.reset_index(drop=True), check_exact=True
        )
    with pytest.raises(riskengine.InputError, match="totals_only= must name"):
        run(frame, tmp_path / "refused", totals_only="sector", **options)


def test_a_rerun_may_outgrow_the_room_for_a_tag(desk, device, tmp_path, monkeypatch):
    frame, options, whole = desk
    monkeypatch.setattr("riskengine.resolve.size.MAX_TAG_CELLS", 5 * (60 + 36))
    after = frame.assign(trader=["cy", "di", *frame.trader[2:]])
    after.to_csv(path := tmp_path / "after.csv", index=False)
    done = command_here("rerun", whole.path, path, "--out", tmp_path / "second")
    assert "10 of 12 trades kept" in done.stdout, done.stderr
    fresh = run(path, tmp_path / "fresh", device, **options)
    assert "trader" not in {*fresh.risk.level}
    assert_same_results(fresh, riskengine.load_run(tmp_path / "second"))
