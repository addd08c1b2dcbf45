"""The audit log: one JSON object a line, each appended by one write, so that hosts can share the file."""

import json
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from skillward.home import Home
from skillward.result import Error
from skillward_plugins.protocol import Caller

VERSION = 1
_MAX_TEXT, _MAX_MESSAGE, _MAX_VALUES = 1000, 2000, 100
_encode = msgspec.json.Encoder().encode


class Record(msgspec.Struct, gc=False):
    version: int
    time: datetime
    event: str
    tool: str
    user: str | None
    conversation: str
    arguments: Any
    outcome: str  # "ok", or the error's code
    message: str | None
    duration_ms: float


class AuditLog:
    def __init__(self, home: Home) -> None:
        home.folder()
        self._file = open(home.audit, "ab", buffering=0, opener=_private)  # noqa: SIM115

    def record(
        self, tool: str, caller: Caller, arguments: object, error: Error | None, seconds: float
    ) -> None:
        """Raises OSError unless the whole record was written."""
        record = Record(
            VERSION,
            datetime.now(UTC),
            "call",
            _shorten(tool, _MAX_TEXT),
            caller.user,
            caller.conversation,
            _bounded(arguments, [_MAX_VALUES]),
            error.code if error else "ok",
            _shorten(error.message, _MAX_MESSAGE) if error else None,
            round(seconds * 1000, 3),
        )
        line = _encode(record) + b"\n"
        if self._file.write(line) != len(line):
            raise OSError("the disk took only a part of the record")

    def close(self) -> None:
        self._file.close()


def read(home: Home) -> Iterator[dict[str, Any]]:
    """Every record, oldest first. A write that was cut short leaves a stub before the next one."""
    if home.audit.exists():
        with home.audit.open("rb") as file:
            for line in file:
                for start in _starts(line):
                    try:
                        yield json.loads(line[start:])
                    except ValueError:
                        continue
                    break


def _starts(line: bytes) -> Iterator[int]:
    start = -1
    while (start := line.find(b'{"version":', start + 1)) >= 0:
        yield start


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _shorten(text: str, most: int) -> str:
    if len(text) > most:
        text = f"{text[:most]}… [{len(text)} characters]"
    return text if text.isascii() else text.encode(errors="replace").decode()


def _bounded(value: Any, budget: list[int]) -> Any:
    """A copy that JSON can hold, with long text cut, and no more values than the budget has left."""
    budget[0] -= 1
    kind = type(value)
    if kind is str:
        return _shorten(value, _MAX_TEXT)
    if value is None or kind is bool or kind is float or (kind is int and value.bit_length() < 256):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return f"[{len(value)} bytes]"
    if isinstance(value, dict | Mapping):
        kept = {
            _shorten(str(k), 100): _bounded(v, budget) for k, v in islice(value.items(), 100) if budget[0] > 0
        }
        return kept if len(kept) == len(value) else kept | {"…": f"{len(value) - len(kept)} more"}
    if isinstance(value, list | tuple):
        items = [_bounded(item, budget) for item in value[:_MAX_VALUES] if budget[0] > 0]
        return items if len(items) == len(value) else [*items, f"… {len(value) - len(items)} more"]
    return f"[{kind.__name__}]" if kind is int else _shorten(str(value), _MAX_TEXT)
