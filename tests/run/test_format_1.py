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
        assert {name: found.sections[name] for name in sections} == sections
        assert found.reproduced == pytest.approx(found.stored, rel=1e-9)


def test_the_days_compare_as_they_did(stored):
    found = compare(RunFolder(stored / "first"), RunFolder(stored / "second"))
    expected = pd.read_csv(stored / "compared.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False, atol=1e-8)
