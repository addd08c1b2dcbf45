"""Anthropic's Messages API. It needs no SDK."""

from collections.abc import Iterator
from typing import Any

from skillward.adapters.core import Call, Turns, listed, part
from skillward.result import Result

_CUT_OFF = ("max_tokens", "model_context_window_exceeded")


class Messages(Turns[Any]):
    """`run` takes a message, or a list of its blocks. It gives `tool_result` blocks, for the next user message."""

    def tools(self) -> list[Any]:
        return [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
            for tool in self._offered()
        ]

    def _calls(self, reply: Any) -> Iterator[Call]:
        content = part(reply, "content")
        blocks = reply if content is None else [] if isinstance(content, str) else content
        for block in listed(blocks, "a message, or a list of its content blocks"):
            if part(block, "type") == "tool_use":
                call = Call(part(block, "id"), part(block, "name"), part(block, "input"))
                yield call.cut_off() if block is blocks[-1] and part(reply, "stop_reason") in _CUT_OFF else call

    def _answer(self, call: Call, result: Result) -> Any:
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": image.mime_type, "data": image.base64}}
            for image in self._pictures(result)
        ]
        content = [*images, {"type": "text", "text": result.message}] if images else result.message
        return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": not result.ok}
