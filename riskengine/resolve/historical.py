"""Scenarios from a history: its own moves, replays of a date range, and draws fitted to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from riskengine.columns import DAY, SAME_DATE, Array, Columns, Ragged
from riskengine.errors import InputError
from riskengine.inputs.limits import check_size
from riskengine.market.factors import Kind, RiskFactor
from riskengine.market.history import History
from riskengine.market.scenarios import BY_TENOR_SUFFIX, MISSING, ScenarioSet, check_scenarios
from riskengine.measures.stressed import YEAR_OF_MOVES
from riskengine.notices import some
from riskengine.settings import MAX_SCENARIOS, WORST_YEAR

# A factor that has to be carried forward over more of its window than this has no history.
_MOST_FILLED = 0.2
_SUSPICIOUS_MOVE, _SUSPICIOUS_DEVIATIONS = 0.3, 12
_LONG_WEEKEND = 4 * DAY  # by which a range may overhang the history


@dataclass
class FactorMoves:
    """Builds the series of moves between pairs of dates, and notes what a reader should know."""

    history: History
    starts: Array
    ends: Array
    proxies: Mapping[str, str]
    notes: list[dict[str, Any]]
    outcome: str = "its trades fail"  # if a spot lacks some of the moves
    factors: dict[tuple[RiskFactor, ...], int] = field(default_factory=dict)
    series: list[Array] = field(default_factory=list)

    def _note(self, factor: RiskFactor | str, kind: str, places: Array, detail: str) -> None:
        dates = [str(date) for date in self.history.dates[places[:20]]]
        note = {"factor": str(factor), "kind": kind, "count": len(places), "dates": dates}
        self.notes.append(note | {"detail": detail})

    def _own(self, factor: RiskFactor) -> Array:
        """NaN before the factor's history starts. Gaps are filled with the last level."""
        levels = self.history.levels(factor)
        latest = np.maximum.accumulate(np.where(np.isnan(levels), -1, np.arange(len(levels))))
        filled = np.append(levels, np.nan)[latest]
        used = np.union1d(self.starts, self.ends)
        gaps = used[np.isnan(levels[used]) & (latest[used] >= 0)]
        if len(gaps) > max(2, _MOST_FILLED * len(used)):
            filled = levels
        elif len(gaps):
            self._note(factor, "gap", gaps, "filled with the last level")
        if factor.kind.moves_by_difference:
            return np.asarray(filled[self.ends] - filled[self.starts])
        if factor.kind is Kind.SPOT:
            self._note_jumps(factor, filled[used[0] : used[-1] + 1], used[0])
        return np.asarray(filled[self.ends] / filled[self.starts] - 1)

    def _note_jumps(self, factor: RiskFactor, levels: Array, first: int) -> None:
        returns = np.abs(np.diff(np.log(levels)))
        if np.isnan(returns).all():
            return
        typical = 1.48 * np.nanmedian(returns) if len(returns) > 10 else 0
        jumps = np.flatnonzero(returns > max(_SUSPICIOUS_MOVE, _SUSPICIOUS_DEVIATIONS * typical))
        if len(jumps):
            ratios = ", ".join(f"{levels[j + 1] / levels[j]:.3g}" for j in jumps[:5])
            self._note(
                factor, "jump", jumps + first + 1, f"by a ratio of {ratios}: an unadjusted split?"
            )

    def row(self, *candidates: RiskFactor, required: bool = False) -> int:
        """The row of the first candidate, with later ones standing in wherever it has no move."""
        present = tuple(name for name in dict.fromkeys(candidates) if name in self.history)
        if present and present not in self.factors:
            moves = self._own(present[0])
            for stand_in in present[1:]:
                if (holes := np.isnan(moves)).any():
                    self._note(present[0], "proxy", self.ends[holes], f"moves of {stand_in}")
                    moves = np.where(holes, self._own(stand_in), moves)
            if (holes := np.isnan(moves)).any():
                outcome = self.outcome if required else "it stays still"
                self._note(present[0], "missing", self.ends[holes], f"no history, so {outcome}")
            self.series.append(np.nan_to_num(moves))
            self.factors[present] = MISSING if required and holes.any() else len(self.series)
        return self.factors.get(present, MISSING if required else 0)

    @cached_property
    def _by_tenor(self) -> dict[tuple[Kind, str], list[RiskFactor]]:
        """The history's term structures, in order of tenor."""
        found: dict[tuple[Kind, str], list[RiskFactor]] = {}
        dated = (f for f in self.history.factors if f.tenor and f.strike is None)
        for factor in sorted(dated, key=lambda factor: factor.years):
            own = found.setdefault((factor.kind, factor.name.casefold()), [])
            if own and abs(own[-1].years - factor.years) < SAME_DATE:
                raise InputError(f"{self.history.name} has both {own[-1]} and {factor}; keep one.")
            own.append(factor)
        return found

    def _term_structure(self, kind: Kind, names: Sequence[str]) -> list[tuple[float, int]]:
        """The tenors and rows of the first name that the history has; later ones stand in."""
        for place, name in enumerate(names):
            whole = RiskFactor(kind, name)
            own = self._by_tenor.get((kind, name.casefold())) or [whole] * (whole in self.history)
            if own:
                later = [RiskFactor(kind, other) for other in names[place + 1 :]]
                return [
                    (f.years, self.row(f, *(replace(o, tenor=f.tenor) for o in later), *later))
                    for f in own
                ]
        return []

    def _moves_of(self, kind: Kind, candidates: Sequence[Sequence[str]]) -> Columns:
        """For owners that each have some names to try. A lone series moves every tenor."""
        found = [self._term_structure(kind, names) for names in candidates]
        moves: Columns = {
            kind.move: np.array([p[0][1] if len(p) == 1 else 0 for p in found], np.int32)
        }
        if listed := [point for own in found if len(own) > 1 for point in own]:
            counts = np.array([len(own) * (len(own) > 1) for own in found], np.int32)
            moves[kind.move + BY_TENOR_SUFFIX] = Ragged(counts, *np.array(listed).T)
        return moves

    def scenario_set(
        self,
        kind: str,
        names: Array,
        underlyings: Sequence[str],
        currencies: Sequence[str],
        reporting: str,
        homes: Mapping[str, str],
    ) -> ScenarioSet:
        check_scenarios(len(underlyings), "underlyings", len(names))
        spots, candidates, proxied = [], [], dict[str, list[str]]()
        for name in underlyings:
            proxy = self.proxies.get(name, self.proxies.get("*", name))
            own, stand_in = RiskFactor(Kind.SPOT, name), RiskFactor(Kind.SPOT, proxy)
            if own not in self.history and stand_in in self.history:
                proxied.setdefault(proxy, []).append(name)
            spots.append(self.row(own, stand_in, required=True))
            candidates.append((name, proxy, "*"))
        for proxy, served in proxied.items():
            self._note(some(served, 20), "proxy", self.ends, f"moves of {proxy}")
        by_underlying = {Kind.SPOT.move: np.array(spots, np.int32)}
        by_underlying |= self._moves_of(Kind.VOL, candidates) | self._moves_of(
            Kind.CREDIT, candidates
        )
        rates = sorted({f.name for f in self.history.factors if f.kind is Kind.RATE})
        if "" in currencies and len(rates) > 1:
            raise InputError(
                f"{self.history.name} has rates of several currencies, and "
                "the portfolio names none; "
                "give --currency."
            )
        by_currency = self._moves_of(Kind.RATE, [(c, "*") if c else rates for c in currencies])
        if homes:
            at_home = [(homes[name], "*") if name in homes else () for name in underlyings]
            by_underlying |= {
                f"home_{n}": rows for n, rows in self._moves_of(Kind.RATE, at_home).items()
            }
        fx = [0 if c == reporting else self.row(RiskFactor(Kind.FX, c)) for c in currencies]
        by_currency[Kind.FX.move] = np.array(fx, np.int32)
        series = np.vstack([np.zeros(len(names)), *self.series])
        return ScenarioSet(kind, names, series, by_underlying, by_currency)


