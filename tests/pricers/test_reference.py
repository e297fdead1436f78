"""Every row of tests/reference, at default settings and under each forced method and generator."""

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCE, assert_accurate, price, priced, shared_file, slow_cases

FILES = sorted(path.stem for path in REFERENCE.glob("*.csv"))
# Relative tolerance, absolute tolerance over the scale, and the power of spot that divides it.
GREEKS = {
    "delta": (0.01, 2e-3, 1),
    "gamma": (0.03, 2e-2, 2),
    "vega": (0.01, 2e-3, 0),
    "rho": (0.01, 2e-3, 0),
    "theta": (0.02, 1e-3, 0),
}


def load(*names):
    return pd.concat(
        [pd.read_csv(REFERENCE / f"{n}.csv", dtype=str) for n in names], ignore_index=True
    )


def terms_of(reference):
    return reference[[c for c in reference if not c.startswith("expected") and c != "source"]]


def check(reference, device, greeks=False, **options):
    found = priced(
        terms_of(reference), device, measures="price,greeks" if greeks else "price", **options
    )
    expected = reference.expected.astype(float)
    assert_accurate(found, expected, reference.expected_error.astype(float))
    scale = np.maximum(found.spot, expected.abs())
    assert (
        found.std_error
        <= np.where(
            found["product"] == "convertible", 0.1, 5e-4 * np.maximum(found.spot, found.price)
        )
    ).all()
    for name, (relative, absolute, power) in GREEKS.items():
        if greeks and f"expected_{name}" in reference:
            want = reference[f"expected_{name}"].astype(float)
            allowed = (relative * want.abs() + absolute * scale / found.spot**power) * np.where(
                found.std_error > 0, 3, 1
            )
            off = want.notna() & ~((found[name] - want).abs() <= allowed)
            assert not off.any(), found.assign(want=want)[off][
                ["trade_id", name, "want"]
            ].to_string()
    return found


@pytest.mark.parametrize("name", FILES)
def test_prices_and_greeks_at_default_settings(name, device):
    reference = load(name)
    check(reference, device, greeks="expected_delta" in reference)


@pytest.mark.parametrize("paths", [2048, *slow_cases(None)])
def test_every_reference_convertible_has_greeks(paths, device):
    found = priced(terms_of(load("convertible")), device, measures="price,greeks", paths=paths)
    assert np.isfinite(found[list(GREEKS)]).all(axis=None)


@pytest.mark.parametrize("rng", ["sobol", "philox", *slow_cases("tausworthe", "wallace")])
def test_every_generator_prices_every_path_payoff(rng, device):
    reference = load("asian", "lookback", "barrier", "convertible")
    found = check(reference[reference.model != "tf"], device, method="mc", rng=rng)
    assert (found.method == "mc").all()


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("american", "european"), {"method": "lattice"}),
        (("american", "european", "digital", "barrier"), {"method": "pde"}),
        (("american",), {"method": "pde", "pde_scheme": "explicit"}),
        (("american",), {"method": "collocation", "precision": "double"}),
        (("european", "digital"), {"method": "mc"}),
        (("european",), {"method": "mc", "shared_samples": True}),
    ],
    ids=str,
)
def test_forced_methods_give_prices_and_greeks(names, options, device):
    assert (check(load(*names), device, greeks=True, **options).method == options["method"]).all()


def test_simulated_barrier_greeks(device):
    check(
        load("barrier").query("observations in ('4', '12', '26')"), device, greeks=True, method="mc"
    )


@pytest.mark.slow
def test_all_double_precision_paths(device):
    reference = load("asian", "convertible").query("observations == '52' or model == 'clause'")
    check(reference, device, method="mc", precision="double")


@pytest.mark.parametrize("method", ["mc", "pde"])
@pytest.mark.slow
def test_heston_by_other_methods(method, device):
    reference = load("heston").query("product == 'european'")
    check(
        reference if method == "mc" else reference[reference.years.astype(float) < 3],
        device,
        method=method,
    )


def test_dividends_by_simulation(device):
    check(load("dividends").query("product == 'european'"), device, method="mc")


def test_real_convertibles(device):
    reference = pd.read_csv(shared_file("data/china_convertibles_2023-06-09.csv"), dtype=str)
    found = check(reference.drop(columns="market_price"), device)
    np.testing.assert_allclose(
        found.bond_floor, reference.vendor_bond_floor.astype(float), atol=0.05
    )


@pytest.mark.gpu
def test_cpu_and_gpu_agree():
    """The tolerances of docs/methodology.md. A path that rounding takes across a trigger changes
    its whole payoff, which is why simulations are compared by their error."""
    terms = terms_of(load(*FILES))
    cpu, gpu = (price(terms, device, paths=16384) for device in ("cpu", "gpu"))
    scale, gap = np.maximum(cpu.spot, cpu.price), (cpu.price - gpu.price).abs()
    print((gap / scale).groupby([cpu["product"], cpu.method]).max())
    allowed = (
        cpu.method.map({"analytic": 1e-11, "pde": 1e-7, "collocation": 1e-6, "mc": 2e-6}) * scale
    )
    assert (gap <= allowed + 0.25 * cpu.std_error).all()
