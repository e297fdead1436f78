"""Importing vendors' files, and fitting models to a market."""

from typing import Any

import pandas as pd

from riskengine.analyses.calibrate import calibrations
from riskengine.api.arguments import AnyPath, Device, Market, Source, called
from riskengine.backends import open_backend, resolve_device
from riskengine.importers.settings import ImportOptions
from riskengine.inputs.job import checked
from riskengine.market.folder import read_market
from riskengine.settings import Execution, Reading


def import_file(file: Source, out: AnyPath, **options: Any) -> list[str]:
    """Does what `riskengine import` does, and returns the lines of its report. `out` then holds a
    job.toml for `run_job`."""
    from riskengine.importers import formats

    with called() as arguments:
        paths = arguments.table("file", file), arguments.path("out", out)
        lines = formats.import_file(*paths, checked(ImportOptions, options))
        return list(map(arguments.in_words, lines))


def calibrate(
    market: Market, underlying: str | None = None, *, device: Device = "auto", **options: Any
) -> pd.DataFrame:
    """Heston's parameters under their portfolio columns' names, for one underlying or for each
    that has a surface. Options are those for reading files, such as `date`."""
    with called() as arguments:
        backend = open_backend(resolve_device(checked(Execution, {"device": device}).device))
        snapshot = read_market(arguments.market(market), checked(Reading, options))
        fits = calibrations(snapshot, underlying, backend)
        return pd.DataFrame([fit.as_row(name) for name, fit in fits])
