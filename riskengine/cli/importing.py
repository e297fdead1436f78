"""Commands that turn other people's files into portfolios and markets."""

from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import typer

from riskengine.backends import open_backend, resolve_device
from riskengine.cli.display import out
from riskengine.cli.options import with_options
from riskengine.cli.results import DeviceOption, OverwriteOption, TableOption
from riskengine.importers.settings import ImportOptions
from riskengine.inputs.job import checked
from riskengine.market.folder import read_market
from riskengine.reports.export import export_tables
from riskengine.settings import Reading


@with_options(ImportOptions, without=("percent",))
def import_(
    file: Annotated[Path, typer.Argument(help="The vendor's file, as it was saved.")],
    folder: Annotated[Path, typer.Option("--out", help="A folder to write, or to add to.")],
    **options: Any,
) -> None:
    """Import broker positions, an option chain or Treasury yields."""
    from riskengine.importers.formats import import_file

    for line in import_file(file, folder, checked(ImportOptions, options)):
        out.print(line)
    if (folder / "portfolio.csv").exists() or any(folder.glob("quotes-*.csv")):
        out.print(f"Price it with: riskengine run --job {folder / 'job.toml'} --out RUN")


@with_options(Reading)
def calibrate(
    market: Annotated[Path, typer.Argument(help="A market folder.")],
    underlying: Annotated[
        str | None, typer.Argument(help="By default each that has a surface.")
    ] = None,
    target: TableOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    **options: Any,
) -> None:
    """Fit Heston's parameters to volatility surfaces."""
    from riskengine.analyses.calibrate import calibrations

    data, rows = read_market(market, checked(Reading, options)), []
    for name, fit in calibrations(data, underlying, open_backend(resolve_device(device))):
        out.print(f"{name}: " + ", ".join(f"{key} {x:.6g}" for key, x in fit.parameters.items()))
        out.print(
            f"  over {fit.quotes} quotes, it is off by {100 * fit.rms_vol_error:.2f} volatility "
            f"points RMS, and {100 * fit.largest_vol_error:.2f} at most"
        )
        rows.append(fit.as_row(name))
    if target:
        export_tables(target, {"heston": pa.Table.from_pylist(rows)}, overwrite)


COMMANDS = (import_, calibrate)
