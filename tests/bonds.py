"""Convertibles valued without any of the engine's code: a plain grid, and a count of closes."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import solve_banded
from scipy.optimize import brentq


def listed(amounts):
    return ";".join(f"{time!r}:{amount!r}" for time, amount in amounts.items()) or None


def integral(curve, time):
    """Of a flat rate, or of zero rates by time."""
    if not isinstance(curve, dict):
        return curve * time
    times, rates = np.array(list(curve)), np.array(list(curve.values()))
    return (
        np.interp(time, [0, *times], [0, *(times * rates)])
        if time < times[-1]
        else rates[-1] * time
    )


@dataclass(frozen=True)
class Bond:
    years: float = 4.0
    spot: float = 90.0
    conversion_price: float = 100.0
    vol: float = 0.35
    rate: float | dict = 0.03
    credit_spread: float | dict = 0.04
    dividend_yield: float = 0.0
    recovery: float = 0.4
    default_drop: float = 1.0
    credit_elasticity: float = 0.0
    call_trigger: float = 0.0
    call_notice_days: int = 0
    coupon: float = 1.0  # each half-year
    calls: dict = field(default_factory=dict)
    puts: dict = field(default_factory=dict)
    dividends: dict = field(default_factory=dict)

    @property
    def coupons(self):
        return dict.fromkeys(np.arange(self.years, 1e-9, -0.5)[::-1].tolist(), self.coupon)

    def accrued(self, time):
        return self.coupon * ((time - self.years + 1e-9) % 0.5) / 0.5

    def row(self, **more):
        """Curves are left to a market folder."""
        terms = {n: v for n, v in vars(self).items() if not isinstance(v, dict) and n != "coupon"}
        terms |= {n: listed(getattr(self, n)) for n in ("coupons", "calls", "puts", "dividends")}
        terms |= {name: terms[name] or None for name in ("call_trigger", "call_notice_days")}
        start = min(self.coupons) - 0.5
        return terms | {"product": "convertible", "accrual_start": start} | more


class Grid:
    """The jump-to-default equation on even steps of log S, in Crank-Nicolson steps."""

    def __init__(self, bond, nodes=3601, steps_a_year=100):
        self.bond, self.steps_a_year, self.anchor = bond, steps_a_year, bond.spot
        self.logs = np.log(bond.spot) + np.linspace(-10, 10, nodes)
        self.stock, self.scale = np.exp(self.logs), 1.0
        self.parity = 100 * self.stock / bond.conversion_price
        if bond.credit_elasticity:
            wanted = -integral(bond.credit_spread, bond.years) / (1 - bond.recovery)
            self.scale = np.exp(
                brentq(lambda c: self._log_survival(c) - wanted, -12, 12, xtol=1e-6)
            )

    def _log_survival(self, log_scale):
        self.scale = np.exp(log_scale)
        values = self._back(np.ones(len(self.stock)), 0, self.bond.years, None)
        return np.log(max(1e-300, np.interp(np.log(self.bond.spot), self.logs, values)))

    def _step(self, values, start, end, implicit, salvage):
        bond, gap = self.bond, self.logs[1] - self.logs[0]
        rate, spread = (
            integral(c, end) - integral(c, start) for c in (bond.rate, bond.credit_spread)
        )
        usual = self.scale * spread / (1 - bond.recovery)
        hazard = np.minimum(
            10 * (end - start), usual * (self.anchor / self.stock) ** bond.credit_elasticity
        )
        if bond.dividends and bond.credit_elasticity:  # they can take the stock to zero
            hazard[0] = 10 * (end - start)
        drift = rate - bond.dividend_yield * (end - start) + bond.default_drop * hazard
        # These weights are exact for a value that is linear in the stock.
        up, down, half = np.expm1(gap), -np.expm1(-gap), bond.vol**2 * (end - start) / 2
        lower, upper = (2 * half - drift * up) / down, (2 * half + drift * down) / up
        lower, upper = lower / (up + down), upper / (up + down)
        lower[0], upper[0], lower[-1], upper[-1] = (
            0,
            (not bond.dividends) * drift[0] / up,
            -drift[-1] / down,
            0,
        )
        leaving = lower + upper + hazard + (0 if salvage is None else rate)
        flow = lower * np.roll(values, 1) + upper * np.roll(values, -1) - leaving * values
        known = values + (1 - implicit) * flow + (0 if salvage is None else hazard * salvage)
        bands = implicit * np.array([-np.roll(upper, 1), leaving, -np.roll(lower, -1)])
        bands[1] += 1
        return solve_banded((1, 1), bands, known)

    def _back(self, values, start, end, shares, dated=lambda time, values: values, dates=()):
        """`shares` is what conversion gives, or None for a chance of survival."""
        bond = self.bond
        inside = (time for time in (*dates, *bond.dividends) if start < time < end)
        salvage = None
        if shares is not None:
            salvage = np.maximum(100 * bond.recovery, (1 - bond.default_drop) * self.parity)
        for later, earlier in pairwise(sorted({start, end, *inside}, reverse=True)):
            values = dated(later, values)
            if later in bond.dividends:
                values = np.interp(self.stock - bond.dividends[later], self.stock, values)
            count = max(6, round(self.steps_a_year * (later - earlier)))
            times = later - (later - earlier) * np.linspace(0, 1, count + 1) ** 1.5
            for n, (after, before) in enumerate(pairwise(times)):
                values = values if shares is None else np.maximum(values, shares)
                values = self._step(values, before, after, 1 if n < 2 else 0.5, salvage)
            values = values if shares is None else np.maximum(values, shares)
        return values

    def _pay_coupon(self, time, values):
        return values + sum(c for t, c in self.bond.coupons.items() if abs(t - time) < 1e-9)

    def _called(self, time, price):
        end = time + self.bond.call_notice_days / 365
        values = np.maximum(self.parity, price + self.bond.accrued(end))
        return self._back(values, time, end, self.parity, self._pay_coupon, self.bond.coupons)

    def _dated(self, time, values):
        bond, gap = self.bond, self.logs[1] - self.logs[0]
        if time in bond.calls:
            trigger = np.log(max(1e-30, bond.call_trigger * bond.conversion_price))
            allowed = np.clip(0.5 + (self.logs - trigger) / gap, 0, 1)
            values = values - allowed * np.maximum(0, values - self._called(time, bond.calls[time]))
        if time in bond.puts:
            values = np.maximum(values, bond.puts[time] + bond.accrued(time))
        return np.maximum(self._pay_coupon(time, values), self.parity)

    def price(self, **shocked):
        """Shocks leave the hazard's scale and anchor as they were."""
        base, self.bond = self.bond, replace(self.bond, **shocked)
        bond = self.bond
        dates = (*bond.coupons, *bond.calls, *bond.puts)
        values = self._back(0 * self.stock + 100, 0, bond.years, self.parity, self._dated, dates)
        self.bond = base
        return np.interp(bond.spot, self.stock, values)


