"""Dates and times of day, as seconds since 1970, and the features that are made from them.

A time with a zone is converted to UTC; one without is taken as it stands.
"""

import re
from datetime import date

import numpy as np
import pyarrow as pa

from qfbench.data.importing.cells.basics import doubles, matches
from qfbench.data.importing.options import DateOrder
from qfbench.task.column_types import DAY
from qfbench.task.table import Doubles

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
DATE_FEATURES = ("days", "year", "month", "day", "weekday")

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?"
)
_CLOCK_ALONE = re.compile(_CLOCK)
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<middle>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    rf"(?:(?:(?P=mark)|,) ?(?P<last>\d{{1,4}})(?:(?:t|,? +){_CLOCK})?)?"
)
_ROUGHLY = r"(?i)(?:[a-z]{3,9},? )?(?:\d{1,4}|[a-z]{3,9})[a-z]{0,2}[-/. ].{0,12}\d.{0,36}"
_EPOCH = date(1970, 1, 1).toordinal()


def date_readings(texts: pa.Array) -> Doubles:
    """(texts, `ORDERS`): each text's moment under each order, or NaN."""
    readings = np.full((len(texts), len(ORDERS)), np.nan)
    likely = matches(texts, _ROUGHLY)
    if likely.any():
        texts = texts.filter(likely)
        iso = _iso_seconds(texts)
        if iso is None:
            readings[likely] = [_readings(text) for text in texts.to_pylist()]
        else:
            readings[likely] = iso[:, None]
    return readings


def clock_hours(texts: pa.Array) -> Doubles:
    """Times of day such as 7:30 as hours, or NaN."""
    hours = np.full(len(texts), np.nan)
    likely = matches(texts, r"\d\d?:\d\d.{0,20}")
    parts = [_CLOCK_ALONE.fullmatch(text.lower()) for text in texts.filter(likely).to_pylist()]
    hours[likely] = [_seconds_into_day(part) / 3600 if part else np.nan for part in parts]
    return hours


def date_feature(seconds: Doubles, feature: str) -> Doubles:
    """One of `DATE_FEATURES`, or "hour". Monday is weekday 0."""
    known = ~np.isnan(seconds)
    whole_days = np.where(known, seconds // DAY, 0).astype(np.int64)
    months = whole_days.astype("datetime64[D]").astype("datetime64[M]")
    values = {
        "days": lambda: seconds / DAY,
        "year": lambda: months.astype(np.int64) // 12 + 1970,
        "month": lambda: months.astype(np.int64) % 12 + 1,
        "day": lambda: whole_days - months.astype("datetime64[D]").astype(np.int64) + 1,
        "weekday": lambda: (whole_days + 3) % 7,  # day 0 was a Thursday
        "hour": lambda: seconds % DAY / 3600,
    }[feature]()
    return np.where(known, values, np.nan)


def _iso_seconds(texts: pa.Array) -> Doubles | None:
    """The quick way, if every text is in ISO 8601."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            texts[:16].cast(kind)  # a cast that fails is slow, so let it fail early
            return doubles(texts.cast(kind).cast(pa.int64())) / 1e6
        except pa.ArrowInvalid:
            continue
    return None


def _readings(text: str) -> list[float]:
    parts = _MOMENT.fullmatch(text.lower())
    if parts is None:
        return [np.nan] * len(ORDERS)
    clock = _seconds_into_day(parts) if parts["hour"] else 0.0
    return [_midnight(*fields) + clock for fields in _year_month_day(parts)]


def _year_month_day(parts: re.Match[str]) -> list[tuple[str, str, str]]:
    """The three fields under each order. Most layouts allow only one reading."""
    first, middle, last, mark = parts.group("first", "middle", "last", "mark")
    nothing = [("", "", "")] * len(ORDERS)
    if last is None:  # 2024-01
        is_month = len(first) == 4 and len(middle) == 2 and mark in "-/"
        return [(first, middle, "1")] * len(ORDERS) if is_month else nothing
    if first.isalpha():
        return [(last, first, middle)] * len(ORDERS)
    if middle.isalpha() and len(first) < 4:
        return [(last, middle, first)] * len(ORDERS)
    if mark == " " and middle.isdigit():
        return nothing
    if len(first) == 4:
        return [(first, middle, last)] * len(ORDERS)
    if mark == "." and len(last) < 4 and len(first + middle) < 4:  # a version, such as 1.2.10
        return nothing
    return [(last, middle, first), (last, first, middle), (first, middle, last)]


def _midnight(year: str, month: str, day: str) -> float:
    if len(year) not in (2, 4) or len(day) > 2:
        return np.nan
    try:
        number = int(year)
        if len(year) == 2:  # as POSIX has it
            number += 2000 if number < 69 else 1900
        return (date(number, _MONTHS.get(month) or int(month), int(day)).toordinal() - _EPOCH) * DAY
    except ValueError:
        return np.nan


def _seconds_into_day(parts: re.Match[str]) -> float:
    hour, minute = int(parts["hour"]), int(parts["minute"])
    second = float((parts["second"] or "0").replace(",", "."))
    if hour > (12 if parts["half"] else 24) or minute > 59 or second >= 61:
        return np.nan
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    if zone := (parts["zone"] or "").replace(":", ""):
        offset = 60 * int(zone[1:3]) + int(zone[3:] or 0)
        minute += offset if zone[0] == "-" else -offset
    return 3600 * hour + 60 * minute + second
