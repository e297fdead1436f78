"""Batch risk for equity options and convertible bonds, on GPUs or CPUs."""

from typing import TYPE_CHECKING, Any

from riskengine.errors import InputError, RiskEngineError

if TYPE_CHECKING:
    from riskengine.api import (
        Backtest,
        Comparison,
        Run,
        Trend,
        WhatIf,
        backtest,
        calibrate,
        compare,
        import_file,
        load_run,
        price,
        register,
        run_job,
        trade_pnl,
        trend,
        whatif,
    )

__version__ = "0.1.0"
__all__ = [
    "Backtest",
    "Comparison",
    "InputError",
    "RiskEngineError",
    "Run",
    "Trend",
    "WhatIf",
    "__version__",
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


def __getattr__(name: str) -> Any:
    """Workers import this package too, and have no use for the API's libraries."""
    if name not in __all__:
        raise AttributeError(f"module 'riskengine' has no attribute '{name}'")
    from riskengine import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
