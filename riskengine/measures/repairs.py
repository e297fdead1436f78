"""Warns where pricing had to take arbitrage out of a trade's volatilities."""

import numpy as np
import pyarrow as pa

from riskengine.columns import Array
from riskengine.market.repair import NOTABLE_REPAIR
from riskengine.measures.results import TradeResults
from riskengine.measures.sums import Sums, integers_in, sums_of
from riskengine.notices import some, warn

_WORST_FIRST = [("repair", "descending"), ("name", "ascending"), ("scenario", "ascending")]


def notable(rows: Array, repairs: Array, scenarios: Array | None = None) -> list[pa.Table]:
    """A table of the trades whose repair is worth a warning, if there are any."""
    large = repairs > NOTABLE_REPAIR
    names = np.full(len(rows), "") if scenarios is None else scenarios
    columns = {"row": rows[large], "repair": repairs[large], "scenario": names[large]}
    return [pa.table(columns)] if large.any() else []


def add_up_repairs(results: TradeResults, part: str) -> Sums:
    """The trades of each underlying, and the largest repair as a key."""
    if not (parts := list(results.parts(part))):
        return {}
    found = pa.concat_tables(parts)
    found = found.append_column("name", results.rows["underlying"].take(found["row"]))
    worst = found.sort_by(_WORST_FIRST).select(["repair", "name", "scenario"])[:1]
    counts = found.group_by("name").aggregate([("row", "count_distinct")]).sort_by("name")
    return {
        part: sums_of({"name": counts["name"]}, counts["row_count_distinct"].to_numpy()),
        f"largest_{part}": sums_of(worst.to_pydict(), np.zeros(1, int)),
    }


def warn_of_repairs(sums: Sums, part: str) -> None:
    if part not in sums:
        return
    (worst,) = sums[f"largest_{part}"].sort_by(_WORST_FIRST)[:1].to_pylist()
    where = f" in scenario '{worst['scenario']}'" if worst["scenario"] else ""
    warn(
        f"Arbitrage was taken out of the {'shocked ' * bool(where)}volatilities of "
        f"{some(sums[part]['name'].to_pylist())}, for {integers_in(sums[part]).sum():,} "
        f"trades. The largest repair is {100 * worst['repair']:.2f} points, of {worst['name']}"
        f"{where}."
    )
