"""Rates, sizes, durations and times, read as the command line reads them. Whatever is ambiguous is refused."""

import math
import re
from datetime import date, datetime, time, timedelta, timezone
from typing import TypeAlias

from ._errors import InvalidRequest

Duration: TypeAlias = str | timedelta | float
"""Such as "3h" or "1h 30m". A number counts seconds."""
Time: TypeAlias = str | datetime
"""Such as "2027-01-31T06:00:00Z", or in local time "tomorrow 06:00". A datetime must have a time zone."""
Size: TypeAlias = str | int
"""Such as "10TB" or "500GiB". A number counts bytes."""

NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
SECONDS_OF_UNIT = {
    name: length
    for names, length in [
        ("ns nsec nanos", 1e-9),
        ("us µs μs usec", 1e-6),
        ("ms msec millis", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w wk wks week weeks", 604_800),
        ("month months", 2_630_016),
        ("y yr yrs year years", 31_557_600),
    ]
    for name in names.split()
}
TIME = re.compile(
    r"(?:(?P<day>\d{4}-\d\d?-\d\d?|yesterday|today|tomorrow)(?:\s+at\s+|\s+|t))?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?P<fraction>\.\d+)?)?"
    r"\s*(?P<zone>z|[+-]\d\d(?::?\d\d)?)?"
)


def _with_decimal_point(text: str) -> str:
    if re.match(r"[^,]*,\d{3}(?!\d)", text):
        raise InvalidRequest(f"the comma in {text!r} could mark decimals or thousands; use a point, and no separators")
    return text.strip().replace(",", ".", 1)


def _quantity(text: str) -> tuple[float, str, str]:
    """The number times its prefix, the prefix, and the unit after it."""
    match = re.fullmatch(rf"({NUMBER})([kmgtpe]i?)?(.*)", "".join(_with_decimal_point(text).split()), re.IGNORECASE)
    if not match:
        raise InvalidRequest(f"{text!r} does not start with a positive number")
    prefix = (match[2] or "").lower()
    scale = (1024 if prefix.endswith("i") else 1000) ** ("kmgtpe".index(prefix[0]) + 1) if prefix else 1
    return float(match[1]) * scale, prefix, match[3]


def bits_per_second(rate: str) -> int:
    number, _, unit = _quantity(str(rate))
    if unit in ("Bps", "B/s") or unit.lower() in ("byte/s", "bytes/s"):
        number *= 8
    elif unit not in ("bps", "b/s") and unit.lower() not in ("bit/s", "bits/s", "bit", "bitps"):
        fault = "could be bits or bytes" if unit.lower() in ("", "b", "bps", "b/s", "/s") else "is not a rate"
        raise InvalidRequest(f"{rate!r} {fault}; write it like '10Gbit/s' or '1.25GB/s'")
    if not 1e5 <= number <= 1e15:
        raise InvalidRequest(f"a rate lies between 100 kbit/s and 1 Pbit/s, and this one is {rate!r}")
    return round(number)


def byte_count(size: Size) -> int:
    is_number = isinstance(size, int | float) and not isinstance(size, bool)
    number, prefix, unit = (float(size), "", "") if is_number else _quantity(str(size))
    if (prefix or unit) and unit != "B" and unit.lower() not in ("byte", "bytes"):
        raise InvalidRequest(f"{size!r} is not clearly a size in bytes; write it like '10TB' or '500GiB'")
    if not 1 <= number <= 1e18:
        raise InvalidRequest(f"a size lies between 1 B and 1 EB, and this one is {size!r}")
    return round(number)


def _seconds_of_text(text: str) -> float:
    plain, part = _with_decimal_point(text), rf"({NUMBER})\s*([^\W\d]+)\s*"
    parts = re.findall(part, plain) if not re.sub(part, "", plain) else []
    if any(unit == "M" for _, unit in parts):
        raise InvalidRequest(f"in {text!r}, M could be minutes or months; write it like '5m'")
    if plain != "0" and not (parts and all(unit.lower() in SECONDS_OF_UNIT for _, unit in parts)):
        raise InvalidRequest(f"{text!r} is not a duration; write it like '3h', '90s' or '2.5ms'")
    return sum(float(number) * SECONDS_OF_UNIT[unit.lower()] for number, unit in parts)


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        length = _seconds_of_text(duration)
    else:
        length = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(length, bool) or not isinstance(length, int | float) or not 0 <= length < math.inf:
        raise InvalidRequest(f"{duration!r} is not a duration; give '3h', or a timedelta or seconds from zero up")
    return length


def whole_seconds(duration: Duration) -> int:
    # 1.1h is a hair over 3960 s in floating point.
    return math.ceil(round(seconds(duration), 6))


def microseconds(duration: Duration) -> int:
    return round(seconds(duration) * 1e6)


def _time_of_text(text: str, now: datetime) -> datetime:
    """It is naive unless the text has an offset. A time of day alone means its next occurrence."""
    match = TIME.fullmatch(text.strip().lower())
    if not match or (match["zone"] and not match["day"]):
        raise ValueError
    clock = time(int(match["hour"]), int(match["minute"]), int(match["second"] or 0))
    days_ahead = {"yesterday": -1, "today": 0, "tomorrow": 1, None: int(clock <= now.time())}.get(match["day"])
    day = date(*map(int, match["day"].split("-"))) if days_ahead is None else now.date() + timedelta(days_ahead)
    offset = (match["zone"] or "").replace("z", "+00").replace(":", "")
    zone = datetime.strptime(offset.ljust(5, "0"), "%z").tzinfo if offset else None
    return datetime.combine(day, clock, zone) + timedelta(seconds=float(match["fraction"] or 0))


def timestamp(at: Time) -> str:
    """In RFC 3339."""
    if isinstance(at, datetime):
        if at.utcoffset() is None:
            raise InvalidRequest(f"{at} has no time zone; give it a tzinfo, or call .astimezone() if it is local time")
        return at.astimezone(timezone.utc).isoformat()
    try:
        read = _time_of_text(str(at), datetime.now())
        is_unique = read.timestamp() == read.replace(fold=1).timestamp()
    except (ValueError, OverflowError):
        examples = "'2027-01-31T06:00:00Z', '2027-01-31 06:00', 'tomorrow 06:00' or '06:00'"
        raise InvalidRequest(f"{at!r} is not a time; write it like {examples}") from None
    if not is_unique:
        raise InvalidRequest(
            f"the clocks change around {read}, so it happens twice or never; add an offset such as +01:00"
        )
    return read.astimezone(timezone.utc).isoformat()


def format_quantity(value: float, unit: str) -> str:
    """In decimal units, to three figures."""
    prefixes = ["", "k", "M", "G", "T", "P", "E"]
    while value >= 999.5 and len(prefixes) > 1:
        value, prefixes = value / 1000, prefixes[1:]
    return f"{value:.3g} {prefixes[0]}{unit}"
