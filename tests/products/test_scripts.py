"""Payoffs written in Python."""

import math
import random
import shutil
from types import SimpleNamespace

import notes
import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from helpers import (
    assert_accurate,
    assert_same_results,
    book,
    command_here,
    price,
    priced,
    run,
    saved,
)
from notes import LIBRARY, NOTE
from test_baskets import EXPIRY, TODAY, process

import riskengine
from riskengine.errors import InputError
from riskengine.scripts.library import program_of, scripts_in
from riskengine.scripts.translation import ScriptError

SCRIPT = {"product": "script", "years": 1.0, "underlying": "X", "observations": 12}
COPIES = """
def asian(level):
    total = 0
    for now in observations:
        total += now.spots[0]
    pay(max(total / now.number - level, 0))

def barrier(level, floor):
    for now in observations:
        if now.spots[0] <= floor:
            return
    pay(max(now.spots[0] - level, 0))

def note(period_coupon, coupon_barrier, autocall_barrier, knock_in):
    owed = 0
    for now in observations:
        low = min(now.performances)
        owed += 100 * period_coupon
        if low >= coupon_barrier:
            pay(owed)
            owed = 0
        if low >= autocall_barrier:
            pay(100)
            return
    pay(100 * low if low < knock_in else 100)
"""
CALL = SCRIPT | {"option_type": "call", "strike": 100.0}
PAIRS = {
    "asian": (CALL | {"product": "asian"}, SCRIPT | {"level": 100}),
    "barrier": (
        CALL | {"product": "barrier", "barrier_type": "down_out", "barrier": 88.0},
        SCRIPT | {"level": 100, "floor": 88},
    ),
    "note": (NOTE | {"underlying": "X;Y"}, NOTE | {"underlying": "X;Y", "product": "script"}),
}


@pytest.mark.parametrize("flat", [True, False], ids=["flat", "smile"])
@pytest.mark.parametrize("name", PAIRS)
def test_scripts_agree_with_built_in_payoffs(device, name, flat, tmp_path):
    market = notes.market(tmp_path / "market", flat) | {"payoffs": saved(tmp_path, COPIES, "p.py")}
    rows = book(PAIRS[name][0], PAIRS[name][1] | {"script": name})
    found = priced(rows, device, measures="greeks", **market)
    assert_accurate(found[1:].assign(spot=100), found.price[:1], 4.5 * found.std_error[0])
    for greek, share in {"delta": 0.01, "gamma": 0.03, "vega": 0.01, "rho": 0.01}.items():
        noise = np.linalg.norm(found[f"{greek}_std_error"].fillna(0))
        assert abs(found[greek].diff()[1]) <= share * abs(found[greek][0]) + 4 * noise, greek
    assert found.delta_std_error[1] < 0.01 * found.delta[1]


def test_a_double_barrier_and_a_forward_start_agree_with_quantlib(device, tmp_path):
    # Broadie, Glasserman and Kou's shift turns watched dates into a continuous barrier.
    shift, call = (
        math.exp(0.5826 * 0.2 / math.sqrt(730)),
        ql.PlainVanillaPayoff(ql.Option.Call, 100),
    )
    double = ql.DoubleBarrierOption(
        ql.DoubleBarrier.KnockOut, 80 / shift, 140 * shift, 0, call, EXPIRY
    )
    double.setPricingEngine(ql.AnalyticDoubleBarrierEngine(process("X")))
    forward = ql.ForwardVanillaOption(1.05, TODAY + 146, call, EXPIRY)
    forward.setPricingEngine(ql.ForwardEuropeanEngine(process("X")))
    rows = book(
        {"script": "double_barrier", "lower": 0.8, "upper": 1.4, "observations": 730},
        {"script": "forward_start", "set_on": 2, "moneyness": 1.05, "observations": 5},
        **SCRIPT,
    )
    found = priced(rows, device, target_error=1e-4, **notes.market(tmp_path / "market", True))
    assert_accurate(found.assign(spot=100), [double.NPV(), forward.NPV()], [0.005, 0])


