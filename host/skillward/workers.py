"""Talking to one worker: starting its skill, making a call, and stopping a call that must end."""

import asyncio
import os
import secrets
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Literal

import msgspec
from pydantic_core import from_json

from skillward import wire
from skillward.result import Result, failed, from_answer, size
from skillward.skills import Tool
from skillward.ticket import Memory, Ticket
from skillward_plugins.protocol import (
    MAX_MESSAGE,
    Answer,
    Ask,
    Call,
    Cancel,
    Failure,
    Json,
    Log,
    Progress,
    Reply,
    Start,
    Status,
    Stopped,
)
from skillward_policies.decision import table_of
from skillward_policies.grant import Grant
from skillward_sandbox import frames
from skillward_sandbox.frames import Message
from skillward_sandbox.handles import Unavailable, Worker
from skillward_sandbox.plan import Ending
from skillward_sandbox.waiters import Exchange

_ENVELOPE = 1000  # the names of the tool and the caller
_FOR_ANOTHER = "crashed", "its worker was killed to stop another call; it was not rerun"
CANCEL_GRACE = 0.2
ERROR_ROOM = 9 * MAX_MESSAGE  # an error's message and traceback fit, however small `max_output` is
decode_answer = msgspec.msgpack.Decoder(Answer).decode


class DidNotStart(Unavailable):
    """The wall stood, and the skill's own code failed or hung."""


class SkillWorker:
    """A worker whose skill has been constructed. Raises `DidNotStart` if that fails."""

    resident: int | None = None
    crashed = False  # by itself: not at a limit, and not because we stopped it

    def __init__(
        self, worker: Worker, start: Start, seconds: float, log: str, on_log: Callable[[Log, Ticket | None], None]
    ) -> None:
        self._on_log, self.link, self._worker, self._grant, self._log = on_log, worker.link, worker, start.grant, log
        self.last_used, self.memory = monotonic(), Memory(secrets.token_hex(8))
        self._pid = os.getpid()
        self._ended: tuple[str, str] | None = None
        try:
            exchange = self.link.request(start.id, wire.frame(start))
            while type(answer := self.link.receive(exchange, exchange.began + seconds)) is Log:
                on_log(answer, None)
        except TimeoutError:
            worker.kill()
            key = f"skills.{start.grant.skill}.start_timeout in {start.grant.policy}"
            raise DidNotStart(f"it did not start within {seconds:g}s: see {key}") from None
        except BaseException:
            worker.kill()
            raise
        if not isinstance(answer, Json):
            _, reason = self._lost()
            if answer is None and worker.kill() in (Ending(), Ending(unguarded=True)):
                raise ConnectionError("its template ended")
            raise DidNotStart(answer.message if isinstance(answer, Failure) else f"as it started, {reason}")

    async def call(self, tool: Tool, ticket: Ticket) -> Result:
        link, grant, waiting = self.link, self._grant, ticket.waiting
        call = Call(link.next_id(), tool.method, ticket.arguments, ticket.party.caller, ticket.files)
        try:
            frame = wire.frame(call)
        except wire.UNSENDABLE as error:
            return failed("invalid_arguments", f"the arguments cannot be sent: {error}")
        if len(frame) > grant.limits.max_input + _ENVELOPE:
            return too_large(grant, "max_input")

        self._worker.renew_allowance()
        exchange = link.request(call.id, frame, asyncio.get_running_loop() if waiting.on_loop else None)
        try:
            deadline = exchange.began + tool.timeout
            ticket.stop = partial(self._interrupt, call.id, exchange)
            if ticket.cancelled:
                ticket.cancel()
            while (answer := await waiting.receive(link, exchange, deadline)) and not answer.final:
                await self._attend(answer, ticket, exchange, deadline)
        except BaseException as error:
            partial_output = await waiting.block(partial(self._stop, call.id, exchange))
            if not isinstance(error, TimeoutError) or monotonic() < exchange.began + tool.timeout:
                raise
            return timed_out(tool, grant, partial_output)
        finally:
            self.last_used = monotonic()

        if answer is not None:
            try:
                if size(answer) > grant.limits.max_output:
                    return too_large(grant, "max_output")
                return from_answer(answer)
            except ValueError as error:
                self._ended = self._ended or ("crashed", f"its worker sent a result that cannot be read: {error}")
        code, reason = await waiting.block(self._lost)
        return failed(code, f"{tool.name} did not finish: {reason}")

    def release(self) -> None:
        dead = self.link.fault is not None  # its callers have yet to learn why
        if not dead:
            self._ended = self._ended or ("cancelled", "its conversation was closed")
        self._worker.kill() if dead or self.link.busy else self._worker.release()

    async def _attend(self, message: Message, ticket: Ticket, exchange: Exchange, deadline: float) -> None:
        """All that a worker may tell or ask the host during a call."""
        if isinstance(message, Progress) and ticket.on_progress:
            ticket.on_progress(message.done, message.total, message.message)
        elif isinstance(message, Log):
            self._on_log(message, ticket)
        elif isinstance(message, Status):
            self.resident = message.resident
            if message.holds_state and not self.memory.holds_state:
                self.memory = Memory(self.memory.worker, True)
        elif isinstance(message, Ask):
            try:
                arguments = from_json(message.arguments, allow_inf_nan=False)
            except ValueError:
                arguments = "not JSON"
            result = await ticket.call_back(ticket, message.tool, arguments, deadline)
            if monotonic() >= deadline:
                raise TimeoutError
            error = (result.error.code, result.error.message) if result.error else None
            exchange.interim -= 1  # one that waits for its reply is no flood
            self.link.post(wire.frame(Reply(message.id, result.value, error)))

    def _interrupt(self, call: int, exchange: Exchange) -> None:
        if self.link.awaits(call) and os.getpid() == self._pid:  # a forked child has a copy of its parent's calls
            self._stop(call, exchange)

    def _stop(self, call: int, exchange: Exchange) -> bytes:
        """Cancel a call; kill the worker unless that leaves nothing running. Returns the partial result."""
        link, stopped = self.link, None
        cancel = Cancel(link.next_id(), call)
        with suppress(TimeoutError):
            stopped = link.receive(link.request(cancel.id, frames.encode(cancel)), monotonic() + CANCEL_GRACE)
        if not (isinstance(stopped, Stopped) and stopped.clean and not link.awaits(call)):
            self._ended = self._ended or _FOR_ANOTHER
            self._worker.kill()
        return next((answer.detail for answer in exchange.answers.copy() if isinstance(answer, Failure)), b"null")

    def _lost(self) -> tuple[str, str]:
        ending = self._worker.kill()
        if isinstance(self.link.fault, InterruptedError):
            self._ended = self._ended or _FOR_ANOTHER
        code, reason = self._ended or describe_ending(ending, self.link.fault, self._grant, self._log)
        self.crashed = code == "crashed" and not self._ended
        return code, reason


