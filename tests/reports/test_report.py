"""report.html in a real browser, against the run's own tables as pandas reads them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from browsing import FAULTS, SHOW_EVERYTHING, cells, chromium, figure, open_row, opened
from helpers import BOND, CALL, DATE, book, command_here, run, write_history, write_market

from riskengine.cli.display import show_results
from riskengine.columns import DAY
from riskengine.reports.text import brief
from riskengine.run.folder import RunFolder

HOSTILE = "</script><!--<img src=x onerror=\"document.title='hacked'\">$$x^$$ {0} @tip"
BOOKS = [
    f"{place}/{desk}" for place in ("europe", "asia_pacific") for desk in ("analytics", "flow")
]
BOOKS += ["total", "MANAGEMENTOVERLAY", "Global equity derivatives, structured products (legacy)"]
BOOKS += [*(f"B{n}" for n in range(1, 12)), "x" * 100, HOSTILE]
STOCKS = {"X": "USD", "Y": "USD", "Z": "EUR"}
SCENARIOS = {"crash": -0.3, "a long and gentle decline in every market": -0.1, HOSTILE: -0.2}
SCENARIOS |= {"rally": 0.1, "melt up": 0.3, "dip": -0.02, "flat": 0}
LIMITS = [
    *(("total", "", "var", 1e12), ("book", "*", "cash_delta", 4e8), ("total", "", "crash", 1e6)),
    ("status", "*", "es", 1e9),
]


def desk(seed=0, count=400):
    """`status` is a tag that shares a result's name, and is sometimes blank."""
    draw = np.random.default_rng(seed)
    options = pd.DataFrame(
        {
            "trade_id": [f"T{n}" for n in range(count - 1)] + [HOSTILE],
            "book": np.resize(BOOKS, count),
            "product": "european",
            "underlying": draw.choice(list(STOCKS), count),
            "option_type": draw.choice(["call", "put"], count),
            "strike": draw.uniform(70, 130, count).round(),
            "expiry": (np.datetime64(DATE) + draw.integers(10, 900, count) * DAY).astype(str),
            "quantity": (1e6 * draw.standard_t(4, count)).round(),
            "status": draw.choice(["live", "pending", None], count),
        }
    )
    bonds = book(
        {"trade_id": "cheap", "underlying": "X", "market_price": 101.0},
        {"trade_id": "rich", "underlying": "Z", "market_price": 125.0},
        {"trade_id": "unmarked", "underlying": "Y"},
        **{"book": "B1", "product": "convertible", "expiry": "2027-01-02", "quantity": 1e6},
        **{"conversion_price": 105.0, "status": "live"},
    )
    stocks = book({"underlying": "X"}, {"underlying": "Z"}, product="stock", quantity=3e7)
    return pd.concat([options, bonds, stocks.assign(trade_id=["X", "Z"], book="B2")])


