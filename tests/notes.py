"""Three stocks on skews and curves, one of them in euros, and trades on several at once."""

import pandas as pd
import skewed
from helpers import DATE, ROOT, write_market

LIBRARY = ROOT / "jobs/notes/payoffs.py"
SPOTS = {"X": 100.0, "Y": 50.0, "Z": 200.0}
FLAT_VOLS = {"X": 0.2, "Y": 0.3, "Z": 0.25}
CORRELATIONS = {("X", "Y"): 0.5, ("X", "Z"): 0.3, ("Y", "Z"): 0.4, ("Z", "EUR:fx"): -0.35}
NOTE = {
    **{"product": "autocallable", "years": 2.0, "observations": 8, "period_coupon": 0.02},
    **{"coupon_barrier": 0.8, "autocall_barrier": "1", "knock_in": 0.65},
}
PUT = {"product": "basket", "years": 1.0, "option_type": "put", "strike": 100.0}
EXAMPLES = {
    name: terms | {"trade_id": name, "underlying": "X;Y", "currency": "USD"}
    for name, terms in {
        "worst_of": PUT | {"basket_type": "worst"},
        "bermudan": PUT | {"weights": "0.7;0.3", "observations": 4},
        "autocallable": NOTE,
        "script": {"product": "script", "script": "reverse_convertible", "years": 1.0}
        | {"observations": 4, "period_coupon": 0.02, "knock_in": 0.7},
    }.items()
}


def market(folder, flat=False, correlations=CORRELATIONS, spots=SPOTS, vol_moves=None, **more):
    """Flat has rates of 4% and 2%, yields of 1%, and no cash dividends."""
    own, moves = (
        skewed.tables(),
        pd.Series(0.0, list(SPOTS)).add(pd.Series(vol_moves or {}, dtype=float), fill_value=0),
    )
    surfaces = [
        own["vols"].assign(
            underlying=name,
            strike=own["vols"].strike * spot / 100,
            vol=moves[name]
            + (FLAT_VOLS[name] if flat else own["vols"].vol * FLAT_VOLS[name] / 0.22),
        )
        for name, spot in SPOTS.items()
    ]
    dollars = (
        pd.DataFrame({"currency": ["USD"], "years": 1, "rate": 0.04}) if flat else own["curves"]
    )
    tables = {
        "spots": {
            **{"underlying": list(spots), "spot": list(spots.values())},
            **{"currency": ["USD", "USD", "EUR"], "dividend_yield": 0.01 * flat},
        },
        "vols": pd.concat(surfaces),
        "curves": pd.concat([dollars, dollars.assign(currency="EUR", rate=dollars.rate - 0.02)]),
        "fx": {"currency": ["EUR"], "rate": 1.1, "vol": 0.12},
        "correlations": [
            {"first": a, "second": b, "correlation": value}
            for (a, b), value in correlations.items()
        ],
    }
    if not flat:
        tables["dividends"] = own["dividends"]
    found = write_market(folder, **tables | more)
    return {"market": found, "date": DATE, "currency": "USD", "payoffs": LIBRARY}
