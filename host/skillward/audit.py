"""The audit log: one JSON object a line, each appended by one write, so that hosts can share the file."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from time import monotonic
from typing import Any, BinaryIO

import msgspec

from skillward.home import Home
from skillward.result import Result
from skillward.ticket import Ticket
from skillward.vault import Vault
from skillward_policies.decision import Decision, Want
from skillward_policies.grant import Grant
from skillward_policies.masking import Mask

VERSION = 1
_MAX_TEXT, _MAX_MESSAGE, _MAX_VALUES = 1000, 2000, 100
_encode = msgspec.json.Encoder().encode


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    version: int
    time: datetime
    event: str
    user: str | None
    outcome: str  # "ok", or the error's code
    message: str | None
    tool: str | None = None
    conversation: str | None = None
    arguments: Any = msgspec.UNSET
    duration_ms: float | None = None
    approved: bool = False
    address: str | None = None
    skill: str | None = None
    rule: str | None = None
    want: Want | None = None
    policy: str | None = None
    id: str | None = None
    via: str | None = None
    replayed: bool = False


class AuditLog:
    """Its methods raise OSError unless the whole record was written."""

    def __init__(self, home: Home, policy: str | None, vault: Vault) -> None:
        home.folder()
        self._path, self._policy, self._vault = home.audit, policy, vault
        self._file = self._open()

    def ready(self) -> None:
        """Asked before a call that has no `started` record."""

    def started(self, ticket: Ticket) -> None:
        record = self._about(ticket, "start", "started")
        record.id = ticket.id
        self._append(record)

    def call(self, ticket: Ticket, result: Result) -> None:
        error, mask = result.error, self._vault.mask(ticket.party.caller.user)
        record = self._about(ticket, "call", error.code if error else "ok")
        record.duration_ms, record.approved = round((monotonic() - ticket.began) * 1000, 3), ticket.approved
        record.id, record.replayed = ticket.id if ticket.announced else None, result.replayed
        if error:
            record.message = _shorten(error.message, _MAX_MESSAGE, mask)
            self._add_rule(record, error.rule, error.want, mask)
        self._append(record)

    def event(
        self,
        event: str,
        user: str | None,
        outcome: str,
        message: str | None,
        tool: str | None = None,
        skill: str | None = None,
    ) -> None:
        """An approval, an install or a change of policy."""
        text = message and _shorten(message, _MAX_MESSAGE, self._vault.mask(user))
        self._append(Record(VERSION, datetime.now(UTC), event, user, outcome, text, tool, skill=skill))

    def _about(self, ticket: Ticket, event: str, outcome: str) -> Record:
        caller = ticket.party.caller
        mask = self._vault.mask(caller.user)
        name, arguments = _shorten(ticket.name, _MAX_TEXT, mask), _bounded(ticket.arguments, [_MAX_VALUES], mask)
        record = Record(
            VERSION, datetime.now(UTC), event, caller.user, outcome, None, name, caller.conversation, arguments
        )
        record.skill, record.via = ticket.route.key if ticket.route else None, ticket.via
        return record

    def connection(self, grant: Grant, user: str | None, address: str, decision: Decision) -> None:
        mask = self._vault.mask(user)
        outcome, message = "ok" if decision.allowed else "denied", _shorten(grant.explain(decision), _MAX_MESSAGE, mask)
        record = Record(VERSION, datetime.now(UTC), "connection", user, outcome, message, skill=grant.skill)
        record.address = _shorten(address, _MAX_TEXT, mask)
        self._add_rule(record, decision.rule, decision.want, mask)
        self._append(record)

    def close(self) -> None:
        self._file.close()

    def _add_rule(self, record: Record, rule: str, want: Want | None, mask: Mask) -> None:
        record.rule = mask.text(rule) or None
        if want:
            record.want, record.policy = (mask.text(want[0]), _shorten(want[1], _MAX_TEXT, mask)), self._policy

    def _open(self) -> BinaryIO:
        return open(self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600))

    def _append(self, record: Record) -> None:
        line = _encode(record) + b"\n"
        try:
            written = self._file.write(line)
        except ValueError:  # the host has closed, and this is a call that it cut off
            with self._open() as file:
                written = file.write(line)
        if written != len(line):
            raise OSError("the disk took only a part of the record")


def read(home: Home) -> Iterator[dict[str, Any]]:
    """Every record, oldest first. A write that was cut short leaves a stub before the next one."""
    if home.audit.exists():
        with home.audit.open("rb") as file:
            for line in file:
                for start in _starts(line):
                    with suppress(ValueError):
                        yield json.loads(line[start:])
                        break


def _starts(line: bytes) -> Iterator[int]:
    start = -1
    while (start := line.find(b'{"version":', start + 1)) >= 0:
        yield start


def _shorten(text: str, most: int, mask: Mask) -> str:
    text = mask.text(text)  # first, or the cut could leave half a secret
    if len(text) > most:
        text = f"{text[:most]}… [{len(text)} characters]"
    return text if text.isascii() else text.encode(errors="replace").decode()


def _bounded(value: Any, budget: list[int], mask: Mask) -> Any:
    """A copy that JSON can hold, with long text cut, and no more values than the budget has left."""
    budget[0] -= 1
    kind = type(value)
    if kind is str:
        return _shorten(value, _MAX_TEXT, mask)
    if value is None or kind is bool or kind is float or (kind is int and value.bit_length() < 256):
        return value
    if isinstance(value, dict | Mapping):
        pairs = islice(value.items(), _MAX_VALUES)
        kept = {_shorten(str(key), 100, mask): _bounded(item, budget, mask) for key, item in pairs if budget[0] > 0}
        return kept if len(kept) == len(value) else kept | {"…": f"{len(value) - len(kept)} more"}
    if isinstance(value, list | tuple):
        items = [_bounded(item, budget, mask) for item in value[:_MAX_VALUES] if budget[0] > 0]
        return items if len(items) == len(value) else [*items, f"… {len(value) - len(items)} more"]
    if isinstance(value, bytes | bytearray | memoryview):
        return f"[{len(value)} bytes]"
    return "[a large integer]" if kind is int else _shorten(str(value), _MAX_TEXT, mask)
