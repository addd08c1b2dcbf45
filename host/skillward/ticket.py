"""A ticket: one call, on its way along the call path."""

import secrets
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any

from skillward.approvals import Approver
from skillward.party import Party
from skillward.result import Result
from skillward.waiting import Waiting

if TYPE_CHECKING:
    from skillward.receipts import Claim, Receipt
    from skillward.routes import Route

OnProgress = Callable[[float, float | None, str], object]


@dataclass(frozen=True, eq=False)
class Memory:
    """Names a worker, and says whether its skill has anything that a restart would lose."""

    worker: str
    holds_state: bool = False


class Ticket:
    # What the caller may add:
    on_progress: OnProgress | None = None
    approve: Approver | None = None  # in place of the conversation's
    key: str | None = None  # for idempotency
    approval: "Receipt | None" = None  # the waiting one that this call answers
    via: str | None = None  # the skill that makes this call
    refusal: Result | None = None  # why it must not run, although it is allowed
    deadline = float("inf")
    # What the path and the runner add:
    route: "Route | None" = None
    claim: "Claim | None" = None
    approved = False
    announced = False  # whether the audit log has its start
    files: Mapping[str, tuple[str, bytes, str]] | None = None
    memory: Memory | None = None
    resident: int | None = None  # the worker's peak memory in bytes, as it reports it
    call_back: "Callable[[Ticket, str, object, float], Coroutine[Any, Any, Result]]"  # for a call that its skill makes
    stop: Callable[[], object] | None = None
    cancelled = False
    lingering: Future[None] | None = None  # an application's sync tool that still runs after its call has ended

    def __init__(self, name: str, arguments: Any, party: Party, waiting: Waiting) -> None:
        self.name, self.arguments, self.party, self.waiting = name, arguments, party, waiting
        self.began = monotonic()

    @cached_property
    def id(self) -> str:
        return secrets.token_hex(8)

    def cancel(self) -> None:
        """A runner sets `stop` and then looks at `cancelled`, so one of the two always acts."""
        self.cancelled = True
        if self.stop:
            threading.Thread(target=self.stop, name="skillward", daemon=True).start()


def cancel_all(tickets: Sequence[Ticket]) -> None:
    """All are marked before any is stopped, or one that waits for its turn in a batch could get it."""
    for ticket in tickets:
        ticket.cancelled = True
    for ticket in tickets:
        ticket.cancel()
