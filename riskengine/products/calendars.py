"""Each row's trading days: weekdays, less the holidays of its `exchange`."""

import functools

import numpy as np

from riskengine.columns import Array
from riskengine.errors import suggestion
from riskengine.inputs.cells import distinct
from riskengine.inputs.rows import Rows

WEEKDAYS = np.busdaycalendar()
_SYNONYMS = {"NASDAQ": "XNAS", "SHANGHAI": "XSHG", "SHENZHEN": "XSHE", "SH": "XSHG", "SZ": "XSHE"}
_YEARS_BACK, _YEARS_AHEAD = 4, 101


@functools.cache
def _calendar(exchange: str, year: int) -> np.busdaycalendar:
    import holidays

    closed = holidays.financial_holidays(
        exchange, years=range(year - _YEARS_BACK, year + _YEARS_AHEAD)
    )
    weekmask = [day not in closed.weekend for day in range(7)]
    return np.busdaycalendar(weekmask, np.array(sorted(closed), "M8[D]"))


def read_calendars(rows: Rows, needed: Array | bool = True) -> list[np.busdaycalendar]:
    names, codes = distinct(rows.column("exchange"))
    codes = np.where(needed, codes, -1)
    calendars = [WEEKDAYS] * (len(names) + 1)
    if names:
        import holidays

        known, date = list(holidays.list_supported_financial()), rows.reader.reading.date
        for code, name in enumerate(names):
            if (exchange := _SYNONYMS.get(name.upper(), name.upper())) not in known:
                hint = suggestion(exchange, known)
                rows.reject(codes == code, "exchange", f"give a code such as XNYS or XSHG{hint}")
            elif date is None:
                rows.reject(codes == code, "exchange", "its trading days need --date")
            else:
                calendars[code] = _calendar(exchange, date.year)
    return [calendars[code] for code in codes]
