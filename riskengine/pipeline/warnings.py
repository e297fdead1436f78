"""Brings together the warnings of a run, whichever process gave them, and whenever."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from riskengine.errors import InputError
from riskengine.notices import collecting, warn
from riskengine.run.folder import RunFolder
from riskengine.run.storage import write_json

_PLAN = "plan/plan.json"


def repeat_earlier_warnings(folder: RunFolder) -> None:
    for message in folder.read_json(_PLAN).get("warnings", ()):
        warn(message)


@contextmanager
def saving_warnings(folder: RunFolder) -> Iterator[None]:
    """For the next resume, however this try ends."""
    with collecting() as given:
        try:
            yield
        finally:
            with suppress(OSError, InputError):  # must not hide the error that ended the try
                if given and given != (plan := folder.read_json(_PLAN)).get("warnings"):
                    write_json(folder / _PLAN, plan | {"warnings": given})


def warnings_so_far(of_workers: list[str], unheard: bool) -> list[str]:
    """Workers have printed their own, which are `unheard` if that went to another terminal."""
    with collecting() as given:
        for message in of_workers if unheard else ():
            warn(message)
        return list(dict.fromkeys([*given, *of_workers]))
