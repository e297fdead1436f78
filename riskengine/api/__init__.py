"""The Python API. Options are those of a job file; see `riskengine.settings.Job`."""

from riskengine.analyses.trend import Trend
from riskengine.analyses.whatif import WhatIf
from riskengine.api.arguments import AnyPath
from riskengine.api.markets import calibrate, import_file
from riskengine.api.questions import (
    Backtest,
    Comparison,
    backtest,
    compare,
    trade_pnl,
    trend,
    whatif,
)
from riskengine.api.runs import Run, load_run, price, run_job
from riskengine.extensions import register

__all__ = [
    "AnyPath",
    "Backtest",
    "Comparison",
    "Run",
    "Trend",
    "WhatIf",
    "backtest",
    "calibrate",
    "compare",
    "import_file",
    "load_run",
    "price",
    "register",
    "run_job",
    "trade_pnl",
    "trend",
    "whatif",
]
