"""A conversation: one caller, the tools that they may call, and workers and files of their own."""

import copy
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from skillward import batches, wire
from skillward.approvals import Approval, Approver, NoSuchApproval
from skillward.attachments import Attachment
from skillward.batches import ToolCall
from skillward.packages import catalog_text
from skillward.party import Identity, Party
from skillward.receipts import Receipt, in_progress
from skillward.result import Result, failed
from skillward.routes import Router
from skillward.skills import Skill, Tool
from skillward.ticket import OnProgress, Ticket, cancel_all
from skillward.waiting import IN_THREAD, ON_LOOP, Waiting, finish
from skillward_policies.loading import nearest

if TYPE_CHECKING:
    from skillward.live import Live

MAX_KEY = 256


class Conversation:
    """Safe to use from many threads and tasks at once. Get one from `Host.conversation` or `Host.resume`."""

    _selected: frozenset[str] | None = None

    def __init__(self, live: "Live", party: Party, host: object = None) -> None:
        self._live, self._path, self._party = live, live.path, party
        self._host = host  # which would shut down if it were collected
        self._opener = party
        self.id, self.user, self.roles = party.caller.conversation, party.caller.user, party.caller.roles
        self.agent, self.has_approver = party.who.agent, party.approve is not None

    def tools(self) -> list[Tool]:
        """The tools that this conversation began with. One that was revoked since is denied when it is called."""
        return self._router().visible(self._party)

    def find(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Tool | None:
        """The tool that such a call would reach, if this caller may make it."""
        route = self._path.router.find(tool, arguments, self._party)
        return route.tool if route and route.decision.allowed else None

    def may_need_approval(self, tool: str, arguments: Mapping[str, Any] | None = None) -> bool:
        """True if such a call does, if its tool can make calls of its own, or the policy has just changed."""
        route = self._path.router.find(tool, arguments, self._party)
        return (
            bool(route and (route.needs_approval or (route.skill.rules and route.skill.rules.calls)))
            or self._path.outdated()
        )

    def offered_skills(self) -> list[Skill]:
        """Those that this caller has a tool of."""
        routes = (route for route in self._router().offered(self._party) if not route.tool.is_applications)
        return list(dict.fromkeys(r.skill for r in routes if not r.skill.is_package or r.tool.name == "use_skill"))

    def instructions(self, *, inline: bool = False) -> str:
        """For the model's prompt: the skills' purposes, usage notes and guardrails, then the `catalog`."""
        abouts = [skill.details.about for skill in self.offered_skills() if skill.details]
        sections = ["\n".join([f"## {about.name}", *lines]) for about in abouts if (lines := about.guidance())]
        catalog = self.catalog(inline=inline or self._selected is not None)
        return "\n\n".join(filter(None, [*sections, catalog]))

    def catalog(self, *, inline: bool = False) -> str:
        """The names and descriptions of SKILL.md packages; or, for an agent without tools, their whole text."""
        return catalog_text(self.offered_skills(), inline=inline)

    def using(self, *skills: str) -> "Conversation":
        """This conversation for one request, with only these skills and the application's tools.

        It is a separate object, so the choice reaches no other request. Its instructions hold the whole text of
        each chosen SKILL.md. Raises ValueError for a skill that this conversation does not have.
        """
        tools = self._router().toolset(self._party).tools if self._party.tools is None else self._party.tools
        known = {tool.skill for tool in tools.values()}
        for name in sorted(set(skills) - known):
            raise ValueError(f"this conversation has no skill {name!r:.100}; {nearest(name, known)}")
        party = copy.copy(self._party)
        party.tools = {key: tool for key, tool in tools.items() if tool.skill in skills or tool.is_applications}
        request = Conversation(self._live, party, self._host or self)
        request._opener, request._selected = self._opener, frozenset(skills)
        return request

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
        approve: Approver | None = None,
    ) -> Result:
        """Call a tool and wait. A failure comes back as a result, and is never raised.

        Args:
            on_progress: Given `(done, total, message)`, in the caller's own thread or task.
            idempotency_key: A later call with this key, by this user, gets the first one's result and runs nothing.
            approve: In place of the conversation's.
        """
        return finish(self._path.call(self._ticket(IN_THREAD, tool, arguments, idempotency_key, on_progress, approve)))

    async def acall(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
        approve: Approver | None = None,
    ) -> Result:
        """As `call`. Cancelling the task stops the tool, and all that it started."""
        return await self._path.call(self._ticket(ON_LOOP, tool, arguments, idempotency_key, on_progress, approve))

    def batch(self, calls: Iterable[ToolCall | tuple[Any, ...]]) -> list[Result]:
        """The results of one model turn's calls, in their order. A failure does not stop those after it."""
        return batches.run(self._path, [self._ticket(IN_THREAD, *ToolCall(*call)) for call in calls])

    async def abatch(self, calls: Iterable[ToolCall | tuple[Any, ...]]) -> list[Result]:
        return await batches.arun(self._path, [self._ticket(ON_LOOP, *ToolCall(*call)) for call in calls])

    def cancel(self) -> None:
        """Stop the calls that this conversation is making in this process. They end as `cancelled`."""
        cancel_all(list(self._party.presence.running))

    def approvals(self) -> list[Approval]:
        """This conversation's calls that wait for an answer, oldest first. A `Host` has everybody's."""
        return [receipt.shown() for receipt in self._path.receipts.waiting() if self._owns(receipt)]

    def approval(self, id: str) -> Approval:
        """The call that this id stands for, answered or not. Raises `NoSuchApproval`, as those below do."""
        return self._receipt(id).shown()

    def approve(self, id: str, *, by: str | None = None, on_progress: OnProgress | None = None) -> Result:
        """Make a waiting call, here and once. Approving it again gives the same result. `by` is for the audit log."""
        ticket = self._approving(id, by, on_progress, IN_THREAD)
        return ticket if isinstance(ticket, Result) else finish(self._path.call(ticket))

    async def aapprove(self, id: str, *, by: str | None = None, on_progress: OnProgress | None = None) -> Result:
        ticket = await ON_LOOP.block(lambda: self._approving(id, by, on_progress, ON_LOOP))
        return ticket if isinstance(ticket, Result) else await self._path.call(ticket)

    def reject(self, id: str, *, by: str | None = None) -> Result:
        """Deny a waiting call for good. If it was answered before, this gives that outcome."""
        return self._settle(id, _answer("rejected", id, by), "it was not given")

    def outcome(self, id: str) -> Result:
        """What has become of a call that waited for approval."""
        if (receipt := self._receipt(id)).state != "started":
            return receipt.outcome()
        if (claim := self._path.receipts.claim(receipt.id)) is None:
            return in_progress()
        claim.release()
        return (claim.found or receipt).outcome()

    def attach(self, name: str, data: bytes) -> Attachment:
        """Keep a user's text file, if the policy admits it. Raises `AttachmentError`."""
        self._require_open()
        return self._path.files.attach(self._party, name, data, self._router().policy)

    def files(self) -> list[Attachment]:
        """What was attached, and the files and images that tools returned, oldest first."""
        return self._path.files.all(self._party)

    def file(self, id: str) -> Attachment:
        """Raises `NoSuchFile` unless it is this conversation's."""
        return self._path.files.get(self._party, id)

    def detach(self, id: str) -> None:
        self._path.files.remove(self._party, id)

    def close(self) -> None:
        """Stop this conversation's workers, unless it is also open elsewhere in this process. It can be resumed."""
        self._party.closed = True
        if self._party.presence.is_over():
            self.cancel()
            self._path.runner.end_conversation(self.id)

    def delete(self) -> None:
        """End it for good, with its files and its waiting approvals."""
        for party in [self._party, *self._party.presence.parties]:
            party.closed = True
        self.close()
        self._path.conversations.delete(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await ON_LOOP.block(self.close)

    def _router(self) -> Router:
        if self._path.outdated():
            self._path.refresh()
        return self._path.router

    def _ticket(
        self,
        waiting: Waiting,
        tool: str,
        arguments: object,
        key: str | None,
        on_progress: OnProgress | None = None,
        approve: Approver | None = None,
    ) -> Ticket:
        self._require_open()
        ticket = Ticket(str(tool), arguments, self._party, waiting)
        if key is not None or on_progress or approve:
            if key is not None and not (isinstance(key, str) and 0 < len(key) <= MAX_KEY):
                raise ValueError(f"an idempotency key is text of 1 to {MAX_KEY} characters")
            ticket.key, ticket.on_progress, ticket.approve = key, on_progress, approve
        return ticket

    def _owns(self, receipt: Receipt) -> bool:
        return receipt.conversation == self.id

    def _caller_of(self, receipt: Receipt) -> Identity:
        """A conversation that answers an approval gains no right by it."""
        return self._party.who

    def _require_open(self) -> None:
        if self._party.closed or self._opener.closed:
            raise RuntimeError(f"this {type(self).__name__} is closed")

    def _receipt(self, id: str) -> Receipt:
        if (receipt := self._path.receipts.of_approval(id)) and self._owns(receipt):
            return receipt
        raise NoSuchApproval(f"there is no approval {id!r:.100} here; it may have expired")

    def _settle(self, id: str, note: str, reason: str) -> Result:
        if (claim := self._path.receipts.claim(self._receipt(id).id)) is None:
            return in_progress()
        try:
            if (receipt := self._receipt(id)).state != "waiting":
                return receipt.outcome()
            self._path.audit.event("approval", receipt.user, "denied", note, tool := receipt.deferred.tool)
            claim.finish(result := failed("denied", f"{tool} needs approval, and {reason}"))
            return result
        finally:
            claim.release()

    def _approving(self, id: str, by: str | None, on_progress: OnProgress | None, waiting: Waiting) -> Ticket | Result:
        """The waiting call, with its caller's rights as they are now."""
        self._require_open()
        deferred = (receipt := self._receipt(id)).deferred
        if not self._live.can_judge(caller := self._caller_of(receipt)):
            return failed("unavailable", "only the application knows this caller's roles, so approve it there")
        if (who := self._live.as_of_now(caller)) is None:
            return self._settle(id, f"{id} has lapsed", "its caller has lost their access")
        if receipt.state == "waiting":
            self._path.audit.event("approval", who.user, "ok", _answer("approved", id, by), deferred.tool)
        is_own = receipt.conversation == self.id and who == self._party.who
        party = self._party if is_own else self._live.party(who, receipt.conversation)
        ticket = Ticket(deferred.tool, wire.unpack(deferred.arguments), party, waiting)
        ticket.approval, ticket.via, ticket.on_progress = receipt, deferred.via, on_progress
        return ticket


def _answer(verb: str, id: str, by: str | None) -> str:
    return f"{id} was {verb}" + (f" by {by}" if by else "")
