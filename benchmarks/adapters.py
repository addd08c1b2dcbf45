"""Each adapter beside a bare call of the same tool. No model and no agent loop is timed."""

import asyncio
import tempfile
from functools import partial
from pathlib import Path

from pydantic_ai import RunContext, RunUsage
from pydantic_ai.models.test import TestModel
from rounds import PLUGIN, compare

from skillward import Host, Policy
from skillward.adapters.anthropic import Messages
from skillward.adapters.langchain import Toolkit
from skillward.adapters.openai import ChatCompletions, Responses
from skillward.adapters.pydantic_ai import Toolset

NAME, ADD, TEXT = "bench_add", {"a": 1, "b": 2}, '{"a": 1, "b": 2}'
row = partial(compare, count=200, rounds=15)


async def repeat(call, count):
    for _ in range(count):
        await call()


def measure(host, run):
    bare = partial(host.call, NAME, ADD)
    for adapter, call in (
        (ChatCompletions, {"id": "1", "function": {"name": NAME, "arguments": TEXT}}),
        (Responses, {"type": "function_call", "call_id": "1", "name": NAME, "arguments": TEXT}),
        (Messages, {"type": "tool_use", "id": "1", "name": NAME, "input": ADD}),
    ):
        ours = partial(adapter(host).run, [call])
        assert ours().results[0].value == 3
        row(f"`{adapter.__name__}.run`", ours, bare)

    toolset, ctx = Toolset(host), RunContext(deps=None, model=TestModel(), usage=RunUsage())
    ours = partial(toolset.call_tool, NAME, ADD, ctx, run(toolset.get_tools(ctx))[NAME])
    assert run(ours()).return_value == "3"
    row("`Toolset.call_tool`, beside `acall`", ours, partial(host.acall, NAME, ADD), drive=lambda *a: run(repeat(*a)))

    tool = next(tool for tool in Toolkit(host).tools() if tool.name == NAME)
    ours = partial(tool.invoke, {"type": "tool_call", "id": "1", "name": NAME, "args": ADD})
    assert ours().content == "3"
    row("A LangChain tool's `invoke`, with LangChain's own work", ours, bare)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp, asyncio.Runner() as runner:
        Path(temp, "bench.py").write_text(PLUGIN)
        with Host(Policy(plugins=[temp], skills={"bench": {}}), home=Path(temp, "state")) as host:
            measure(host, runner.run)
