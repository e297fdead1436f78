"""The time stamp of a quote table. Cboe's site leaves it to the browser, so it is in the visitor's
language, and may be in their time zone."""

import datetime
import re
import unicodedata
import zoneinfo
from contextlib import suppress

from riskengine.inputs.spelling import SpellingError, parse_date
from riskengine.notices import warn

NEW_YORK = zoneinfo.ZoneInfo("America/New_York")
_OPENING = datetime.time(9, 30)
_OFFSET = re.compile(r"(?:GMT|UTC|Гринуич|غرينتش) ?(?:([+-])(\d{1,2})(?:[:.]?(\d\d))?)?")
_ZONE_NAME = re.compile(r"\b[A-Z]{2,5}\b")
_NEW_YORK_NAMES = ("ET", "EST", "EDT", "HNE", "HAE")  # the last two in Canadian French
_AMBIGUOUS_NAME = "IST"  # India's, Ireland's or Israel's
_CLOCK = re.compile(r"(?<![\d.])(\d{1,2})(?::|\.| h )(\d\d)(?::\d\d)?(?![\d.])")
_MORNING = r"(?<![a-z])a\.? ?m\b\.?|上午|凌晨|清晨|午前|오전|π\.μ\.|\bص\b|\bPG\b"
_AFTERNOON = re.compile(
    r"(?<![a-z])p\.? ?m\b\.?|下午|中午|晚上|午後|오후|μ\.μ\.|\bم\b|\bPTG\b", re.I
)
_HALF = re.compile(f"{_MORNING}|{_AFTERNOON.pattern}", re.I)
_BUDDHIST_ERA = 543


def last_session(moment: datetime.datetime) -> datetime.date:
    """At the weekend, or before the opening bell, quotes are those of the session before."""
    moment = moment.astimezone(NEW_YORK)
    day = moment.date() - datetime.timedelta(days=moment.time() < _OPENING)
    return day - datetime.timedelta(days=max(0, day.weekday() - 4))


def _zone(stamp: str) -> tuple[datetime.tzinfo | None, str]:
    """The zone, if it has a known one, and the stamp without it."""
    if offset := _OFFSET.search(stamp):
        ahead = datetime.timedelta(hours=int(offset[2] or 0), minutes=int(offset[3] or 0))
        return datetime.timezone(-ahead if offset[1] == "-" else ahead), _OFFSET.sub(" ", stamp)
    clock = _CLOCK.search(stamp)
    if clock is None or (name := _ZONE_NAME.search(stamp, clock.end())) is None:
        return None, stamp
    rest = stamp[: name.start()] + stamp[name.end() :]
    if name[0] in _NEW_YORK_NAMES:
        return NEW_YORK, rest
    import dateparser

    noon = dateparser.parse(f"12:00 {name[0]}", languages=["en"])
    return noon.tzinfo if noon and name[0] != _AMBIGUOUS_NAME else None, rest


def _day(text: str) -> datetime.date | None:
    # Words after a closing year are the language's "at", and what is left of the time.
    text = re.sub(r"(?<=\d{4})\D*$|[\[\];@]", " ", text).strip(" ,")
    if not re.search(r"[^\W\d]", text):
        with suppress(SpellingError):
            return parse_date(text)
        return None  # dateparser would guess the order of day and month
    import dateparser

    found = dateparser.parse(text, settings={"STRICT_PARSING": True, "PARSERS": ["absolute-time"]})
    if found is None:
        return None
    day: datetime.date = found.date()
    return day.replace(year=day.year - _BUDDHIST_ERA) if day.year > 2400 else day


def session_of(stamp: str) -> datetime.date | None:
    """The trading day whose quotes a table with this stamp holds. None if it cannot be read."""
    text = unicodedata.normalize("NFKC", stamp).replace("\u2212", "-")
    text = "".join(c for c in text if unicodedata.category(c) != "Cf")
    is_afternoon = bool(_AFTERNOON.search(text))
    text, has_half = _HALF.subn(" ", text)
    try:
        zone, text = _zone(text)
        clock, text = _CLOCK.search(text), _CLOCK.sub(" ", text)
        hour, minute = (int(clock[1]), int(clock[2])) if clock else (12, 0)
        if has_half:
            hour = hour % 12 + 12 * is_afternoon
        if (day := _day(text)) is None:
            return None
        moment = datetime.datetime.combine(day, datetime.time(hour, minute), zone or NEW_YORK)
    except ValueError:
        return None
    session = last_session(moment)
    if zone is None or clock is None:
        warn(
            f"The stamp '{stamp}' has no time in a known zone. By New York's, the quotes are of "
            f"{session}; --date gives another day."
        )
    return session
