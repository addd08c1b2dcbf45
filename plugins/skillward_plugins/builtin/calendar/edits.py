"""Changing and deleting, in a series' own components. Lines that a change does not name are left as they are."""

import re
import uuid
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from skillward_plugins import SkillError
from skillward_plugins.builtin.calendar import moments
from skillward_plugins.builtin.calendar.components import Component, Line
from skillward_plugins.builtin.calendar.moments import DAY, Length, Moment, invalid, typed
from skillward_plugins.builtin.calendar.rules import DAY_PARTS, TIME_PARTS, Rule, spell_clock
from skillward_plugins.builtin.calendar.series import Occurrence, Series, sequence

_MAX_TEXT = 100_000
_PROPERTIES = {"title": "SUMMARY", "location": "LOCATION", "description": "DESCRIPTION"}
_WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_REPEATING = ("RRULE", "RDATE", "EXRULE", "EXDATE")


@dataclass(frozen=True)
class Change:
    """None leaves a field as it is, and an empty text removes it."""

    texts: dict[str, str]
    start: Moment | None
    end: Moment | None
    repeat: str | None
    rezone: bool
    """Whether the event takes the zone of `start`, or keeps its own."""

    @classmethod
    def of(
        cls, zone: ZoneInfo, rezone: bool, start: str | None, end: str | None, repeat: str | None, **texts: str | None
    ) -> "Change":
        for name, text in {**texts, "repeat": repeat}.items():
            if text and (len(text) > _MAX_TEXT or re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]", text)):
                raise invalid(f"{name}: it may have {_MAX_TEXT:,} characters, and no control characters")
        first = None if start is None else typed("start", start, zone)
        given = {_PROPERTIES[name]: text for name, text in texts.items() if text is not None}
        return cls(given, first, typed("end", end, zone) if end else None, repeat and repeat.strip(), rezone)


def identify(series: Series) -> None:
    """A series is tied to its changed occurrences by a UID, so it must have one of its own before it is edited."""
    if not series.own_uid:
        uid = Line.of("UID", str(uuid.uuid4()))
        for event in [*series.events, *series.superseded]:
            event.put(uid)


def change_one(series: Series, occurrence: Occurrence, change: Change) -> None:
    if change.repeat is not None:
        raise invalid("repeat: a rule belongs to the whole series; pass whole_series=true")
    event, own = occurrence.event, _own_component(series, occurrence)
    if not own:
        assert occurrence.slot
        event = deepcopy(event)
        event.drop(*_REPEATING)
        event.put(occurrence.slot.line("RECURRENCE-ID"))
        series.events.append(event)
        series.calendar.children.append(event)
    if not own or change.start or change.end:
        _set_span(event, *_new_span(series, occurrence, change))
    _set_texts(event, change.texts)
    _stamp(event, rescheduled=bool(change.start or change.end))


def change_all(series: Series, anchor: Occurrence, change: Change) -> None:
    """A new start is that of `anchor`, and every other occurrence moves by as much."""
    main, rescheduled = series.first.event, bool(change.start or change.end) or change.repeat is not None
    before = {name: main.text(name) for name in change.texts}
    if rescheduled and (series.repeats or change.repeat) and (series.onwards or not series.master):
        raise SkillError("this series is split, or only a part of it is here; change its occurrences one at a time")
    if rescheduled:
        _reschedule(series, anchor, change)
    for event in series.events:  # an occurrence keeps what was changed for it alone
        _set_texts(event, {name: text for name, text in change.texts.items() if event.text(name) == before[name]})
        _stamp(event, rescheduled=rescheduled)


def delete_one(series: Series, occurrence: Occurrence) -> None:
    assert occurrence.slot
    _own_component(series, occurrence)
    for event in [event for event in series.events if event is not series.master]:
        if series.slot_of(moments.read_one(event, "RECURRENCE-ID", series.zones)).instant == occurrence.slot.instant:
            series.calendar.children.remove(event)
    if series.master:
        series.master.lines.append(occurrence.slot.line("EXDATE"))
        _stamp(series.master, rescheduled=True)


def delete_all(series: Series) -> None:
    gone = {*series.events, *series.superseded}
    series.calendar.children = [child for child in series.calendar.children if child not in gone]


def _own_component(series: Series, occurrence: Occurrence) -> bool:
    assert occurrence.slot
    if occurrence.slot.instant in dict(series.onwards):
        raise SkillError(
            "this occurrence carries a change to all later ones; ask the user to edit it in their calendar"
        )
    return occurrence.slot.instant in series.changed


def _new_span(series: Series, old: Occurrence, change: Change) -> tuple[Moment, Length]:
    start, length = change.start or old.start, old.length
    if start.is_date != old.start.is_date:
        length = Length(days=DAY) if start.is_date else Length(exact=timedelta(hours=1))
    if not (change.rezone or start.is_date or old.start.is_date):
        start = start.like(old.start)
    elif start.tzid and isinstance(start.zone, ZoneInfo):
        series.zones.define(start.zone, start.wall.year)
    if end := change.end:
        if end.is_date != start.is_date:
            raise invalid("end: start and end are both dates, for an all-day event, or both times")
        if end.wall < start.wall if end.is_date else end.instant < start.instant:
            raise invalid(f"end: it is before the start, {start.shown(end.zone)}")
        length = Length.between(start, end.at(end.wall + DAY) if end.is_date else end)
    return start, length


