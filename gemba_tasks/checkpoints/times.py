"""Reading a time such as "yesterday 14:00" in the user's time zone."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from dateutil import parser, tz
from dateutil.relativedelta import relativedelta

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.checkpoints import ambiguous

_UNITS = {"seconds": "s|sec", "minutes": "m|min", "hours": "h|hr", "days": "d", "weeks": "w|wk"}
_UNITS |= {"months": "mo", "years": "y|yr"}
_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAY_NAME = re.compile(
    r"\b(?:(?:the )?day before yesterday|yesterday|last night|today"
    r"|(last )?(mon|tue|wed|thu|fri|sat|sun)(?:s|rs?|day|sday|nesday|rsday|urday)?)\b"
)
_CLOCK = re.compile(r"\d\d?(:\d\d){1,2} ?([ap]m)?|\d\d? ?[ap]m")
_DATE = re.compile(r"\d+[-/.]\d+|\d{8}t|\d.*[a-z]{3}|[a-z]{3}.*\d")
_OFFSETS = {"UTC": 0, "GMT": 0, "Z": 0}


def user_zone() -> tzinfo:
    name = caller.environment().get("TZ")
    # A POSIX rule counts hours west of Greenwich, which dateutil reverses for "UTC+3" alone.
    if name and re.fullmatch(r"(UTC|GMT)[+-][\d:]+", name):
        return tz.tzstr(name, posix_offset=True)
    return (tz.gettz(name) if name else None) or tz.gettz("/etc/localtime") or tz.UTC


def local(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, user_zone())


def read_moment(text: str, now: float) -> float | None:
    """Return the last instant that `text` covers, or None if it is no time."""
    words = " ".join(text.lower().replace(",", " ").split())
    try:
        if words == "now":
            return now
        if (moment := _ago(words, now)) is not None:
            return moment
        readings = _readings(words, local(now).replace(tzinfo=None))
    except ValueError, OverflowError:
        return None
    if len(readings) > 1:
        raise ambiguous(text, [local(each).isoformat(timespec="seconds") for each in readings])
    if readings and readings[0] > now + 1 and readings[0] != _end_of(local(now).date()):
        raise Refused(
            "future_time",
            f'"{text}" is {local(readings[0]).isoformat(timespec="seconds")}, in the future.',
            'Name an earlier time, such as "yesterday 14:00".',
        )
    return min(readings[0], now) if readings else None


def _ago(words: str, now: float) -> float | None:
    words = re.sub(r"^last (?=(hour|week|month|year)$)(.*)", r"1 \2 ago", words)
    words = re.sub(r"^half an hour", "30 minutes", words)
    if not words.endswith("ago"):
        return None
    amounts: dict[str, float] = {}
    rest = words.removesuffix("ago")
    for unit, short in _UNITS.items():
        pattern = rf"\b(?:(\d+(?:\.\d+)?) ?|(an?|{'|'.join(_WORDS)}) )(?:{unit}?|(?:{short})s?)\b"
        if found := re.search(pattern, rest):
            number, word = found.groups()
            amounts[unit] = float(number or (_WORDS.index(word) if word in _WORDS else 1))
            rest = rest.replace(found[0], "", 1)
    if not amounts or rest.replace("and", "").strip():
        raise ValueError(words)
    if amounts.keys() & {"seconds", "minutes", "hours"} or amounts.get("days", 0) % 1:
        if amounts.keys() & {"months", "years"}:
            raise ValueError(words)
        return now - timedelta(**amounts).total_seconds()
    return min(_end_of(local(now).date() - relativedelta(**amounts)), now)  # type: ignore[arg-type]


def _readings(words: str, now: datetime) -> list[float]:
    words = words.replace("noon", "12:00")
    named = _DAY_NAME.search(words)
    rest = re.sub(r"\b(at|on|end of)\b", "", _DAY_NAME.sub("", words, 1)).strip()
    if not rest or _CLOCK.fullmatch(rest):
        if not (named or rest):
            return []
        day = _named_day(named, now.date()) if named else now.date()
        if not rest:
            return [_end_of(day)]
        return _instants(parser.parse(rest, default=datetime.combine(day, time())))
    if not _DATE.search(rest) or (named and not named[2]):
        return []
    if (
        re.search(r"\d ?(?!utc|gmt|am|pm|z)[a-z]{2,5}$", rest)
        and ":" in rest.rsplit(" ", 2)[-2:][0]
    ):
        raise ValueError("zone names have several meanings")
    year_first = re.match(r"\d{4}", rest)
    found = {
        instant
        for day_first in ((False,) if year_first else (False, True))
        for instant in _dated(rest.upper(), now, day_first)
    }
    return sorted(found)


def _named_day(named: re.Match[str], today: date) -> date:
    if weekday := named[2]:
        back = (today.weekday() - [name[:3] for name in _WEEKDAYS].index(weekday)) % 7
        return today - timedelta(days=back or 7)
    back = 2 if "before" in named[0] else 0 if named[0] == "today" else 1
    return today - timedelta(days=back)


def _dated(words: str, now: datetime, day_first: bool) -> list[float]:
    """Parse a date. Two defaults are tried, to show which fields the text gave."""
    one, other = (
        parser.parse(words, default=default, dayfirst=day_first, tzinfos=_OFFSETS)
        for default in (datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1))
    )
    if (one.month, one.day) != (other.month, other.day):
        raise ValueError("no day is given")
    if one.year != other.year:
        is_to_come = (one.month, one.day) > (now.month, now.day)
        one = one.replace(year=now.year - 1 if is_to_come else now.year)
    return _instants(one) if one.hour == other.hour else [_end_of(one.date())]


def _instants(moment: datetime) -> list[float]:
    """Return the end of that second: twice, if the clocks went back."""
    if moment.tzinfo:
        choices = [moment]
    else:
        there = tz.resolve_imaginary(moment.replace(tzinfo=user_zone()))
        choices = [there, there.replace(fold=1)] if tz.datetime_ambiguous(there) else [there]
    return [each.timestamp() + (0 if moment.microsecond else 0.999999) for each in choices]


def _end_of(day: date) -> float:
    midnight = datetime.combine(day + timedelta(days=1), time(), user_zone())
    return tz.resolve_imaginary(midnight).timestamp() - 1e-6