def by_python(source, name, spots, **parameters):
    """What Python itself makes of a script on one path: the amount paid at each date."""
    paid, state = np.zeros(len(spots)), SimpleNamespace(date=0)

    def observations():
        for state.date, own in enumerate(spots.tolist()):
            performances = [own[0] / 100, own[1] / 50]
            yield SimpleNamespace(spots=own, performances=performances, number=state.date + 1)

    def pay(amount):
        paid[state.date] += amount

    scope = {"observations": observations(), "pay": pay, "mean": lambda own: sum(own) / len(own)}
    exec(source, scope | {"exp": math.exp, "log": math.log, "sqrt": math.sqrt}, made := {})
    made[name](**parameters)
    return paid


LIBRARY_TERMS = {
    "cliquet": {"local_cap": 0.03, "local_floor": -0.02},
    "double_barrier": {"lower": 0.8, "upper": 1.3},
    "forward_start": {"set_on": 4, "sign": -1},
    "range_accrual": {"coupon": 0.1, "lower": 0.85, "upper": 1.1},
    "snowball": {"annual_coupon": 0.2, "knock_out": 1.03, "knock_in": 0.75}
    | {"days_between": 3, "days_a_year": 12},
    "reverse_convertible": {"period_coupon": 0.01, "knock_in": 0.7},
}


def test_the_library_agrees_with_python_on_random_paths(device, tmp_path):
    assert LIBRARY_TERMS.keys() == scripts_in(LIBRARY.read_text()).keys()
    mixing, vols = np.linalg.cholesky([[1, 0.5], [0.5, 1]]), np.array([0.2, 0.3])
    noise = np.random.default_rng(3).standard_normal((20_000, 12, 2)) @ mixing.T
    paths = [100, 50] * np.exp(((0.03 - vols**2 / 2) / 12 + vols * noise / 12**0.5).cumsum(axis=1))
    code, discounts = (
        compile(LIBRARY.read_text(), "", "exec"),
        np.exp(-0.04 * np.arange(1, 13) / 12),
    )
    values = np.array(
        [
            [by_python(code, name, path, **terms) @ discounts for path in paths]
            for name, terms in LIBRARY_TERMS.items()
        ]
    )
    rows = book(
        *({"script": n} | own for n, own in LIBRARY_TERMS.items()), **SCRIPT | {"underlying": "X;Y"}
    )
    found = priced(rows, device, **notes.market(tmp_path / "market", True))
    errors = values.std(axis=1) / len(paths) ** 0.5
    assert_accurate(found.assign(spot=100), values.mean(axis=1), 4 * errors)


def random_script(name, dice):
    def number(depth):
        if not depth:
            legs = ("now.performances[0]", "now.performances[-1]", "min(now.performances)")
            return dice.choice(
                [*legs, "mean(now.spots) / 70", "a", "b", "p", "0.9", "2", "now.number"]
            )
        x, y = number(depth - 1), number(dice.randrange(depth))
        forms = [f"({x} + {y})", f"({x} - {y})", f"{x} * {y}", f"{x} / (1 + abs({y}))", f"(-{x})"]
        forms += [f"min({x}, {y})", f"max({x}, {y}, 1)", f"sqrt(abs({x}))", f"log(1 + ({x}) ** 2)"]
        return dice.choice([*forms, f"exp(-abs({x}))", f"({x} if {test(depth - 1)} else {y})"])

    def test(depth):
        plain = f"{number(depth)} {dice.choice(['<', '<=', '>', '>='])} {dice.uniform(0, 2):.4f}"
        if not depth:
            return dice.choice([plain, f"now.number {dice.choice(['==', '!=', '<', '>='])} 3"])
        return dice.choice(
            [plain, f"not {plain}", *(f"({plain} {j} {test(0)})" for j in ("and", "or"))]
        )

    def block(depth):
        lines = []
        for _ in range(dice.randint(1, 3)):
            simple = [
                f"{dice.choice('ab')} {dice.choice(['=', '+=', '-='])} min(3, max(-3, {number(2)}))"
            ]
            lines += dice.choice([simple, simple, [f"pay({number(1)})"]])
            if depth and dice.random() < 0.6:
                ending = ["    return"] * (dice.random() < 0.15)
                lines += [f"if {test(1)}:", *block(depth - 1), *ending]
                lines += dice.choice([[], ["else:", *block(depth - 1)]])
        return [f"    {line}" for line in lines]

    body = ["a = 0", "b = 1.5", "for now in observations:", *block(2), "pay(a - b)"]
    return "\n    ".join([f"def {name}(p):", *body]) + "\n"


