"""Where the risk is, by group and by trade."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from markupsafe import Markup

from riskengine.columns import places_in
from riskengine.measures.group_totals import DEFAULT_UNKNOWN
from riskengine.measures.risk import CONTRIBUTIONS
from riskengine.reports.frame import NOTHING, heading, tabs
from riskengine.reports.largest import Search, search
from riskengine.reports.results import Results, highest, where
from riskengine.reports.tables import Field, Inner, Row, table, with_figures
from riskengine.reports.text import COLUMN_NAMES, KIND_NAMES, counted, level_name, risk_label

_TOP, _MOST_ISSUERS, _MOST_BONDS, _MOST_FIGURES = 10, 100, 200, 7
_MANY_GROUPS, _TRADES_OF_MANY = 50, 5
_TRADE, _VALUE = Field("trade_id", "Trade", "text"), Field("value", "Value", error="std_error")
_LABELS = [Field(name, name.capitalize(), "text") for name in ("book", "product", "underlying")]
_GREEKS = [Field(key, name) for key, name in COLUMN_NAMES.items() if key != "value"]
_COUNTS = [Field("trades", "Trades", "count"), Field("failed", "Failed", "count")]
_PLAIN_VALUE, _DEFAULT = (
    Field("value", "Value"),
    Field("jump_to_default", "P&L on default", bar=True),
)
_DELTA, _GAMMA, _VEGA = _GREEKS[:3]
_BOND_FIELDS = [
    Field("cheapness", "Cheap by", "move", bar=True),
    *(Field("implied_vol", "Implied vol", "percent"), Field("vol", "Priced at vol", "percent")),
    *(Field("clean_price", "Clean price", "price"), Field("bond_floor", "Bond floor", "price")),
    *(Field("parity", "Parity", "price"), Field("premium", "Premium", "percent"), _PLAIN_VALUE),
]


@dataclass(frozen=True)
class _Groups:
    """The largest at a level, with a search for their largest trades."""

    level: str
    totals: pa.Table
    trades: Search
    more: int

    @classmethod
    def by(cls, column: str, level: str, totals: pa.Table, room: int) -> "_Groups":
        shown = totals.take(highest(np.abs(totals[column].to_numpy()), room))
        most = _TRADES_OF_MANY if len(shown) > _MANY_GROUPS else _TOP
        trades = Search(column, most, level, shown["name"].to_pylist())
        return cls(level, shown, trades, len(totals) - len(shown))

    @property
    def name(self) -> Field:
        return Field("name", level_name(self.level).capitalize(), "text")

    def inner(self, figures: list[Field]) -> Inner:
        labels = [field for field in _LABELS if field.key != self.level][-2:]
        return Inner([_TRADE, *labels, *figures], self.trades.found())


class Positions:
    """Its tables share one pass over the trades."""

    def __init__(self, run: Results) -> None:
        self.run, self._has_greeks = run, "cash_delta" in run.total
        self._greeks = [field for field in _GREEKS if field.key in run.total]
        self._risk = run.read("risk", [("level", "!=", "total")])
        self._by_value = self._levels("value")
        self._by_risk = self._levels(CONTRIBUTIONS[run.tails[0]]) if run.tails else []
        self._issuers = run.defaults and _Groups.by(
            "jump_to_default", "underlying", run.defaults, _MOST_ISSUERS
        )
        self._largest = Search("value", _TOP)
        self._contributors = {k: Search(CONTRIBUTIONS[k], _TOP, signed=True) for k in run.tails}
        searches = [groups.trades for groups in (*self._by_value, *self._by_risk)]
        searches += [self._issuers.trades] if self._issuers else []
        searches += [self._largest, *self._contributors.values()]
        shown = [_TRADE, *_LABELS, _DELTA, _GAMMA, _VEGA]
        self._bonds = self._bond_searches()
        shown += _BOND_FIELDS if self._bonds else []
        search(run.folder, searches + self._bonds, [field.key for field in shown])

    def _levels(self, column: str) -> list[_Groups]:
        return [
            _Groups.by(column, level, totals, self.run.room[level])
            for level, totals in self.run.groups.items()
            if column in totals.column_names
        ]

    def _bond_searches(self) -> list[Search]:
        """Those that are furthest from their marks, and then the largest."""
        if not where(self.run.groups["product"], name="convertible"):
            return []
        columns = self.run.folder.columns_of("trades")
        ranks = [name for name in ("cheapness", "value") if name in columns]
        return [Search(rank, _MOST_BONDS, "product", ["convertible"]) for rank in ranks]

    def _value_table(self, groups: _Groups) -> Markup:
        rows = groups.totals.to_pylist()
        fields = [*with_figures(_COUNTS, rows), _VALUE, *with_figures(self._greeks, rows)]
        return table(
            f"Value{' and Greeks' * self._has_greeks} by {level_name(groups.level)}",
            [groups.name, *fields],
            rows,
            self.run.total | {"name": "Total"},
            inner=groups.inner([_PLAIN_VALUE, *self._greeks[:3]]),
            more=groups.more,
        )

    def _risk_table(self, groups: _Groups) -> Markup:
        """Each kind's first VaR and ES come first, where there is no room for all."""
        run, firsts = self.run, dict[tuple[str, str], dict[str, Any]]()
        for figure in run.figures:
            firsts.setdefault((figure["kind"], figure["measure"]), figure)
        figures = sorted(run.figures, key=lambda f: f not in firsts.values())[:_MOST_FIGURES]
        share = Field(groups.trades.column, "Part of the total's ES", bar=True)
        rows: list[dict[str, Any]] = groups.totals.select(
            ["name", share.key, "complete"]
        ).to_pylist()
        total = {
            "name": "Total",
            share.key: run.total[share.key],
            "complete": run.summary["complete"],
        }
        fields, own = [groups.name, share], where(self._risk, level=groups.level)
        for number, figure in enumerate(figures):
            name = f"{KIND_NAMES[figure['kind']]} " * (figure["kind"] != "historical")
            key = f"figure_{number}"
            found = where(own, **{k: figure[k] for k in ("kind", "measure", "confidence")})
            if not found:  # products have no P&L of their own
                continue
            fields.append(Field(key, name + risk_label(figure), error=f"{key}_error"))
            places = places_in(groups.totals["name"], found["name"])
            cells = found.take(pa.array(places, mask=places < 0)).to_pylist()
            for row, cell in zip([total, *rows], [figure, *cells], strict=True):
                row |= {key: cell["value"], f"{key}_error": cell.get("std_error")}
                row["complete"] &= cell.get("complete") is not False
                row.setdefault("by_greeks", cell.get("delta_gamma_vega"))
        if len(fields) > 2 and total["by_greeks"] is not None:
            fields.insert(3, Field("by_greeks", f"{fields[2].heading} by Greeks"))
        return table(
            f"{'VaR and ' * (len(fields) > 2)}ES by {level_name(groups.level)}",
            fields,
            rows,
            total,
            "Loss is positive. Parts add up to the total's ES, and a hedge's is negative. "
            + "A group's own VaR and ES are as if it stood alone." * (len(fields) > 2),
            groups.inner([share, _PLAIN_VALUE]),
            groups.more,
        )

    def groups(self) -> list[Markup]:
        blocks = [
            tabs({f"By {level_name(own.level)}": make(own) for own in levels})
            for make, levels in (
                (self._risk_table, self._by_risk),
                (self._value_table, self._by_value),
            )
        ]
        (largest,) = self._largest.found()
        fields = [_TRADE, *_LABELS, Field("value", "Value", bar=True), *self._greeks[:3]]
        return [*blocks, table("Largest positions", fields, largest)]

    def contributors(self, kind: str) -> Markup:
        share = Field(CONTRIBUTIONS[kind], "Part of the total's ES", bar=True)
        (trades,) = self._contributors[kind].found()
        return table("Trades that add most to ES", [_TRADE, *_LABELS, share, _PLAIN_VALUE], trades)

    def _defaults(self) -> Markup:
        if not self._issuers:
            return NOTHING
        rows = self._issuers.totals.to_pylist()
        for row in rows:
            row["complete"] &= not row.get(DEFAULT_UNKNOWN)
        note = "Each issuer alone, with its stock at zero, and net of hedges."
        if unknown := self.run.total.get(DEFAULT_UNKNOWN):
            note += f" It lacks {counted(unknown, 'trade')} with no value on default."
        fields = [_DEFAULT, _COUNTS[0], _PLAIN_VALUE, *with_figures([_DELTA, _GREEKS[4]], rows)]
        return table(
            "Worst defaults by issuer",
            [Field("name", "Issuer", "text"), *fields],
            rows,
            note=note,
            inner=self._issuers.inner([_DEFAULT, _PLAIN_VALUE]),
            more=self._issuers.more,
            first=_TOP,
        )

    def _convertibles(self) -> Markup:
        found: dict[str, Row] = {b["trade_id"]: b for own in self._bonds for b in own.found()[0]}
        if not (rows := list(found.values())[:_MOST_BONDS]):
            return NOTHING
        note = "None has a market price, so there is no cheapness. The largest come first."
        if any(row.get("cheapness") is not None for row in rows):
            note = "Furthest from their marks first. Cheap is a model price above the mark."
        (total,) = where(self.run.groups["product"], name="convertible").to_pylist()
        fields = [_TRADE, *with_figures(_BOND_FIELDS, rows)]
        return table("Convertibles", fields, rows, note=note, more=total["trades"] - len(rows))

    def credit(self) -> list[Markup]:
        blocks = [self._defaults(), self._convertibles()]
        return [heading("Issuers"), *blocks] if any(blocks) else []
