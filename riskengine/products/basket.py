"""Options on the average, worst or best of several performances."""

from dataclasses import replace

import numpy as np

from riskengine.backends.records import F64, I32, Record
from riskengine.columns import SAME_DATE, Array, Columns, Ragged, joined
from riskengine.inputs.rows import Range, Rows
from riskengine.market.records import SLICE
from riskengine.products import legs
from riskengine.products.base import Contract, Today
from riskengine.products.terms import OPTION_COLUMNS, read_observations, read_option
from riskengine.products.trades import Observations, Trades

_KINDS = ("average", "worst", "best")
_WEIGHT = Range(0, 1, "each must be a share from 0 to 1")


class Basket(legs.OnLegs):
    name, kernel = "basket", "Basket"
    terms = Record(
        "BasketTerms",
        **dict.fromkeys(("sign", "strike"), F64),
        **dict.fromkeys(("kind", "observations"), I32),
        **dict.fromkeys(("initial_levels", "weights", "dates"), SLICE),
    )
    columns = (*OPTION_COLUMNS, "observations")
    tag_columns = ("basket_type", "weights", "initial_levels")
    methods = ("mc", "pde")
    tuning = replace(legs.TUNING, fits_exercise_of=("Early",), greeks_by_bumps=True)

    def read(self, rows: Rows, today: Today) -> Contract:
        kind = rows.choice("basket_type", _KINDS, "average", {f"{k}_of": k for k in _KINDS[1:]})
        rows.reject(rows.given("weights") & (kind > 0), "weights", "only an average has them")
        even = np.full((len(rows), len(today.legs)), 1 / len(today.legs))
        weights = legs.read_by_leg(rows, "weights", _WEIGHT, even, today)
        rows.reject(np.abs(weights.sum(axis=1) - 1) > 0.005, "weights", "they must add up to 1")
        terms: Columns = read_option(rows) | {
            "kind": kind,
            "weights": legs.by_leg(weights),
            "initial_levels": legs.by_leg(legs.read_initial_levels(rows, today)),
        }
        remark = "it is against 100 times the performance, so 100 is at the money"
        rows.warn_of((terms["strike"] > 0) & (terms["strike"] < 3), "strike", remark)

        # It may always be exercised at expiry.
        stated, _ = read_observations(rows, today.years)
        listed = stated.dates
        open_ended = (listed.counts > 0) & ~listed.any(
            listed.times > listed.each(today.years) - SAME_DATE
        )
        expiry = Ragged(
            open_ended.astype(np.int32), today.years[open_ended], 0 * today.years[open_ended]
        )
        count = np.maximum(1, stated.count + open_ended).astype(np.int32)
        return Contract(
            terms, Observations(count, joined([listed, expiry]), np.zeros(len(rows), bool))
        )

    def payoffs(self, trades: Trades) -> Array:
        of = f"Of<{len(trades.legs)}>::"
        return np.where(trades.observations.count > 1, f"{of}Early", f"{of}AtExpiry")
