"""Reads a limits file, and refuses any limit that the run could not check."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from riskengine.errors import InputError, suggestion
from riskengine.inputs.cells import as_text
from riskengine.inputs.limits import check_size
from riskengine.inputs.names import matched
from riskengine.inputs.rows import Range, Rows
from riskengine.inputs.spelling import simplified
from riskengine.inputs.tables import Headings, Table, read_table
from riskengine.market.scenarios import Scenarios
from riskengine.measures import MEASURES, measures_of
from riskengine.measures.limits import EACH, Figure, Limit
from riskengine.notices import some
from riskengine.resolve.size import MAX_TAG_CELLS
from riskengine.settings import Job, Reading

MAX_LIMITS = 100_000
_FAULTS_EXPLAINED = 10
_HEADINGS = Headings(
    ("level", "name", "measure", "limit", "confidence"),
    {"metric": "measure", "group": "name", "max": "limit", "limit_amount": "limit"},
    keys=("measure",),
    labels=("level", "name", "measure"),
)
_AMOUNT = Range(
    1e-12, 1e18, "it must be above 0: the largest loss or size that is allowed", is_decimal=False
)
_CONFIDENCE = Range(0, 1, "write 99% as 0.99")
_WORST_STRESS = "worst_stress"
# For each kind of scenario with a tail: what goes before var and es, and what asks for it.
_TAILS = {
    "historical": ("", "var in --measures"),
    "stressed": ("stressed_", "--stressed-window, and var in --measures"),
    "monte_carlo": ("mc_", "mcvar in --measures"),
}
_WITH_CONFIDENCE = re.compile(r"(\D+?)\(?(\d+(?:[.,]\d+)?) ?%\)?")  # as results are labelled
_SYNONYMS = {"expectedshortfall": "es", "valueatrisk": "var", "svar": "stressedvar"}


class _LimitError(Exception):
    """A column of the row, the remedy, and perhaps the words that may have been meant."""


def _plain(text: str) -> str:
    return simplified(text).replace("_", "")


def read_limits_file(path: Path, reading: Reading) -> Table:
    file = read_table(path, _HEADINGS, reading)
    file.drop_totals(unless_given=("measure",))
    check_size(file.name, len(file), MAX_LIMITS, "rows")
    rows = Rows(file, reading)
    rows.require_columns("level", "measure", "limit")
    rows.warn_of_unknown_columns()
    if not len(file):
        raise InputError(f"{file.name} has no limits.")
    return file


@dataclass(frozen=True)
class _Choices:
    """What a run's limits may name. Its own words are matched in any case or spacing."""

    job: Job
    levels: dict[str, str]
    figures: dict[str, Figure]
    lacking: dict[str, str]  # the figures of other runs, and what asks for each
    stress: dict[str, str]  # scenarios, by their own spelling and in lower case

    @cached_property
    def words(self) -> list[str]:
        return [*(figure.measure for figure in self.figures.values()), *self.stress.values()]

    @classmethod
    def of(cls, job: Job, scenarios: Scenarios) -> "_Choices":
        kinds, figures, lacking = scenarios.by_kind(), dict[str, Figure](), dict[str, str]()

        def add(figure: Figure, is_made: bool, asked_by: str) -> None:
            if is_made:
                figures[_plain(figure.measure)] = figure
            else:
                lacking[_plain(figure.measure)] = asked_by

        for kind, (prefix, asked_by) in _TAILS.items():
            # A run with no historical VaR has one other.
            own = "monte_carlo" if kind == "historical" and kind not in kinds else kind
            for key in ("var", "es"):
                add(Figure(prefix + key, "risk", key, own), own in kinds, asked_by)
        for measure in MEASURES.values():
            for column in (column for column in measure.columns if column.additive):
                figure = Figure(column.name, "totals", column.name)
                add(figure, measure in measures_of(job), f"{measure.key} in --measures")
        add(Figure(_WORST_STRESS, "pnl", None), "stress" in kinds, "stress in --measures")
        names = kinds["stress"].names.tolist() if "stress" in kinds else []
        levels = ("total", "product", *job.levels)
        return cls(
            job,
            {_plain(level): level for level in levels} | {level: level for level in levels},
            figures,
            lacking,
            {name.casefold(): name for name in names} | {name: name for name in names},
        )

    def level(self, text: str, figure: Figure) -> str:
        level = self.levels.get(text) or self.levels.get(_plain(text))
        if level is None:
            known = ", ".join(dict.fromkeys(self.levels.values()))
            raise _LimitError("level", f"it must be one of {known}, or be added to --group-by")
        if level not in ("total", *self.job.levels) and figure.table != "totals":
            raise _LimitError("level", "its P&L is added up only if it is in --group-by")
        if level in self.job.totals_only and figure.table != "totals":
            remedy = (
                "it has totals but no VaR, ES or stress, since it is in --totals-only or would "
                f"take --group-by past {MAX_TAG_CELLS:,} cells of P&L; limit a coarser level"
            )
            raise _LimitError("level", remedy)
        return level

    def figure(self, text: str, confidence: float) -> Figure:
        scenario = self.stress.get(text) or self.stress.get(text.casefold())
        if not scenario and (stated := _WITH_CONFIDENCE.fullmatch(text)):
            text, own = stated[1], float(stated[2].replace(",", ".")) / 100
            if abs(own - confidence) > 1e-12:
                raise _LimitError("confidence", "the measure states another")
            confidence = own
        word = _SYNONYMS.get(word := _plain(text), word)
        if scenario and word in self.figures:
            raise _LimitError("measure", "a stress scenario has that name too; rename that")
        if not scenario and word in self.lacking:
            raise _LimitError("measure", f"the run does not give it; it needs {self.lacking[word]}")
        if not scenario and word not in self.figures:
            measures = ", ".join(figure.measure for figure in self.figures.values())
            others = "a stress scenario" if self.stress else "with stress in --measures, a scenario"
            raise _LimitError("measure", f"it must be {measures} or {others}", self.words)
        figure = Figure(scenario, "pnl", scenario) if scenario else self.figures[word]
        if figure.table != "risk":
            if not np.isnan(confidence):
                raise _LimitError("confidence", "only VaR and ES have one")
            return figure
        made = self.job.var_confidence if figure.key == "var" else self.job.es_confidence
        wanted = [own for own in made if not abs(own - confidence) > 1e-12]
        if not wanted:
            remedy = f"the run has {some(made)}; add it to --{figure.key}-confidence"
            raise _LimitError("confidence", remedy)
        return replace(figure, confidence=wanted[0])


