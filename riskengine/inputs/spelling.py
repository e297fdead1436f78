"""Numbers, dates and names as people write them. Each parser takes one cell's text."""

import datetime
import re
import unicodedata

EXCEL_EPOCH = datetime.date(1899, 12, 30)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for length in range(3, len(name) + 1)
}
_CURRENCY = re.compile(r"(?:US|HK|[ACS])?[$€£¥]|\b(?:USD|EUR|GBP|JPY|CNY|CHF|HKD|CAD|AUD)\b")
_DIGITS = re.compile(r"([+-]?)([0-9.,' ]*[0-9][0-9.,]*)([eE][+-]?[0-9]+)?")
_CLOCK = re.compile(
    r"[T ]\s*\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([AP]M)?\s*(Z|UTC|[+-]\d\d:?\d\d)?$", re.I
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", re.I)


class SpellingError(ValueError):
    """Its text says what is wrong with a cell, and what to do."""


def simplified(name: str) -> str:
    """'Trade ID', 'trade-id' and 'TradeId' are all 'trade_id'."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def evidence_for(mark: str) -> str:
    """A pattern for numbers that make sense only if `mark` is the decimal mark."""
    point, group = re.escape(mark), re.escape("," if mark == "." else ".")
    forms = (
        rf"(0|\d{{4,}}){point}\d+",
        rf"\d+{point}(\d{{1,2}}|\d{{4,}})",
        rf"\d+({group}\d{{3}})+({point}\d+|{group}\d{{3}})",
    )
    return rf"^[-+($€£¥ ]*({'|'.join(forms)})[)%€ ]*$"


def _decimal_mark(digits: str, file_mark: str | None) -> str:
    if "." in digits and "," in digits:
        return "." if digits.rindex(".") > digits.rindex(",") else ","
    mark, other = (",", ".") if "," in digits else (".", ",")
    if digits.count(mark) > 1:
        return other
    if not re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", digits):
        return mark
    if file_mark is None:
        raise SpellingError(
            f"the '{mark}' may mark decimals or thousands; settle it with "
            "--decimal . or --decimal ,"
        )
    return file_mark


def parse_number(text: str, file_mark: str | None = ".") -> tuple[float, bool]:
    """The number, and whether it carried its own unit (% or bp).

    `file_mark` is the file's decimal mark, or None if the file does not show it.
    """
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    text = _CURRENCY.sub("", text.removeprefix("'")).strip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1].strip()
    elif text.endswith("-") and text[0].isdigit():
        text = "-" + text[:-1]
    unit = re.search(r"\s*(%|bps?)$", text)
    shift = 0 if unit is None else -2 if unit[1] == "%" else -4
    match = _DIGITS.fullmatch(re.sub(r"^([+-])\s+", r"\1", text[: unit.start() if unit else None]))
    if match is None:
        raise SpellingError("it is not a number")
    sign, digits, exponent = match.groups()
    whole, _, fraction = digits.partition(_decimal_mark(digits, file_mark))
    grouped = r"[0-9]*|[1-9][0-9]{0,2}([.,' ][0-9]{3})+|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"
    if not re.fullmatch(grouped, whole) or not re.fullmatch("[0-9]*", fraction):
        raise SpellingError("it is not a number")
    # Moving the decimal point in text makes 20.1% exactly the double that 0.201 is.
    power = int(exponent[1:] if exponent else 0) + shift
    return float(f"{sign}0{re.sub('[^0-9]', '', whole)}.{fraction}e{power}"), unit is not None


def _date_parts(text: str) -> list[str]:
    text = _WEEKDAY.sub("", _CLOCK.sub("", unicodedata.normalize("NFKC", text).strip()))
    return re.findall(r"[0-9]+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))


def order_shown_by(text: str) -> str | None:
    """ "dmy" or "mdy", if this date can be read only one way."""
    match = re.match(r"\s*([0-9]{1,2})[/.-]([0-9]{1,2})[/.-][0-9]{2,4}\b", text)
    if match is None or (int(match[1]) > 12) == (int(match[2]) > 12):
        return None
    return "dmy" if int(match[1]) > 12 else "mdy"


def parse_date(text: str, order: str | None = None) -> datetime.date:
    if re.fullmatch(r"[2-9][0-9]{4}([.,][0-9]+)?", text):
        return EXCEL_EPOCH + datetime.timedelta(days=int(text[:5]))
    if re.fullmatch(r"(19|2[01])[0-9]{6}(\.0)?", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:8]}"
    parts = _date_parts(text)
    named = [part for part in parts if not part.isdigit()]
    if len(parts) != 3 or len(named) > 1 or (named and named[0] not in _MONTHS):
        raise SpellingError("it is not a date; write YYYY-MM-DD")
    if len(parts[0]) == 4 and parts[0].isdigit():
        year, month, day = parts
    elif named:
        month = named[0]
        day, year = (part for part in parts if part.isdigit())
    else:
        # Nobody writes the month first with dots.
        order = order or order_shown_by(text) or ("dmy" if "." in text[:3] else None)
        if order is None and int(parts[0]) != int(parts[1]):
            raise SpellingError(
                "the day and month could be either way round; settle it "
                "with --date-order dmy or mdy"
            )
        day, month, year = parts if order == "dmy" else (parts[1], parts[0], parts[2])
    if len(year) not in (2, 4):
        raise SpellingError("it is not a date; write YYYY-MM-DD")
    century = 0 if len(year) == 4 else 2000 if int(year) < 80 else 1900
    try:
        return datetime.date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        raise SpellingError("there is no such date") from None