@pytest.mark.slow
def test_random_scripts_agree_with_python(device, tmp_path):
    """Each replays three dates from fixings, and then follows the forwards, with no volatility."""
    dice, days = random.Random(11), np.array([-90, -60, -30, 73, 146, 365])
    sources = {f"script{n}": random_script(f"script{n}", dice) for n in range(6)}
    dates, closes = np.datetime64(notes.DATE) + days, np.array([[93, 55], [108, 47], [81, 52.5]])
    fixings = {"underlying": list("XY" * 3), "date": dates[:3].repeat(2), "close": closes.ravel()}
    market = notes.market(tmp_path / "market", True, fixings=fixings)
    market["payoffs"] = saved(tmp_path, "\n".join(sources.values()), "random.py")
    shared = SCRIPT | {"underlying": "X;Y", "initial_levels": "100;50", "vol": 0}
    cases = [{"script": name, "p": p} for name in sources for p in (-0.7, 0.35, 1.6)]
    rows = book(*cases, **shared | {"observations": ";".join(map(str, dates))})
    found = priced(rows, device, paths=1024, **market)
    path = np.vstack([closes, np.outer(np.exp(0.03 * days[3:] / 365), [100, 50])])
    discounts = np.exp(-0.04 * days / 365) * (days > 0)
    expected = [
        by_python(sources[c["script"]], c["script"], path, p=c["p"]) @ discounts for c in cases
    ]
    assert np.count_nonzero(expected) > 9
    assert found.price.tolist() == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_mangled_scripts_are_translated_or_refused_by_line():
    dice, refused = random.Random(5), 0
    words = [
        *"()[]:.,=*@%'\\#\0é",
        "\n",
        "    ",
        "lambda",
        "import os",
        "now",
        "1e999",
        "1j",
        "None",
    ]
    words += [
        "observations",
        "pay",
        "return",
        "while a:",
        "__class__",
        "f'{a}'",
        "*a",
        "yield",
        "b",
    ]
    for _ in range(3000):
        parts = random_script("f", dice).split(" ")
        for _ in range(dice.randint(1, 2)):
            parts[dice.randrange(len(parts))] = dice.choice(words)
        try:
            for script in scripts_in(" ".join(parts)).values():
                assert program_of(script.source, 2).source.isascii()
        except ScriptError as error:
            refused += 1
            assert str(error).startswith("line ")
    assert 2000 < refused < 3000


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("import os", "a statement must be"),
        ("pay(open('file'))", "the functions are"),
        ("pay(now.__class__)", "there are only now.performances"),
        ("pay(totl)", "total"),
        ("pay(now.spots)", "a value for each leg"),
        ("pay(total % 2)", "the operators are"),
        ("return 5", "use pay"),
        ("while total: pass", "the only loop"),
        ("pay('1')", "only numbers"),
    ],
)
def test_refusals_name_the_line_and_the_remedy(line, remedy, tmp_path):
    text = f"def f():\n    total = 0\n    for now in observations:\n        {line}\n"
    with pytest.raises(InputError, match=f"p.py, line 4: .*{remedy}"):
        price(book(SCRIPT), payoffs=saved(tmp_path, text, "p.py"))


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("pay(1);" * 600, "2,000"),
        ("pay(" + "1+" * 50 + "1)", "40 deep"),
        ("#" * 200_000, "200,000"),
    ],
    ids=["long", "deep", "large"],
)
def test_limits(body, limit, tmp_path):
    text = f"def f():\n    for now in observations:\n        {body}\n"
    with pytest.raises(InputError, match=limit):
        price(book(SCRIPT), payoffs=saved(tmp_path, text, "p.py"))


