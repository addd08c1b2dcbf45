"""What the model is told of events."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from skillward_plugins import Page
from skillward_plugins.builtin.calendar.components import Component, Line, parse
from skillward_plugins.builtin.calendar.moments import DAY
from skillward_plugins.builtin.calendar.rules import Budget
from skillward_plugins.builtin.calendar.series import Occurrence, Series, series_in

_PAGE_SIZE = 100
_MOST_PROBLEMS = 50
_BRIEF = 500


class Event(BaseModel):
    id: str
    occurrence: str | None = Field(description="Names this occurrence of a repeating event. Otherwise null.")
    title: str
    start: str
    end: str = Field(description="For an all-day event, its last day.")
    all_day: bool
    timezone: str | None = Field(description="The zone that the event was set in. Null if it has none.")
    repeat: str | None
    status: str | None = Field(description="A `cancelled` event does not take place.")
    location: str
    description: str
    organizer: str | None
    attendees: list[str]


class Agenda(Page[Event]):
    problems: list[str] = Field([], description="What could not be read, and so may be missing. Tell the user.")


def describe(name: str, series: Series, one: Occurrence) -> Event:
    event, zone, end = one.event, series.zones.local, one.end
    return Event(
        id=event_id(name, series),
        occurrence=one.slot.shown(zone) if one.slot else None,
        title=event.text("SUMMARY"),
        start=one.start.shown(zone),
        end=(end.at(end.wall - DAY) if end.is_date else end).shown(zone),
        all_day=one.start.is_date,
        timezone="UTC" if one.start.form == "utc" else one.start.tzid or None,
        repeat=" ".join(map(str, series.rules("RRULE"))) or None,
        status=event.text("STATUS").strip().lower() or None,
        location=event.text("LOCATION"),
        description=event.text("DESCRIPTION"),
        organizer=next(map(_person, event.all("ORGANIZER")), None),
        attendees=list(map(_person, event.all("ATTENDEE"))),
    )


def agenda(
    files: Iterable[tuple[str, bytes | Exception]],
    zones: tuple[ZoneInfo, ZoneInfo],
    period: tuple[datetime, datetime],
    query: str,
    cursor: str | None,
) -> Agenda:
    Page.of((), cursor)  # refuses a cursor that is none
    most, budget, words = int(cursor or 0) + _PAGE_SIZE + 1, Budget(), query.casefold().split()
    found: list[tuple[datetime, str, Series, Occurrence]] = []
    problems: list[str] = []
    for name, series in _all_series(files, zones, problems):
        try:
            if wanted := {event for event in series.events if not words or _mentions(event, words)}:
                if budget.exhausted and series.repeats:
                    raise ValueError("it was left out, since the rules before it took too long; narrow the query")
                with budget.one_event():
                    occurrences = series.between(*period, most, wanted)
                    for one in {one.event: one for one in occurrences}.values():
                        describe(name, series, one)  # so that a damaged one fails here, alone
                    problems += [_problem(name, series, doubt) for doubt in _doubts(series) if occurrences]
                    found += [(one.start.instant, name, series, one) for one in occurrences]
        except (ValueError, OverflowError) as error:
            problems.append(_problem(name, series, error))
        if len(found) > 10 * most:
            found = sorted(found, key=lambda entry: entry[:2])[:most]
    page = Page.of(sorted(found, key=lambda entry: entry[:2]), cursor, _PAGE_SIZE)
    events = [_brief(describe(*entry[1:])) for entry in page.items]
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS} more"]
    return Agenda(items=events, next_cursor=page.next_cursor, problems=problems)


def _all_series(
    files: Iterable[tuple[str, bytes | Exception]], zones: tuple[ZoneInfo, ZoneInfo], problems: list[str]
) -> Iterator[tuple[str, Series]]:
    for name, data in files:
        try:
            if isinstance(data, Exception):
                raise ValueError(data)
            yield from ((name, series) for series in series_in(parse(data), *zones))
        except ValueError as error:
            problems.append(f"{name!r}: {error}")


def _doubts(series: Series) -> Iterator[str]:
    if stray := next((line for event in series.events for line in event.all("")), None):
        yield f"the line {stray.raw[:80]!r} is no property, and is left out"
    if series.master and any(old.one("DTSTART") != series.master.one("DTSTART") for old in series.superseded):
        yield "an event with the same UID, a lower SEQUENCE and another start is taken to be an older version of it"


def _mentions(event: Component, words: list[str]) -> bool:
    text = " ".join(map(event.text, ("SUMMARY", "LOCATION", "DESCRIPTION"))).casefold()
    return all(word in text for word in words)


def _problem(name: str, series: Series, cause: object) -> str:
    title = line.raw.partition(":")[2][:80] if (line := series.events[0].one("SUMMARY")) else ""
    return f"{name!r}, event {title!r} (id {event_id(name, series)}): {str(cause)[:300]}"


def event_id(name: str, series: Series) -> str:
    return f"{quote(name, errors='surrogateescape')}#{series.key}"


def _person(line: Line) -> str:
    with suppress(ValueError):
        parameters, value = line.parts()
        address = re.sub("(?i)^mailto:", "", value.strip())
        return f"{parameters['CN']} <{address}>" if isinstance(parameters.get("CN"), str) else address
    return line.raw.rpartition(":")[2]


def _brief(event: Event) -> Event:
    if len(event.description) > _BRIEF:
        event.description = event.description[:_BRIEF] + " [cut; the read tool gives all of it]"
    return event