def counted_price(bond, today, opens, days, window, past=(), paths=200_000, seed=1):
    """With its standard error. The issuer calls on the first weekday from `opens` that the count
    allows, which is best for it if parity is then above the call price and there is no dividend.
    `past` are the closes of earlier weekdays, the latest last. The hazard is flat."""
    random, hazard = np.random.default_rng(seed), bond.credit_spread / (1 - bond.recovery)
    offsets = np.arange(1, round(365 * bond.years) + 1)
    is_weekday = np.is_busday(np.datetime64(today) + offsets.astype("m8[D]"))
    times = np.append(offsets[:-1][is_weekday[:-1]], offsets[-1]) / 365
    level, hits = bond.call_trigger * bond.conversion_price, 0
    for close in (*past, bond.spot):
        hits = (2 * hits + int(close >= level)) % 2**window
    risky, ratio = bond.rate + hazard, 100 / bond.conversion_price
    stock, hits = np.full(paths, bond.spot), np.full(paths, hits, np.uint64)
    # What it pays beyond the shares, whose own mean is known.
    extra, alive = np.zeros(paths), np.arange(paths)
    for before, time in pairwise([0, *times]):
        deviation = bond.vol * np.sqrt(time - before)
        moves = deviation * random.standard_normal(len(alive)) - deviation**2 / 2
        stock = stock * np.exp(risky * (time - before) + moves)
        hits = hits << np.uint64(1) | (stock >= level)
        if time == times[-1]:
            break
        called = np.bitwise_count(hits & np.uint64(2**window - 1)) >= days
        if time > opens - 1e-9 and called.any():
            short = np.maximum(0, 100 + bond.accrued(time) - ratio * stock[called])
            extra[alive[called]] = np.exp(-risky * time) * short + _income(bond, time, hazard)
            alive, stock, hits = alive[~called], stock[~called], hits[~called]
    short = np.maximum(0, 100 + bond.coupon - ratio * stock)
    extra[alive] = np.exp(-risky * bond.years) * short + _income(bond, bond.years - 1e-6, hazard)
    return ratio * bond.spot + extra.mean(), extra.std() / np.sqrt(paths)


def _income(bond, time, hazard):
    """Coupons and recovery, up to this time."""
    risky = bond.rate + hazard
    coupons = sum(c * np.exp(-risky * t) for t, c in bond.coupons.items() if t < time + 1e-9)
    return coupons - 100 * bond.recovery * hazard / risky * np.expm1(-risky * time)
