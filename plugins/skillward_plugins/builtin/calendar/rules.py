"""Recurrence rules (RFC 5545, section 3.3.10) on the wall clock, and the bound on what one may cost."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from itertools import takewhile
from time import process_time

from dateutil.rrule import rrulestr

_STEPS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": 86400, "WEEKLY": 7 * 86400}
_FREQUENCIES = (*_STEPS, "MONTHLY", "YEARLY")
DAY_PARTS = ("BYDAY", "BYMONTHDAY", "BYYEARDAY", "BYWEEKNO", "BYMONTH")
TIME_PARTS = ("BYHOUR", "BYMINUTE", "BYSECOND")
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYSETPOS", *DAY_PARTS, *TIME_PARTS)
_CLOCK = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)(?:T(\d\d):?(\d\d):?(\d\d)?)?(Z?)", re.IGNORECASE)


def read_clock(value: str) -> tuple[datetime, bool, bool]:
    """A DATE or DATE-TIME value; whether it is a date; and whether it is in UTC."""
    try:
        if found := _CLOCK.fullmatch(value.strip()):
            year, month, day, hour, minute, second = (int(number or 0) for number in found.groups()[:6])
            return (
                datetime(year, month, day, hour, minute, 59 if second == 60 else second),
                not found[4],
                bool(found[7]),
            )
    except ValueError:
        pass
    raise ValueError(f"{value[:80]!r} is not a date or a time")


def spell_clock(wall: datetime) -> str:
    return re.sub("[-:]", "", wall.replace(tzinfo=None).isoformat(timespec="seconds"))


def wall_clock(instant: datetime, zone: tzinfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None)


class Rule:
    def __init__(self, text: str) -> None:
        self._text = text[:200]
        pairs = (part.partition("=") for part in "".join(text.upper().split()).removeprefix("RRULE:").split(";"))
        self.parts = {name: value for name, _, value in pairs if name}
        if self.parts.get("FREQ") not in _FREQUENCIES:
            raise self._fault(f"needs a FREQ of {', '.join(_FREQUENCIES)}")
        if self.parts.get("RSCALE", "GREGORIAN") != "GREGORIAN" or self.parts.get("SKIP", "OMIT") != "OMIT":
            raise self._fault("uses RSCALE or SKIP, which are not supported")
        for name, value in self.parts.items():
            if name not in (*_PARTS, "RSCALE", "SKIP") and not name.startswith("X-"):
                raise self._fault(f"has an unknown part, {name[:40]}")
            if name in ("INTERVAL", "COUNT") and not re.fullmatch("0*[1-9][0-9]{0,8}", value):
                raise self._fault(f"needs a positive {name}")

    def __str__(self) -> str:
        return ";".join(f"{name}={self.parts[name]}" for name in sorted(self.parts, key=lambda name: name != "FREQ"))

    def until(self, zone: tzinfo) -> datetime:
        if "UNTIL" not in self.parts:
            return datetime.max
        wall, is_date, is_utc = read_clock(self.parts["UNTIL"])
        if is_date:
            return datetime.combine(wall, time(23, 59, 59))
        return wall_clock(wall.replace(tzinfo=UTC), zone) if is_utc and 1 < wall.year < 9999 else wall

    def between(self, first: datetime, zone: tzinfo, low: datetime, high: datetime) -> Iterator[datetime]:
        """What the rule gives from `low` to `high`, both included. It may never answer: use it within a `Budget`."""
        if (high := min(high, self.until(zone))) < max(low, first):
            return
        if "COUNT" not in self.parts and (unit := _STEPS.get(self.parts["FREQ"])):
            step = unit * int(self.parts.get("INTERVAL", 1))  # whole periods can be skipped, so age costs nothing
            first += timedelta(seconds=step * max(0, int((low - first).total_seconds()) // step - 1))
        elif "COUNT" not in self.parts and self.parts["FREQ"] == "YEARLY":
            step = int(self.parts.get("INTERVAL", 1))
            with suppress(ValueError):  # the 29th of February
                first = first.replace(year=first.year + step * max(0, (low.year - first.year) // step - 1))
        known = ";".join(f"{name}={value}" for name, value in self.parts.items() if name in _PARTS and name != "UNTIL")
        try:
            walls = takewhile(lambda wall: wall <= high, rrulestr(known, dtstart=first))
            yield from (wall for wall in walls if wall >= low)
        except (ValueError, TypeError, IndexError) as error:
            raise self._fault(f"is not valid ({error})") from None

    def _fault(self, what: str) -> ValueError:
        return ValueError(f"the rule {self._text!r} {what}")


class _Spent(BaseException):
    """Not an Exception, which a library might catch."""


class Budget:
    """Processor time for each event of one call. dateutil looks for a rule's next date without limit."""

    def __init__(self) -> None:
        self._left = 3.0

    @property
    def exhausted(self) -> bool:
        return self._left < -3

    @contextmanager
    def one_event(self) -> Iterator[None]:
        """Each gets a third of what is left, so that many costly events do not keep the rest from being listed."""
        signal.signal(signal.SIGVTALRM, self._interrupt)
        began = process_time()
        try:
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, max(self._left / 3, 0.01))
                yield
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except _Spent:
            raise ValueError("its rule takes too long to work out: it matches no date, or far too many") from None
        finally:
            self._left -= process_time() - began

    @staticmethod
    def _interrupt(*_: object) -> None:
        raise _Spent
