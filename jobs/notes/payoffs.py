"""Payoffs for --payoffs, per 100 of notional. Levels are shares of the initial level."""


def cliquet(local_cap, local_floor=-1, global_floor=0):
    """The sum of each period's return, held between a floor and a cap."""
    total = 0
    previous = 1
    for now in observations:
        level = mean(now.performances)
        total += max(local_floor, min(local_cap, level / previous - 1))
        previous = level
    pay(100 * max(total, global_floor))


def double_barrier(lower, upper, strike_level=1, sign=1):
    """A call, or with a sign of -1 a put, that dies outside a range."""
    for now in observations:
        level = mean(now.performances)
        if level <= lower or level >= upper:
            return
    pay(100 * max(sign * (level - strike_level), 0))


def forward_start(set_on, moneyness=1, sign=1):
    """An option whose strike is set on the observation with that number."""
    strike = 1
    for now in observations:
        level = mean(now.performances)
        if now.number == set_on:
            strike = moneyness * level
    pay(100 * max(sign * (level - strike), 0))


def range_accrual(coupon, lower, upper):
    """The notional, and a coupon in proportion to the dates spent inside a range."""
    inside = 0
    for now in observations:
        if lower <= min(now.performances) <= upper:
            inside += 1
    pay(100 + 100 * coupon * inside / now.number)


def snowball(annual_coupon, knock_out, knock_in, days_between=21, days_a_year=252):
    """Observed daily. It may knock in on any day, and out on one in every `days_between`."""
    knocked_in = False
    waited = 0
    for now in observations:
        worst = min(now.performances)
        with_coupon = 100 + 100 * annual_coupon * now.number / days_a_year
        if worst < knock_in:
            knocked_in = True
        waited += 1
        if waited >= days_between:
            waited = 0
            if worst >= knock_out:
                pay(with_coupon)
                return
    pay(100 * min(worst, 1) if knocked_in else with_coupon)


def reverse_convertible(period_coupon, knock_in, strike_level=1):
    """Fixed coupons. If it was ever below `knock_in`, it repays in the worst stock."""
    knocked_in = False
    for now in observations:
        worst = min(now.performances)
        pay(100 * period_coupon)
        knocked_in = knocked_in or worst < knock_in
    pay(100 * min(worst / strike_level, 1) if knocked_in else 100)
