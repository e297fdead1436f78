"""Convertibles under the jump-to-default model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from riskengine.backends.records import F64, Record
from riskengine.columns import Array
from riskengine.inputs.rows import PROBABILITY, Range, Rows
from riskengine.market.factors import Kind
from riskengine.products import bond
from riskengine.products.base import Contract, Outputs, Today
from riskengine.products.dated_convertible import DATED_FIELDS, DatedConvertible
from riskengine.products.trades import Trades

_ELASTICITY = Range(0, 5, "it must be from 0 to 5; 0.5 to 2 is usual", is_decimal=False)
_HAZARD = ("hazard_scale", "hazard_spot")


class DefaultConvertible(DatedConvertible):
    key, kernel, model_name = "default_convertible", "DefaultConvertible", "jump_to_default"
    terms = Record(
        "DefaultConvertibleTerms",
        **dict.fromkeys(("default_drop", "credit_elasticity", *_HAZARD), F64),
        **DATED_FIELDS,
    )
    values_default = True
    outputs = (
        replace(bond.straight_bond(kernel), names=("accrued",), first=1),
        Outputs(("bond_floor",), kernel, first=1),
        Outputs(bond.ENDINGS[:3], "DefaultConvertibleEndings", with_greeks=True),
    )
    fitted = Outputs(("hazard_scale",), kernel, first=2)
    market_terms: ClassVar[Mapping[Kind, tuple[str, ...]]] = {Kind.CREDIT: _HAZARD}

    def read(self, rows: Rows, today: Today) -> Contract:
        contract = super().read(rows, today)
        remedy = "it must be below 1, since the hazard is the spread over 1 - recovery"
        rows.reject(contract.terms["recovery"] == 1, "recovery", remedy)
        own = {
            "default_drop": rows.number("default_drop", PROBABILITY, 1),
            "credit_elasticity": rows.number("credit_elasticity", _ELASTICITY, 0),
            "hazard_scale": np.ones(len(rows)),
            "hazard_spot": today.spot,
        }
        return replace(contract, terms=contract.terms | own)

    def extra_drift(self, trades: Trades) -> Array:
        spread = trades.underliers.spread.flat + trades.underliers.spread_shift
        return np.asarray(trades.terms["default_drop"] * spread / (1 - trades.terms["recovery"]))