def _reschedule(series: Series, anchor: Occurrence, change: Change) -> None:
    master, old = series.first.event, series.first
    slot = anchor.slot or old.start
    target, length = _new_span(series, replace(old, start=slot), change)
    if target.wall.fold and (series.repeats or change.repeat):
        raise invalid("start: a series cannot be set by the second of two repeated hours; use another occurrence")

    def moved(moment: Moment) -> Moment:
        wall = moment.like(old.start).wall
        return target if wall == slot.wall else target.at(wall + (target.wall - slot.wall))

    start = moved(old.start)
    # What must still be on a date of the series afterwards.
    kept = [one.slot for one in series.changed.values() if one.slot and not series.excluded(one.slot)]
    kept += [slot, *(series.slot_of(moment) for moment, _ in series.dates("EXDATE"))] if change.repeat is None else []
    kept = [moment for moment in kept if series.repeats and _has_slot(series, moment)]

    if change.repeat is not None:
        master.drop(*(["RRULE"] if change.repeat else _REPEATING))
        master.lines += [_new_rule(change.repeat, start)] if change.repeat else []
    if change.start:
        for name in ("RRULE", "EXRULE") if change.repeat is None else ("EXRULE",):
            rules = series.rules(name)
            master.drop(name)
            master.lines += [Line.of(name, str(_moved_rule(rule, old.start, start))) for rule in rules]
        for name in ("RDATE", "EXDATE"):
            dates = series.dates(name)
            if any(period for _, period in dates):
                raise SkillError("this series lists periods of its own; change its occurrences one at a time")
            master.drop(name)
            master.lines += [moved(moment).line(name) for moment, _ in dates]
    for event in [event for event in series.events if event is not master]:
        own_slot = moments.read_one(event, "RECURRENCE-ID", series.zones)
        own_start, own_length = moments.span(event, series.zones)
        event.put(moved(own_slot).line("RECURRENCE-ID"))
        if own_start.instant == series.slot_of(own_slot).instant:  # not one that was moved by itself
            _set_span(event, moved(own_slot), length if own_length == old.length else own_length)
    _set_span(master, start, length)

    after = series.fresh()
    if lost := [moment.shown(series.zones.local) for moment in kept if not _has_slot(after, moved(moment))]:
        fix = "give a `repeat` that fits" if change.repeat is None else "they were changed singly, so delete them first"
        raise invalid(f"the series would have no place for its occurrences of {', '.join(lost[:10])}; {fix}")


def _has_slot(series: Series, slot: Moment) -> bool:
    return any(series.slots(slot.wall, slot.wall, deleted=True))


def _new_rule(text: str, start: Moment) -> Line:
    try:
        rule = Rule(text)
        if {"COUNT", "UNTIL"} <= rule.parts.keys():
            raise ValueError("give COUNT or UNTIL, not both")
        if start.is_date and (
            rule.parts.keys() & TIME_PARTS or rule.parts["FREQ"] in ("HOURLY", "MINUTELY", "SECONDLY")
        ):
            raise ValueError("an all-day event repeats by whole days")
        if not any(rule.between(start.wall, start.zone, start.wall, start.wall)):
            day = f"{start.shown(start.zone)} ({_WEEKDAYS[start.wall.weekday()]})"
            raise ValueError(f"the rule does not include the first start, {day}; change one to fit the other")
        _set_until(rule, start.at(rule.until(start.zone)))
    except ValueError as error:
        raise invalid(f"repeat: {error}") from None
    return Line.of("RRULE", str(rule))


def _moved_rule(rule: Rule, old: Moment, new: Moment) -> Rule:
    if (until := rule.until(old.zone)).year < 9000:  # the last occurrence stays the last
        last = max(rule.between(old.wall, old.zone, until - DAY, until), default=until)
        _set_until(rule, new.at(last + (new.wall - old.wall)))
    other_day = old.wall.date() != new.wall.date()
    if rule.parts["FREQ"] == "WEEKLY" and rule.parts.get("BYDAY") == _WEEKDAYS[old.wall.weekday()]:
        rule.parts["BYDAY"], other_day = _WEEKDAYS[new.wall.weekday()], "BYMONTH" in rule.parts and other_day
    if (other_day and rule.parts.keys() & DAY_PARTS) or (
        old.wall.time() != new.wall.time() and rule.parts.keys() & TIME_PARTS
    ):
        raise invalid(f"repeat: the rule {rule} names the old days or times; give a new one with the new start")
    return rule


def _set_until(rule: Rule, last: Moment) -> None:
    """UNTIL is a date or floats if the start does, and is otherwise in UTC."""
    if last.wall.year < 9000:
        rule.parts["UNTIL"] = (last.like(Moment(last.wall, UTC, "utc")) if last.tzid else last).line("UNTIL").value


def _set_span(event: Component, start: Moment, length: Length) -> None:
    end = length.after(start)
    event.put(start.line("DTSTART"))
    if event.one("DTEND") or not event.text("DURATION") or Length.read(event.text("DURATION")) != length:
        event.drop("DURATION", "DTEND")
        event.lines += [end.line("DTEND")] if end.instant > start.instant else []


def _set_texts(event: Component, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        if "[secret]" in text and "[secret]" not in event.text(name):
            raise invalid("[secret] stands for text that was hidden from you; saving it would damage the event")
        if text != event.text(name):
            event.drop(name, *["X-ALT-DESC"] * (name == "DESCRIPTION"))  # Outlook would go on showing that copy
            event.lines += [Line.of_text(name, text)] if text else []


def _stamp(event: Component, *, rescheduled: bool) -> None:
    for name in ("DTSTAMP", "LAST-MODIFIED"):
        event.put(Line.of(name, spell_clock(datetime.now(UTC)) + "Z"))
    if rescheduled:
        event.put(Line.of("SEQUENCE", str(sequence(event) + 1)))
