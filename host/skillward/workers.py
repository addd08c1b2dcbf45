"""Talking to one worker: starting its skill, making a call, and stopping a call that must end."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import msgspec
from pydantic import BaseModel

from skillward.result import Result, failed, from_answer
from skillward.skills import Tool
from skillward.waiting import Waiting
from skillward_plugins.protocol import (
    BIG_INTEGER,
    MAX_MESSAGE,
    Answer,
    Call,
    Caller,
    Cancel,
    Failure,
    Json,
    Progress,
    Start,
    Stopped,
)
from skillward_policies.grant import Grant
from skillward_sandbox import frames
from skillward_sandbox.handles import Unavailable, Worker
from skillward_sandbox.link import Exchange
from skillward_sandbox.plan import Ending

OnProgress = Callable[[float, float | None, str], object]

CANCEL_GRACE = 0.2
ERROR_ROOM = 9 * MAX_MESSAGE  # an error's message and traceback fit, however small `max_output` is
decode_answer = msgspec.msgpack.Decoder(Answer).decode


class SkillWorker:
    """A worker whose skill has been constructed. Raises `Unavailable` if that fails."""

    def __init__(self, worker: Worker, start: Start, seconds: float, log: str) -> None:
        self.link, self._worker, self._grant, self._log = worker.link, worker, start.grant, log
        self.last_used = monotonic()
        self._ended: tuple[str, str] | None = None
        try:
            answer = self.link.receive(self.link.request(start.id, _encode(start)), monotonic() + seconds)
        except TimeoutError:
            worker.kill()
            key = f"skills.{start.grant.skill}.start_timeout in {start.grant.policy}"
            raise Unavailable(f"it did not start within {seconds:g}s: see {key}") from None
        except BaseException:
            worker.kill()
            raise
        if not isinstance(answer, Json):
            _, reason = self._lost()
            if answer is None and worker.kill() in (Ending(), Ending(unguarded=True)):
                raise ConnectionError("its template ended")
            raise Unavailable(answer.message if isinstance(answer, Failure) else f"as it started, {reason}")

    async def call(
        self, tool: Tool, arguments: dict[str, Any], caller: Caller, on_progress: OnProgress | None, waiting: Waiting
    ) -> Result:
        link, grant = self.link, self._grant
        call = Call(link.next_id(), tool.method, arguments, caller)
        try:
            frame = _encode(call)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            return failed("invalid_arguments", f"the arguments cannot be sent: {error}")
        if len(frame) > grant.limits.max_input + _ENVELOPE:
            return failed("limit_exceeded", f"the arguments are too large; {grant.explain_limit('max_input')}")

        self._worker.renew_allowance()
        exchange = link.request(call.id, frame)
        deadline = exchange.began + tool.timeout
        try:
            while type(answer := await waiting.receive(link, exchange, deadline)) is Progress:
                if on_progress:
                    on_progress(answer.done, answer.total, answer.message)
        except BaseException as error:
            partial_output = await waiting.block(partial(self._stop, call.id, exchange))
            if not isinstance(error, TimeoutError) or monotonic() < deadline:
                raise
            rule = f"skills.{grant.skill}.{tool.timeout_key} in {grant.policy}"
            message = f"{tool.name} was stopped at its timeout of {tool.timeout:g}s: see {rule}"
            with suppress(ValueError):
                return failed("timeout", message, partial_output)
            return failed("timeout", message)
        finally:
            self.last_used = monotonic()

        if answer is not None:
            try:
                if len(getattr(answer, "value", "")) > grant.limits.max_output:
                    return failed("limit_exceeded", f"the result is too large; {grant.explain_limit('max_output')}")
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

    def _stop(self, call: int, exchange: Exchange) -> bytes:
        """Cancel a call; kill the worker unless that leaves nothing running. Returns the partial result."""
        link, stopped = self.link, None
        cancel = Cancel(link.next_id(), call)
        with suppress(TimeoutError):
            stopped = link.receive(link.request(cancel.id, frames.encode(cancel)), monotonic() + CANCEL_GRACE)
        if not (isinstance(stopped, Stopped) and stopped.clean and not link.awaits(call)):
            self._ended = self._ended or ("crashed", "its worker was killed to stop another call; it was not rerun")
            self._worker.kill()
        return next((answer.detail for answer in exchange.answers if isinstance(answer, Failure)), b"null")

    def _lost(self) -> tuple[str, str]:
        ending = self._worker.kill()
        return self._ended or describe_ending(ending, self.link.fault, self._grant, self._log)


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


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _with_big_integers(value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return msgspec.msgpack.Ext(BIG_INTEGER, hex(value).encode())
    if isinstance(value, dict):
        return {key: _with_big_integers(item) for key, item in value.items()}
    return [_with_big_integers(item) for item in value] if isinstance(value, list | tuple) else value


_ENVELOPE = 1000  # the names of the tool and the caller
_encoder = msgspec.msgpack.Encoder(enc_hook=_plain)


def _encode(request: Call | Start) -> bytearray:
    try:
        return frames.encode(request, _encoder)
    except OverflowError:
        field = "arguments" if isinstance(request, Call) else "config"
        widened = msgspec.structs.replace(request, **{field: _with_big_integers(getattr(request, field))})
        return frames.encode(widened, _encoder)
