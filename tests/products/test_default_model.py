"""The jump-to-default convertible."""

from dataclasses import replace

import numpy as np
import pytest
from bonds import Bond, Grid
from helpers import DATE, book, price, priced, run, write_market

MODEL = {"model": "jump_to_default"}
MONTHLY = dict.fromkeys((np.arange(18, 48) / 12).tolist(), 101.0)
QUARTERLY = dict.fromkeys(np.arange(0.1, 4, 0.25).tolist(), 0.5)


def prices(device, *bonds, **more):
    return priced(book(*(bond.row(**more) for bond in bonds)), device).price.to_numpy()


@pytest.mark.parametrize(("drop", "published"), [(1, 122.7316), (0, 124.9178)])
def test_the_published_table_as_calls_become_continuous(device, drop, published):
    """Of Ayache, Forsyth and Vetzal (2003). The gap falls as the root of the calls' spacing."""
    bond = Bond(
        5, 100, 100, 0.2, 0.05, 0.02, recovery=0, default_drop=drop, coupon=4, puts={3: 105}
    )
    spaced = (dict.fromkeys((2 + np.arange(1, 3 * n) / n).tolist(), 110) for n in (400, 1600, 6400))
    coarse, middle, fine = prices(device, *(replace(bond, calls=calls) for calls in spaced))
    assert coarse > middle > fine
    assert 2 * fine - middle == pytest.approx(published, abs=0.01)


def test_a_bond_without_conversion_value_is_a_risky_bond(device):
    bond = Bond(conversion_price=1e7, credit_spread=0.06, coupon=2.5)
    hazard = 0.06 / 0.6
    risky = hazard + bond.rate
    paid = sum(2.5 * np.exp(-risky * time) for time in bond.coupons) + 100 * np.exp(-4 * risky)
    expected = paid + 40 * hazard / risky * (1 - np.exp(-4 * risky))
    found = priced(book(bond.row(), replace(bond, conversion_price=100).row()), device)
    assert [found.price[0], *found.bond_floor] == pytest.approx([expected] * 3, abs=1e-3)


def test_the_hazard_meets_the_credit_curve(device):
    """Without recovery, a bare redemption is worth its chance of survival."""
    bare = Bond(conversion_price=1e9, coupon=0, recovery=0, dividends=QUARTERLY)
    bonds = [replace(bare, credit_elasticity=p, default_drop=d) for p in (0.5, 2) for d in (0, 1)]
    assert prices(device, *bonds) == pytest.approx(100 * np.exp(-0.07 * 4), abs=2e-3)


def test_prices_and_shocks_on_curves_and_dividends_against_a_plain_grid(device, tmp_path):
    rates, spreads = {0.5: 0.02, 2: 0.035, 5: 0.04}, {1: 0.02, 3: 0.05, 5: 0.06}
    bond = Bond(rate=rates, credit_spread=spreads, credit_elasticity=1.2, default_drop=0.8)
    bond = replace(bond, calls=MONTHLY, call_trigger=1.3, puts={2: 100}, dividends=QUARTERLY)
    market = write_market(
        tmp_path / "market",
        curves={"currency": "USD", "years": list(rates), "rate": list(rates.values())},
        credit={"underlying": "X", "years": list(spreads), "spread": list(spreads.values())},
    )
    shocks = {"fall": (-0.3, 0.1), "crash": (-0.8, 0), "ruin": (-0.97, 0), "rise": (0.5, -0.05)}
    lines = (f"{name},*,{spot},{vol}" for name, (spot, vol) in shocks.items())
    (stress := tmp_path / "stress.csv").write_text(
        "\n".join(["scenario,underlying,spot,vol", *lines])
    )
    options = {"market": market, "stress": stress, "measures": "greeks,stress", "date": DATE}
    done = run(book(bond.row(underlying="X")), tmp_path / "run", device, **options)
    found, grid = done.trades.iloc[0], Grid(bond)
    base, up, down = (grid.price(spot=spot) for spot in (90, 91.8, 88.2))
    assert found.price == pytest.approx(base, abs=0.01)
    assert found.hazard_scale == pytest.approx(grid.scale, rel=2e-3)
    assert found.delta == pytest.approx((up - down) / 3.6, rel=3e-3)
    assert found.vega == pytest.approx(
        (grid.price(vol=0.36) - grid.price(vol=0.34)) / 0.02, rel=0.01
    )
    pnl = done.table("pnl").query("level == 'total'").set_index("scenario").pnl
    for name, (spot, vol) in shocks.items():
        expected = grid.price(spot=90 * (1 + spot), vol=0.35 + vol) - base
        assert pnl[name] == pytest.approx(expected, abs=0.05)
    assert pnl["ruin"] < 45 - base  # the floor has given way


