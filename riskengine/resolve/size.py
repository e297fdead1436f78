"""The limit on a run's P&L, which has a cell for each group in each scenario."""

from collections.abc import Sequence

from riskengine.errors import InputError
from riskengine.market.scenarios import MAX_CELLS, ScenarioSet
from riskengine.resolve.outline import Outline
from riskengine.settings import Job


def check_cells(outline: Outline, job: Job, stress: Sequence[ScenarioSet]) -> None:
    """Historical and simulated scenarios are counted from the job, before any is made."""
    scenarios = {
        "stress": sum(len(one.names) for one in stress),
        "historical (--window)": job.window * ("var" in job.measures),
        "simulated (--mcvar-scenarios)": job.mcvar_scenarios * ("mcvar" in job.measures),
    }
    if not any(scenarios.values()):
        return
    groups = {f"by {level}": len(names) for level, names in outline.survey.names.items()}
    if (cells := sum(groups.values()) * sum(scenarios.values())) > MAX_CELLS:
        raise InputError(
            f"The P&L would have {cells:,} cells, and the limit is {MAX_CELLS:,}: groups "
            f"({_listed(groups)}) times scenarios ({_listed(scenarios)}). Use fewer scenarios or "
            "--group-by tags, or split the job into several runs."
        )


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
