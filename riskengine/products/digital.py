"""Options that pay cash, or one share, if they end in the money."""

import numpy as np

from riskengine.backends.records import F64, Record
from riskengine.columns import Array
from riskengine.inputs.rows import NOT_NEGATIVE, Rows
from riskengine.products.base import Contract, Product, Today, Tuning
from riskengine.products.terms import OPTION_COLUMNS, option_contract, read_option, read_steps
from riskengine.products.trades import Trades


class Digital(Product):
    name, kernel = "digital", "Digital"
    synonyms = ("binary",)
    terms = Record("DigitalTerms", sign=F64, strike=F64, shares=F64, cash=F64)
    columns = (*OPTION_COLUMNS, "payoff", "cash", "observations")
    fixed_terms = ("sign", "strike", "shares", "cash")
    methods = ("analytic", "pde", "mc")
    values_default = True
    tuning = Tuning(
        jumps=True,
        rough_on_grids=True,
        free_between_dates=True,
        affine_grids=1,
        has_fourier_formula=True,
    )

    def read(self, rows: Rows, today: Today) -> Contract:
        synonyms = {"cash_or_nothing": "cash", "asset_or_nothing": "asset"}
        option = read_option(rows)
        pays_cash = rows.choice("payoff", ("cash", "asset"), synonyms=synonyms) == 0
        cash = np.where(pays_cash, rows.number("cash", NOT_NEGATIVE, needed=pays_cash), 0)
        terms = option | {"shares": 1.0 - pays_cash, "cash": cash}
        return option_contract(terms, read_steps(rows, today))

    def fixed_payments(self, trades: Trades) -> Array:
        return np.asarray(trades.terms["cash"])
