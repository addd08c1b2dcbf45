"""A worker: one instance of one skill, answering the requests on its channel.

Sync tools run one at a time on the main thread, outside the event loop, so they may start a loop of
their own. Async tools overlap on one lasting loop, which exists only if the skill has async code.
"""

import asyncio
import inspect
import logging
import os
import select
import socket
import threading
import time
from collections import deque
from contextvars import ContextVar
from typing import Any

import msgspec

from skillward_plugins.context import Context
from skillward_plugins.program import Program
from skillward_plugins.protocol import (
    Answer,
    Ask,
    Call,
    Cancel,
    Describe,
    Failure,
    Json,
    Log,
    Progress,
    Reply,
    Request,
    Start,
    Status,
    Stopped,
    big_integer,
)
from skillward_plugins.results import SkillError
from skillward_plugins.runtime import discovery, footprint
from skillward_plugins.runtime.asking import Asking
from skillward_plugins.runtime.failures import failure
from skillward_plugins.runtime.logs import Forwarder, current_call
from skillward_plugins.runtime.skill import LoadedSkill, LoadedTool
from skillward_sandbox import frames
from skillward_sandbox.spinning import Spinner

_decode = msgspec.msgpack.Decoder(Request, ext_hook=big_integer).decode
_offspring: ContextVar[set[asyncio.Task[Any]]] = ContextVar("tasks that this call has started")