def _texts(rows: Rows, name: str) -> list[str]:
    return list(as_text(rows.column(name)).fill_null("").to_pylist())


def _spelled(levels: list[str], names: list[str], groups: Mapping[str, Sequence[str]]) -> list[str]:
    """Each name as its level has it, if only its case or the encoding of its accents differs."""
    found = np.array(names, object)
    for level, known in groups.items():
        own = np.array(levels) == level
        exact, composed = set(known), {normalize("NFC", name): name for name in known}
        alike = matched([normalize("NFC", name) for name in found[own]], composed)
        pairs = zip(found[own], alike, strict=True)
        found[own] = [name if name in exact else composed.get(one, name) for name, one in pairs]
    return list(found)


def limits_in(
    file: Table, job: Job, scenarios: Scenarios, names: Mapping[str, pa.Array]
) -> list[Limit]:
    """`names` are those of the groups at each level below the total."""
    rows, choices = Rows(file, job), _Choices.of(job, scenarios)
    amounts, confidences = (
        rows.number("limit", _AMOUNT),
        rows.number("confidence", _CONFIDENCE, np.nan),
    )
    levels, measures, figures = _texts(rows, "level"), _texts(rows, "measure"), dict[int, Figure]()

    def reject(row: int, column: str, remedy: str) -> None:
        rows.subset(np.array([row])).reject(np.ones(1, bool), column, remedy)

    def near(word: str, known: Sequence[str]) -> str:
        """Looking is slow, and only the first faults are shown."""
        return suggestion(word, known, 0.6) if len(rows.faults) < _FAULTS_EXPLAINED else ""

    for row in np.flatnonzero(rows.good).tolist():
        try:
            figure = choices.figure(measures[row], confidences[row])
            levels[row], figures[row] = choices.level(levels[row], figure), figure
        except _LimitError as error:
            column, remedy, *words = error.args
            reject(row, column, remedy + (near(measures[row].casefold(), *words) if words else ""))
    groups = {"total": ["total"]} | {n: names[n].to_pylist() for n in names.keys() & set(levels)}
    known = {level: {*own, EACH} - {""} for level, own in groups.items()}
    spelled, limits = _spelled(levels, _texts(rows, "name"), groups), dict[object, Limit]()
    for row, figure in figures.items():
        level, name = levels[row], spelled[row]
        name = "total" if level == "total" and name in ("", EACH) else name
        if name not in known[level]:
            remedy = f"name a {level} of the portfolio, or {EACH} for each"
            remedy = "leave it blank" if level == "total" else remedy + near(name, groups[level])
            reject(row, "name", remedy)
        elif (level, name, figure) in limits:
            reject(row, "measure", f"another row limits it for {level} '{name}'; keep one")
        limits[level, name, figure] = Limit(level, name, figure, float(amounts[row]))
    rows.refuse_faults()
    return list(limits.values())