def test_a_bad_row_fails_alone(tmp_path):
    text = "def f(p):\n    for now in observations:\n        pay(log(p) * now.spots[1])\n"
    market = notes.market(tmp_path / "market", True) | {"payoffs": saved(tmp_path, text, "p.py")}
    rows = book(
        {},
        {"script": "g"},
        {"p": None},
        {"underlying": "X"},
        {"p": -1},
        **SCRIPT | {"script": "f", "p": 2, "underlying": "X;Y"},
    )
    found = price(rows, **market)
    assert found.status.tolist() == ["priced", *["failed"] * 4]
    for cause, message in zip(
        ("no such", "p is blank", "line 3", "number"), found.message[1:], strict=True
    ):
        assert cause in message


def test_a_function_serves_as_a_file_does_and_the_run_keeps_it(tmp_path):
    def half():
        for now in observations:  # noqa: F821
            pay(now.spots[0] / 2)  # noqa: F821

    market = notes.market(tmp_path / "market", True) | {"payoffs": half}
    rows = book(SCRIPT | {"script": "half", "observations": 1})
    done = run(rows, tmp_path / "run", **market)
    assert_accurate(done.trades.assign(spot=100), [50 * math.exp(-0.01)])
    assert any("now.spots[0] / 2" in path.read_text() for path in done.path.rglob("*.py"))


def test_every_command_takes_notes(tmp_path):
    dates = pd.bdate_range(end="2026-06-30", periods=71, name="date")
    walks = np.random.default_rng(1).normal(0, 0.015, (71, 3)).cumsum(axis=0)
    pd.DataFrame(np.exp(walks), dates, ["ALFA", "BETA", "GAMA"]).to_csv(tmp_path / "history.csv")
    moved = shutil.copytree(LIBRARY.with_name("market"), tmp_path / "moved")
    (moved / "spots.csv").write_text(
        (moved / "spots.csv").read_text().replace("BETA,50", "BETA,47")
    )
    options = {"job": LIBRARY.with_name("job.toml"), "history": tmp_path / "history.csv"}
    options |= {"measures": "greeks,var", "window": 66, "paths": 2048, "model": "black_scholes"}
    first, second = (
        run(None, tmp_path / name, **options, **own)
        for name, own in {"first": {}, "second": {"market": moved}}.items()
    )
    portfolio = LIBRARY.with_name("portfolio.csv")
    extra = saved(
        tmp_path, "".join(portfolio.read_text().replace("phoenix", "more").splitlines(True)[:2])
    )
    said = [
        command_here(*line)
        for line in (
            ("explain", first.path, "ratchet"),
            ("whatif", first.path, extra),
            ("backtest", first.path, "--days", 3),
            ("compare", first.path, second.path, "--out", tmp_path / "moves.csv"),
            ("rerun", first.path, portfolio, "--out", tmp_path / "again"),
        )
    ]
    assert [done.returncode for done in said] == [0] * 5 and "(identical)" in said[0].stdout
    assert_same_results(first, riskengine.load_run(tmp_path / "again"))
    moves = pd.read_csv(tmp_path / "moves.csv", index_col="trade_id")
    assert moves.spot.tolist() == pytest.approx(moves.change.tolist(), abs=1e-6)
    assert moves.spot["phoenix"] > 1000 and moves.spot["ratchet"] == 0
