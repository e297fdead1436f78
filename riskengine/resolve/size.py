"""The limits on a run's P&L, which has a cell for each group in each scenario."""

from collections.abc import Mapping, Sized

from riskengine.errors import InputError
from riskengine.market.scenarios import MAX_CELLS

# Lower, since a tag cuts across shards, each of which then stores most of its groups.
MAX_TAG_CELLS = 20_000_000


def check_cells(names: Mapping[str, Sized], scenarios: Mapping[str, int]) -> None:
    """`names` are each level's, and `scenarios` the count of each kind."""
    groups = {f"by {level}": len(own) for level, own in names.items()}
    if (cells := sum(groups.values()) * sum(scenarios.values())) > MAX_CELLS:
        raise InputError(
            f"The P&L would have {cells:,} cells, and the limit is {MAX_CELLS:,}: groups "
            f"({_listed(groups)}) times scenarios ({_listed(scenarios)}). Use fewer scenarios or "
            "--group-by tags, or split the job into several runs."
        )
    tags = {key: count for key, count in groups.items() if key not in ("by book", "by underlying")}
    if (cells := sum(tags.values()) * sum(scenarios.values())) > MAX_TAG_CELLS:
        raise InputError(
            f"--group-by would add {cells:,} cells of P&L, and the limit is {MAX_TAG_CELLS:,}: "
            f"groups ({_listed(tags)}) times scenarios ({_listed(scenarios)}). Use a tag with "
            "fewer values; `riskengine drill` gives P&L by trade."
        )


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
