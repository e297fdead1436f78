"""A market with curves, a skew and cash dividends, and the same market with its quotes moved."""

import numpy as np
import pandas as pd
from helpers import CALL, DATE, write_market

SPOT = 100.0
CONTRACT = {name: CALL[name] for name in ("product", "option_type", "strike", "years")}
EXPIRIES = (0.1, 0.3, 0.75, 1.5, 3.0, 6.0)


def smile(years, strikes):
    """Gatheral and Jacquier's surface SVI, which is free of arbitrage."""
    variance = (0.22**2 + 0.004 * np.log1p(years)) * years
    scaled = 0.7 / np.sqrt(variance * (1 + variance)) * (np.log(strikes / SPOT) - 0.02 * years)
    total = variance / 2 * (1 - 0.6 * scaled + np.sqrt((scaled - 0.6) ** 2 + 0.64))
    return np.sqrt(total / years)


def tables(dividends=True):
    strikes = np.round(SPOT * np.exp(np.sinh(np.linspace(-2.6, 2.2, 49)) / 4), 2)
    vols = pd.DataFrame([(t, k) for t in EXPIRIES for k in strikes], columns=["years", "strike"])
    found = {
        "spots": pd.DataFrame({"underlying": ["X"], "spot": SPOT, "currency": "USD"}),
        "vols": vols.assign(underlying="X", vol=smile(vols.years, vols.strike)),
        "curves": pd.DataFrame(
            {"currency": "USD", "years": [0.2, 0.8, 3, 7], "rate": [0.03, 0.034, 0.04, 0.042]}
        ),
        "credit": pd.DataFrame(
            {"underlying": "X", "years": [1, 3, 7], "spread": [0.01, 0.02, 0.025]}
        ),
    }
    if dividends:
        dates = [pd.Timestamp(DATE) + pd.Timedelta(days=days) for days in (73, 255, 438)]
        found["dividends"] = pd.DataFrame({"underlying": "X", "ex_date": dates, "amount": 1.2})
    return found


def market(folder, pays=True, **moves):
    """Each move is a table's name, and a function from the table to its new values."""
    found = tables(pays)
    columns = {"spots": "spot", "vols": "vol", "curves": "rate", "credit": "spread"}
    for name, move in moves.items():
        found[name][columns.get(name, "amount")] = move(found[name])
    return {"market": write_market(folder, **found), "date": DATE}


TRADES = {
    "european": CONTRACT | {"strike": 95.0},
    "american": CONTRACT | {"product": "american", "option_type": "put", "strike": 104.0},
    "bermudan": CONTRACT | {"product": "bermudan", "option_type": "put", "observations": 4},
    "digital": CONTRACT | {"product": "digital", "payoff": "cash", "cash": 100.0},
    "barrier": CONTRACT
    | {"product": "barrier", "option_type": "put", "barrier_type": "down_in", "barrier": 75.0},
    "asian": CONTRACT | {"product": "asian", "observations": 12},
    "lookback": CONTRACT | {"product": "lookback", "strike": None, "observations": 12},
    "split_convertible": {
        **{"product": "convertible", "years": 5.0, "conversion_price": 130.0},
        **{"coupons": "1:1;2:1;3:1;4:1;5:1", "puts": "2:125"},
    },
    "clause_convertible": {
        **{"product": "convertible", "years": 0.6, "conversion_price": 105.0},
        **{"coupons": "0.6:1", "call_trigger": 1.3, "reset_trigger": 0.85},
        "reset_probability": 0.3,
    },
}


def trades(*names, **shared):
    rows = [TRADES[name] | {"trade_id": name} for name in names or TRADES]
    return pd.DataFrame(rows).assign(underlying="X", **shared)