def window_of(history: History, window: int, horizon: int) -> tuple[Array, Array]:
    """The start and end of each of the last moves. Longer horizons overlap."""
    available = len(history.dates) - horizon
    if available < window:
        raise InputError(
            f"{history.name} has {max(0, available):,} moves up to the "
            "valuation date, and --window is "
            f"{window:,}; give a longer history or a smaller window."
        )
    ends = np.arange(len(history.dates) - window, len(history.dates))
    return ends - horizon, ends


def _dates_in(text: str, what: str, other: str = "") -> tuple[np.datetime64, np.datetime64]:
    try:
        first, last = (np.datetime64(date.strip(), "D") for date in text.split(":"))
    except ValueError:
        raise InputError(
            f"The {what} '{text}' must be written YYYY-MM-DD:YYYY-MM-DD{other}."
        ) from None
    return first, last


def _span_of(history: History) -> str:
    return f"{history.dates[0]} to {history.dates[-1]}" if len(history.dates) else "no dates"


def stressed_window_of(history: History, text: str, horizon: int) -> tuple[Array, Array]:
    """The moves that end within its dates; or all that there are, to search for the worst year."""
    dates = history.dates
    ends = np.arange(horizon, len(dates))
    if text == WORST_YEAR and len(ends) < YEAR_OF_MOVES:
        raise InputError(
            f"{history.name} has {len(ends):,} moves up to the valuation date, and its worst year "
            f"needs {YEAR_OF_MOVES}; give a longer history, or the dates of --stressed-window."
        )
    if text != WORST_YEAR:
        first, last = _dates_in(text, "stressed window", f", or {WORST_YEAR}")
        if not np.isnat(last):  # a year or a month stands for all of its days
            period = np.datetime64(text.partition(":")[2].strip())
            length = np.ones((), f"m8[{np.datetime_data(period.dtype)[0]}]")
            last = (period + length).astype("M8[D]") - DAY
        ends = ends[(dates[ends] >= first) & (dates[ends] <= last)]
        if not len(ends) or first < dates[0] - _LONG_WEEKEND or last > dates[-1] + _LONG_WEEKEND:
            raise InputError(
                f"The stressed window {text} must run forwards within the history: "
                f"{_span_of(history)}."
            )
    check_size("The stressed window", len(ends), MAX_SCENARIOS, "moves")
    return ends - horizon, ends


