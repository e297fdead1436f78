"""VaR and expected shortfall with extra trades, pricing only those."""

from pathlib import Path

import pandas as pd

from riskengine.analyses.stored import device_for
from riskengine.errors import InputError
from riskengine.measures.tail import expected_shortfall, value_at_risk
from riskengine.pipeline import driver
from riskengine.resolve.preparation import sheets_of
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import snapshot_job

_READ = {"var": value_at_risk, "es": expected_shortfall}
_LEVELS = [("level", "in", ["total", "book"])]


def what_if(folder: RunFolder, trades: Path, out: Path, device: str = "auto") -> pd.DataFrame:
    """Runs `trades` into `out` on the run's own market, history and draws. Returns each figure
    of the total and of the books that they touch: before, after, the change, and for them
    alone."""
    job = snapshot_job(folder, unused=("portfolio", "stress"))
    summary = folder.read_json("summary.json")
    measures = tuple(measure for measure in job.measures if measure in ("var", "mcvar"))
    if not measures:
        raise InputError(f"{folder.path} has no VaR; run it with --measures price,var.")
    keys = ["level", "name", "kind"]
    held = folder.table("pnl", filters=_LEVELS).to_pandas().groupby(keys)
    own = {"portfolio": trades, "out": out, "measures": measures, "currency": summary["currency"]}
    plain = {
        "stress": None,
        "replays": (),
        "ladder": None,
        "group_by": (),
        "sheet": sheets_of(job.model_copy(update=own | {"stress": None})),
        "strict": False,
        "overwrite": False,
    }
    here = {
        "device": device_for(folder, device),
        "executor": "auto",
        "scheduler": None,
        "workers": None,
        "shards": None,
    }
    driver.run(job.model_copy(update=own | plain | here))

    added = RunFolder(out).table("pnl", filters=_LEVELS).to_pandas().groupby(keys)
    rows = []
    for figure in RunFolder(out).table("risk", filters=_LEVELS).to_pylist():
        key, read, level = (
            tuple(figure[k] for k in keys),
            _READ[figure["measure"]],
            figure["confidence"],
        )
        extra = added.get_group(key)["pnl"].to_numpy()
        base = held.get_group(key) if key in held.groups else None
        pnl = 0 * extra if base is None else base["pnl"].to_numpy()
        before, after = float(read(pnl, level)), float(read(pnl + extra, level))
        complete = figure["complete"] and (base is None or bool(base["complete"].all()))
        figures = {
            "before": before,
            "after": after,
            "change": after - before,
            "alone": figure["value"],
        }
        rows.append(
            {k: figure[k] for k in (*keys, "measure", "confidence")}
            | figures
            | {"complete": complete}
        )
    return pd.DataFrame(rows)
