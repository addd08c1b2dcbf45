"""Receipts: calls that must run at most once, because they have an idempotency key or wait for approval.

A receipt is `waiting`, `started` or `done`. Whoever may move it on holds its lock, which the kernel lets go
if they die. So one that is `started`, and whose lock is free, was cut off.
"""

import dataclasses
import hashlib
import os
import secrets
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from skillward import wire
from skillward.approvals import Approval
from skillward.home import digest
from skillward.ledger import Ledger
from skillward.party import Identity
from skillward.result import Error, Result, failed
from skillward.ticket import Ticket
from skillward_policies.serving import Conversations as Rules


class Deferred(msgspec.Struct, frozen=True):
    """A call that waits, with all that it takes to make it."""

    tool: str
    arguments: bytes
    who: Identity
    skill: str  # its identity: other code or other rules are not what was approved
    asked: float
    via: str | None


@dataclasses.dataclass(frozen=True)
class Receipt:
    id: str
    state: str
    fingerprint: str
    user: str | None
    conversation: str
    expires: float
    call: bytes | None
    result: bytes | None

    @property
    def deferred(self) -> Deferred | None:
        return msgspec.msgpack.decode(self.call, type=Deferred) if self.call else None

    def approval(self) -> Approval:
        call = self.deferred
        assert call
        return Approval(call.tool, wire.unpack(call.arguments), self.user, self.conversation, self.id, call.asked)

    def outcome(self) -> Result:
        """What a caller is told, given that nobody is making the call right now."""
        if self.result:
            return dataclasses.replace(msgspec.convert(wire.unpack(self.result), Result), replayed=True)
        if self.state == "waiting":
            return awaiting(self.id)
        message = "the call was cut off midway, and may have taken effect; check before you make a new one"
        return failed("interrupted", message)


def awaiting(id: str) -> Result:
    message = f"the call waits for approval, with the id {id}; do not repeat it"
    return Result({"approval": id}, message, Error("approval_required", message, approval=id))


class Receipts:
    def __init__(self, ledger: Ledger, rules: Callable[[], Rules]) -> None:
        self.ledger, self.rules = ledger, rules

    def get(self, id: str) -> Receipt | None:
        query = "SELECT * FROM receipts WHERE id = ? AND expires > ?"
        return next((Receipt(*row) for row in self.ledger.read(query, id if id.isascii() else "", time.time())), None)

    def waiting(self) -> list[Receipt]:
        query = "SELECT * FROM receipts WHERE state = 'waiting' AND expires > ? ORDER BY expires"
        return [Receipt(*row) for row in self.ledger.read(query, time.time())]

    def claim(self, id: str | None = None) -> "Claim | None":
        """None while another holds it."""
        import fcntl  # which Windows lacks, where a policy can still be checked

        id = id or secrets.token_hex(16)
        path = self.ledger.home.folder("locks") / digest(id)
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(fd).st_nlink:  # else its last holder removed it just now
                return Claim(self, id, self.get(id), path, fd)
        except BlockingIOError:
            pass
        except BaseException:
            os.close(fd)
            raise
        os.close(fd)
        return None


def keyed_id(ticket: Ticket) -> str:
    """A key is its user's, across conversations. Those with no user are strangers to each other."""
    party = ticket.party
    stranger = party.caller.conversation if party.who.user is None and party.is_stored else None
    return digest(party.who.user, stranger, ticket.key)[:32]


def fingerprint(ticket: Ticket) -> str:
    who = ticket.party.who
    return hashlib.sha256(
        wire.pack(wire.in_order([ticket.name, ticket.arguments, who.agent, who.attributes]))
    ).hexdigest()


class Claim:
    """The sole right to move one receipt on. `found` is that receipt as it was."""

    def __init__(self, receipts: Receipts, id: str, found: Receipt | None, path: Path, fd: int) -> None:
        self.id, self.found = id, found
        self._ledger, self._rules, self._path, self._fd = receipts.ledger, receipts.rules(), path, fd

    def defer(self, ticket: Ticket) -> Result:
        assert ticket.route
        who, now = ticket.party.who, time.time()
        call = Deferred(ticket.name, wire.pack(ticket.arguments), who, ticket.route.skill.identity, now, ticket.via)
        with self._ledger.change(durable=True) as ledger:
            query = "SELECT count(*) FROM receipts WHERE state = 'waiting' AND user IS ? AND expires > ?"
            if ledger.execute(query, [who.user, now]).fetchone()[0] >= self._rules.max_waiting:
                message = f"{self._rules.max_waiting} calls wait for approval already; try again when some are answered"
                return failed("rate_limited", message, rule="conversations.max_waiting")
            self._write(ledger, ticket, "waiting", self._rules.approval_timeout, msgspec.msgpack.encode(call))
        return awaiting(self.id)

    def start(self, ticket: Ticket) -> None:
        with self._ledger.change(durable=True) as ledger:
            self._write(ledger, ticket, "started", self._rules.retention, self.found.call if self.found else None)

    def withdraw(self) -> None:
        """The call did not begin after all, so all is as it was."""
        with self._ledger.change() as ledger:
            ledger.execute("DELETE FROM receipts WHERE id = ?", [self.id])
            if self.found:
                ledger.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", dataclasses.astuple(self.found))

    def finish(self, result: Result) -> None:
        stored, expires = wire.pack(dataclasses.asdict(result)), time.time() + self._rules.retention
        with self._ledger.change() as ledger:
            query = "UPDATE receipts SET state = 'done', result = ?, expires = ? WHERE id = ?"
            ledger.execute(query, [stored, expires, self.id])

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._fd)

    def _write(
        self, ledger: sqlite3.Connection, ticket: Ticket, state: str, seconds: float, call: bytes | None
    ) -> None:
        caller, mark = ticket.party.caller, self.found.fingerprint if self.found else fingerprint(ticket)
        ledger.execute(
            "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
            [self.id, state, mark, caller.user, caller.conversation, time.time() + seconds, call],
        )