class Worker:
    """The template makes one, and each fork serves with its own copy. All that a fork touches costs it a page."""

    _channel: socket.socket
    _start: Start
    _skill: LoadedSkill
    _instance: object = None
    _status, _next_weighing = (False, 0), 0.0

    def __init__(self, load: discovery.Skills) -> None:
        self._load = load
        self._decoder = frames.Decoder(_decode, limit=1 << 32)
        self._sending = threading.RLock()  # a finalizer may log at any moment
        self._queue: deque[Request | None] = deque()  # None: the host has let go
        self._loop: asyncio.AbstractEventLoop | None = None
        self._open: set[int] = set()  # calls that may still report progress
        self._tasks: dict[int, tuple[asyncio.Task[None], set[asyncio.Task[Any]]]] = {}
        self._threads = 1
        self._asking = Asking(self._report, self._receive)
        self._logs = Forwarder(self._report)
        logging.root.addHandler(self._logs)
        self._readable = select.poll()
        self._spinner = Spinner(self._readable)

    def _disown(self) -> None:
        """In a process that the skill has forked."""
        self._channel.close()
        logging.root.removeHandler(self._logs)

    def serve(self, channel: socket.socket) -> None:
        self._channel, queue, spinner = channel, self._queue, self._spinner
        self._readable.register(channel, select.POLLIN)
        os.register_at_fork(after_in_child=self._disown)
        while True:
            while not queue:
                if self._loop:
                    self._loop.run_forever()
                else:
                    if not spinner.spin():
                        self._readable.poll()  # asleep in `recv`, we would also be woken when the host reads our answer
                    self._receive()
            request = queue.popleft()
            if isinstance(request, Call):
                self._call(request)
            elif isinstance(request, Cancel):
                self._cancel(request)
            elif isinstance(request, Start):
                self._begin(request)
            elif isinstance(request, Describe):
                self._send(Json(request.id, discovery.describe(request.order, request.seconds)))
            elif request is None:
                return self._end()

    def _receive(self) -> None:
        try:
            size = self._channel.recv_into(self._decoder.space)
        except ConnectionError:
            size = 0
        for request in self._decoder.commit(size) if size else [None]:
            if type(request) is Reply:
                self._asking.deliver(request)
            else:
                self._queue.append(request)
        if not size:
            self._asking.hang_up()

    def _on_readable(self, loop: asyncio.AbstractEventLoop) -> None:
        self._receive()
        queue = self._queue
        while queue and isinstance(call := queue[0], Call) and self._skill.callable[call.tool].signature.is_async:
            queue.popleft()
            self._call(call)
        if queue:
            loop.stop()

    def _send(self, answer: Answer) -> None:
        self._write(frames.encode(answer))

    def _write(self, frame: bytearray) -> None:
        with self._sending:
            try:  # noqa: SIM105 (this runs for every call, and `suppress` is slow)
                self._channel.sendall(frame)
            except ConnectionError:  # the host has let go, as the next read will show
                pass

    def _begin(self, start: Start) -> None:
        self._start = start
        os.environ.update(start.environment)
        self._open.add(start.id)
        answer: Answer = Json(start.id, b"null")
        token = current_call.set(start.id)
        try:
            if isinstance(skills := self._load(), BaseException):
                raise skills
            self._skill = skills[start.skill]
            if self._skill.is_async:
                loop = self._loop = asyncio.new_event_loop()
                loop.set_task_factory(_tracked_task)
                loop.run_until_complete(self._construct_on_loop())
                loop.add_reader(self._channel, self._on_readable, loop)
            else:
                self._construct()
        except BaseException as error:
            self._instance, answer = None, failure(start.id, error, start.grant)
        current_call.reset(token)
        self._threads = footprint.threads()
        with self._sending:
            self._open.discard(start.id)
        self._send(answer)

    def _construct(self) -> object:
        self._instance = self._skill.construct(self._start)
        return (hook := self._skill.hook(self._instance, "start")) and hook()

    async def _construct_on_loop(self) -> None:
        if inspect.isawaitable(started := self._construct()):
            await started

    def _end(self) -> None:
        if self._loop:
            self._loop.remove_reader(self._channel)
            for task, _ in self._tasks.values():
                task.cancel()
        if self._instance is not None and (stop := self._skill.hook(self._instance, "stop")):
            stopping = stop()
            if self._loop and inspect.isawaitable(stopping):
                self._loop.run_until_complete(stopping)
        self._instance = None  # so that files which it holds are flushed

    def _call(self, call: Call) -> None:
        tool = self._skill.callable[call.tool]
        context = Context(self._start, call, self._report, self._asking) if tool.signature.context_names else None
        self._open.add(call.id)
        if tool.signature.is_async and self._loop:
            offspring: set[asyncio.Task[Any]] = set()
            task = asyncio.Task(self._await(call, tool, context, offspring), loop=self._loop)
            self._tasks[call.id] = task, offspring
            return
        self._logs.blocking_call = call.id
        if context:
            self._asking.main_thread_is_busy = True
        try:
            frame = self._frame(tool.signature.answer(call.id, self._invoke(call, tool, context)))
        except BaseException as error:
            frame = self._failure_frame(call, error)
        self._logs.blocking_call = 0
        if context:
            self._asking.take_back()
        self._finish(call, frame)

    async def _await(
        self, call: Call, tool: LoadedTool, context: Context | None, offspring: set[asyncio.Task[Any]]
    ) -> None:
        _offspring.set(offspring)
        current_call.set(call.id)
        try:
            frame = self._frame(tool.signature.answer(call.id, await self._invoke(call, tool, context)))
        except asyncio.CancelledError:
            partial = context and context.partial
            frame = self._failure_frame(call, SkillError("the call was cancelled", "cancelled", detail=partial))
        except BaseException as error:
            frame = self._failure_frame(call, error)
        del self._tasks[call.id]
        self._finish(call, frame)

    def _invoke(self, call: Call, tool: LoadedTool, context: Context | None) -> Any:
        arguments = tool.signature.bind(call.arguments, call.files)
        for name in tool.signature.context_names:
            arguments[name] = context
        return self._skill.method(self._instance, tool)(**arguments)

    def _frame(self, answer: Answer) -> bytearray:
        frame = frames.encode(answer)
        grant = self._start.grant
        if len(frame) > grant.limits.max_output + frames.OVERHEAD:
            raise SkillError(f"the result is too large; {grant.explain_limit('max_output')}", "limit_exceeded")
        return frame

    def _failure_frame(self, call: Call, error: BaseException) -> bytearray:
        answer = failure(call.id, error, self._start.grant)
        if len(answer.detail) > self._start.grant.limits.max_output:
            answer = Failure(call.id, answer.code, answer.message)
        return frames.encode(answer)

    def _finish(self, call: Call, frame: bytearray) -> None:
        holds_state, resident = self._status
        if (now := time.monotonic()) > self._next_weighing:
            self._next_weighing, resident = now + 0.05, footprint.peak_memory()
        if (status := (holds_state or self._skill.keeps_state(self._instance), resident)) != self._status:
            self._status, frame = status, frames.encode(Status(call.id, *status)) + frame
        with self._sending:
            self._open.discard(call.id)
        self._asking.forget(call.id)
        self._write(frame)

    def _report(self, message: Progress | Ask | Log) -> bool:
        with self._sending:  # a thread of the tool may report late, and nothing may follow the answer
            if is_open := message.id in self._open:
                self._channel.sendall(frames.encode(message))
        return is_open

    def _cancel(self, cancel: Cancel) -> None:
        task, offspring = self._tasks.get(cancel.call, (None, set()))

        def report(_: object = None) -> None:
            # Any other Python thread counts, however old: a pool's may be doing this call's work.
            threads = threading.active_count() > 1 or footprint.threads() > self._threads
            leftovers = offspring or threads or footprint.has_children(except_groups=Program.groups)
            self._send(Stopped(cancel.id, clean=not leftovers))

        if task is None:
            report()
        else:
            task.add_done_callback(report)
            task.get_loop().call_soon(task.cancel)  # after its first step, so that it is there to answer


def _tracked_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
    if (offspring := _offspring.get(None)) is not None:
        offspring.add(task)
        task.add_done_callback(offspring.discard)
    return task
