"""Rolling VaR against the next day's P&L of today's book, held unchanged through the history."""

from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from riskengine.columns import Array
from riskengine.errors import InputError
from riskengine.files import published
from riskengine.inputs.job import make_job
from riskengine.measures.tail import value_at_risk
from riskengine.pipeline import driver
from riskengine.pipeline.stages import Observer
from riskengine.run.folder import RunFolder
from riskengine.run.manifest import snapshot_job
from riskengine.run.storage import write_json
from riskengine.settings import MAX_SCENARIOS, Job


def _log_likelihood(hits: float, misses: float, chance: float | None = None) -> float:
    """Of Bernoulli trials, at the given chance or else the fitted one."""
    if chance is None:
        chance = hits / max(1, hits + misses)
    return float(scipy.special.xlogy(hits, chance) + scipy.special.xlogy(misses, 1 - chance))


def coverage_tests(exceeded: Array, confidence: float) -> dict[str, Any]:
    """Kupiec's test of the rate (1995), Christoffersen's of independence (1998), and Basel's
    zone."""
    days, hits, chance = len(exceeded), int(exceeded.sum()), 1 - confidence
    rate = 2 * (_log_likelihood(hits, days - hits) - _log_likelihood(hits, days - hits, chance))
    calm, after_calm, recovered, repeated = np.bincount(
        2 * exceeded[:-1] + exceeded[1:], minlength=4
    )
    apart = _log_likelihood(after_calm, calm) + _log_likelihood(repeated, recovered)
    clustering = 2 * (apart - _log_likelihood(after_calm + repeated, calm + recovered))
    # In a short test even no exception at all is likelier than 95%, which is no fault of the VaR.
    below = scipy.stats.binom.cdf(hits, days, chance) if hits else 0
    statistics = {
        "kupiec": (rate, 1),
        "christoffersen": (clustering, 1),
        "conditional_coverage": (rate + clustering, 2),
    }
    found = {"confidence": confidence, "days": days, "exceptions": hits, "expected": days * chance}
    for name, (statistic, degrees) in statistics.items():
        found |= {
            f"{name}_statistic": max(0.0, statistic),
            f"{name}_p_value": float(scipy.stats.chi2.sf(statistic, degrees)),
        }
    return found | {
        "basel_zone": "green" if below < 0.95 else "yellow" if below < 0.9999 else "red"
    }


def job_to_test(file: Path | None, options: dict[str, Any], scratch: Path) -> Job:
    """Its portfolio may be a run, whose inputs and settings then serve where `options` are
    silent."""
    given = {name: value for name, value in options.items() if value is not None}
    if "portfolio" in given and (given["portfolio"] / "manifest.json").exists():
        stored = snapshot_job(RunFolder(given["portfolio"]), unused=("stress", "limits"))
        kept = stored.model_dump(exclude={"out", "overwrite", "scheduler", "executor"})
        given = kept | given | {"portfolio": stored.portfolio}
    job = make_job(file, **given)
    unused: dict[str, Any] = dict.fromkeys(("stress", "ladder", "limits", "stressed_window"))
    return job.model_copy(update=unused | {"out": job.out or scratch, "replays": ()})


def backtest(
    job: Job, days: int, observer: Observer | None = None
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Revalues the book over `days` more than the window, and adds backtest.parquet and
    backtest.json to that run. Returns its summary, and the tests at each confidence."""
    if job.history is None or job.horizon != 1:
        raise InputError("A backtest needs --history, and a horizon of one day.")
    if not isinstance(days, Integral) or not 2 <= days <= MAX_SCENARIOS:
        raise InputError(
            f"days is {days!r}: it must be a whole number from 2 to {MAX_SCENARIOS:,}."
        )
    summary = driver.run(
        job.model_copy(update={"measures": ("price", "var"), "window": job.window + days}), observer
    )
    assert job.out is not None
    folder = RunFolder(job.out)
    total = folder.table("pnl", filters=[("level", "=", "total")]).to_pandas()
    pnl = total["pnl"].to_numpy()
    windows = np.lib.stride_tricks.sliding_window_view(pnl[:-1], job.window)
    tables, tests = [], []
    for confidence in job.var_confidence:
        var, realised = value_at_risk(windows, confidence), pnl[job.window :]
        dates = total["scenario"].to_numpy()[job.window :]
        tables.append(
            pd.DataFrame(
                {
                    "date": dates,
                    "confidence": confidence,
                    "var": var,
                    "pnl": realised,
                    "exception": -realised > var,
                }
            )
        )
        tests.append(coverage_tests(-realised > var, confidence))
    with published(folder / "backtest.parquet") as draft:
        pd.concat(tables).to_parquet(draft, index=False)
    write_json(
        folder / "backtest.json",
        {"window": job.window, "complete": summary["complete"], "tests": tests},
    )
    return summary, tests