def too_large(grant: Grant, key: Literal["max_input", "max_output"]) -> Result:
    what = "the arguments are" if key == "max_input" else "the result is"
    return failed("limit_exceeded", f"{what} too large; {grant.explain_limit(key)}")


def timed_out(tool: Tool, grant: Grant, partial_output: bytes = b"null") -> Result:
    rule = f"{table_of(grant.skill)}.{tool.timeout_key} in {grant.policy}"
    message = f"{tool.name} was stopped at its timeout of {tool.timeout:g}s: see {rule}"
    with suppress(ValueError):
        return failed("timeout", message, partial_output)
    return failed("timeout", message)


def describe_ending(
    ending: Ending, fault: Exception | None, grant: Grant, log: str, limit: str | None = None
) -> tuple[str, str]:
    """The error code for a worker that has ended, and why it did."""
    if ending.limit:
        return "limit_exceeded", grant.explain_limit(ending.limit)
    if ending.unguarded:
        return "crashed", "a hidden or read-only file in its grant was replaced, so it was stopped at once"
    if isinstance(fault, frames.Oversized):
        return "limit_exceeded", f"it sent {fault}, past {limit}" if limit else grant.explain_limit("max_output")
    if isinstance(fault, frames.Violation):
        return "crashed", f"its worker broke the protocol, with {fault}"
    if ending.status is None:
        how = "ended"
    elif ending.status < 0:
        how = f"was killed by signal {-ending.status} ({signal.strsignal(-ending.status)})"
    else:
        how = f"exited with status {ending.status}"
    return "crashed", f"its worker {how}; what it printed is in {log}"