def run_desk(folder, name, trades, spot=100.0, **options):
    smile = [(t, k, 0.25 + (100 - k) / 1000) for t in (0.25, 2) for k in (70, 100, 130)]
    market = write_market(
        folder / f"{name}_market",
        spots=[{"underlying": s, "spot": spot, "currency": c} for s, c in STOCKS.items()],
        vols=[
            {"underlying": s, "years": t, "strike": k, "vol": v}
            for s in STOCKS
            for t, k, v in smile
        ],
        curves=[
            {"currency": currency, "years": t, "rate": rate + t / 400}
            for currency, rate in (("USD", 0.04), ("EUR", 0.02))
            for t in (0.25, 1, 3)
        ],
        credit=[{"underlying": s, "years": 1, "spread": 0.02} for s in STOCKS],
        fx=[{"currency": "EUR", "rate": 1.1}],
    )
    settings = {"market": market, "history": folder / "history.csv", "currency": "USD"}
    return run(trades, folder / name, **settings | {"date": DATE, "window": 40} | options)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, walks = tmp_path_factory.mktemp("report"), np.random.default_rng(2).normal(size=(4, 90))
    rates = {"USD:rate": 0.04, "EUR:rate": 0.02, "*:credit": 0.02}
    series = {
        name: level + 5e-4 * walk.cumsum()
        for (name, level), walk in zip(rates.items(), walks[:3], strict=True)
    }
    series["EUR:fx"] = 1.1 * np.exp(0.005 * walks[3].cumsum())
    write_history(folder / "history.csv", days=90, **series)
    stress = {"scenario": list(SCENARIOS), "underlying": "*", "spot": list(SCENARIOS.values())}
    pd.DataFrame(stress).to_csv(folder / "stress.csv", index=False)
    limits = pd.DataFrame(LIMITS, columns=["level", "name", "measure", "limit"])
    limits.to_csv(folder / "limits.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def result(inputs):
    """Everything at once, with a report against an earlier run."""
    options = {"measures": "greeks,var", "date": "2025-12-31"}
    earlier = run_desk(inputs, "earlier", desk()[5:], spot=98.0, **options)
    found = run_desk(
        inputs,
        "run",
        desk(),
        measures="greeks,sensitivities,stress,var,mcvar",
        **{"stress": inputs / "stress.csv", "ladder": True, "limits": inputs / "limits.csv"},
        **{"mcvar_scenarios": 40, "stressed_window": "2025-09-05:2025-10-20"},
        **{"group_by": "status,expiry_year", "var_confidence": "0.99,0.95", "chunk_rows": 150},
    )
    assert command_here("report", found.path, "--since", earlier.path).returncode == 0
    return found


@pytest.fixture(scope="module")
def failing(inputs):
    trades = desk(count=60)[:60].reset_index(drop=True)
    trades["strike"] = trades.strike.astype(str).mask(trades.book == "europe/flow", HOSTILE)
    options = {"stress": inputs / "stress.csv", "limits": inputs / "limits.csv"}
    return run_desk(
        inputs, "failing", trades, measures="greeks,stress,var", group_by="status", **options
    )


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def page(browser, result):
    """With every row showing. Tests only read it, or open rows and close them again."""
    with opened(browser, result.path / "report.html") as found:
        found.evaluate("document.querySelectorAll('.more').forEach(button => button.click())")
        yield found


def inner(within, place=0):
    rows = open_row(within, place)
    within.locator("tr.opens").nth(place).dispatch_event("click")
    return rows


def assert_amounts(shown, expected):
    """To the cent, by name."""
    names = [name or "(blank)" for name in expected.index]
    assert sorted(shown.index) == sorted(names)
    np.testing.assert_allclose(shown[names].astype(float), expected, rtol=1e-12, atol=0.006)


def at(table, **values):
    return table[(table[list(values)] == pd.Series(values)).all(axis=1)]


def by_size(series):
    return series.sort_values(key=abs, ascending=False, kind="stable")


@pytest.mark.parametrize(("width", "medium"), [(1280, "screen"), (800, "screen"), (710, "print")])
def test_nothing_is_clipped_or_split(browser, result, failing, width, medium):
    """A4 has 710 pixels between its margins."""
    for one in (result, failing):
        with opened(browser, one.path / "report.html", width) as page:
            page.emulate_media(media=medium)
            page.evaluate(SHOW_EVERYTHING)
            assert page.evaluate(FAULTS) == []


def test_the_check_of_the_layout_finds_both_faults(browser, failing):
    with opened(browser, failing.path / "report.html", 800) as page:
        page.add_style_tag(content="td.text { max-width: 3em } .gauge { min-width: 60em }")
        assert {fault.partition(":")[0] for fault in page.evaluate(FAULTS)} >= {"split", "clipped"}


def test_it_follows_the_readers_questions_and_keeps_text_as_text(page, result):
    assert page.eval_on_selector_all("section", "all => all.map(one => one.id)") == [
        *("headlines", "completeness", "limits", "risk", "worst-days", "stress", "changes", "run")
    ]
    assert page.title() == f"Risk report {DATE}" and not page.locator("main img").count()
    books = cells(figure(page, "Value and Greeks by book"))
    trades = inner(figure(page, "Value and Greeks by book"), books.index.get_loc(HOSTILE))
    assert HOSTILE in cells(figure(page, "Scenarios, worst first")).index
    assert len(trades) == 10 and "Stressed VaR 99%" in page.inner_text("#headlines")
    assert "Every trade was valued in each of the 40 historical" in page.inner_text("#completeness")
    # Seven charts, each with marks on it.
    drawn = [chart.locator("svg path").count() for chart in page.locator(".chart").all()]
    assert len(drawn) == 7 and min(drawn) > 10


def test_limits_come_by_utilisation(page, result):
    limits, shown = result.table("limits"), cells(figure(page, "Limits by utilisation"))
    assert 0 < limits.breached.sum() < len(limits)
    assert shown.Now.tolist() == pytest.approx(limits.value.tolist(), abs=0.006)
    assert (shown.State == "Breached").tolist() == limits.breached.tolist()
    assert (shown.State == "Near").tolist() == limits.utilisation.between(0.8, 1).tolist()
    assert f"{limits.breached.sum()} breached" in page.inner_text("#headlines")
    assert page.locator(".card").first.inner_text().startswith("Fullest limit")


@pytest.mark.parametrize(
    ("level", "column"),
    [("book", "book"), ("status", "tag_status"), ("expiry_year", "expiry_year")],
)
def test_groups_open_to_their_largest_trades(page, result, level, column):
    trades = result.trades.assign(group=result.trades[column].fillna("").astype(str))
    name, risk = level.replace("_", " "), at(result.risk, level=level)
    for title, heading, amount in (
        (f"Value and Greeks by {name}", "Value", "value"),
        (f"VaR and ES by {name}", "Part of the total's ES", "es_contribution"),
    ):
        shown = cells(within := figure(page, title))
        assert_amounts(shown[heading], trades.groupby("group")[amount].sum())
        for place, group in list(enumerate(shown.index))[:3]:
            own = trades[trades.group == group.replace("(blank)", "")].set_index("trade_id")
            largest = by_size(own[amount])[:10]
            assert inner(within, place)[heading].tolist() == pytest.approx(list(largest), abs=0.006)
    for kind, heading in (("historical", "VaR 99%"), ("stressed", "Stressed VaR 99%")):
        own = at(risk, kind=kind, measure="var", confidence=0.99)
        assert_amounts(shown[heading], own.set_index("name").value)


def test_market_factors(page, result):
    total = at(result.table("sensitivities"), level="total")
    for title, kind, by in (
        ("Vega by tenor and moneyness", "vega", total.moneyness.map("{:.0%}".format)),
        ("Rates by tenor", "rho", total.key),
        ("Credit by tenor", "cs01", total.key),
    ):
        grid = at(total.assign(by=by), kind=kind).pivot_table("value", "by", "tenor", "sum")
        shown = cells(figure(page, title))
        assert_amounts(shown["All"], grid.sum(axis=1))
        for tenor in grid:
            assert_amounts(shown[tenor], grid[tenor].fillna(0))
    by_issuer = result.trades.groupby("underlying").cs01.sum()
    shown = cells(figure(page, "Credit by tenor"))["All"]
    assert shown.to_dict() == pytest.approx(by_issuer.to_dict(), rel=1e-3)
    in_euros = result.trades.query("currency == 'EUR'").value.sum()
    assert cells(figure(page, "Currencies")).loc["EUR"].item() == pytest.approx(in_euros / 100)


def test_defaults_and_convertibles(page, result):
    jumps = result.trades.groupby("underlying").jump_to_default.sum().sort_values()
    shown = cells(figure(page, "Worst defaults by issuer"))["P&L on default"]
    assert_amounts(shown, jumps[jumps < 0])
    assert shown.is_monotonic_increasing
    bonds, prices = cells(figure(page, "Convertibles")), result.trades.set_index("trade_id").price
    assert bonds["Cheap by"].to_dict() == {
        "rich": f"{prices['rich'] / 125 - 1:+.1%}",
        "cheap": f"{prices['cheap'] / 101 - 1:+.1%}",
        "unmarked": "",
    }


def test_the_worst_days_show_what_the_history_did(page, result, inputs):
    history, pnl = pd.read_csv(inputs / "history.csv", index_col=0), result.pnl
    for place, kind in enumerate(("historical", "stressed")):
        within = page.locator("figure", has=page.get_by_text("Worst days", exact=True)).nth(place)
        worst = at(pnl, level="total", kind=kind).set_index("scenario").pnl.nsmallest(10)
        shown, moves = cells(within), history.pct_change().loc[worst.index]
        assert shown.index.tolist() == worst.index.tolist()
        for heading, expected in {
            "Stocks": moves[list(STOCKS)].median(axis=1),
            "Vols": moves["*:vol"],
            "EUR": moves["EUR:fx"],
        }.items():
            assert shown[heading].tolist() == [f"{move:+z.1%}" for move in expected]
        (curve,) = (heading for heading in shown if heading.endswith("rates"))
        rates = history[f"{curve[:3]}:rate"].diff()[worst.index]
        assert shown[curve].tolist() == [f"{1e4 * move:+z.0f}bp" for move in rates]
        day = at(pnl, kind=kind, scenario=worst.index[0]).set_index("name")
        assert shown["Worst book"].iloc[0] == at(day, level="book").pnl.idxmin()
        losers = inner(within)
        assert_amounts(losers["P&L"], at(day, level="underlying").pnl)
        assert losers["Its stock"].tolist() == [f"{moves.iloc[0][s]:+.1%}" for s in losers.index]


def test_stress_by_book_and_the_ladder(page, result):
    stress = at(result.pnl, kind="stress")
    grid = at(stress, level="book").pivot(index="name", columns="scenario", values="pnl")
    total = at(stress, level="total").set_index("scenario").pnl
    shown, worst = cells(figure(page, "Stress by book")), total[list(SCENARIOS)].idxmin()
    assert_amounts(shown.iloc[:, 0], grid[worst])
    assert_amounts(shown["Its worst"], grid[list(SCENARIOS)].min(axis=1))
    assert shown["In"].to_dict() == grid[list(SCENARIOS)].idxmin(axis=1).to_dict()
    corner = cells(figure(page, "Ladder")).loc["+50%", "-30%"]
    assert corner == pytest.approx(total["ladder: spot -30%, vol +50%"])


def test_changes_since_the_earlier_run(page, result):
    then, now = (
        pd.read_parquet(result.path / f"../{n}/trades.parquet") for n in ("earlier", "run")
    )
    # Trades that are new have made nothing yet.
    moves = (now.set_index("trade_id").value - then.set_index("trade_id").value).fillna(0)
    change = moves.groupby(now.set_index("trade_id").book).sum()
    shown = cells(within := figure(page, "P&L by book and cause"))
    assert_amounts(shown["P&L"], change)
    assert shown.drop(columns="P&L").sum(axis=1).tolist() == pytest.approx(
        list(shown["P&L"]), abs=0.1
    )
    own = by_size(moves[now.trade_id[now.book == shown.index[0]]])[:5]
    assert inner(within)["P&L"].tolist() == pytest.approx(list(own), abs=0.006)
    risk = cells(figure(page, "Why Historical VaR 99% changed"))
    var = at(result.risk, level="book", kind="historical", measure="var", confidence=0.99)
    assert_amounts(risk["Now"], var.set_index("name").value)
    assert "What changed since 2025-12-31?" in page.inner_text("#changes")


def test_tables_sort_filter_and_open_under_the_pointer(browser, result):
    totals = at(result.table("totals"), level="book").set_index("name")
    with opened(browser, result.path / "report.html") as page:
        books = figure(page, "Value and Greeks by book")
        assert cells(books).index.tolist() == by_size(totals.value).index[:12].tolist()
        for ascending in (False, True):
            books.get_by_role("button", name="Theta 1d").click()
            expected = totals.theta_1d.sort_values(ascending=ascending).index[:12]
            assert cells(books).index.tolist() == expected.tolist()
        books.get_by_role("button", name="Show all").click()
        books.get_by_role("button", name="Book").click()
        assert [n for n in cells(books).index if n[0] == "B"] == [f"B{n}" for n in range(1, 12)]
        # A book may be named total. The whole is never among the books.
        assert len(cells(books)) == len(BOOKS)
        assert books.locator("tfoot td").all_inner_texts()[:2] == ["Total", "405"]

        books.get_by_role("searchbox").fill("EUROPE/")
        assert cells(books).index.tolist() == ["europe/analytics", "europe/flow"]
        books.get_by_text("europe/flow").click()
        own = result.trades.query("book == 'europe/flow'").set_index("trade_id").value
        assert cells(books.locator("tr.inner")).index.tolist() == by_size(own).index[:10].tolist()
        books.get_by_role("searchbox").fill("analytics")
        assert not books.locator("tr.inner").count()

        stocks = figure(page, "Value and Greeks by underlying")
        assert not stocks.is_visible()
        page.get_by_role("tab", name="By underlying").nth(1).click()
        assert stocks.is_visible() and not books.is_visible()

        page.locator(".chart > div").first.hover()
        page.get_by_text(" · P&L ").wait_for()
        page.emulate_media(media="print")
        assert stocks.is_visible() and books.is_visible() and not page.is_visible("nav")


def test_failures_show_in_every_total_that_they_touch(browser, failing):
    with opened(browser, failing.path / "report.html", java_script_enabled=False) as page:
        assert "Incomplete: of 60 trades, 57 priced, 0 expired and 3 failed" in page.inner_text(
            "main"
        )
        assert HOSTILE[:20] in figure(page, "Failed trades").inner_text()
        for title in ("Value and Greeks by book", "VaR and ES by book", "Stress by book"):
            lacking = figure(page, title).locator("td:has(.lacking)").all_inner_texts()
            assert lacking == ["europe/flow\nincomplete", "Total\nincomplete"]
        states = figure(page, "Limits by utilisation").locator(".gauge + td").all_inner_texts()
        lacking = failing.table("limits").query("not complete").utilisation
        assert states.count("Incomplete") == (lacking <= 1).sum() > 0
        assert states.count("Breached, incomplete") == (lacking > 1).sum() > 0


def test_python_and_the_browser_round_alike(page):
    shown = {0.004: "0", -7.456: "-7.46", 99.96: "100", 4268.4: "4,268", 9999.6: "10.0k"}
    shown |= {-501_415: "-501k", 999_600: "1.00m", 2_987_654.32: "2.99m", 1.0716e9: "1.07bn"}
    shown |= {4.2e15: "4,200tn"}
    assert list(map(brief, shown)) == page.evaluate("all => all.map(brief)", list(shown))
    assert list(map(brief, shown)) == list(shown.values())


def test_every_warning_is_near_the_top_as_text(browser, tmp_path, capsys):
    small = run(book(CALL), tmp_path / "run")
    warnings = [HOSTILE, "x" * 900, *(f"Column {n} is not used." for n in range(3, 26))]
    summary = small.summary | {"warnings": warnings}
    (small.path / "summary.json").write_text(json.dumps(summary))
    assert command_here("report", small.path).returncode == 0
    with opened(browser, small.path / "report.html", 800) as page:
        assert "25 warnings" in page.inner_text("#headlines") and not page.evaluate(FAULTS)
        assert [w in page.inner_text("#warnings") for w in warnings] == [True] * 20 + [False] * 5
        page.click("summary")
        assert all(warning in page.inner_text("#warnings") for warning in warnings)

    show_results(RunFolder(small.path), summary)
    assert capsys.readouterr().err.startswith("25 warnings")
    show_results(RunFolder(small.path), summary | {"warnings": []})
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "terms",
    [
        CALL | {"vol": "high"},
        CALL | {"years": None, "expiry": "2020-01-01"},
        CALL | {"quantity": 0},
        {"product": "cash", "quantity": 1e15},
        BOND | {"conversion_price": -1},
    ],
    ids=["failed", "expired", "closed", "cash", "bad bond"],
)
def test_a_book_with_no_risk_has_a_report(browser, inputs, tmp_path, terms):
    rows = book(
        {"book": "A", "rating": 1.5}, {"book": "B"}, **terms, underlying="X", currency="USD"
    )
    options = {"history": inputs / "history.csv", "window": 2, "date": DATE, "group_by": "rating"}
    found = run(
        rows,
        tmp_path / "run",
        measures="sensitivities,stress,var,mcvar",
        **options | {"mcvar_scenarios": 10},
    )
    assert command_here("report", found.path, "--since", found.path).returncode in (0, 3)
    with opened(browser, found.path / "report.html", 800) as page:
        assert sorted(cells(figure(page, "Value and Greeks by book")).index.str[0]) == ["A", "B"]
        assert not re.search(r"\b(nan|inf|None|undefined)\b", page.inner_text("main"), re.I)


def test_its_size_is_bounded_however_many_groups_there_are(inputs):
    """Each of 2,000 groups, at four levels, has trades to open to, and all names are long."""
    count, names = 12_000, np.array([f"{n:04} {'of a long name ' * 3}" for n in range(2000)])
    draw = np.random.default_rng(0)
    trades = pd.DataFrame(
        {level: draw.choice(names, count) for level in ("book", "underlying", "desk", "trader")}
    )
    trades = trades.assign(**CALL, trade_id=[f"{n:036}" for n in range(count)])
    found = run(
        trades.assign(quantity=1e6 * draw.normal(size=count)),
        inputs / "many",
        **{"measures": "greeks,stress,var", "group_by": "desk,trader", "proxies": {"*": "X"}},
        **{"history": inputs / "history.csv", "window": 10, "date": DATE, "currency": "USD"},
        stress=inputs / "stress.csv",
    )
    assert (found.path / "report.html").stat().st_size < 5_000_000
