"""Tools for LangChain and LangGraph. It needs the extra `langchain`."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg
from pydantic import BaseModel, Field

from skillward.adapters.core import APPROVAL, Call, Turns, listed, notes, part
from skillward.adapters.places import Line, Place
from skillward.batches import held_back
from skillward.result import Result
from skillward.waiting import IN_THREAD, ON_LOOP, Waiting, finish

try:
    from langgraph.prebuilt import InjectedState
except ImportError:  # then there is no graph that could start a turn's calls side by side
    InjectedState = InjectedToolArg  # type: ignore[assignment, misc]

_current: ContextVar[tuple[str | None, Line | None, Place | None]] = ContextVar("call", default=(None, None, None))


class _Injected(BaseModel):
    skillward_state: Annotated[Any, InjectedState] = None  # it has the model's message, and so the calls' order


class Toolkit(Turns[ToolMessage]):
    """`tools` are for an agent or a graph. In a loop of your own, `run` takes the `AIMessage`."""

    def tools(self) -> list[BaseTool]:
        offered = self._offered()
        lines = _Lines({tool.name: tool.execution == "sequential" for tool in offered})
        return [
            _Tool(name=tool.name, description=tool.description, args_schema=tool.input_schema, kit=self, lines=lines)
            for tool in offered
        ]

    def outcomes(self, messages: Iterable[Any]) -> list[Any]:
        """This history, with what has become of each call that waited for approval. It approves nothing."""

        def now(message: Any) -> Any:
            if not (isinstance(message, ToolMessage) and (approval := part(message.artifact, APPROVAL))):
                return message
            answer = self._answer(Call(message.tool_call_id, message.name or "", None), self._outcome(approval))
            return answer.model_copy(update={"id": message.id})  # so that a graph replaces the old one

        return list(map(now, messages))

    def _calls(self, reply: Any) -> Iterator[Call]:
        calls = [*reply.tool_calls, *reply.invalid_tool_calls] if isinstance(reply, AIMessage) else reply
        for call in listed(calls, "an AIMessage, or a list of its tool calls"):
            yield Call(call["id"], call["name"], call["args"])

    def _answer(self, call: Call, result: Result) -> ToolMessage:
        images = [{"type": "image", "base64": i.base64, "mime_type": i.mime_type} for i in self._pictures(result)]
        content: Any = [*images, {"type": "text", "text": result.message}] if images else result.message
        status = "success" if result.ok else "error"
        return ToolMessage(content, tool_call_id=call.id or "", name=call.name, status=status, artifact=notes(result))


class _Lines:
    """One for each message whose calls are being made, as long as that message lives."""

    def __init__(self, sequential: dict[str, bool]) -> None:
        self._sequential, self._lines, self._lock = sequential, dict[int, Line](), threading.Lock()

    def find(self, state: object, call_id: str) -> Line | None:
        for history in (state if isinstance(state, Mapping) else getattr(state, "__dict__", {})).values():
            answered = set()
            for message in reversed(history) if isinstance(history, list | tuple) else ():
                if isinstance(message, ToolMessage):
                    answered.add(message.tool_call_id)
                elif isinstance(message, AIMessage):
                    if any(call["id"] == call_id for call in message.tool_calls):
                        return self._of(message, answered)
                    break
        return None

    def _of(self, message: AIMessage, answered: set[str]) -> Line:
        with self._lock:
            if (line := self._lines.get(id(message))) is None:
                calls = (c for c in message.tool_calls if c["name"] in self._sequential and c["id"] not in answered)
                line = Line([Place(c["id"], (c["name"], c["args"]), self._sequential[c["name"]]) for c in calls])
                self._lines[id(message)] = line
                weakref.finalize(message, self._lines.pop, id(message))
            return line


class _Tool(BaseTool):
    kit: Toolkit = Field(exclude=True, repr=False)
    lines: _Lines = Field(exclude=True, repr=False)

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return _Injected

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        with self._in_line(input) as input:
            return super().invoke(input, config, **options)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        with self._in_line(input) as input:
            return await super().ainvoke(input, config, **options)

    def _run(self, /, **arguments: Any) -> Any:
        return finish(self._make(arguments, IN_THREAD))

    async def _arun(self, /, **arguments: Any) -> Any:
        return await self._make(arguments, ON_LOOP)

    @contextmanager
    def _in_line(self, input: Any) -> Iterator[Any]:
        """Takes the graph's state out of the arguments, before any callback or trace sees them."""
        id = line = place = None
        if part(input, "type") == "tool_call":
            id, input = input["id"], {**input, "args": dict(input["args"])}
            line = self.lines.find(input["args"].pop("skillward_state", None), id)
            place = line.take(id, (self.name, input["args"])) if line else None
        token = _current.set((id, line, place))
        try:
            yield input
        finally:
            _current.reset(token)
            if place:
                place.ended.set_result(None)

    async def _make(self, arguments: dict[str, Any], waiting: Waiting) -> Any:
        id, line, place = _current.get()
        held = line and place and await line.is_held(place, waiting)
        call = Call(id or "", self.name, arguments, held_back() if held else None)
        result = await self.kit._call(waiting, call)
        if place:
            place.waits_for_approval = bool(result.approval)
        answer = self.kit._answer(call, result)
        return answer.content if id is None else answer
