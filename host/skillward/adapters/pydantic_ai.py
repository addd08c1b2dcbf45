"""A toolset for pydantic-ai. It needs the extra `pydantic-ai`."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Any

from pydantic_ai import BinaryContent, DeferredToolRequests, DeferredToolResults, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.exceptions import CallDeferred, ToolFailed, UserError
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import from_json

from skillward.adapters.core import APPROVAL, Adapter, Call, notes
from skillward.batches import held_back
from skillward.result import Result
from skillward.waiting import ON_LOOP

_UNREAD = "skillward:unread"


class _Unchecked:
    """The tool checks its own arguments. What is not even an object goes on too, to be refused and audited."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> Any:
        try:
            arguments = from_json(input, allow_inf_nan=False)
        except (ValueError, TypeError):
            arguments = None
        return arguments if isinstance(arguments, dict) else {_UNREAD: input}

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


@dataclass(kw_only=True)
class _StepTool(ToolsetTool[Any]):
    held: threading.Event  # shared by the tools of one step: a sequential call of that step waits for approval


class Toolset(Adapter, AbstractToolset[Any]):
    """A conversation's tools and instructions. A call that waits for approval is deferred; see `outcomes`."""

    @property
    def id(self) -> str | None:
        return None  # so that an agent can have several

    async def get_instructions(self, ctx: RunContext[Any]) -> str | None:
        return await asyncio.to_thread(self.chat.instructions) or None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        held = threading.Event()
        return {
            tool.name: _StepTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.input_schema,
                    sequential=tool.execution == "sequential",
                ),
                max_retries=ctx.max_retries,
                args_validator=_Unchecked(),
                held=held,
            )
            for tool in await asyncio.to_thread(self._offered)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert isinstance(tool, _StepTool)
        if ctx.tool_call_approved and self.chat.may_need_approval(name, tool_args):
            raise UserError("answer with chat.approve(id), and go on with toolset.outcomes(requests)")
        refusal = held_back() if tool.held.is_set() else None
        result = await self._call(ON_LOOP, Call("", name, tool_args.get(_UNREAD, tool_args), refusal))
        if result.approval:
            if tool.tool_def.sequential:
                tool.held.set()
            raise CallDeferred(notes(result))
        if isinstance(answer := self._answer(result), ToolFailed):
            raise answer
        return answer

    def outcomes(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """What has become of the calls that waited, to go on with. It approves nothing."""
        waited = {id: about[APPROVAL] for id, about in requests.metadata.items() if APPROVAL in about}
        return DeferredToolResults(calls={id: self._answer(self._outcome(waited[id])) for id in waited})

    def _answer(self, result: Result) -> ToolReturn[Any] | ToolFailed:
        if result.error:
            return ToolFailed(result.message)  # not a retry: a few of those would end the whole run
        images = [BinaryContent(image.data, media_type=image.mime_type) for image in self._pictures(result)]
        return ToolReturn([result.message, *images] if images else result.message, metadata=notes(result))
