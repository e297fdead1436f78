"""Payoffs from the job's file of scripts."""

from dataclasses import replace

import numpy as np

from riskengine.backends.records import I32, Definition, Record
from riskengine.columns import SAME_DATE, Array, Ragged, joined
from riskengine.errors import suggestion
from riskengine.inputs.cells import distinct
from riskengine.inputs.headings import Headings
from riskengine.inputs.rows import Range, Rows
from riskengine.market.records import SLICE
from riskengine.market.underliers import Curves
from riskengine.products import legs
from riskengine.products.base import Contract, Today
from riskengine.products.cash_flows import CashFlows, Period, in_turn
from riskengine.products.terms import read_observations
from riskengine.products.trades import Observations, Trades
from riskengine.scripts.library import Script, program_of
from riskengine.scripts.translation import ScriptError

_PARAMETER = Range(-1e15, 1e15, "its size must be at most 1e15")
_LEAVES_NOTHING = 1e5  # a rate at which tomorrow's payments are worth nothing


def _read_parameters(rows: Rows, script: Script) -> Array:
    """Each is in the column of its name, however that is spelt."""
    wanted, columns = Headings(tuple(script.parameters)), rows.table.columns
    spelt = {wanted.resolve(name): name for name in columns} | {name: name for name in columns}
    found = np.empty((len(rows), len(script.parameters)))
    for place, (name, default) in enumerate(script.parameters.items()):
        found[:, place] = rows.number(spelt.get(name, name), _PARAMETER, default)
    return found


def _with_last_to_come(
    future: Observations, past: Ragged, years: Array
) -> tuple[Observations, Ragged]:
    """On the day of its expiry a trade has one date left, which observes that day's spots."""
    due = past.times > past.each(years) - SAME_DATE
    ends = (years < SAME_DATE) & (past.any(due) | (future.count > 0))
    dates = future.dates.replaced(ends, Ragged(np.ones(len(years), np.int32), years, 0 * years))
    return replace(future, count=np.where(ends, 1, future.count), dates=dates), past.keep(~due)


class Scripted(legs.OnLegs):
    name, kernel = "script", "Script"
    terms = Record(
        "ScriptTerms",
        **dict.fromkeys(("initial_levels", "parameters", "past", "dates"), SLICE),
        observations=I32,
    )
    columns, tag_columns = ("observations",), ("script", "initial_levels")
    takes_any_column = keeps_order_of_legs = True
    fixed_terms = ("source",)
    last_instant = 1e-36  # only a path can run a script, and in this time no bit of it moves
    tuning = replace(legs.TUNING, jumps=True)

    def read(self, rows: Rows, today: Today) -> Contract:
        (names, codes), count = distinct(rows.column("script")), len(today.legs)
        rows.reject(codes < 0, "script", "name a function of --payoffs")
        sources, parameters = np.full(len(rows), "", object), Ragged.empty(len(rows))
        for code, name in enumerate(names):
            users = codes == code
            if (script := today.scripts.get(name)) is None:
                hint = suggestion(name, list(today.scripts))
                rows.reject(users, "script", f"--payoffs has no such function{hint}")
                continue
            try:
                program_of(script.source, count)
            except ScriptError as error:
                rows.reject(users, "script", str(error))
            own = np.zeros((len(rows), len(script.parameters)))
            own[users], sources[users] = _read_parameters(rows.subset(users), script), script.source
            parameters = parameters.replaced(users, legs.by_leg(own))

        future, past = read_observations(rows, today.years)
        rows.reject(future.continuous, "observations", "give a count, or dates")
        future, past = _with_last_to_come(future, past, today.years)
        listed = future.dates
        early = (listed.counts > 0) & ~listed.any(listed.times > listed.each(today.years) - 1e-5)
        rows.reject(early | (future.count == 0), "observations", "the last must be on its expiry")
        closes = legs.past_levels(rows, today, past)
        terms = {
            "source": sources,
            "parameters": parameters,
            "initial_levels": legs.by_leg(legs.read_initial_levels(rows, today)),
            "past": Ragged(past.counts * count, past.times.repeat(count), closes.ravel()),
        }
        return Contract(terms, future)

    def cash_flows(self, trades: Trades, period: Period) -> CashFlows:
        """Only its kernel knows what it pays. So it is valued on each date in turn, with the
        earlier ones as its past, and the later ones discounted away."""
        coming, count = trades.observation_dates(), len(trades.legs)
        paid, ended, dates = np.zeros(len(trades)), period.settles(trades), period.due(coming)
        before_expiry = dates.times < dates.each(trades.underliers.years) - SAME_DATE
        dates = dates.keep(before_expiry | dates.each(ended))
        closes = period.closes(trades, dates, True)
        for number, (owners, entries) in enumerate(in_turn(dates)):
            now, ahead, own = dates.times[entries], coming[owners], trades.take(owners)
            ahead = ahead.keep(ahead.times > ahead.each(now) - SAME_DATE)
            seen = (entries[:, None] + np.arange(-number, 0)).ravel()
            sizes = np.full(len(owners), number * count, np.int32)
            past = Ragged(sizes, dates.times[seen].repeat(count), closes[seen].ravel())
            own = own.with_terms(past=joined([own.terms["past"], past])).with_spots(closes[entries])
            own = replace(
                own, observations=replace(own.observations, count=ahead.counts, dates=ahead)
            )
            steep = replace(Curves.zero(len(own)), flat=np.full(len(own), _LEAVES_NOTHING))
            paid[owners] += (due := period.value(own.with_market(rate=steep), now))
            if period.later is None:
                ended[owners] |= np.isclose(period.value(own, now), due, rtol=1e-9, atol=1e-9)
        return CashFlows(paid, ended)

    def guided(self, trades: Trades) -> Array:
        return np.ones(len(trades), bool)

    def _programs(self, trades: Trades) -> dict[str, Definition]:
        return {text: program_of(text, len(trades.legs)) for text in set(trades.terms["source"])}

    def payoffs(self, trades: Trades) -> Array:
        programs, count = self._programs(trades), len(trades.legs)
        return np.array(
            [f"Of<{programs[s].name}, {count}>::Payoff" for s in trades.terms["source"]]
        )

    def sources(self, trades: Trades, payoff: str) -> tuple[Definition, ...]:
        return tuple({own for own in self._programs(trades).values() if own.name in payoff})

    def fixed_payments(self, trades: Trades) -> float:
        return 100.0
