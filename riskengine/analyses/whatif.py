"""A run's Greeks, stress, VaR and limits with extra trades, pricing only those."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from riskengine.analyses.extra_trades import completed
from riskengine.analyses.risk_change import READ
from riskengine.analyses.sizing import best_multiples
from riskengine.analyses.stored import device_for, pnl_levels
from riskengine.analyses.tables import Tables
from riskengine.errors import InputError
from riskengine.measures import result_columns
from riskengine.measures.limits import limits_table
from riskengine.notices import release, some, withholding
from riskengine.pipeline import driver
from riskengine.pipeline.limits import stored_limits
from riskengine.resolve.preparation import sheets_of
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import snapshot_job
from riskengine.settings import Job

CHANGES = ("before", "after", "change", "alone")
_GROUP = ["level", "name"]
_FIGURE = [*_GROUP, "kind", "measure", "confidence"]
_LIMIT = [*_GROUP, "measure", "confidence"]
_OF_OTHER_TRADES = "which the portfolio does not hold"


@dataclass(frozen=True, repr=False)
class WhatIf(Tables):
    """For the total, and the books and tags that the extra trades touch. A table that the run's
    measures do not give is empty."""

    risk: pd.DataFrame
    greeks: pd.DataFrame
    stress: pd.DataFrame
    limits: pd.DataFrame  # all of the run's
    sizes: pd.DataFrame  # if the trades were sized
    trades: pd.DataFrame  # their own results

    def _shown(self) -> dict[str, pd.DataFrame]:
        totals = {n: t[t["level"] == "total"] for n, t in self.tables().items() if "alone" in t}
        return {"sizes": self.sizes, "limits": self.limits} | totals


def _job_for(folder: RunFolder, trades: Path, device: str) -> Job:
    """On the run's own market, history and draws."""
    job, summary = snapshot_job(folder, unused=("portfolio",)), folder.read_json("summary.json")
    measures = ("greeks" if name == "sensitivities" else name for name in job.measures)
    levels = pnl_levels(folder)
    own: dict[str, Any] = {
        "portfolio": trades,
        # Not every run has P&L for each of its tags.
        "totals_only": tuple(tag for tag in job.tag_levels if tag not in levels),
        "measures": tuple(dict.fromkeys(measures)),
        "currency": summary["currency"],
        "stress": job.stress if "stress" in job.measures else None,
        "stressed_window": summary.get("stressed_window"),
        "device": device_for(folder, device),
        "executor": "auto",
        **dict.fromkeys(("limits", "scheduler", "workers", "shards")),
        **dict.fromkeys(("strict", "overwrite", "partitioned", "sensitivities_by_trade"), False),
    }
    job = job.model_copy(update=own)
    return job.model_copy(update={"sheet": sheets_of(job)})


def _run(job: Job, folder: RunFolder, **changes: Any) -> RunFolder:
    """Without the warnings that the run itself gave, or that are about its other trades."""
    job, known = (
        job.model_copy(update=changes),
        folder.read_json("summary.json").get("warnings", ()),
    )
    with withholding() as held:
        driver.run(job)
    held.messages = {m for m in held.messages if m not in known and _OF_OTHER_TRADES not in m}
    release([held])
    assert job.out is not None
    return RunFolder(job.out)


def _sizes(
    folder: RunFolder, job: Job, scratch: Path, lowest: float | None, highest: float | None
) -> pd.DataFrame:
    """For the total's first ES: the historical one, or else that of Monte Carlo."""
    measure = next((name for name in ("var", "mcvar") if name in job.measures), None)
    if measure is None:
        raise InputError(f"{folder.path} has no ES to minimise; run it with --measures price,var.")
    alone: dict[str, Any] = {"measures": (measure,), "group_by": ("trade_id",), "totals_only": ()}
    alone |= {"replays": (), **dict.fromkeys(("stress", "ladder", "stressed_window"), None)}
    each = _run(job, folder, **alone, out=scratch / "each")
    if each.job().totals_only:
        raise InputError(f"There are too many hedges to size in {folder.path}'s scenarios.")
    trades = each.table("trades", ["trade_id", "quantity", "message"]).to_pandas()
    kind = ("kind", "=", "historical" if measure == "var" else "monte_carlo")
    own = each.table("pnl", filters=[("level", "=", "trade_id"), kind]).to_pandas()
    if len(bad := trades[~trades["trade_id"].isin(own["name"][own["complete"]])]):
        faults = list(bad["trade_id"].fillna("no id") + " (" + bad["message"] + ")")
        raise InputError(f"These hedges have no P&L to size them by: {some(faults)}.")
    if len(idle := trades["trade_id"][trades["quantity"] == 0]):
        raise InputError(f"Give {some(list(idle))} a quantity other than 0; sizes are multiples.")
    by_trade = own.groupby("name")["pnl"]
    hedges = np.array([by_trade.get_group(name) for name in trades["trade_id"]])
    pnl = folder.table("pnl", filters=[("level", "=", "total"), kind])["pnl"].to_numpy()
    multiples = best_multiples(pnl, hedges, job.es_confidence[0], lowest, highest)
    sizes = {"given": trades["quantity"], "multiple": multiples}
    return trades[["trade_id"]].assign(**sizes, quantity=multiples * trades["quantity"])


