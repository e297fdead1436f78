"""Warns where pricing had to take arbitrage out of a trade's volatilities."""

import numpy as np
import pyarrow as pa

from riskengine.columns import Array
from riskengine.market.repair import NOTABLE_REPAIR
from riskengine.measures.results import TradeResults
from riskengine.notices import some, warn


def notable(rows: Array, repairs: Array, scenarios: Array | None = None) -> list[pa.Table]:
    """A table of the trades whose repair is worth a warning, if there are any."""
    large = repairs > NOTABLE_REPAIR
    names = np.full(len(rows), "") if scenarios is None else scenarios
    columns = {"row": rows[large], "repair": repairs[large], "scenario": names[large]}
    return [pa.table(columns)] if large.any() else []


def warn_of_repairs(results: TradeResults, part: str) -> None:
    if not (parts := list(results.parts(part))):
        return
    found = pa.concat_tables(parts)
    found = found.append_column("name", results.rows["underlying"].take(found["row"]))
    order = [("repair", "descending"), ("name", "ascending"), ("scenario", "ascending")]
    (worst,) = found.sort_by(order).slice(0, 1).to_pylist()
    where = f" in scenario '{worst['scenario']}'" if worst["scenario"] else ""
    warn(
        f"Arbitrage was taken out of the {'shocked ' * bool(where)}volatilities of "
        f"{some(sorted(found['name'].unique().to_pylist()))}, for {len(found['row'].unique()):,} "
        f"trades. The largest repair is {100 * worst['repair']:.2f} points, of {worst['name']}"
        f"{where}."
    )
