"""Convertibles under the Tsiveriotis-Fernandes model."""

from riskengine.backends.records import Record
from riskengine.products import bond
from riskengine.products.base import Outputs
from riskengine.products.dated_convertible import DATED_FIELDS, DatedConvertible


class SplitConvertible(DatedConvertible):
    key, kernel, model_name = "split_convertible", "SplitConvertible", "tf"
    terms = Record("SplitConvertibleTerms", **DATED_FIELDS)
    values_default = True
    outputs = (
        bond.straight_bond(kernel),
        Outputs(bond.ENDINGS[:3], "SplitConvertibleEndings", with_greeks=True),
    )
