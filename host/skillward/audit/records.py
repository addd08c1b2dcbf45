"""What a record holds, and reading one back from either version of the format."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec

from skillward_policies.decision import Want

Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """docs/operations.md says what each field holds. All of its text may come from a plugin or a model."""

    version: int
    time: Moment
    event: str
    user: str | None
    outcome: str  # "ok", or the error's code
    message: str | None
    tool: str | None = None
    conversation: str | None = None
    arguments: Any = msgspec.UNSET
    skill: str | None = None
    rule: str | None = None
    via: str | None = None
    approved: bool = False
    duration_ms: float | None = None
    id: str | None = None
    replayed: bool = False
    memory: int | None = None
    traceback: str | None = None
    address: str | None = None
    want: Want | None = None
    policy: str | None = None
    host: str | None = None
    detail: dict[str, Any] | None = None
    worker: str | None = None
    seq: int = 0  # these two are added to the encoded record, by `chain.chained`
    hash: str | None = None


encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode
_START, _CHAINED = b'{"version":1,', b'{"version":2,'


def parse(line: bytes) -> Record | None:
    """None for a line that holds no record; `verify` is what reports those."""
    start = 0
    while start >= 0:
        with suppress(ValueError, RecursionError):
            return _decode(line[start:])
        if line.startswith(_CHAINED):  # what looks like a record inside a torn one is its arguments
            break
        start = line.find(_START, start + 1)  # in version 1, the next record went on the line of a torn one
    return None


def parse_all(start: int, data: bytes) -> Iterator[tuple[int, Record]]:
    """The records in a run of whole lines, each with its line's offset."""
    for line in data.split(b"\n"):
        try:
            yield start, _decode(line)
        except (ValueError, RecursionError):
            if record := parse(line):
                yield start, record
        start += len(line) + 1
