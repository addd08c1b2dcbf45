"""Two steps of the call path that few calls need: taking a receipt, and getting approval. Each raises `Refused`."""

import asyncio
import copy
import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from skillward import wire
from skillward.approvals import LATER, Approval
from skillward.receipts import fingerprint, in_progress, keyed_id
from skillward.result import Refused, Result, cancelled_early, failed
from skillward.routes import Route
from skillward.ticket import Ticket
from skillward_policies.decision import table_of

if TYPE_CHECKING:
    from skillward.calls import CallPath

_CHANGED = "its code or rules changed meanwhile; ask again"
_log = logging.getLogger("skillward")


async def claim(path: "CallPath", ticket: Ticket, route: Route) -> None:
    """Take the call's receipt, after any other who is making that same call."""
    ticket.arguments, answered = frozen(ticket.arguments), ticket.approval
    id, deadline = answered.id if answered else keyed_id(ticket), monotonic() + route.tool.timeout + route.start_timeout
    path.conversations.sweep()
    while (claim := path.receipts.claim(id)) is None:
        if ticket.cancelled or monotonic() > deadline:
            raise Refused(in_progress())
        await ticket.waiting.sleep(0.01)
    ticket.claim, found = claim, claim.found
    if answered:
        if not found or found.approval != answered.approval:
            raise Refused(failed("not_found", "that approval has expired"))
        if found.state != "waiting":
            raise Refused(found.outcome())
        if found.deferred.skill != route.skill.identity:
            claim.finish(refusal := _not_approved(route, _CHANGED))
            raise Refused(refusal)
        ticket.approved = True
    elif found and found.fingerprint != fingerprint(ticket):
        raise Refused(failed("invalid_arguments", "this idempotency key was used for another tool or other arguments"))
    elif found and (found.state != "waiting" or found.conversation == ticket.party.caller.conversation):
        raise Refused(found.outcome(ticket.party))  # one that waits in another conversation is asked for anew


async def approve(path: "CallPath", ticket: Ticket, route: Route) -> None:
    party, waiting, user = ticket.party, ticket.waiting, ticket.party.caller.user
    if (approver := ticket.approve or party.approve) is None:
        raise Refused(_not_approved(route, "there is nobody to ask"))
    try:
        ticket.arguments = copy.deepcopy(ticket.arguments)  # which nobody else can change any more
        approval = Approval(ticket.name, copy.deepcopy(ticket.arguments), user, party.caller.conversation)
        answer = LATER if approver is LATER else await _ask(ticket, partial(approver, approval))
    except Exception:
        _log.exception("asking for approval of %s failed", ticket.name)
        raise Refused(_not_approved(route, "asking for it failed")) from None
    if ticket.cancelled:
        raise cancelled_early(ticket.name)
    if answer is LATER:
        ticket.arguments, ticket.claim = frozen(ticket.arguments), ticket.claim or path.receipts.claim()
        assert ticket.claim
        raise Refused(await waiting.block(partial(ticket.claim.defer, ticket)))
    outcome = "ok" if answer is True else "denied"
    path.audit.event("approval", user, outcome, None, ticket.name, route.key, rule=route.decision.rule)
    if answer is not True:
        raise Refused(_not_approved(route, "it was not given"))
    if path.outdated():
        await waiting.block(path.refresh)
    if (now := path.router.route(ticket)) is None or now.skill.identity != route.skill.identity:
        raise Refused(_not_approved(route, _CHANGED))
    ticket.approved = True


async def _ask(ticket: Ticket, question: Callable[[], object]) -> object:
    """Cancelling ends the wait, except for an approver that blocks the caller's own thread."""
    if ticket.cancelled:
        return None
    if ticket.waiting.on_loop:
        return await _unless_cancelled(ticket, ticket.waiting.ask(question))
    if inspect.isawaitable(answer := question()):
        return await ticket.waiting.ask(partial(_unless_cancelled, ticket, answer))
    return answer


async def _unless_cancelled(ticket: Ticket, answer: Awaitable[object]) -> object:
    asking, caller = asyncio.ensure_future(answer), asyncio.current_task()

    def stop() -> None:
        with suppress(RuntimeError):  # the loop has closed
            asking.get_loop().call_soon_threadsafe(asking.cancel)

    ticket.stop = stop
    try:
        if ticket.cancelled:
            stop()
        return await asking
    except asyncio.CancelledError:
        if not ticket.cancelled or (caller and caller.cancelling()):
            raise
        return None
    finally:
        ticket.stop = None


def frozen(arguments: object) -> Any:
    """A copy as it will be sent."""
    try:
        wire.in_order([copied := wire.unpack(wire.pack(arguments))])
    except wire.UNSENDABLE as error:
        raise Refused(failed("invalid_arguments", f"the arguments cannot be sent: {error}")) from None
    return copied


def _not_approved(route: Route, reason: str) -> Result:
    rule = route.decision.rule
    return failed(
        "denied", f"{route.tool.name} needs approval, as {table_of(route.key)}.{rule} asks, and {reason}", rule=rule
    )
