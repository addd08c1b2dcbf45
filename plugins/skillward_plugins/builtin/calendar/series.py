"""One event with its repeats and exceptions, and the occurrences that they come to."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from zoneinfo import ZoneInfo

from skillward_plugins.builtin.calendar import moments
from skillward_plugins.builtin.calendar.components import Component
from skillward_plugins.builtin.calendar.moments import DAY, Length, Moment
from skillward_plugins.builtin.calendar.rules import Rule, wall_clock
from skillward_plugins.builtin.calendar.zones import Zones

_CLOCK_CHANGE = timedelta(hours=2)


@dataclass(frozen=True)
class Occurrence:
    event: Component
    start: Moment
    length: Length
    slot: Moment | None
    """Where the series puts it, which stays its name when it is moved. None if the event does not repeat."""

    @property
    def end(self) -> Moment:
        return self.length.after(self.start)

    def overlaps(self, low: datetime, high: datetime) -> bool:
        return (start := self.start.instant) < high and (start >= low or self.end.instant > low)


@dataclass(eq=False)
class Series:
    """Reads its components on first use, raising ValueError if they are damaged. After an edit, take `fresh()`."""

    key: str
    calendar: Component
    events: list[Component]
    zones: Zones
    superseded: list[Component]
    own_uid: bool

    def fresh(self) -> "Series":
        return replace(self)

    @cached_property
    def master(self) -> Component | None:
        return next((event for event in self.events if not event.one("RECURRENCE-ID")), None)

    @cached_property
    def first(self) -> Occurrence:
        event = self.master or self.events[0]
        start, length = moments.span(event, self.zones)
        slot = moments.read_one(event, "RECURRENCE-ID", self.zones) if event is not self.master else start
        return Occurrence(event, start, length, slot if self.repeats else None)

    @cached_property
    def repeats(self) -> bool:
        return len(self.events) > 1 or bool(self.master and (self.rules("RRULE") or self.master.one("RDATE")))

    def rules(self, name: str) -> list[Rule]:
        return [Rule(line.value) for line in self.master.all(name) if line.value] if self.master else []

    def dates(self, name: str) -> list[tuple[Moment, Length | None]]:
        return (
            [pair for line in self.master.all(name) for pair in moments.read(line, self.zones)] if self.master else []
        )

    def slot_of(self, moment: Moment) -> Moment:
        return moment.like(self.first.start) if self.master else moment

    @cached_property
    def changed(self) -> dict[datetime, Occurrence]:
        """The occurrences that have a component of their own, by their slots. The latest revision of each counts."""
        found = {}
        for event in sorted(self.events, key=sequence):
            if event is not self.master:
                slot = self.slot_of(moments.read_one(event, "RECURRENCE-ID", self.zones))
                found[slot.instant] = Occurrence(event, *moments.span(event, self.zones), slot)
        return found

    @cached_property
    def onwards(self) -> list[tuple[datetime, Occurrence]]:
        """Those changes that hold for all later occurrences too."""
        return [
            (slot, change)
            for slot, change in sorted(self.changed.items())
            if str(change.event.need("RECURRENCE-ID").parts()[0].get("RANGE")).upper() == "THISANDFUTURE"
        ]

    def between(self, low: datetime, high: datetime, most: int, wanted: set[Component]) -> list[Occurrence]:
        """Occurrences of the `wanted` components in the period, in no order; at least the earliest `most`."""
        if not self.repeats:
            return [self.first] if self.first.overlaps(low, high) else []
        found = [change for change in self.changed.values() if change.overlaps(low, high)]
        models = [self.first, *(change for _, change in self.onwards)] if self.master else []
        for model in (model for model in models if model.event in wanted):
            shift, zone = self._shift(model), self.first.start.zone
            longest = max(length.days + length.exact for length in [model.length, *self._periods.values()])
            earliest = wall_clock(low, zone) - shift - _CLOCK_CHANGE
            earliest -= min(longest + DAY * model.start.is_date, earliest - datetime(1, 2, 1))
            slots = self.slots(earliest, wall_clock(high, zone) - shift + _CLOCK_CHANGE)
            regular = (self._regular(slot) for slot in slots if slot.instant not in self.changed)
            found += islice((one for one in regular if one.event is model.event and one.overlaps(low, high)), most)
        return [one for one in found if one.event in wanted and not (one.slot and self.excluded(one.slot))]

    def at(self, moment: Moment) -> Occurrence | None:
        """The occurrence of that slot. A date names the one that is listed on it, if there is only one."""
        if moment.is_date and self.master and not (start := self.first.start).is_date:
            low, high = (wall_clock(moment.at(moment.wall + day).instant, start.zone) for day in (timedelta(), DAY))
            if len(slots := list(islice(self.slots(low, high - timedelta(seconds=1)), 2))) != 1:
                return None
            moment = slots[0]
        wanted = self.slot_of(moment)
        if change := self.changed.get(wanted.instant):
            return None if self.excluded(wanted) else change
        near = self.slots(wanted.wall - _CLOCK_CHANGE, wanted.wall) if self.master else ()
        return next((self._regular(slot) for slot in near if slot.instant == wanted.instant), None)

    def slots(self, low: datetime, high: datetime, *, deleted: bool = False) -> Iterator[Moment]:
        """The starts between two times on the series' own clock, in order. `deleted` adds those too."""
        start, seen = self.first.start, set()
        listed = sorted(wall for wall in self._listed if low <= wall <= high)
        ruled = [rule.between(start.wall, start.zone, low, high) for rule in self.rules("RRULE")]
        barred = heapq.merge(*(rule.between(start.wall, start.zone, low, high) for rule in self.rules("EXRULE")))
        bar = datetime.min
        for wall in heapq.merge(listed, *ruled):
            while bar < wall:
                bar = next(barred, datetime.max)
            slot = start.at(wall)
            if slot.instant not in seen and bar != wall and (deleted or not self.excluded(slot)):
                seen.add(slot.instant)
                yield slot

    @cached_property
    def _listed(self) -> list[datetime]:
        return [self.first.start.wall, *(self.slot_of(moment).wall for moment, _ in self.dates("RDATE"))]

    @cached_property
    def _periods(self) -> dict[datetime, Length]:
        return {self.slot_of(moment).instant: length for moment, length in self.dates("RDATE") if length}

    @cached_property
    def _exclusions(self) -> set[object]:
        return {
            moment.wall.date() if moment.is_date else self.slot_of(moment).instant for moment, _ in self.dates("EXDATE")
        }

    def excluded(self, slot: Moment) -> bool:
        return slot.instant in self._exclusions or slot.wall.date() in self._exclusions

    def _shift(self, model: Occurrence) -> timedelta:
        return self.slot_of(model.start).wall - model.slot.wall if model.slot else timedelta()

    def _regular(self, slot: Moment) -> Occurrence:
        model = next((change for since, change in reversed(self.onwards) if since <= slot.instant), self.first)
        start = slot if model is self.first else slot.at(slot.wall + self._shift(model))
        return Occurrence(model.event, start, self._periods.get(slot.instant, model.length), slot)


