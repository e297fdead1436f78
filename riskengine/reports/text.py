"""Figures and names as a page shows them. tables.js has the same rules, for the rows it draws."""

import html
import re
from typing import Any

from markupsafe import Markup

KIND_NAMES = {"historical": "Historical", "stressed": "Stressed", "monte_carlo": "Monte Carlo"}
MEASURE_NAMES = {"var": "VaR", "es": "ES"}
COLUMN_NAMES = {
    **{"value": "Value", "cash_delta": "Cash delta", "cash_gamma": "Cash gamma"},
    **{"vega_1pt": "Vega 1pt", "rho_1bp": "Rho 1bp", "cs01": "CS01", "theta_1d": "Theta 1d"},
}
BLANK = "(blank)"
_LONGEST_TEXT = 400
_SUFFIXES = ((1e12, "tn"), (1e9, "bn"), (1e6, "m"), (1e3, "k"))
_SEPARATOR = re.compile(r"(?<=[/_;:=|])(?=\S)|(?<=\.)(?=[^\W\d])")


def risk_label(figure: dict[str, Any]) -> str:
    return f"{MEASURE_NAMES[figure['measure']]} {100 * figure['confidence']:g}%"


def full_label(figure: dict[str, Any]) -> str:
    return f"{KIND_NAMES[figure['kind']]} {risk_label(figure)}"


def level_name(level: str) -> str:
    return level.replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def brief(amount: float) -> str:
    """At least three significant figures, down to a hundredth: 2.99m, 501k, 4,268 or 7.46."""
    size, suffix = abs(amount), ""
    if size < 0.005:
        return "0"
    if size >= 9999.5:
        unit, suffix = next(pair for pair in _SUFFIXES if size >= 0.9995 * pair[0])
        amount, size = amount / unit, size / unit
    return f"{amount:,.{2 if size < 9.995 else 1 if size < 99.95 else 0}f}{suffix}"


def shortened(text: str, longest: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[:longest] + "…"


def label(text: str, longest: int = _LONGEST_TEXT) -> Markup:
    """Escaped, and free to wrap between the parts of a name such as europe/analytics."""
    return Markup("<wbr>".join(map(html.escape, _SEPARATOR.split(shortened(text, longest)))))
