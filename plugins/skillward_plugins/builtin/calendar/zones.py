"""Time zones: by IANA or Windows name, or as a file's VTIMEZONE defines them (RFC 5545, section 3.6.5)."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from icalendar.prop import vUTCOffset
from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

from skillward_plugins.builtin.calendar.components import Component, Line
from skillward_plugins.builtin.calendar.rules import Rule, read_clock, spell_clock

_WEEK = 7 * 86400
_YEARS_DEFINED = 30

Change = tuple[datetime, timedelta, timedelta]  # when in UTC, and the offsets before and after


@lru_cache(256)
def named(name: str) -> ZoneInfo | None:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(WINDOWS_TO_OLSON.get(name, name))
    return None


class Zones:
    """What each TZID means in one calendar. Floating times are in the user's `home`, dates in the call's `local`."""

    def __init__(self, calendar: Component, home: ZoneInfo, local: ZoneInfo) -> None:
        self.home, self.local, self._calendar = home, local, calendar
        self._definitions = {c.text("TZID").strip(): c for c in calendar.children if c.kind == "VTIMEZONE"}
        self._found: dict[str, tzinfo] = {}

    def __getitem__(self, tzid: str) -> tzinfo:
        if tzid not in self._found:
            self._found[tzid] = self._find(tzid)
        return self._found[tzid]

    def _find(self, tzid: str) -> tzinfo:
        # A file's copy of a well-known zone is often out of date. But its "GMT" or "EST" may well have a summer time.
        if ("/" in tzid or tzid in WINDOWS_TO_OLSON) and (zone := named(tzid)):
            return zone
        if (definition := self._definitions.get(tzid)) and definition.children:
            return _defined(tuple(tuple(child.lines) for child in definition.children))
        for length in (3, 2, 1):  # as in /mozilla.org/20050126_1/Europe/Berlin
            if zone := named("/".join(tzid.split("/")[-length:])):
                return zone
        raise ValueError(f"the time zone {tzid[:80]!r} is neither a known one nor defined in the file")

    def define(self, zone: ZoneInfo, year: int) -> None:
        """Give other programs the definition of a zone that an event of that year is about to use."""
        if zone.key not in self._definitions:
            now = datetime.now(UTC).year
            self._definitions[zone.key] = _definition(zone, min(year, now) - 1, now + _YEARS_DEFINED)
            self._calendar.children.insert(0, self._definitions[zone.key])


class _Defined(tzinfo):
    """As with ZoneInfo, a time that the clocks skip or repeat takes the offset from before they change."""

    def __init__(self, observances: tuple[tuple[Line, ...], ...]) -> None:
        self._observances = [Component("time zone", list(lines)) for lines in observances]
        self._decades: dict[int, list[Change]] = {}

    def _around(self, year: int) -> list[Change]:
        if (decade := year - year % 10) not in self._decades:
            self._decades[decade] = sorted(change for part in self._observances for change in _changes(part, decade))
        return self._decades[decade]

    def utcoffset(self, wall: datetime | None) -> timedelta:
        assert wall
        changes, pick = self._around(wall.year), min if wall.fold else max
        passed = bisect_right(changes, wall.replace(tzinfo=None), key=lambda change: change[0] + pick(change[1:]))
        return changes[passed - 1][2] if passed else changes[0][1]

    def fromutc(self, instant: datetime) -> datetime:
        changes, utc = self._around(instant.year), instant.replace(tzinfo=None)
        if not (passed := bisect_right(changes, utc, key=lambda change: change[0])):
            return instant + changes[0][1]
        when, before, after = changes[passed - 1]
        return (instant + after).replace(fold=int(utc - when < before - after))

    def dst(self, _: datetime | None) -> None:
        return None

    def tzname(self, _: datetime | None) -> None:
        return None


_defined = lru_cache(64)(_Defined)


def _changes(observance: Component, decade: int) -> list[Change]:
    """At least those in the decade, and the last one before it."""
    before, after = (_offset(observance.need(name).value) for name in ("TZOFFSETFROM", "TZOFFSETTO"))
    first = max(read_clock(observance.need("DTSTART").value)[0], datetime(1, 1, 3))
    walls = [first, *(read_clock(value)[0] for line in observance.all("RDATE") for value in line.value.split(","))]
    for line in observance.all("RRULE"):
        rule, clock = Rule(line.value), timezone(before)
        since = 1 if "COUNT" in rule.parts else max(1, min(decade, rule.until(clock).year) - 5)
        walls += rule.between(first, clock, datetime(since, 1, 1), datetime(min(decade + 10, 9999), 1, 2))
    return [(wall - before, before, after) for wall in walls]


def _offset(value: str) -> timedelta:
    if not (found := re.fullmatch(r"([+-]?)([01]\d):?(\d\d):?(\d\d)?", value)):
        raise ValueError(f"its time zone has the offset {value[:80]!r}, which is not like +0100")
    size = timedelta(hours=int(found[2]), minutes=int(found[3]), seconds=int(found[4] or 0))
    return -size if found[1] == "-" else size


@lru_cache(16)
def _definition(zone: ZoneInfo, first_year: int, last_year: int) -> Component:
    def offset(second: int) -> timedelta:
        return datetime.fromtimestamp(second, zone).utcoffset() or timedelta()

    first, last = (
        int(datetime(year, 1, 1, tzinfo=zone).timestamp()) for year in (max(first_year, 1900), last_year + 1)
    )
    changes = [first]
    for week in range(first, last, _WEEK):
        if (before := offset(week)) != offset(week + _WEEK):
            changes.append(week + bisect_left(range(week, week + _WEEK), True, key=lambda s: offset(s) != before))
    onsets = defaultdict(list)
    for second in changes:
        before, after = offset(second - 1), offset(second)
        onsets[before, after].append(spell_clock(datetime.fromtimestamp(second, UTC) + before))
    definition = Component("VTIMEZONE", [Line.of_text("TZID", zone.key)])
    for (before, after), walls in onsets.items():
        lines = [Line.of("DTSTART", walls[0]), Line.of("RDATE", ",".join(walls))]
        lines += [
            Line.of("TZOFFSETFROM", vUTCOffset(before).to_ical()),
            Line.of("TZOFFSETTO", vUTCOffset(after).to_ical()),
        ]
        definition.children.append(Component("DAYLIGHT" if after > before else "STANDARD", lines))
    return definition
