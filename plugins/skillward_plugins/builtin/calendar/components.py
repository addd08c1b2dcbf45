"""An iCalendar file as a tree of lines (RFC 5545, section 3.1).

A line is kept as it was read and understood only when it is asked for, so saving changes nothing else. icalendar's own
tree rewrites every value, and shares custom time zones between files by their names.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from icalendar.parser import Contentline, Parameters, unescape_backslash

MAX_SIZE = 20_000_000
_MAX_DEPTH = 20
_PLACES = {"VCALENDAR": "", "VEVENT": "VCALENDAR"}  # anywhere else, events would go unseen
_NAME = re.compile(r"([\w.-]+)[ \t]*[;:]")
_FOLD = re.compile(rb"[\r\n][ \t]")
_PIECE = re.compile(rb".{1,74}(?![\x80-\xbf])")  # never ends inside a character


@dataclass(frozen=True, slots=True)
class Line:
    name: str
    """Empty for a line that is no property."""
    raw: str

    @classmethod
    def of(cls, name: str, value: str, parameters: Parameters | None = None) -> "Line":
        return cls(name, f"{name};{parameters.to_ical().decode()}:{value}" if parameters else f"{name}:{value}")

    @classmethod
    def of_text(cls, name: str, text: str) -> "Line":
        return cls.of(name, re.sub(r"\r\n?|\n", r"\\n", re.sub(r"[\\;,]", r"\\\g<0>", text)))

    def parts(self) -> tuple[Parameters, str]:
        if self.raw[len(self.name)] == ":":
            return Parameters(), self.raw[len(self.name) + 1 :]
        try:
            return Contentline(self.raw).raw_parts()[1:]
        except ValueError:
            raise ValueError(f"the line {self.raw[:80]!r} has malformed parameters") from None

    @property
    def value(self) -> str:
        return self.parts()[1].strip()


@dataclass(eq=False)
class Component:
    kind: str
    lines: list[Line] = field(default_factory=list)
    children: "list[Component]" = field(default_factory=list)

    def all(self, *names: str) -> list[Line]:
        return [line for line in self.lines if line.name in names]

    def one(self, name: str) -> Line | None:
        return next((line for line in self.lines if line.name == name), None)

    def need(self, name: str) -> Line:
        if line := self.one(name):
            return line
        raise ValueError(f"a {self.kind} has no {name}")

    def text(self, name: str) -> str:
        return unescape_backslash(line.parts()[1]).rstrip() if (line := self.one(name)) else ""

    def drop(self, *names: str) -> None:
        self.lines = [line for line in self.lines if line.name not in names]

    def put(self, line: Line) -> None:
        self.drop(line.name)
        self.lines.append(line)

    def unfolded(self) -> Iterator[str]:
        yield f"BEGIN:{self.kind}"
        yield from (line.raw for line in self.lines)
        for child in self.children:
            yield from child.unfolded()
        yield f"END:{self.kind}"


def parse(data: bytes) -> list[Component]:
    """A file's calendars; it may hold several. Raises ValueError with the cause."""
    if len(data) > MAX_SIZE:
        raise ValueError(f"it is larger than {MAX_SIZE // 10**6} MB; split it")
    try:  # a fold may fall inside a character
        text = _FOLD.sub(b"", b"\n".join(filter(None, data.splitlines()))).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text, as iCalendar must be; save it as UTF-8") from None
    opened = [root := Component("")]
    for raw in filter(str.strip, text.split("\n")):
        name = found[1].upper() if (found := _NAME.match(raw)) else ""
        if name == "BEGIN":
            opened[-1].children.append(component := Component(raw.partition(":")[2].strip().upper()))
            opened.append(component)
            if component.kind in _PLACES and opened[-2].kind != _PLACES[component.kind]:
                place = opened[-2].kind[:80]
                raise ValueError(
                    f"a {component.kind} stands {f'inside a {place}' if place else 'outside BEGIN:VCALENDAR'}"
                )
            if len(opened) > _MAX_DEPTH:
                raise ValueError(f"its components nest more than {_MAX_DEPTH} deep")
        elif len(opened) == 1 and root.children and name.startswith("X-"):  # a cache's note, after the end
            root.children[-1].lines.append(Line(name, raw))
        elif len(opened) == 1:
            raise ValueError(f"the line {raw[:80]!r} stands outside BEGIN:VCALENDAR and END:VCALENDAR")
        elif name != "END":
            opened[-1].lines.append(Line(name, raw))
        elif raw.partition(":")[2].strip().upper() != (kind := opened.pop().kind):
            raise ValueError(f"BEGIN:{kind[:80]} is closed by {raw[:80]!r}")
    if len(opened) > 1:
        raise ValueError(f"it is cut short: END:{opened[-1].kind[:80]} is missing")
    if {child.kind for child in root.children} != {"VCALENDAR"}:
        raise ValueError("it is not a calendar: BEGIN:VCALENDAR is missing")
    if any(calendar.text("VERSION").strip() == "1.0" for calendar in root.children):
        raise ValueError("it is vCalendar 1.0; export it as iCalendar")
    return root.children


def serialize(calendars: Iterable[Component]) -> bytes:
    lines = (line.encode() for calendar in calendars for line in calendar.unfolded())
    return b"".join(b"\r\n ".join(_PIECE.findall(line)) + b"\r\n" for line in lines)
