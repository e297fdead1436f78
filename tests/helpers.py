"""Small portfolios and markets, and ways to run them."""

import importlib.util
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import ndtr
from typer.testing import CliRunner

import riskengine
from riskengine.cli.main import app
from riskengine.inputs.tables import table_from_arrow
from riskengine.notices import collecting
from riskengine.pricers.engine import Engine
from riskengine.resolve.columns import portfolio_headings
from riskengine.resolve.preparation import prepare
from riskengine.settings import Job

ROOT = Path(__file__).parents[1]
REFERENCE = Path(__file__).parent / "reference"
DATE = "2026-01-02"
CALL = {
    **{"product": "european", "option_type": "call", "strike": 100.0, "years": 1.0},
    **{"spot": 100.0, "vol": 0.25, "rate": 0.04, "dividend_yield": 0.01},
}
BOND = {
    **{"product": "convertible", "years": 0.5, "spot": 100.0, "vol": 0.25, "rate": 0.04},
    **{"conversion_price": 105.0, "credit_spread": 0.02, "coupons": "0.25:1;0.5:1"},
}
LINEAR = {"strike": 101.0, "years": 1.0, "spot": 100.0, "rate": 0.04, "dividend_yield": 0.01}
HESTON = {
    **{"model": "heston", "heston_v0": 0.05, "heston_kappa": 1.5, "heston_theta": 0.06},
    **{"heston_xi": 0.6, "heston_rho": -0.6},
}
GARCH = {"model": "garch", "garch_omega": 4e-4, "garch_alpha": 0.15, "garch_beta": 0.7}
# One trade for each entry of the registry.
EXAMPLES = {
    "stock": {"product": "stock", "spot": 100.0},
    "cash": {"product": "cash"},
    "european": CALL,
    "digital": CALL | {"product": "digital", "payoff": "cash", "cash": 10.0},
    "american": CALL | {"product": "american", "option_type": "put"},
    "bermudan": CALL | {"product": "bermudan", "option_type": "put", "observations": 4},
    "asian": CALL | {"product": "asian", "observations": 40},
    "barrier": CALL
    | {"product": "barrier", "barrier_type": "down_out", "barrier": 85.0, "observations": 20},
    "lookback": CALL
    | {"product": "lookback", "strike": None, "observations": 10, "running_min": 95.0},
    "split_convertible": BOND | {"calls": "0.25:104"},
    "clause_convertible": BOND
    | {"call_trigger": 1.2, "reset_trigger": 0.85, "reset_probability": 0.3},
    "default_convertible": BOND | {"calls": "0.25:104", "credit_elasticity": 1.0},
    "mandatory_convertible": BOND | {"mandatory_price": 88.0},
    "dated_cash": {"product": "cash", "years": 2.0, "rate": 0.04},
    "future": LINEAR | {"product": "future"},
    "forward": LINEAR | {"product": "forward"},
    "equity_swap": LINEAR | {"product": "equity_swap", "funding_spread": 0.005},
    "variance_swap": LINEAR
    | {"product": "variance_swap", "strike": 0.23, "vol": 0.25, "observations": 20, "cap": 2.5},
    "basket": CALL | {"product": "basket", "option_type": "put", "initial_levels": "95"},
    "autocallable": {name: CALL[name] for name in ("years", "spot", "vol", "rate")}
    | {"product": "autocallable", "observations": 4, "period_coupon": 0.02, "knock_in": 0.7}
    | {"coupon_barrier": 0.8, "autocall_barrier": "1", "initial_levels": "100"},
}