def sequence(event: Component) -> int:
    number = event.text("SEQUENCE").strip()
    return int(number) if number.isdecimal() and len(number) < 11 else 0


def series_in(calendars: list[Component], home: ZoneInfo, local: ZoneInfo) -> Iterator[Series]:
    """Events are grouped by UID. Those that lack one, or share one with another event, are known by their content."""
    seen = Counter[str]()
    for number, calendar in enumerate(calendars):
        zones, groups = Zones(calendar, home, local), defaultdict[str, list[Component]](list)
        for event in (child for child in calendar.children if child.kind == "VEVENT"):
            groups[line.raw.partition(":")[2].strip() if (line := event.one("UID")) else ""].append(event)
        for uid, events in groups.items():
            parts, superseded = _split(events) if uid else ([[event] for event in events], [])
            own_uid = bool(uid) and len(parts) == 1
            for part in parts:
                seen[name := f"{number}:{uid}" if own_uid else "\n".join(part[0].unfolded())] += 1
                key = hashlib.sha256(f"{seen[name]}:{name}".encode()).hexdigest()[:12]
                yield Series(key, calendar, part, zones, superseded if part is parts[0] else [], own_uid)


def _split(events: list[Component]) -> tuple[list[list[Component]], list[Component]]:
    """The components of each series that has this UID, and the older revisions."""
    if len(events) == 1:
        return [events], []
    masters = [event for event in events if not event.one("RECURRENCE-ID")]
    latest = max(map(sequence, masters), default=0)
    current = sorted((one for one in masters if sequence(one) == latest), key=lambda one: not one.one("RRULE"))
    changes = [event for event in events if event.one("RECURRENCE-ID")]
    return [current[:1] + changes, *([one] for one in current[1:])], [one for one in masters if sequence(one) < latest]
