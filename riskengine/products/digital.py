"""Options that pay cash, or one share, if they end in the money."""

import numpy as np

from riskengine.backends.records import F64, Record
from riskengine.columns import Columns
from riskengine.inputs.rows import NOT_NEGATIVE, Rows
from riskengine.products.base import Known, Product, Trades
from riskengine.products.terms import OPTION_COLUMNS, read_garch_steps, read_option


class Digital(Product):
    name, kernel = "digital", "Digital"
    terms = Record("DigitalTerms", sign=F64, strike=F64, shares=F64, cash=F64)
    columns = (*OPTION_COLUMNS, "payoff", "cash", "observations")
    methods = ("analytic", "pde", "mc")
    has_fourier_formula = True

    def read(self, rows: Rows, known: Known) -> Columns:
        synonyms = {"cash_or_nothing": "cash", "asset_or_nothing": "asset"}
        option = read_option(rows)
        pays_cash = rows.choice("payoff", ("cash", "asset"), synonyms=synonyms) == 0
        cash = np.where(pays_cash, rows.number("cash", NOT_NEGATIVE, needed=pays_cash), 0)
        return option | read_garch_steps(rows, known) | {"shares": 1.0 - pays_cash, "cash": cash}

    def is_discontinuous(self, trades: Trades) -> bool:
        return True