def slow_cases(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def book(*rows, **shared):
    frame = pd.DataFrame([shared | row for row in rows])
    return (
        frame
        if "trade_id" in frame
        else frame.assign(trade_id=[f"T{n}" for n in range(len(frame))])
    )


def mixed_book(**shared):
    rows = [
        terms
        | {
            "trade_id": name,
            "book": "AB"[n % 2],
            "underlying": "XYZ"[n % 3],
            "quantity": (-1) ** n * (n + 1),
        }
        for n, (name, terms) in enumerate(EXAMPLES.items())
    ]
    return book(*(row | shared for row in rows))


def price(frame, device="cpu", **options):
    return riskengine.price(frame, device=device, **options)


def priced(frame, device="cpu", **options):
    found = price(frame, device, **options)
    assert (found.status == "priced").all(), found.message.dropna().tolist()
    return found


def run(frame, out, device="cpu", executor="local", **options):
    return riskengine.run_job(frame, out, device=device, executor=executor, **options)


def assert_accurate(found, expected, reference_error=0.0):
    """The promise of docs/methodology.md, with 4.5 standard errors for a simulation."""
    expected = np.asarray(expected, float)
    bias = np.where(
        found["product"] == "convertible", 0.05, 5e-5 * np.maximum(found.spot, np.abs(expected))
    )
    allowed = bias + reference_error + 4.5 * found.std_error
    off = ~(np.abs(found.price - expected) <= allowed)
    assert not off.any(), found.assign(expected=expected, allowed=allowed)[off][
        ["trade_id", "method", "price", "std_error", "expected", "allowed"]
    ].to_string()


def resolved(backend, terms, count=1, **options):
    """An engine, and one group of trades. Each term is one value, or a value for each trade."""
    columns = {name: np.array(np.broadcast_to(value, count)) for name, value in terms.items()}
    table, job = pa.table({"trade_id": np.arange(count), **columns}), Job(**options)
    portfolio = prepare(job, table_from_arrow("book", table, portfolio_headings())).portfolio
    (trades,) = portfolio.groups
    assert len(trades) == count
    return Engine(backend, job, portfolio.pools), trades.with_choices(paths=job.paths or 0)


def write_market(folder, **tables):
    folder.mkdir(exist_ok=True)
    for name, rows in tables.items():
        pd.DataFrame(rows).to_csv(folder / f"{name}.csv", index=False)
    return folder


def write_history(path, names="XYZ", days=41, seed=1, **columns):
    walks = np.random.default_rng(seed).normal(0, 0.02, (days, len(names) + 1)).cumsum(axis=0)
    dates = pd.bdate_range(end=DATE, periods=days, name="date")
    frame = pd.DataFrame(
        np.exp(walks) * [*[100] * len(names), 0.2], dates, [*names, "*:vol"]
    ).assign(**columns)
    frame.to_csv(path)
    return frame


def command_line(*arguments, launcher=()):
    return [*launcher, sys.executable, "-m", "riskengine", *map(str, arguments)]


def command(*arguments, launcher=(), **keywords):
    line = command_line(*arguments, launcher=launcher)
    return subprocess.run(
        line, capture_output=True, text=True, check=False, timeout=600, **keywords
    )


def command_here(*arguments):
    """Like `command`, without the seconds that a new interpreter takes to start."""
    line, log = list(map(str, arguments)), logging.getLogger("riskengine")
    with mock.patch.multiple(log, handlers=[], propagate=True):
        done = CliRunner().invoke(app, line, catch_exceptions=False)
    return subprocess.CompletedProcess(line, done.exit_code, done.stdout, done.stderr)


def mpiexec(ranks):
    if not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs mpiexec and mpi4py")
    return ["mpiexec", "-n", str(ranks)]


def faulty(fault, **more):
    """An environment in which tests/faulty/sitecustomize.py is at work."""
    paths = [ROOT / "tests/faulty", ROOT, os.environ.get("PYTHONPATH")]
    settings = {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))), "FAULT": fault}
    return os.environ | settings | {name: str(value) for name, value in more.items()}


def slow_book(count):
    """Under faulty("slow"), each of its shards takes a quarter of a second on any machine."""
    return book(*[EXAMPLES["asian"]] * count, quantity=13)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return found


def in_browser(address, profile):
    """The page's document, as Chromium has it after loading."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if (browser := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip("needs Chromium")
    unwanted = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--disable-{feature}" for feature in unwanted]
    flags += [f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    return subprocess.run(
        [browser, *flags, address], capture_output=True, text=True, check=True, timeout=120
    ).stdout


def shared_file(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs licensed data that is not in the repository: {name}")
    return path


def assert_same_results(first, second):
    """Bit for bit, whatever the order of the rows."""
    for name in ("trades", "totals", "pnl", "risk", "vega_buckets"):
        if (first.path / f"{name}.parquet").exists():
            a, b = (one.table(name) for one in (first, second))
            if name == "trades":
                a, b = (t.sort_values("trade_id", ignore_index=True) for t in (a, b))
            pd.testing.assert_frame_equal(a, b, check_exact=True, obj=name)


def saved(folder, content, name="book.csv"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def run_and_warnings(path, **options):
    """A run of this file, beside it, and its warnings as one text."""
    out = Path(tempfile.mkdtemp(dir=path.parent), "run")
    with collecting() as warnings:
        return run(path, out, **{"date": "2026-06-30"} | options), "\n".join(warnings)


def black_scholes(spot, strike, years, vol, rate, sign=1):
    deviation, forward = vol * np.sqrt(years), spot * np.exp(rate * years)
    upper = np.log(forward / strike) / deviation + deviation / 2
    chances = ndtr(sign * upper), ndtr(sign * (upper - deviation))
    return sign * np.exp(-rate * years) * (forward * chances[0] - strike * chances[1])
