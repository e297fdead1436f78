"""A run's limits, from its own copy of their file."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from riskengine.measures.limits import Limit
from riskengine.notices import withholding
from riskengine.resolve.limits import limits_in, read_limits_file
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import check_snapshot
from riskengine.run.shards import StoredPlan


def stored_limits(folder: RunFolder) -> list[Limit]:
    """Of a run whose totals are written. Empty if it was given none."""
    if (job := folder.job()).limits is None:
        return []
    totals = folder.table("totals", ["level", "name"])
    names: Mapping[str, pa.Array] = {
        level: totals.filter(pc.field("level") == level)["name"]
        for level in ("product", *job.levels)
    }
    with withholding():  # validation has given them
        file = read_limits_file(check_snapshot(folder, "limits"), job)
        return limits_in(file, job, StoredPlan(folder).scenarios(), names)
