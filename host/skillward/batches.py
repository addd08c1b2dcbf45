"""The calls of one model turn: side by side, except that a sequential tool runs alone, in its turn."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from time import monotonic
from typing import Any, NamedTuple

from skillward.calls import CallPath
from skillward.result import Result, failed
from skillward.ticket import Ticket, cancel_all
from skillward.waiting import finish

MAX_AT_ONCE = 32


class ToolCall(NamedTuple):
    """One call of a batch. A plain tuple does as well."""

    tool: str
    arguments: Mapping[str, Any] | None = None
    idempotency_key: str | None = None


def run(path: CallPath, tickets: Sequence[Ticket]) -> list[Result]:
    def call(ticket: Ticket) -> Result:
        ticket.began = monotonic()
        return finish(path.call(ticket))

    # The threads are waited for last, so that an interrupted batch is cancelled first.
    with ThreadPoolExecutor(MAX_AT_ONCE, "skillward") as threads, _cancellable(tickets):
        results: list[Result] = []
        for first, *others in _in_turn(path, tickets, results):
            futures = [threads.submit(copy_context().run, call, ticket) for ticket in others]
            results += [call(first), *(future.result() for future in futures)]
        return results


async def arun(path: CallPath, tickets: Sequence[Ticket]) -> list[Result]:
    slots = asyncio.Semaphore(MAX_AT_ONCE)

    async def call(ticket: Ticket) -> Result:
        async with slots:
            ticket.began = monotonic()
            return await path.call(ticket)

    with _cancellable(tickets):
        results: list[Result] = []
        for stage in _in_turn(path, tickets, results):
            results += await asyncio.gather(*map(call, stage))
        return results


def held_back(why: str = "waits for approval") -> Result:
    return failed("held_back", f"it did not run, since a call before it {why}; make it again after that")


def _in_turn(path: CallPath, tickets: Sequence[Ticket], results: list[Result]) -> Iterator[list[Ticket]]:
    """The stages, as `results` grows. No call overtakes a sequential one that has not ended."""
    for stage in _stages(path, tickets):
        yield stage
        last = stage[-1]
        if (results[-1].approval or last.lingering) and last.route and last.route.tool.execution == "sequential":
            for ticket in tickets[len(results) :]:
                ticket.refusal = held_back("still runs") if last.lingering else held_back()


@contextmanager
def _cancellable(tickets: Sequence[Ticket]) -> Iterator[None]:
    """Those that wait for their turn count as running, so that `Conversation.cancel` reaches them too."""
    for ticket in tickets:
        ticket.party.presence.running.add(ticket)
    try:
        yield
    finally:
        cancel_all(left := [ticket for ticket in tickets if ticket in ticket.party.presence.running])
        for ticket in left:
            ticket.party.presence.running.discard(ticket)


def _stages(path: CallPath, tickets: Sequence[Ticket]) -> list[list[Ticket]]:
    stages: list[list[Ticket]] = []
    shared = False
    for ticket in tickets:
        route = path.router.find(ticket.name, ticket.arguments, ticket.party)
        parallel = route is None or route.tool.execution == "parallel"
        if not (shared and parallel):
            stages.append([])
        stages[-1].append(ticket)
        shared = parallel
    return stages
