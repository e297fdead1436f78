"""Numbers, dates and names as people write them. Each parser takes one cell's text."""

import contextlib
import datetime
import functools
import re
import unicodedata

from dateutil import parser

EXCEL_EPOCH = datetime.datetime(1899, 12, 30)
_CURRENCY = re.compile(r"(?:US|HK|[ACS])?[$€£¥]|\b(?:USD|EUR|GBP|JPY|CNY|CHF|HKD|CAD|AUD)\b")
_DIGITS = re.compile(r"([+-]?)([0-9.,' ]*[0-9][0-9.,]*)([eE][+-]?[0-9]+)?")
# Whatever a date leaves out comes from the default, so two defaults show that it did.
_DEFAULTS = datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 2)
_YEAR_LAST = re.compile(
    r"(?:[a-z]+\W+)?([0-9]{1,2})([/._ -]) ?([0-9]{1,2})[/._ -] ?[0-9]{2,4}(?![0-9:])", re.I
)
_YEAR_FIRST_OR_WORDS = re.compile(
    r"(?:[a-z]+\W+)?[0-9]{4}|.*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.I
)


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


class _Dates(parser.parserinfo):
    JUMP = [*parser.parserinfo.JUMP, *"年月日년월일_\u2010\u2013", "Tues", "Thur", "Thurs"]  # noqa: RUF012

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """dateutil's own century moves with today's date, and a result must not."""
        return year if year >= 100 or century_specified else year + (2000 if year < 80 else 1900)


_DATES = parser.parser(_Dates())


def order_shown_by(text: str) -> str | None:
    """ "dmy" or "mdy", if this date can be read only one way."""
    match = _YEAR_LAST.match(text.strip())
    if match is None or (int(match[1]) > 12) == (int(match[3]) > 12):
        return None
    return "dmy" if int(match[1]) > 12 else "mdy"


def _day_is_first(text: str, order: str | None) -> bool:
    """dateutil would guess, and would swap the two where the given order makes no date."""
    if _YEAR_FIRST_OR_WORDS.match(text):
        return False
    if (match := _YEAR_LAST.match(text)) is None:
        raise SpellingError("it is not a date; write YYYY-MM-DD")
    shown = order_shown_by(text)
    if order and shown not in (order, None):
        raise SpellingError("there is no such date")
    # Nobody writes the month first with dots.
    order = order or shown or ("dmy" if match[2] == "." else None)
    if order is None and int(match[1]) != int(match[3]):
        raise SpellingError(
            "the day and month could be either way round; settle it with --date-order dmy or mdy"
        )
    return order == "dmy"


@functools.lru_cache(1 << 16)  # dateutil is slow, and a book's columns share their dates
def parse_moment(text: str, order: str | None = None) -> datetime.datetime:
    """As written: a time zone does not change the day."""
    if re.fullmatch(r"[2-9][0-9]{4}([.,][0-9]+)?", text):
        return EXCEL_EPOCH + datetime.timedelta(days=float(text.replace(",", ".")))
    if re.match(r"(19|2[01])[0-9]{2}(-[0-9]{2}-[0-9]{2}|[0-9]{4}(\.0)?$)", text):
        with contextlib.suppress(ValueError):  # a hundred times quicker, for the commonest form
            return datetime.datetime.fromisoformat(text.removesuffix(".0")).replace(tzinfo=None)
    text = unicodedata.normalize("NFKC", text).strip(" '")
    day_first = _day_is_first(text, order)
    try:
        one, other = (_DATES.parse(text, d, ignoretz=True, dayfirst=day_first) for d in _DEFAULTS)
    except (ValueError, ArithmeticError) as error:
        if isinstance(error.__cause__, ValueError):
            raise SpellingError("there is no such date") from None
        raise SpellingError("it is not a date; write YYYY-MM-DD") from None
    if one != other or not 1800 < one.year < 3000:
        raise SpellingError("it is not a date; write YYYY-MM-DD")
    return one


def parse_date(text: str, order: str | None = None) -> datetime.date:
    return parse_moment(text, order).date()
