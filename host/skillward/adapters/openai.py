"""OpenAI's two APIs, and servers that speak them. It needs no SDK."""

from collections.abc import Iterator
from typing import Any

from skillward.adapters.core import Call, Turns, listed, part
from skillward.adapters.strict import strict_schema
from skillward.result import Result
from skillward.skills import Tool


class ChatCompletions(Turns[Any]):
    """`run` takes a completion, its message, or a list of tool calls. It gives `tool` messages: text only."""

    def tools(self, *, strict: bool = False) -> list[Any]:
        """With `strict`, each tool is strict if its schema can be."""
        return [{"type": "function", "function": _function(tool, strict)} for tool in self._offered()]

    def _calls(self, reply: Any) -> Iterator[Call]:
        choice = (part(reply, "choices") or [reply])[0]
        message = part(choice, "message") or choice
        calls = part(message, "tool_calls") or [] if part(message, "role") else message
        for item in listed(calls, "a chat completion, its message, or a list of tool calls"):
            if function := part(item, "function"):
                call = Call(part(item, "id"), part(function, "name"), part(function, "arguments"))
                yield call.cut_off() if item is calls[-1] and part(choice, "finish_reason") == "length" else call

    def _answer(self, call: Call, result: Result) -> Any:
        return {"role": "tool", "tool_call_id": call.id, "content": result.message}


class Responses(Turns[Any]):
    """`run` takes a response, or a list of its output items. It gives `function_call_output` items."""

    def tools(self, *, strict: bool = False) -> list[Any]:
        """With `strict`, each tool is strict if its schema can be."""
        # Unless it is told, this API makes a schema strict in its own way, so that nothing is optional.
        return [{"type": "function", "strict": False, **_function(tool, strict)} for tool in self._offered()]

    def _calls(self, reply: Any) -> Iterator[Call]:
        output = part(reply, "output")
        for item in listed(reply if output is None else output, "a response, or a list of its output items"):
            if part(item, "type") == "function_call":
                call = Call(part(item, "call_id"), part(item, "name"), part(item, "arguments"))
                yield call.cut_off() if part(item, "status") == "incomplete" else call

    def _answer(self, call: Call, result: Result) -> Any:
        images = [
            {"type": "input_image", "image_url": f"data:{image.mime_type};base64,{image.base64}"}
            for image in self._pictures(result)
        ]
        output = [*images, {"type": "input_text", "text": result.message}] if images else result.message
        return {"type": "function_call_output", "call_id": call.id, "output": output}


def _function(tool: Tool, strict: bool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    if strict and (schema := strict_schema(tool.input_schema)):
        return function | {"parameters": schema, "strict": True}
    return function
