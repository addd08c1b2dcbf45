"""The one path that every call takes: resolve, authorise, count, approve, run, mask, audit."""

import logging
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from skillward import admission, telemetry
from skillward.application import Application
from skillward.attachments import Files, NoSuchFile
from skillward.audit import AuditLog
from skillward.clock import Clock, is_schedule
from skillward.conversations import Conversations, NoSuchConversation
from skillward.events import CallEvent
from skillward.ledger import Ledger
from skillward.quotas import Quotas
from skillward.receipts import Receipts
from skillward.result import Refused, Result, cancelled_early, failed, masked
from skillward.routes import Route, Router
from skillward.runner import Runner
from skillward.ticket import OnProgress, Ticket
from skillward.vault import Vault
from skillward_policies.decision import APPLICATION, table_of
from skillward_sandbox.handles import Unavailable

_log = logging.getLogger("skillward")


class CallPath:
    clock: Clock
    _telemetry: telemetry.Telemetry | None = None
    _next_look = 0.0

    def __init__(self, router: Router, runner: Runner, audit: AuditLog, vault: Vault, ledger: Ledger) -> None:
        self.router, self.runner, self.audit, self._vault, self.ledger = router, runner, audit, vault, ledger
        self.application = Application(ledger.home, lambda: self.router.policy)
        self.conversations = Conversations(ledger, lambda: self.router.policy.conversations.retention)
        self.receipts = Receipts(ledger, lambda: self.router.policy.conversations)
        self.files = Files(ledger, self.conversations)
        self.quotas = Quotas(ledger, str(router.policy.file))
        self.listeners: list[Callable[[CallEvent], object]] = []
        # A host that follows its policy's file puts its own here.
        self.outdated: Callable[[], bool] = bool
        self.refresh: Callable[[], object] = bool

    def call(self, ticket: Ticket) -> Coroutine[Any, Any, Result]:
        if ticket.began > self._next_look:
            wanted = self._telemetry is None and telemetry.is_wanted()
            self._next_look, self._telemetry = ticket.began + 1, telemetry.Telemetry() if wanted else self._telemetry
        return self._telemetry.around(ticket, self._call(ticket)) if self._telemetry else self._call(ticket)

    async def _call_back(self, outer: Ticket, name: str, arguments: object, deadline: float) -> Result:
        """Make a call that a skill asks for, as its own caller."""
        assert outer.route
        if is_schedule(outer.route.skill):
            return await outer.waiting.block(partial(self.clock.answer, outer.party, name, arguments))
        inner = Ticket(name, arguments, outer.party, outer.waiting)
        inner.via, inner.deadline, inner.approve, inner.cancelled = (
            outer.route.key,
            deadline,
            outer.approve,
            outer.cancelled,
        )
        return await self.call(inner)

    async def _call(self, ticket: Ticket) -> Result:
        ticket.call_back = self._call_back
        (running := ticket.party.presence.running).add(ticket)
        try:
            if self.listeners:
                self._tell(ticket, None)
            if self.outdated():
                await ticket.waiting.block(self.refresh)
            try:
                result = await self._attempt(ticket)
            except Refused as refused:
                result = masked(refused.result, self._vault.mask(ticket.party.caller.user))
        except BaseException as error:
            self._record(ticket, failed("cancelled", f"the caller stopped waiting ({type(error).__name__})"))
            raise
        finally:
            running.discard(ticket)
            if ticket.claim:
                ticket.claim.release()
        return self._record(ticket, result)

    async def _attempt(self, ticket: Ticket) -> Result:
        """Raises `Refused` unless the tool is run."""
        party, route = ticket.party, self._authorise(ticket)
        user = party.caller.user
        try:
            if ticket.began > party.renew_at:
                self.conversations.renew(party)
            if ticket.key is not None or ticket.approval:
                await admission.claim(self, ticket, route)
            if route.quotas and (full := self.quotas.enter(route.quotas, user, count=not ticket.approved)):
                message = f"{ticket.name} is limited by {full[0]} in {self.router.label} to {full[1]}"
                raise Refused(failed("rate_limited", message, rule=full[0]))
        except OSError as error:
            raise _unavailable(ticket, error) from None
        except NoSuchConversation as error:
            raise Refused(failed("cancelled", f"{ticket.name} did not run: {error}")) from None
        try:
            await self._prepare(ticket, route)
            result = await self._run(ticket, route)
        finally:
            if route.quotas and ticket.lingering:
                ticket.lingering.add_done_callback(lambda _: self.quotas.leave(route.quotas, user))
            elif route.quotas:
                self.quotas.leave(route.quotas, user)

        if ticket.cancelled and result.error:
            result = failed("cancelled", f"{ticket.name} was cancelled")
        if mask := self._vault.mask(user):
            result = masked(result, mask)
        if route.tool.invalidates:  # after a failure too, which may have come halfway
            result.invalidates = route.tool.invalidates
        if (memory := ticket.memory) and (
            party.met.get(route.key) is not memory or (memory.holds_state and party.is_stored)
        ):
            self._tell_of_restart(ticket, route, result)
        if result.files:
            await ticket.waiting.block(partial(_quietly, ticket, partial(self._keep_files, ticket, result)))
        if ticket.claim:
            _quietly(ticket, partial(ticket.claim.finish, result, ticket))
        return result

    async def _run(self, ticket: Ticket, route: Route) -> Result:
        try:
            return await (self.application if route.key == APPLICATION else self.runner).run(route, ticket)
        except (Unavailable, Refused) as error:
            if ticket.claim:
                _quietly(ticket, ticket.claim.withdraw)
            if isinstance(error, Refused):
                raise
            raise Refused(failed("unavailable", f"{route.skill.name} cannot run: {error}")) from None

    def _authorise(self, ticket: Ticket) -> Route:
        name, arguments, router = ticket.name, ticket.arguments, self.router
        if (route := ticket.route or router.route(ticket)) is None:
            raise Refused(
                router.unknown_to_skill(ticket) if ticket.via else router.unknown(name, arguments, ticket.party)
            )
        ticket.route = route
        if not (decision := route.decision).allowed:
            raise Refused(
                failed("denied", decision.explain(route.key, router.label), rule=decision.rule, want=decision.want)
            )
        if ticket.refusal and not ticket.cancelled:
            raise Refused(ticket.refusal)
        ticket.arguments = _named(arguments)
        return route

    async def _prepare(self, ticket: Ticket, route: Route) -> None:
        """All that must have happened before the tool may begin."""
        try:
            if route.needs_approval and not ticket.approved:
                await admission.approve(self, ticket, route)
            if route.takes_files:
                await ticket.waiting.block(partial(self._load_files, ticket, route))
            if ticket.cancelled:
                raise cancelled_early(ticket.name)
            if not route.tool.changes:
                self.audit.ready()
            else:
                self.audit.started(ticket)
                ticket.announced = True
            if ticket.claim:
                await ticket.waiting.block(partial(ticket.claim.start, ticket))
        except OSError as error:
            raise _unavailable(ticket, error) from None
        if ticket.on_progress:
            ticket.on_progress = partial(self._report, ticket.on_progress, ticket.party.caller.user)

    def _load_files(self, ticket: Ticket, route: Route) -> None:
        assert route.skill.rules
        named = self.files.named_in(ticket.party, admission.frozen(ticket.arguments))
        if sum(file.size for file in named) > route.skill.rules.max_input:
            message = f"the files are larger than {table_of(route.key)}.max_input in {self.router.label} allows"
            raise Refused(failed("limit_exceeded", message))
        with suppress(NoSuchFile):  # removed just now, as the tool will say
            ticket.files = {file.id: (file.name, file.data, file.mime_type) for file in named}

    def _keep_files(self, ticket: Ticket, result: Result) -> None:
        result.files = self.files.keep(ticket.party, result.files, self.router.policy.attachments.max_returned)
        result.text += "".join(f"\n[{file.name} has the id {file.id}.]" for file in result.files)

    def _tell_of_restart(self, ticket: Ticket, route: Route, result: Result) -> None:
        assert ticket.memory
        with suppress(OSError, NoSuchConversation):
            if self.conversations.has_moved(ticket.party, route.key, ticket.memory):
                result.notice = (
                    f"{route.skill.name} was restarted before this call, and may have forgotten earlier ones"
                )
                result.text = f"{result.text}\n[{result.notice}.]"

    def _report(
        self, on_progress: OnProgress, user: str | None, done: float, total: float | None, message: str
    ) -> None:
        on_progress(done, total, self._vault.mask(user).text(message))

    def _record(self, ticket: Ticket, result: Result) -> Result:
        """No result is given without its record."""
        try:
            self.audit.call(ticket, result)
        except OSError as problem:
            ran = "failed" if result.error else "was made"
            result = failed("unavailable", f"the call {ran}, but the audit log cannot be written: {problem}")
        if self.listeners:
            self._tell(ticket, result)
        return result

    def _tell(self, ticket: Ticket, result: Result | None) -> None:
        caller, seconds = ticket.party.caller, monotonic() - ticket.began if result else None
        about = ticket.id, ticket.name, ticket.arguments, caller.user, caller.conversation, ticket.via
        event = CallEvent("after" if result else "before", *about, result, seconds)
        for listener in self.listeners:
            try:
                listener(event)
            except Exception:
                _log.exception("a listener for calls failed")


def _unavailable(ticket: Ticket, error: OSError) -> Refused:
    return Refused(failed("unavailable", f"{ticket.name} did not run, since it cannot be recorded: {error}"))


def _quietly(ticket: Ticket, work: Callable[[], object]) -> None:
    """The tool has run, so its result stands even if this fails."""
    try:
        work()
    except (OSError, NoSuchConversation):
        _log.exception("what %s returned could not be kept", ticket.name)


def _named(arguments: object) -> dict[str, Any]:
    if arguments is None:
        return {}
    if type(arguments) is dict or isinstance(arguments, Mapping):
        for name in arguments:
            if not isinstance(name, str):
                break
        else:
            return arguments if type(arguments) is dict else dict(arguments)
    raise Refused(failed("invalid_arguments", "the arguments must be an object that gives each by its name"))
