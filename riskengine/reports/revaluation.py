"""What was interpolated in a run, and how close it came."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from riskengine.measures.contributions import WORST_GAP
from riskengine.measures.pnl import INTERPOLATION_ERROR, VALUATIONS
from riskengine.measures.risk import CONTRIBUTIONS, column_of
from riskengine.measures.sums import Sums, integers_in

_NAMES = {"historical": "historical", "stressed": "stressed", "monte_carlo": "Monte Carlo"}


def revaluation_figures(
    tables: dict[str, pa.Table], sums: Sums, priced: int
) -> list[dict[str, Any]]:
    """For summary.json: an entry for each kind of scenario that has a tail. The `tables` have the
    total's rows alone."""
    found = []
    for kind in CONTRIBUTIONS:
        pnl = tables["pnl"].filter(pc.field("kind") == kind)
        if not len(pnl):
            continue
        (worst,) = pnl.slice(pnl["pnl"].to_numpy().argmin(), 1).to_pylist()
        figures = {"kind": kind, "scenarios": len(pnl), "interpolated": 0, "share": 0.0}
        figures |= {"worst_scenario": worst["scenario"], "worst_pnl": worst["pnl"], "gap": 0.0}
        if (fits := sums.get(f"fits_{kind}")) is not None:
            count, valuations = integers_in(fits).sum(axis=0).tolist()
            figures |= {
                "interpolated": count,
                "share": count / priced,
                "gap": tables["totals"][column_of(kind, WORST_GAP)][0].as_py(),
                "mean_valuations": valuations / count,
                "largest_error": pc.max(fits["error"]).as_py(),
            }
        found.append(figures)
    return found


def run_in_words(figures: dict[str, Any], amount: Callable[[float], str] = "{:,.2f}".format) -> str:
    scenarios = f"{figures['scenarios']:,} {_NAMES[figures['kind']]} scenarios"
    if not figures["interpolated"]:
        return f"Every trade was valued in each of the {scenarios}."
    return (
        f"{figures['interpolated']:,} trades ({figures['share']:.1%}) had their {scenarios} "
        f"interpolated, from {figures['mean_valuations']:.0f} exact valuations on average"
        f"{'; the rest were valued in each' * (figures['share'] < 1)}. In the worst scenario, "
        f"{figures['worst_scenario']}, the total P&L of {amount(figures['worst_pnl'])} is "
        f"{amount(abs(figures['gap']))} from direct valuation."
    )


def trade_in_words(result: dict[str, Any]) -> dict[str, str]:
    """From a row of trades.parquet, without its nulls."""
    found = {}
    for kind in CONTRIBUTIONS:
        count, error, gap = (
            result.get(column_of(kind, name))
            for name in (VALUATIONS, INTERPOLATION_ERROR, WORST_GAP)
        )
        if error is not None:
            found[_NAMES[kind]] = (
                f"interpolated from {count} exact valuations; the last check missed by {error:.1e} "
                "of its scale at most"
            )
            if gap is not None:
                found[_NAMES[kind]] += f", and its P&L in the worst scenario by {abs(gap):.3g}"
        elif CONTRIBUTIONS[kind] in result and result["status"] == "priced":
            found[_NAMES[kind]] = "valued in each"
    return found