def range_of(history: History, replay: str) -> tuple[Array, Array]:
    """From the last close on or before the first date, to the same for the second."""
    first, last = _dates_in(replay, "replay")
    start, end = np.searchsorted(history.dates, [first, last], side="right") - 1
    if start < 0 or start >= end or last > history.dates[-1] + _LONG_WEEKEND:
        span = _span_of(history)
        raise InputError(f"The replay {replay} must run forwards within the history: {span}.")
    return np.array([start]), np.array([end])


def _in_logs(observed: ScenarioSet) -> tuple[Array, Array]:
    """The series with ratios as log returns, and which rows those are."""
    ratios = np.zeros(len(observed.series), bool)
    for rows in (
        observed.by_underlying["spot"],
        observed.by_underlying["vol_ratio"],
        observed.by_currency["fx"],
        observed.by_underlying.get("vol_ratio" + BY_TENOR_SUFFIX, Ragged.empty(0)).values.astype(
            int
        ),
    ):
        ratios[rows[rows > 0]] = True
    returns = observed.series.copy()
    returns[ratios] = np.log1p(returns[ratios])
    return returns - returns.mean(axis=1, keepdims=True), ratios


def fitted_degrees(observed: ScenarioSet) -> float:
    """Student-t degrees of freedom that match the factors' median excess kurtosis."""
    returns, _ = _in_logs(observed)
    moving = returns[returns.any(axis=1)]
    if not len(moving):
        return 100.0
    excess = np.median((moving**4).mean(axis=1) / (moving**2).mean(axis=1) ** 2) - 3
    return float(4 + 6 / max(excess, 6 / 96))


def simulated(observed: ScenarioSet, count: int, seed: int, degrees: float | None) -> ScenarioSet:
    """Each scenario is a random combination of the observed days. That has exactly the sample
    covariance and needs no factorisation, however many more factors there are than days."""
    check_scenarios(len(observed.by_underlying["spot"]), "underlyings", count)
    returns, ratios = _in_logs(observed)
    days = returns.shape[1]
    if days < 2:
        raise InputError("Monte Carlo VaR needs a --window of at least 2.")
    generator = np.random.Generator(np.random.Philox(seed))
    weights = generator.standard_normal((days, count)) / np.sqrt(days - 1)
    if degrees is not None:
        weights *= np.sqrt((degrees - 2) / generator.chisquare(degrees, count))
    # Not a BLAS product, whose rounding would depend on which other factors the book has.
    moves = np.einsum("fd,ds->fs", returns, weights)
    moves[ratios] = np.expm1(moves[ratios])
    names = np.char.zfill(np.arange(1, count + 1).astype(str), len(str(count)))
    return replace(observed, kind="monte_carlo", names=names, series=moves)
