"""Receipts: calls that must run at most once, because they have an idempotency key or wait for approval.

A receipt is `waiting`, `started` or `done`. Whoever may move it on holds its lock, which the kernel lets go
if they die. So one that is `started`, and whose lock is free, was cut off.
"""

import dataclasses
import hashlib
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from skillward import wire
from skillward.approvals import Approval
from skillward.home import digest
from skillward.ledger import Ledger
from skillward.locks import FileLock
from skillward.party import Identity, Party
from skillward.result import EarlyError, Error, Result, failed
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
    table: str  # the policy's, and its key that asks for approval
    rule: str


@dataclasses.dataclass(frozen=True)
class Receipt:
    id: str  # from its key, if it has one
    state: str
    fingerprint: str
    user: str | None
    conversation: str
    expires: float
    approval: str | None = None  # random, so that one which was shown can never come to mean another call
    call: bytes | None = None
    result: bytes | None = None
    place: str | None = None  # if files went in or came out: the only conversation that may see the result

    @property
    def deferred(self) -> Deferred:
        return msgspec.msgpack.decode(self.call or b"", type=Deferred)

    def shown(self) -> Approval:
        call = self.deferred
        return Approval(call.tool, wire.unpack(call.arguments), self.user, self.conversation, self.approval, call.asked)

    def outcome(self, asker: Party | None = None) -> Result:
        """What a caller is told, given that nobody is making the call right now."""
        if self.state == "waiting":
            message = f"the call waits for approval, with the id {self.approval}; do not repeat it"
            return Result(
                {"approval": self.approval}, message, Error("approval_required", message, approval=self.approval)
            )
        if self.state == "started":
            return failed(
                "interrupted", "the call was cut off midway, and may have taken effect; check before you make a new one"
            )
        if not self.result or (asker and self.place not in (None, _place(asker))):
            return failed("denied", "that call has been made, and its result belongs to another conversation")
        result = msgspec.convert(wire.unpack(self.result), Result)
        value = result.files[0].data if result.mime_type and result.files else result.value
        return dataclasses.replace(result, value=value, replayed=True)


def in_progress() -> Result:
    return failed("in_progress", "that call is still being made; ask again later")


class Receipts:
    def __init__(self, ledger: Ledger, rules: Callable[[], Rules]) -> None:
        self.ledger, self.rules = ledger, rules

    def of_approval(self, id: str) -> Receipt | None:
        return next(iter(self._select("approval = ?", ascii(id)[1:-1])), None)

    def waiting(self) -> list[Receipt]:
        return self._select("state = 'waiting' ORDER BY expires")

    def claim(self, id: str | None = None) -> "Claim | None":
        """None while another holds it."""
        id = id or secrets.token_hex(16)
        if (held := FileLock.take(self.ledger.home.folder("locks") / id)) is None:
            return None
        try:
            return Claim(self, id, next(iter(self._select("id = ?", id)), None), held)
        except BaseException:
            held.release()
            raise

    def _select(self, condition: str, *parameters: object) -> list[Receipt]:
        rows = self.ledger.read(f"SELECT * FROM receipts WHERE expires > ? AND {condition}", time.time(), *parameters)
        return [Receipt(*row) for row in rows]


def keyed_id(ticket: Ticket) -> str:
    """A key is its user's, across conversations."""
    return digest(ticket.party.who.user, ticket.party.stranger, ticket.key)[:32]


def fingerprint(ticket: Ticket) -> str:
    who = ticket.party.who
    return hashlib.sha256(
        wire.pack(wire.in_order([ticket.name, ticket.arguments, who.agent, who.attributes]))
    ).hexdigest()


def _place(party: Party) -> str:
    """A host's own conversation has a new id after each restart, and is the same one."""
    return party.caller.conversation if party.is_stored else ""


class Claim:
    """The sole right to move one receipt on. `found` is that receipt as it was."""

    def __init__(self, receipts: Receipts, id: str, found: Receipt | None, held: FileLock) -> None:
        self.id, self.found = id, found
        self._ledger, self._rules = receipts.ledger, receipts.rules()
        self._held: FileLock | None = held
        self._lock = threading.Lock()  # a cancelled caller may let go while its thread is about to write

    def defer(self, ticket: Ticket) -> Result:
        assert ticket.route
        who, now = ticket.party.who, time.time()
        call = Deferred(
            ticket.name,
            wire.pack(ticket.arguments),
            who,
            ticket.route.skill.identity,
            now,
            ticket.via,
            ticket.route.key,
            ticket.route.decision.rule,
        )
        receipt = self._new(ticket, "waiting", self._rules.approval_timeout)
        receipt = dataclasses.replace(receipt, approval=secrets.token_hex(16), call=msgspec.msgpack.encode(call))
        with self._change(durable=True) as ledger:
            query = "SELECT count(*) FROM receipts WHERE state = 'waiting' AND user IS ? AND expires > ?"
            if ledger.execute(query, [who.user, now]).fetchone()[0] >= self._rules.max_waiting:
                message = f"{self._rules.max_waiting} calls wait for approval already; try again when some are answered"
                return failed("rate_limited", message, rule="conversations.max_waiting")
            _write(ledger, receipt)
        return receipt.outcome()

    def start(self, ticket: Ticket) -> None:
        receipt = self._new(ticket, "started", self._rules.retention)
        if self.found and ticket.approval:
            receipt = dataclasses.replace(self.found, state="started", expires=receipt.expires)
        with self._change(durable=True) as ledger:
            _write(ledger, receipt)

    def withdraw(self) -> None:
        """The call did not begin after all, so all is as it was."""
        with self._change() as ledger:
            ledger.execute("DELETE FROM receipts WHERE id = ?", [self.id])
            if self.found:
                _write(ledger, self.found)

    def finish(self, result: Result, ticket: Ticket | None = None) -> None:
        if isinstance(result.error, EarlyError) and ticket and not ticket.approval:  # an approval stays answered
            self.withdraw()
            return
        place = _place(ticket.party) if ticket and (ticket.files or result.files) else None
        once = dataclasses.replace(result, value=None) if result.mime_type and result.files else result
        with self._change() as ledger:
            ledger.execute(
                "UPDATE receipts SET state = 'done', result = ?, place = ?, expires = ? WHERE id = ?",
                [wire.pack(dataclasses.asdict(once)), place, time.time() + self._rules.retention, self.id],
            )

    def release(self) -> None:
        with self._lock:
            if self._held:
                self._held.release()
            self._held = None

    @contextmanager
    def _change(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._held is None:
                raise OSError("its caller has gone")
            with self._ledger.change(durable=durable) as ledger:
                yield ledger

    def _new(self, ticket: Ticket, state: str, seconds: float) -> Receipt:
        caller = ticket.party.caller
        return Receipt(self.id, state, fingerprint(ticket), caller.user, caller.conversation, time.time() + seconds)


def _write(ledger: sqlite3.Connection, receipt: Receipt) -> None:
    ledger.execute(
        "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", dataclasses.astuple(receipt)
    )
