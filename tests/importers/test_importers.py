"""Broker exports and Treasury yields. The samples are made up, in the vendors' layouts."""

import datetime

import pandas as pd
import pytest
import QuantLib as ql
from downloads import FIDELITY, FLEX, TREASURY
from helpers import command_here, run, shared_file, write_history

from riskengine import InputError
from riskengine.importers.formats import import_file
from riskengine.importers.settings import ImportOptions


def imported(text, tmp_path, name="out", **options):
    (path := tmp_path / f"{name}.txt").write_text(text)
    import_file(path, tmp_path / name, ImportOptions(**options))
    return tmp_path / name


def results(folder, **options):
    return run(None, folder / "run", job=folder / "job.toml", **options)


def test_fidelity(tmp_path):
    with pytest.raises(InputError, match="--rate"):
        imported(FIDELITY, tmp_path)
    assert not (tmp_path / "out").exists()
    folder = imported(FIDELITY, tmp_path, rate=0.04)
    assert pd.read_csv(folder / "ledger.csv").row.tolist() == [*range(2, 11), 12, 13]
    write_history(tmp_path / "history.csv", names=["XYZ"])
    result = results(folder, measures="greeks,var", history=tmp_path / "history.csv", window=20)
    trades = result.trades.set_index("trade_id")
    expected = {
        "SPAXX**": 1500.25,
        "XYZ": -10100,
        "XYZ#2": 505,
        "XYZ260320P47.5": 540,
        "Pending Activity": -40,
    }
    assert trades.value.dropna().to_dict() == pytest.approx(
        {f"X1:{k}": v for k, v in expected.items()}, abs=1e-3
    )
    assert "price bound" in trades.message["X1:XYZ260320C20"]
    assert "none for ABC" in trades.message["X1:ABC260320C10"]
    assert "'other'" in trades.message["X1:912828XX3"]
    assert trades.cash_delta["X1:SPAXX**"] == 0 and not result.pnl.query("name == 'USD'").pnl.any()


def coded(text):
    lines = [
        f'"{"HEADER" if "Client" in line else "DATA"}","POST",{line}' for line in text.splitlines()
    ]
    other = ['"HEADER","EQUT","ClientAccountID","Total"', '"DATA","EQUT","U1","7"']
    return "\n".join(['"BOF","U1","query"', *other, *lines, '"EOF","U1"'])


def as_xml(text):
    names = {"ClientAccountID": "accountId", "CurrencyPrimary": "currency", "Quantity": "position"}
    names |= {"AssetClass": "assetCategory", "Put/Call": "putCall", "FXRateToBase": "fxRateToBase"}
    elements = []
    for cells in (line.strip('"').split('","') for line in text.splitlines()):
        if cells[0] == "ClientAccountID":
            keys = [names.get(cell, cell[0].lower() + cell[1:]) for cell in cells]
        else:
            attributes = " ".join(f'{key}="{cell}"' for key, cell in zip(keys, cells, strict=True))
            elements.append(
                f"<{'OpenPosition' if len(keys) > 4 else 'CashReportCurrency'} {attributes}/>"
            )
    return f'<?xml version="1.0" encoding="UTF-8"?><FlexQueryResponse>{"".join(elements)}</FlexQueryResponse>'


@pytest.mark.parametrize("form", [str, coded, as_xml])
def test_flex(form, tmp_path):
    folder = imported(form(FLEX), tmp_path, rate=0.04)
    values = results(folder).trades.set_index("trade_id").value
    expected = {
        "XYZ": 5000,
        "XYZ 260320C00055000": -250,
        "DEF": 880,
        "ESH6": 0,  # a future is settled daily
        "cash USD": 1000,
        "cash EUR": 220,
    }
    assert values.to_dict() == pytest.approx({f"U1:{k}": v for k, v in expected.items()}, abs=1e-3)
    assert len(pd.read_csv(folder / "ledger.csv")) == 9 + (form is coded)


def test_treasury_yields_reprice_their_par_bonds_in_quantlib(tmp_path):
    curve = pd.read_csv(imported(TREASURY, tmp_path, date=datetime.date(2026, 1, 3)) / "curves.csv")
    today, basis = ql.Date(2, 1, 2026), ql.Thirty360(ql.Thirty360.BondBasis)
    ql.Settings.instance().evaluationDate = today
    dates = [today + ql.Period(round(12 * years), ql.Months) for years in (0, *curve.years)]
    zeros = ql.ZeroCurve(dates, [curve.rate[0], *curve.rate], basis)
    for years, par in ((1, 0.035), (2, 0.036), (6, 0.04), (10, 0.044)):
        schedule = ql.MakeSchedule(today, today + ql.Period(years, ql.Years), ql.Period("6M"))
        bond = ql.FixedRateBond(0, 100, schedule, [par], basis, ql.Unadjusted)
        assert ql.BondFunctions.cleanPrice(bond, zeros) == pytest.approx(100, abs=1e-9)
    assert zeros.discount(dates[1]) == pytest.approx(1 / (1 + 0.037 / 4))
    with pytest.raises(InputError, match="no yields in the week"):
        imported(TREASURY, tmp_path, "late", date=datetime.date(2026, 3, 1))


def test_imports_add_up_in_one_folder_and_lose_nothing(tmp_path):
    folder = imported(TREASURY, tmp_path, date=datetime.date(2026, 1, 2))
    curves = (folder / "curves.csv").read_text()
    with pytest.raises(InputError, match="already has USD"):
        imported(FIDELITY, tmp_path, rate=0.01)
    with pytest.raises(InputError, match="as of 2026-01-02"):
        imported(FIDELITY, tmp_path, date=datetime.date(2026, 1, 5))
    imported(FIDELITY, tmp_path)
    assert (folder / "curves.csv").read_text() == curves and results(folder).summary["priced"] == 5


@pytest.mark.parametrize(
    "text", ["", "a,b\n1,2", "{", '{"optionChain": 1}', "<a>", "<a/>", "Calls,Puts\n1,2"]
)
def test_other_files_are_refused(text, tmp_path):
    with pytest.raises(InputError):
        imported(text, tmp_path, rate=0.0)


def test_the_real_fidelity_export(tmp_path):
    path = shared_file("data/fidelity_positions_2025.csv")
    assert (
        command_here(
            "import", path, "--date=2025-05-08", "--rate=0.043", "--out", tmp_path
        ).returncode
        == 0
    )
    trades = results(tmp_path, measures="greeks").trades
    assert set(trades.query("status == 'failed'").underlying) == {"CRM", "PDD", "021ESC017"}
    good = trades.query("status == 'priced'")
    assert good.value.to_numpy() == pytest.approx(good.broker_value.astype(float), abs=0.05)
    assert len(good) == 63 and good.delta.notna().all()


def test_the_real_treasury_file(tmp_path):
    import_file(
        shared_file("data/treasury_par_yields.csv"), tmp_path, ImportOptions(date="2020-12-31")
    )
    rates = pd.read_csv(tmp_path / "curves.csv").set_index("years").rate
    assert rates[[0.5, 10.0]].tolist() == pytest.approx([0.0009, 0.0095], abs=1e-4)
