"""`AuditLog`: what the host records, and how it says it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from time import monotonic

from skillward.audit.bounding import MAX_TEXT, bounded, ending, shorten
from skillward.audit.chain import VERSION
from skillward.audit.policies import PolicyTrail, chosen_size
from skillward.audit.records import Record, encode
from skillward.audit.writer import Writer
from skillward.home import Home
from skillward.result import Result
from skillward.ticket import Ticket
from skillward.vault import Vault
from skillward_policies.decision import Decision, Want
from skillward_policies.grant import Grant
from skillward_policies.masking import Mask
from skillward_policies.model import Policy

_MAX_MESSAGE, _MAX_TRACEBACK = 2000, 4000
# A skill chooses its own codes. With these, its failure would pass for something else.
_NOT_A_SKILLS = {"ok", "approval_required", "started", "running", "cut_off"}
_now = datetime.now


class AuditLog:
    """Its methods raise OSError unless the whole record was written. Until it adopts a policy, it deletes nothing."""

    def __init__(self, home: Home, policy_file: str | None, vault: Vault) -> None:
        self._vault, self._writer, self._trail = vault, Writer(home), PolicyTrail(home)
        self._policy_file = policy_file
        self._policy: Policy | None = None
        # Asked before a call that has no start record.
        self.ready: Callable[[], None] = self._writer.ready
        self.close: Callable[[], None] = self._writer.close

    def adopt(self, policy: Policy) -> None:
        """Keep to this policy's bounds, and record how it differs from the last. No call runs until that is done."""
        if policy is not self._policy:
            self._policy = policy
            others = int if chosen_size(policy) else self._trail.largest_size
            self._writer.bound(policy.audit.max_size, policy.audit.retention, others)
            with suppress(OSError):
                self._writer.before_all_else(partial(self._record_changes, policy))

    def started(self, ticket: Ticket) -> None:
        record = self._about(ticket, "start", "started")
        record.id, record.host = ticket.id, self._writer.name()
        self._writer.append(encode(record))

    def call(self, ticket: Ticket, result: Result) -> None:
        record = self._about(ticket, "call", "ok")
        record.duration_ms = int((monotonic() - ticket.began) * 1e6) / 1000
        record.memory, record.replayed = ticket.resident, result.replayed
        if ticket.announced:
            record.id = ticket.id
        if error := result.error:
            mask = self._vault.mask(record.user)
            record.outcome = "tool_error" if error.code in _NOT_A_SKILLS and not error.approval else error.code
            if error.code == "crashed" and ticket.memory:
                record.worker = ticket.memory.worker
            record.message = shorten(error.message, _MAX_MESSAGE, mask)
            record.traceback = ending(error.traceback, _MAX_TRACEBACK, mask) or None
            self._add_rule(record, error.rule, error.want, mask)
        self._writer.append(encode(record))

    def connection(self, grant: Grant, user: str | None, address: str, decision: Decision) -> None:
        mask = self._vault.mask(user)
        record = self._plain("connection", user, "ok" if decision.allowed else "denied", grant.explain(decision))
        record.skill, record.address = grant.skill, shorten(address, MAX_TEXT, mask)
        self._add_rule(record, decision.rule, decision.want, mask)
        self._writer.append(encode(record))

    def event(
        self,
        event: str,
        user: str | None,
        outcome: str,
        message: str | None,
        tool: str | None = None,
        skill: str | None = None,
        *,
        rule: str | None = None,
        seconds: float | None = None,
        detail: Mapping[str, object] | None = None,
    ) -> None:
        """An approval, an install and the like."""
        record = self._plain(event, user, outcome, message, detail)
        record.tool, record.skill, record.rule = tool, skill, rule
        record.duration_ms = None if seconds is None else round(seconds * 1000, 3)
        self._writer.append(encode(record))

    def _plain(self, event: str, user: str | None, outcome: str, message: str | None, detail: object = None) -> Record:
        mask = self._vault.mask(user)
        text = message and shorten(message, _MAX_MESSAGE, mask)
        return Record(VERSION, _now(UTC), event, user, outcome, text, detail=bounded(detail, mask))

    def _about(self, ticket: Ticket, event: str, outcome: str) -> Record:
        caller, route = ticket.party.caller, ticket.route
        mask = self._vault.mask(user := caller.user)
        if route:  # then the name is one that the catalog has checked
            name, skill, rule = ticket.name, route.key, route.decision.rule
        else:
            name, skill, rule = shorten(ticket.name, MAX_TEXT, mask), None, None
        arguments = bounded(ticket.arguments, mask)
        # By position, which is quicker.
        return Record(
            VERSION, _now(UTC), event, user, outcome, None, name, caller.conversation, arguments, skill, rule,
            ticket.via, ticket.approved,
        )  # fmt: skip

    def _add_rule(self, record: Record, rule: str, want: Want | None, mask: Mask) -> None:
        record.rule = shorten(rule, MAX_TEXT, mask) or None
        if want:
            record.want = shorten(want[0], MAX_TEXT, mask), shorten(want[1], MAX_TEXT, mask)
            record.policy = self._policy_file

    def _record_changes(self, policy: Policy, write: Callable[[bytes], None]) -> None:
        with self._trail.changes(policy) as changes:
            if changes:
                record = self._plain("policy", None, "ok", f"{policy.label} changed: {', '.join(changes)}", changes)
                record.policy = self._policy_file
                write(encode(record))
