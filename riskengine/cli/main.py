"""The `riskengine` program."""

import functools
import logging
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from riskengine import __version__
from riskengine.cli import clusters, drill, importing, questions, results, runs, tools
from riskengine.cli.display import err, out
from riskengine.errors import ExitCode, RiskEngineError, StalledError
from riskengine.files import is_disk_full
from riskengine.interrupts import catch_stop_signals, interruptible

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    help="Batch risk for equity options and convertible bonds, on GPUs or CPUs.",
)


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(f"{record.levelname.lower()}: {record.getMessage()}")


def _show_version(wanted: bool) -> None:
    if wanted:
        out.print(f"riskengine {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log each step.")] = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    log = logging.getLogger("riskengine")
    log.setLevel(logging.INFO if verbose else logging.WARNING)
    log.handlers, log.propagate = [_ToConsole()], False


def _with_exit_codes(command: Callable[..., None]) -> Callable[..., None]:
    """Anything not caught here is a bug, and keeps its traceback."""

    @functools.wraps(command)
    def guarded(*arguments: Any, **options: Any) -> None:
        try:
            with interruptible(passing=(StalledError, typer.Exit)):
                command(*arguments, **options)
        except RiskEngineError as error:
            err.print(f"error: {error}")
            if isinstance(error, StalledError):  # an orderly exit would wait for the stuck thread
                os._exit(error.exit_code)
            raise typer.Exit(error.exit_code) from None
        except KeyboardInterrupt:
            err.print("Interrupted. `riskengine resume` finishes a run that had started pricing.")
            raise typer.Exit(ExitCode.INTERRUPTED) from None
        except MemoryError:
            err.print(
                "error: Out of memory. Give the job more, or use fewer trades, scenarios or "
                "workers."
            )
            raise typer.Exit(ExitCode.FAULT) from None
        except OSError as error:
            if not is_disk_full(error):
                raise
            err.print("error: The disk is full. Free some space, then give the command again.")
            raise typer.Exit(ExitCode.INTERRUPTED) from None

    return guarded


for _command in (
    *runs.COMMANDS,
    *results.COMMANDS,
    *drill.COMMANDS,
    *questions.COMMANDS,
    *clusters.COMMANDS,
    *importing.COMMANDS,
    *tools.COMMANDS,
):
    app.command(_command.__name__.rstrip("_"))(_with_exit_codes(_command))


def main() -> None:
    catch_stop_signals()
    # A name that the locale cannot show is spelled out.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    multiprocessing.set_start_method("forkserver", force=True)  # for Dask's workers
    # CuPy takes seconds to compile each CUB reduction, and ours are too small to gain by it.
    os.environ.setdefault("CUPY_ACCELERATORS", "")
    app(prog_name="riskengine")
