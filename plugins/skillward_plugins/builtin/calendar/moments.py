"""Points and lengths of time, as files hold them and as callers type them."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from icalendar.parser import Parameters
from icalendar.prop import vDuration

from skillward_plugins import SkillError
from skillward_plugins.builtin.calendar.components import Component, Line
from skillward_plugins.builtin.calendar.rules import read_clock, spell_clock, wall_clock
from skillward_plugins.builtin.calendar.zones import Zones

DAY = timedelta(days=1)
_TYPED = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Moment:
    wall: datetime
    zone: tzinfo
    form: Literal["date", "floating", "utc", "zoned"]
    tzid: str = ""

    @property
    def is_date(self) -> bool:
        return self.form == "date"

    @property
    def instant(self) -> datetime:
        return self.wall.replace(tzinfo=self.zone).astimezone(UTC)

    def at(self, wall: datetime) -> "Moment":
        return Moment(datetime.combine(wall, time()) if self.is_date else wall, self.zone, self.form, self.tzid)

    def like(self, other: "Moment") -> "Moment":
        """This moment on the other's clock. A date takes the other's time of day."""
        if self.is_date:
            return other.at(datetime.combine(self.wall, other.wall.time()))
        if other.is_date or self.form == "floating" or self.zone is other.zone:
            return other.at(self.wall)
        return other.at(wall_clock(self.instant, other.zone))

    def shown(self, zone: tzinfo) -> str:
        return self.wall.date().isoformat() if self.is_date else self.instant.astimezone(zone).isoformat()

    def line(self, name: str) -> Line:
        if self.is_date:
            return Line.of(name, spell_clock(self.wall)[:8], Parameters({"VALUE": "DATE"}))
        if self.form == "utc" or self.wall.fold:  # a local time can only name the first of a repeated hour
            return Line.of(name, spell_clock(self.instant) + "Z")
        return Line.of(name, spell_clock(self.wall), Parameters({"TZID": self.tzid} if self.tzid else {}))


@dataclass(frozen=True)
class Length:
    """Days follow the wall clock, and may have 23 or 25 hours. The rest is exact."""

    days: timedelta = timedelta()
    exact: timedelta = timedelta()

    @classmethod
    def between(cls, start: Moment, end: Moment) -> "Length":
        if start.is_date:  # some programs end a day's event on that same day
            return cls(days=max(DAY, end.like(start).wall - start.wall))
        end = replace(end, zone=start.zone) if end.form in ("floating", "date") else end
        if end.instant < start.instant and not (end.zone is start.zone and end.wall >= start.wall):
            raise ValueError("it ends before it starts")
        return cls(exact=max(timedelta(), end.instant - start.instant))

    @classmethod
    def read(cls, value: str) -> "Length":
        days, whole = vDuration.from_ical(value.upper().partition("T")[0]), vDuration.from_ical(value.upper())
        if whole < timedelta():
            raise ValueError("it ends before it starts")
        return cls(days, whole - days)

    def after(self, start: Moment) -> Moment:
        if start.is_date:
            return start.at(start.wall + max(DAY, self.days + self.exact))
        end = start.at(start.wall + self.days) if self.days else start
        return end.at(wall_clock(end.instant + self.exact, end.zone))


def read(line: Line, zones: Zones) -> list[tuple[Moment, Length | None]]:
    """The moments that a line lists, each with its length if it is a period."""
    parameters, values = line.parts()
    tzid = parameters.get("TZID", "")
    tzid = (tzid if isinstance(tzid, str) else ",".join(tzid)).strip()

    def moment(value: str) -> Moment:
        wall, is_date, is_utc = read_clock(value)
        if is_date or not (is_utc or tzid):
            return Moment(wall, zones.local, "date") if is_date else Moment(wall, zones.home, "floating")
        return Moment(wall, UTC, "utc") if is_utc else Moment(wall, zones[tzid], "zoned", tzid)

    def period(value: str) -> tuple[Moment, Length | None]:
        start, end = moment(value.partition("/")[0]), value.partition("/")[2].strip()
        return start, None if not end else Length.read(end) if "P" in end else Length.between(start, moment(end))

    return [period(value) for value in values.split(",") if value.strip()]


def read_one(event: Component, name: str, zones: Zones) -> Moment:
    if len(found := read(event.need(name), zones)) != 1:
        raise ValueError(f"its {name} must be one date or time")
    return found[0][0]


def span(event: Component, zones: Zones) -> tuple[Moment, Length]:
    start = read_one(
        event, "DTSTART" if event.one("DTSTART") or not event.one("RECURRENCE-ID") else "RECURRENCE-ID", zones
    )
    if event.text("DTEND"):
        return start, Length.between(start, read_one(event, "DTEND", zones))
    return start, Length.read(duration) if (duration := event.text("DURATION")) else Length()


def typed(name: str, text: str, zone: ZoneInfo, *, exact: bool = True) -> Moment:
    """The argument of that name. If `exact`, a time that the zone's clocks skip or repeat is refused."""
    try:
        if not _TYPED.fullmatch(text := text.strip()) or not "1000" <= text < "9000":
            raise ValueError
        given = datetime.fromisoformat(text.upper()).replace(microsecond=0)
    except ValueError:
        forms = "a date such as 2027-03-01, or a time such as 2027-03-01T14:30 or 2027-03-01T14:30+01:00"
        raise invalid(f"{name}: {text[:80]!r} is not {forms}") from None
    if len(text) == 10:
        return Moment(given, zone, "date")
    early, late = (given.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if exact and not given.tzinfo and early.timestamp() > late.timestamp():
        raise invalid(
            f"{name}: {text} does not exist in {zone.key}, where the clocks go forward then; pick another time"
        )
    if exact and not given.tzinfo and early.timestamp() < late.timestamp():
        raise invalid(f"{name}: {text} comes twice in {zone.key}; give {early.isoformat()} or {late.isoformat()}")
    wall = wall_clock(given, zone) if given.tzinfo else given
    return Moment(wall, UTC, "utc") if zone.key in ("UTC", "Etc/UTC") else Moment(wall, zone, "zoned", zone.key)


def invalid(message: str) -> SkillError:
    return SkillError(message, "invalid_arguments")