def test_distressed_bonds_against_a_plain_grid(device):
    low = Bond(spot=15, vol=0.8, credit_spread=0.25, credit_elasticity=1)
    bonds = low, replace(low, vol=0.15, credit_elasticity=2), replace(low, default_drop=0)
    assert prices(device, *bonds) == pytest.approx([Grid(b).price() for b in bonds], abs=0.02)


def test_the_explicit_scheme_agrees(device):
    rows = book(Bond(years=1, credit_elasticity=1, dividends={0.4: 1}).row())
    explicit = priced(rows, device, pde_scheme="explicit").price
    assert explicit[0] == pytest.approx(priced(rows, device).price[0], abs=0.01)


@pytest.mark.parametrize("elasticity", [0, 1.5])
def test_value_falls_with_the_spread(device, elasticity):
    for recovery, widest in ((0.4, 0.1), (0, 0.3)):
        bond = Bond(spot=60, credit_elasticity=elasticity, calls=MONTHLY, recovery=recovery)
        bonds = (replace(bond, credit_spread=s) for s in np.linspace(0, widest, 8).tolist())
        assert (np.diff(prices(device, *bonds)) < 0).all()


def test_near_default_a_wider_spread_brings_recovery_sooner(device):
    """The stock's drift keeps the shares' value whole, so it tends to parity plus recovery."""
    bonds = [Bond(spot=60, credit_elasticity=1.5, credit_spread=spread) for spread in (0.12, 0.24)]
    found = prices(device, *bonds)
    assert found[0] < found[1] and found == pytest.approx(
        [Grid(b).price() for b in bonds], abs=0.02
    )


def test_cs01_and_gamma_are_smooth_from_par_down_to_distress(device):
    spots = np.geomspace(110, 4, 60)
    bond = Bond(credit_elasticity=1, calls=MONTHLY, call_trigger=1.3, dividends={0.6: 0.05})
    rows = (replace(bond, spot=s, credit_spread=3 / s).row() for s in spots.tolist())
    found = priced(book(*rows), device, measures="greeks")
    assert found.price.iloc[0] > 100 and found.price.iloc[-1] < 50
    assert (found.cs01[found.price > 50] < 0).all()
    for curve in (found.cs01, found.gamma * spots**2):
        assert np.abs(np.diff(curve, 3)).max() < 0.01 * np.abs(curve).max()


def test_how_a_bond_ends(device):
    plain, hazard = Bond(conversion_price=1e7), 0.04 / 0.6
    bonds = plain, replace(plain, puts={1: 150}), replace(plain, calls={2: 20})
    found = priced(book(*(bond.row() for bond in bonds)), device, measures="greeks")
    survival = np.exp(-hazard * np.array([4, 1, 2]))
    assert found.expected_life.tolist() == pytest.approx((1 - survival) / hazard, abs=0.01)
    assert found.put_probability.tolist() == pytest.approx(survival * [0, 1, 0], abs=1e-4)
    assert found.call_probability.tolist() == pytest.approx(survival * [0, 0, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"recovery": 1}, "recovery is '1'"),
        ({"default_drop": 1.2}, "default_drop is '1.2'"),
        ({"credit_elasticity": -1}, "credit_elasticity is '-1'"),
        ({"recovery": 0.99, "credit_spread": 0.2}, "no hazard gives its credit spread"),
        ({"credit_elasticity": 1, "dividends": "1:50;2:50;3:50"}, "cash dividends alone"),
    ],
)
def test_what_the_model_cannot_do_fails_the_row(terms, words):
    found = price(book(Bond().row(**terms), Bond().row()))
    assert words in found.message[0] and found.status.tolist() == ["failed", "priced"]
