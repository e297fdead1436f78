"""Writes what was imported into a folder, without losing anything that is already there."""

import datetime
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from riskengine.errors import InputError
from riskengine.files import published
from riskengine.inputs.job import read_toml
from riskengine.market.curves import Curve
from riskengine.market.folder import TABLE_NAMES, files_by_table, read_market
from riskengine.market.snapshot import MarketSnapshot
from riskengine.notices import some, warn
from riskengine.settings import Reading


class ImportFolder:
    """Changes are staged, so that a refusal leaves the folder as it was."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.is_file() or path.suffix.lower() in (".csv", ".parquet", ".xlsx"):
            raise InputError(
                f"--out {path} must name a folder, since an import writes several files."
            )
        self.path, self._overwrite, self._staged = path, overwrite, dict[str, str]()
        self._tables = files_by_table(path, required=False) if path.is_dir() else {}
        self.job = read_toml(path / "job.toml") if (path / "job.toml").exists() else {}
        self._job_is_ours = self.job.keys() <= {"portfolio", "market", "date", "currency"}

    def market(self, reading: Reading) -> MarketSnapshot:
        return read_market(self.path if self._tables else None, reading)

    def warn_of_zero_rates(self, known: MarketSnapshot, currencies: Iterable[str]) -> None:
        """An earlier import may have assumed them, which must not be passed on in silence."""
        for currency in sorted(currencies):
            if currency in known.curves and not known.curves[currency].rates.any():
                warn(f"{currency} rates are 0, as {self.path} has them; --rate gives another.")

    def claim(self, name: str) -> Path:
        if (self.path / name).exists() and not self._overwrite:
            raise InputError(
                f"{self.path / name} exists; choose another --out, or add --overwrite."
            )
        return self.path / name

    def put(self, name: str, table: pd.DataFrame) -> None:
        self.claim(name)
        self._staged[name] = table.to_csv(index=False)

    def merge(self, name: str, table: pd.DataFrame) -> None:
        """Adds rows to a market table, in place of those with the same first column."""
        text, key = table.to_csv(index=False), table.columns[0]
        if existing := self._tables.get(name):
            heading = text.partition("\n")[0].encode()
            if existing.name != f"{name}.csv" or existing.read_bytes().splitlines()[:1] != [
                heading
            ]:
                raise InputError(
                    f"{existing} is not laid out as an import writes it; choose another --out."
                )
            held = pd.read_csv(existing, dtype=str, keep_default_na=False)
            replaced = held[key].isin(table[key])
            if replaced.any() and not self._overwrite:
                raise InputError(
                    f"{existing} already has {held[key][replaced].iloc[0]}; "
                    "add --overwrite to replace it."
                )
            text = held[~replaced].to_csv(index=False) + text.partition("\n")[2]
        self._staged[f"{name}.csv"] = text

    def merge_curves(self, curves: dict[str, Curve]) -> None:
        tables = (
            pd.DataFrame({"currency": currency, "years": curve.times, "rate": curve.rates})
            for currency, curve in curves.items()
        )
        self.merge("curves", pd.concat(tables))

    def commit(self, date: datetime.date, **job: Any) -> None:
        """Also keeps job.toml, unless the user has made it their own."""
        earlier = self.job.get("date", date)
        if str(earlier) != str(date) and not self._overwrite:
            raise InputError(f"{self.path} is as of {earlier}, not {date}; choose another --out.")
        job = self.job | {name: value for name, value in job.items() if value} | {"date": str(date)}
        if self._tables or any(name.removesuffix(".csv") in TABLE_NAMES for name in self._staged):
            job.setdefault("market", ".")
        if self._job_is_ours:
            lines = (
                f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in job.items()
            )
            self._staged["job.toml"] = "".join(lines)
        elif changed := [f"{k} = {v}" for k, v in job.items() if str(self.job.get(k)) != str(v)]:
            warn(f"{self.path / 'job.toml'} is yours and stays as it is, without {some(changed)}.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        for name, text in self._staged.items():
            with published(self.path / name) as draft:
                draft.write_text(text, encoding="utf-8")
