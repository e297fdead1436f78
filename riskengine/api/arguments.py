"""A Python caller's arguments as the engine's files, and the engine's errors in their terms."""

import inspect
import logging
import os
import re
import tempfile
import textwrap
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskengine.errors import InputError, RiskEngineError, suggestion
from riskengine.importers.settings import ImportOptions
from riskengine.market.folder import TABLE_NAMES
from riskengine.notices import collecting, log
from riskengine.settings import Job

AnyPath: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = AnyPath | pd.DataFrame | pa.Table
Market: TypeAlias = AnyPath | Mapping[str, pd.DataFrame | pa.Table]
Device: TypeAlias = Literal["auto", "cpu", "gpu"]

_FIELDS = Job.model_fields | ImportOptions.model_fields
_SWITCHES = {"minimise_es", *(name for name, own in _FIELDS.items() if own.annotation is bool)}
_NAMES = {*_FIELDS, *_SWITCHES, "min_multiple", "max_multiple", "name"}
_FLAG = re.compile(r"(?<![\w'/-])--([a-z][a-z-]*)(?: (\w+(?:,\w+)*(?![\w-])|[.,](?= |$)))?")
_REFUSED = re.compile(r"(^|; )([a-z]+(?:-[a-z]+)+)(?= is )")
_PLACEHOLDER = re.compile(r"(\w=) (FILE|YYYY-MM-DD)")


def _as_argument(found: re.Match[str]) -> str:
    name, word = found[1].replace("-", "_"), found[2]
    if name not in _NAMES:
        return found[0]
    kind = _FIELDS[name].annotation if name in _FIELDS else None
    choices = {
        *typing.get_args(kind),
        *(c for k in typing.get_args(kind) for c in typing.get_args(k)),
    }
    if word and (word in choices or (name == "measures" and "," in word)):
        return f"{name}={word!r}"
    return f"{name}={'True' * (name in _SWITCHES)}" + f" {word}" * bool(word)


def respelt(message: str) -> str:
    """With `--group-by` as `group_by=`, and `--device cpu` as `device='cpu'`."""

    def refused(found: re.Match[str]) -> str:
        return found[1] + name if (name := found[2].replace("-", "_")) in _NAMES else found[0]

    message = _REFUSED.sub(refused, _FLAG.sub(_as_argument, message))
    return _PLACEHOLDER.sub(lambda m: m[1] + f"'{m[2]}'" * (m[2] != "FILE"), message)


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("date")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and text in one column
            columns.append(pa.array(column.astype("string"), from_pandas=True))
    return pa.table(columns, [str(name) for name in frame.columns])


class Arguments:
    """Saves tables in a folder that lasts for one call."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self._names = scratch, dict[str, str]()

    def path(self, name: str, given: Any, kinds: str = "a path") -> Path:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"{name} is a {type(given).__name__}; give {kinds}.")
        return Path(given)

    def _saved(self, label: str, table: Any, path: Path) -> Path:
        if not isinstance(table, pd.DataFrame | pa.Table):
            raise InputError(f"{label} is a {type(table).__name__}; give a DataFrame.")
        self._names[path.name] = label
        if isinstance(table, pd.DataFrame) and table.columns.nlevels > 1:
            self._names[(path := path.with_suffix(".csv")).name] = label
            table.to_csv(path)  # as yfinance's downloads are saved
        else:
            pq.write_table(_as_arrow(table) if isinstance(table, pd.DataFrame) else table, path)
        return path

    def table(self, name: str, given: Any) -> Path:
        if isinstance(given, pd.DataFrame | pa.Table):
            return self._saved(name, given, self.scratch / f"{name}.parquet")
        return self.path(name, given, "a path or a DataFrame")

    def market(self, given: Any) -> Path:
        if not isinstance(given, Mapping):
            return self.path("market", given, "a folder, or a dict of DataFrames by table")
        (folder := self.scratch / "market").mkdir()
        for name, table in given.items():
            if name not in TABLE_NAMES:
                raise InputError(
                    f"market has a table {name!r}{suggestion(str(name), TABLE_NAMES)}; its tables "
                    f"are {', '.join(TABLE_NAMES)}."
                )
            self._saved(f"market[{name!r}]", table, folder / f"{name}.parquet")
        return folder

    def _payoffs(self, given: Any) -> Path:
        """Of functions, only the text is used."""
        if not callable(given) and not isinstance(given, list | tuple):
            return self.path("payoffs", given, "a path or functions")
        try:
            texts = map(inspect.getsource, [given] if callable(given) else given)
            text = "\n".join(map(textwrap.dedent, texts))
        except (OSError, TypeError) as error:
            raise InputError(
                f"payoffs: a function's source cannot be read ({error}); give a file."
            ) from error
        (path := self.scratch / "payoffs.py").write_text(text, encoding="utf-8")
        return path

    def options(self, **given: Any) -> dict[str, Any]:
        """A job's, without those that are None."""
        found = {name: own for name, own in given.items() if own is not None}
        for name in found.keys() & {"portfolio", "history", "stress", "limits"}:
            found[name] = self.table(name, found[name])
        for name, save in (("market", self.market), ("payoffs", self._payoffs)):
            if name in found:
                found[name] = save(found[name])
        return found

    def in_words(self, message: str) -> str:
        message = message.replace(f"{self.scratch}/market/", "").replace(f"{self.scratch}/", "")
        for file, label in self._names.items():
            message = re.sub(rf"(?<![\w/]){re.escape(file)}", label, message)
        return respelt(message)

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.in_words(record.getMessage()), ()
        return True


@contextmanager
def called() -> Iterator[Arguments]:
    """Around each public function. Errors and logged warnings name its arguments."""
    with collecting(), tempfile.TemporaryDirectory() as scratch:
        log.addFilter(arguments := Arguments(Path(scratch)))
        try:
            yield arguments
        except RiskEngineError as error:
            error.args = (arguments.in_words(str(error)),)
            raise
        finally:
            log.removeFilter(arguments)
