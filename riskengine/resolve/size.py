"""The limits on a run's P&L, which has a cell for each group in each scenario."""

from collections.abc import Mapping

from riskengine.errors import InputError
from riskengine.market.scenarios import MAX_CELLS
from riskengine.notices import warn

# Lower, since a tag cuts across shards, each of which then stores most of its groups.
MAX_TAG_CELLS = 20_000_000


def check_cells(groups: Mapping[str, int], scenarios: Mapping[str, int]) -> None:
    """The counts are of each level's groups, and of each kind of scenario."""
    if (cells := sum(groups.values()) * sum(scenarios.values())) > MAX_CELLS:
        by_level = {f"by {level}": count for level, count in groups.items()}
        raise InputError(
            f"The P&L would have {cells:,} cells, and the limit is {MAX_CELLS:,}: groups "
            f"({_listed(by_level)}) times scenarios ({_listed(scenarios)}). Use fewer scenarios, "
            "or split the job into several runs."
        )


def without_room(tags: Mapping[str, int], other_groups: int, scenarios: int) -> list[str]:
    """The --group-by levels that get no P&L. Those with the fewest groups are served first."""
    room = limit = min(MAX_TAG_CELLS, MAX_CELLS - other_groups * scenarios)
    left_over = []
    for tag, count in sorted(tags.items(), key=lambda item: item[1]):
        if count * scenarios <= room:
            room -= count * scenarios
            continue
        left_over.append(tag)
        warn(
            f"'{tag}' gets totals, but no VaR, ES or stress: its {count:,} groups times "
            f"{scenarios:,} scenarios would pass the limit of {limit:,} cells of P&L, which all "
            "of --group-by share. To do without them quietly, name it in --totals-only."
        )
    return left_over


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