def _beside(
    folder: RunFolder, extra: RunFolder, name: str, keys: list[str], amounts: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """A table before, after and alone, in the rows that the extra trades have."""
    alone = extra.table(name).to_pandas()
    filters = [("name", "in", alone["name"].unique().tolist())]
    stored = folder.table(name, filters=filters).to_pandas()
    before = alone[keys].merge(stored, "left", keys).reindex(columns=[*keys, *amounts, "complete"])
    before = before.assign(complete=before["complete"].ne(False))
    before[amounts] = before[amounts].astype(float).fillna(0)
    after = before.assign(complete=before["complete"] & alone["complete"])
    after[amounts] += alone.reindex(columns=amounts).astype(float).fillna(0)
    return before, after, alone


def _risk_of(pnl: pd.DataFrame, figures: pd.DataFrame) -> pd.DataFrame:
    groups, read = pnl.groupby(_FIGURE[:3]), []
    for *key, measure, confidence in figures[_FIGURE].itertuples(index=False):
        own = groups.get_group(tuple(key))
        value = READ[measure](own["pnl"].to_numpy(), confidence)
        read.append((float(value), bool(own["complete"].all())))
    return figures[_FIGURE].join(pd.DataFrame(read, columns=["value", "complete"]))


def _changes(sides: tuple[pd.DataFrame, ...], keys: list[str], column: str) -> pd.DataFrame:
    before, after, alone = (side[column] for side in sides)
    figures = dict(zip(CHANGES, (before, after, after - before, alone), strict=True))
    table = sides[1][keys].assign(**figures, complete=sides[1]["complete"])
    return table[~table["level"].isin(["underlying", "product"])].reset_index(drop=True)


def _limits(folder: RunFolder, after: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if not (limits := stored_limits(folder)):
        return pd.DataFrame()
    touched = limits_table(limits, lambda name: [pa.Table.from_pandas(after[name])]).to_pandas()
    stored = folder.table("limits").to_pandas()
    table = pd.concat([touched, stored]).drop_duplicates(_LIMIT).rename(columns={"value": "after"})
    earlier = {"value": "before", "utilisation": "utilisation_before"}
    table = table.merge(stored[[*_LIMIT, *earlier]].rename(columns=earlier), "left", _LIMIT)
    table = table.fillna(dict.fromkeys(earlier.values(), 0.0))
    figures = ["limit", "before", "after", "utilisation_before", "utilisation"]
    table = table[[*_LIMIT, *figures, "breached", "complete"]]
    return table.sort_values("utilisation", ascending=False, kind="stable", ignore_index=True)


def _joined(folder: RunFolder, extra: RunFolder, sizes: pd.DataFrame) -> WhatIf:
    held = folder.columns_of("totals")
    amounts = [c.name for c in result_columns() if c.additive and c.name in held]
    unknown = {*held, *extra.columns_of("totals")} & {"default_unknown"}
    sides = {"totals": _beside(folder, extra, "totals", _GROUP, [*amounts, *unknown])}
    shown = [name for name in amounts if name in sides["totals"][2] and "_gap" not in name]
    shown = [name for name in shown if not name.endswith("contribution")]
    long = tuple(
        side.melt([*_GROUP, "complete"], shown, "measure", "amount") for side in sides["totals"]
    )
    found = dict.fromkeys(("risk", "stress"), pd.DataFrame())
    found["greeks"] = _changes(long, [*_GROUP, "measure"], "amount")
    if "pnl" in extra.table_names():
        pnl = sides["pnl"] = _beside(folder, extra, "pnl", [*_GROUP, "kind", "scenario"], ["pnl"])
        stress = tuple(side[side["kind"] == "stress"] for side in pnl)
        found["stress"] = _changes(stress, [*_GROUP, "scenario"], "pnl")
    if "risk" in extra.table_names():
        alone = extra.table("risk").to_pandas()
        sides["risk"] = _risk_of(pnl[0], alone), _risk_of(pnl[1], alone), alone
        found["risk"] = _changes(sides["risk"], _FIGURE, "value")
    limits = _limits(folder, {name: own[1] for name, own in sides.items()})
    return WhatIf(**found, limits=limits, sizes=sizes, trades=extra.table("trades").to_pandas())


def with_trades(
    folder: RunFolder,
    trades: Path,
    out: Path,
    device: str = "auto",
    minimise_es: bool = False,
    min_multiple: float | None = None,
    max_multiple: float | None = None,
) -> WhatIf:
    """Runs `trades` into `out`. To minimise ES, each is first given the best multiple of its
    quantity, within any bounds."""
    bounds = [bound for bound in (min_multiple, max_multiple) if bound is not None]
    if bounds and not minimise_es:
        raise InputError("--min-multiple and --max-multiple apply only with --minimise-es.")
    if not np.isfinite(bounds).all() or bounds != sorted(bounds):
        raise InputError("--min-multiple and --max-multiple must be numbers, the first the lower.")
    job, sizes = _job_for(folder, trades, device), pd.DataFrame()
    if {*job.measures} <= {"price"} and folder.job().limits is None:
        raise InputError(f"{folder.path} has no risk to show; run it with --measures price,var.")
    with tempfile.TemporaryDirectory() as name:
        scratch, quantities = Path(name), None
        if minimise_es:
            sizes = _sizes(folder, job, scratch, min_multiple, max_multiple)
            quantities = sizes["quantity"].to_numpy()
        extra = _run(job, folder, portfolio=completed(folder, job, scratch, quantities), out=out)
    return _joined(folder, extra, sizes)


def what_if(folder: RunFolder, trades: Path, out: Path, device: str = "auto") -> pd.DataFrame:
    """VaR and ES alone."""
    return with_trades(folder, trades, out, device).risk
