"""Two days of every product and model, as commit e879dc0 ran and compared them.

The market has curves, smiles, dividends and two currencies. every-product.zip is never remade.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from riskengine.analyses.compare import compare
from riskengine.analyses.explain import explain
from riskengine.run.folder import RunFolder

# The stored local volatility had biased steps, and the stored American's grid ignored the knots of
# its curve. Today's prices of them differ by no more than this.
CORRECTED = {"local": 0.02, "american": 1e-5}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name("every-product.zip"), folder)
    return folder


def test_each_trade_is_explained_and_priced_as_it_was(stored):
    explained = json.loads((stored / "explained.json").read_text())
    assert len(explained) == 17
    for trade_id, sections in explained.items():
        found = explain(RunFolder(stored / "first"), trade_id)
        for name, entries in sections.items():  # products may have gained terms
            assert {key: found.sections[name][key] for key in entries} == entries
        allowed = CORRECTED.get(trade_id, 0)
        assert found.reproduced == pytest.approx(found.stored, rel=1e-9, abs=allowed)


def test_the_days_compare_as_they_did(stored):
    found = compare(RunFolder(stored / "first"), RunFolder(stored / "second"))
    expected = pd.read_csv(stored / "compared.csv")
    # The stored split kept forward volatilities as time passed, and left the rest in the residual.
    for table in (found, expected):
        table["time"] += table.pop("residual")
    same = ~expected.trade_id.isin(CORRECTED)
    totals = ["trade_id", "before", "after", "change"]
    for rows, columns in ((same, expected.columns), (~same, totals)):
        pd.testing.assert_frame_equal(
            found.loc[rows, columns], expected.loc[rows, columns], check_dtype=False, atol=1e-8
        )
