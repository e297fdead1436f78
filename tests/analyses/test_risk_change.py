"""The parts of a change in VaR, each against whole runs of the book at that step."""

import numpy as np
import pandas as pd
import pytest
import skewed
from helpers import DATE, run, write_history

from riskengine.analyses.risk_change import CAUSES, risk_change
from riskengine.run.folder import RunFolder

KEYS = ["level", "name", "kind", "measure"]


@pytest.mark.parametrize("revised", [False, True])
def test_the_parts_add_up_and_each_is_a_difference_of_whole_runs(revised, device, tmp_path):
    history = write_history(tmp_path / "all.csv", "AXZ", days=63, **{"EUR:fx": 1.1})
    history["EUR:fx"] *= history.Z / 100
    history.iloc[:2] *= 1.2  # a bad day, which leaves the window
    history[:-2].to_csv(tmp_path / "early.csv")
    (history * (1 + 0.01 * revised * np.arange(63)[:, None] % 0.03)).to_csv(tmp_path / "late.csv")
    own = {"spot": 50.0, "currency": "EUR", "product": "stock", "book": "two"}
    staying = skewed.trades("european", "american", book=["one", "two"], quantity=[300, -200])
    staying = pd.concat([staying, pd.DataFrame([own | {"trade_id": "z", "underlying": "Z"}])])
    staying = staying.fillna({"quantity": 40})
    amended = skewed.trades("european", book="one", quantity=-90).assign(trade_id="amended")
    dropped = skewed.trades("bermudan", book="old", quantity=150)
    new = pd.DataFrame([own | {"trade_id": "new", "underlying": "A", "quantity": -70}])
    resized = staying.assign(quantity=[350, -200, 40], book=["one", "one", "two"])
    markets = [
        skewed.market(tmp_path / "m0"),
        skewed.market(tmp_path / "m1", spots=lambda s: s.spot * 1.04, vols=lambda v: v.vol * 1.1),
    ]
    for inputs, rate in zip(markets, (1.1, 1.15), strict=True):
        (inputs["market"] / "fx.csv").write_text(f"currency,rate\nEUR,{rate}\n")
    steps = [
        ([staying, amended, dropped], 0, "early"),
        ([staying], 0, "early"),
        ([staying], 1, "early"),
        ([staying], 1, "late"),
        ([resized, amended.assign(strike=80.0), new], 1, "late"),
    ]
    options = {"measures": "var,mcvar", "window": 60, "mcvar_scenarios": 30, "currency": "USD"}
    figures = []
    for number, (parts, day, window) in enumerate(steps):
        inputs = markets[day] | {"history": tmp_path / f"{window}.csv", "date": DATE}
        risk = run(pd.concat(parts), tmp_path / str(number), device, **inputs, **options).risk
        figures.append(risk.set_index(KEYS).value)

    found = risk_change(RunFolder(tmp_path / "0"), RunFolder(tmp_path / "4")).set_index(KEYS)
    assert set(found.index.unique("name")) == {"total", "one", "two", "old"} and len(found) == 16
    np.testing.assert_allclose(found[list(CAUSES)].sum(axis=1), found.change, atol=1e-9)
    a, b, c, d, e = (own.reindex(found.index, fill_value=0) for own in figures)
    expected = {"before": a, "after": e, "trades": b - a + e - d, "market": c - b, "window": d - c}
    # Within the accuracy of interpolation, for 200 options on a spot of 100.
    pd.testing.assert_frame_equal(found[list(expected)], pd.DataFrame(expected), atol=1, rtol=0)
    assert found.loc["total", list(CAUSES)].abs().max().min() > 20

    for pair, cause in (("01", "trades"), ("12", "market"), ("23", "window")):
        alone = risk_change(*(RunFolder(tmp_path / name) for name in pair))
        np.testing.assert_allclose(
            alone[cause], alone.change, atol=1e-8 if cause == "trades" else 1
        )


def test_stressed_var_follows_a_worst_year_that_moves(tmp_path):
    """Each stock has its crashes in a year of its own."""
    history = write_history(tmp_path / "history.csv", "AZ", days=601)
    for name, days in {"A": (20, 40, 60), "Z": (540, 560, 580)}.items():
        for day in days:
            history.loc[history.index[day:], name] *= 0.8
    history.to_csv(tmp_path / "history.csv")
    options = {"history": tmp_path / "history.csv", "date": DATE, "window": 50, "measures": "var"}
    stocks = pd.DataFrame({"trade_id": [*"az"], "underlying": [*"AZ"], "product": "stock"})
    spots, windows = ([300, 100], [100, 400]), []
    for name, own in zip("01", spots, strict=True):
        held = stocks.assign(spot=own, quantity=1)
        result = run(held, tmp_path / name, stressed_window="worst", **options)
        windows.append(result.summary["stressed_window"].split(":"))
    moves = history[[*"AZ"]].pct_change()

    def var(day, window):
        return -np.sort(moves[slice(*windows[window])] @ spots[day])[2]

    found = risk_change(RunFolder(tmp_path / "0"), RunFolder(tmp_path / "1")).set_index(KEYS)
    parts = found.loc[("total", "total", "stressed", "var"), list(CAUSES)].tolist()
    assert windows[0][1] < windows[1][0]
    assert parts == pytest.approx([0, var(1, 0) - var(0, 0), var(1, 1) - var(1, 0)], abs=1e-8)
