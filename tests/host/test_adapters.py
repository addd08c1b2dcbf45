"""Each adapter with its real package, running the loops that docs/frameworks.md shows."""

import asyncio
import base64
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from skillward import LATER
from skillward.adapters import places
from skillward.adapters.anthropic import Messages
from skillward.adapters.langchain import Toolkit
from skillward.adapters.openai import ChatCompletions, Responses
from skillward.adapters.pydantic_ai import Toolset
from support import ROOT, Project, value

SNIPPETS = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/frameworks.md").read_text())
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
PLUGIN = r"""
import asyncio

@skill("list", guardrails="Never shout.")
class List:
    def __init__(self):
        self.items, self.meeting = [], asyncio.Barrier(2)

    @tool(level="write")
    async def add(self, item: str, times: int = 1, pause: float = 0) -> str:
        "Add an item."
        await asyncio.sleep(pause)
        self.items += [item] * times
        return "added"

    @tool
    def show(self) -> str:
        return " ".join(self.items)

    @tool(level="write")
    def clear(self) -> str:
        self.items = []
        return "cleared"

    @tool
    async def meet(self, runtime: str = "", config: str = "") -> str:
        await self.meeting.wait()
        return runtime + config

    @tool
    def draw(self, size: int = 0, real: bool = True, kind: str = "image/png") -> Image:
        return Image(b"\x89PNG\r\n\x1a\n" * real + b"?" * size, kind)
"""
# The first call is slow, so only order puts it first. Neither `meet` ends unless the two run side by side.
TURN = [
    ("list_add", {"item": "milk", "pause": 0.05, "times": None}),
    ("list_add", {"item": "egg", "times": 2}),
    ("list_show", {}),
    ("list_meet", {"runtime": "r"}),
    ("list_meet", {"config": "c"}),
    ("list_add", {"times": "many"}),
    ("list_draw", {}),
]
APPROVED_TURN = [("list_add", {"item": "old"}), ("list_clear", {}), ("list_add", {"item": "new"})]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("adapters")) as project:
        project.plugin("lists", PLUGIN)
        project.write("skills/poems/SKILL.md", "---\nname: poems\ndescription: Writes verse.\n---\nRhyme.")
        project.opened = project.host({"list": {"level": "write", "tools": {"clear": {"approve": True}}}, "poems": {}})
        yield project


@pytest.fixture
def chat(project):
    with project.opened.conversation("ada", approve=LATER) as chat:
        yield chat


def snippet(words, **scope):
    exec(next(code for code in SNIPPETS if words in code), scope)
    return scope


def check(texts):
    assert texts[:5] == ["added", "added", "milk egg egg", "r", "c"]
    assert texts[5].startswith("invalid_arguments: item: required")


def audited(project, chat):
    return [(record["tool"], record["outcome"]) for record in project.audit() if record["conversation"] == chat.id]


def completion(calls, finish="tool_calls"):
    calls = [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": text(given)}}
        for n, (name, given) in enumerate(calls)
    ]
    message = (
        {"role": "assistant", "content": None, "tool_calls": calls}
        if calls
        else {"role": "assistant", "content": "Done."}
    )
    choice = {"index": 0, "message": message, "finish_reason": finish if calls else "stop"}
    return {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


def response(calls, status="completed"):
    items = [
        {"type": "function_call", "call_id": f"call_{n}", "name": name, "arguments": text(given), "status": status}
        for n, (name, given) in enumerate(calls)
    ]
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, *items]
    return {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": output}


def message(calls, stop="tool_use"):
    uses = [
        {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": given} for n, (name, given) in enumerate(calls)
    ]
    content = [{"type": "text", "text": "Well."}, *uses]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": stop if calls else "end_turn",
    }


def text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def converse(words, chat, sdk, replies):
    """Run a loop from the docs against a provider on loopback. Returns the last request that it got."""
    requests = []

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(replies.pop(0)).encode())

    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with sdk(base_url=f"http://127.0.0.1:{server.server_port}", api_key="none", max_retries=0) as client:
                snippet(words, chat=chat, client=client, model="m", messages=[{"role": "user", "content": "Go."}])
        finally:
            server.shutdown()
    assert not replies
    return requests[-1]


def test_chat_completions(project, chat):
    mistakes = [("list_add", '{"item": "mi'), ("list_ad", {}), ("list_add", "[1]"), ("list_show", "")]
    sent = converse("ChatCompletions", chat, openai.OpenAI, [completion(TURN), completion(mistakes), completion([])])
    answers = [item for item in sent["messages"] if item["role"] == "tool"]
    check(texts := [answer["content"] for answer in answers])
    assert [answer["tool_call_id"] for answer in answers] == [f"call_{n}" for n in (*range(7), *range(4))]
    assert chat.files()[0].id in texts[6]
    assert "not valid JSON: EOF" in texts[7] and "list_add" in texts[8] and "must be an object" in texts[9]
    assert texts[10] == "milk egg egg"
    assert [outcome for _, outcome in audited(project, chat)[7:]] == [
        "invalid_arguments",
        "not_found",
        "invalid_arguments",
        "ok",
    ]
    described = {tool["function"]["name"]: tool["function"]["description"] for tool in sent["tools"]}
    assert described["list_add"] == "Add an item." and "Writes verse." in described["use_skill"]


def test_responses(chat):
    sent = converse("import Responses", chat, openai.OpenAI, [response(TURN), response([])])
    check(outputs := [item["output"] for item in sent["input"] if item.get("type") == "function_call_output"])
    assert outputs[6][0] == {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    assert all(tool["strict"] for tool in sent["tools"])
    assert all(tool["strict"] is False for tool in Responses(chat).tools())


def test_anthropic(chat):
    sent = converse("import Messages", chat, anthropic.Anthropic, [message(TURN), message([])])
    blocks = sent["messages"][-1]["content"]
    check([block["content"] for block in blocks])
    assert [block["tool_use_id"] for block in blocks if block["is_error"]] == ["toolu_5"]
    assert blocks[6]["content"][0]["source"] == {"type": "base64", "media_type": "image/png", "data": PNG}
    assert sent["tools"][0]["input_schema"] == chat.tools()[0].input_schema


def test_plain_data_needs_no_sdk(chat):
    check([answer["content"] for answer in asyncio.run(Messages(chat).arun(message(TURN)))])
    reply, skills = completion([("mine", {}), ("list_show", {})]), ChatCompletions(chat)
    for form in (reply, inner := reply["choices"][0]["message"], inner["tool_calls"]):
        assert skills.run(form, skip=["mine"]) == [
            {"role": "tool", "tool_call_id": "call_1", "content": "milk egg egg"}
        ]
    for adapter in (skills, Responses(chat), Messages(chat), Toolkit(chat)):
        with pytest.raises(TypeError, match="a stream must be gathered"):
            adapter.run(iter([]))
    code = "import sys, skillward.adapters.openai, skillward.adapters.anthropic; print({'openai', 'anthropic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"


def test_a_call_that_was_cut_off_does_not_run(chat):
    half = [("list_add", {"item": "mi"})]
    for adapter, reply in [
        (ChatCompletions, completion(half, "length")),
        (Responses, response(half, "incomplete")),
        (Messages, message(half, "max_tokens")),
    ]:
        assert "token limit" in adapter(chat).run(reply).results[0].text
    assert value(chat.call("list_show")) == ""


def test_only_images_that_an_api_takes_go_as_images(chat):
    drawings = [{"size": 4_000_000}, {"real": False, "size": 9}, {"kind": "application/pdf"}, {"kind": "image/jpeg"}]
    *others, mislabelled = Messages(chat).run(message([("list_draw", drawing) for drawing in drawings]))
    assert all("has the id file_" in answer["content"] for answer in others)
    assert mislabelled["content"][0]["source"]["media_type"] == "image/png"
    assert isinstance(Messages(chat, images=False).run(message([("list_draw", {})]))[0]["content"], str)


def test_only_the_applications_key_stops_a_repeat(project, chat):
    reply = completion([("list_add", {"item": "a"})] * 2)
    with project.opened.conversation("ada") as other:
        for key in (None, None, "one", "one"):
            ChatCompletions(chat).run(reply, key=key)
        assert not ChatCompletions(other).run(reply, key="one").results[0].replayed
    assert value(chat.call("list_show")) == "a a a a a a"


@pytest.mark.parametrize("agrees, left", [(True, "new"), (False, "old new")])
def test_a_turn_goes_on_in_order_after_an_approval(chat, agrees, left):
    scope = snippet(
        "answers.waiting", chat=chat, skills=Messages(chat), reply=message(APPROVED_TURN), user_agrees=lambda _: agrees
    )
    assert [answer["is_error"] for answer in scope["answers"]] == [False, not agrees, False]
    assert value(chat.call("list_show")) == left


def pydantic_model(*turns):
    script = iter(turns)

    async def reply(messages, info):
        assert "Never shout." in info.instructions
        return ModelResponse(
            [ToolCallPart(name, text(given)) for name, given in next(script, [])] or [TextPart("Done.")]
        )

    return FunctionModel(reply)


def returns(reply):
    return [part for item in reply.all_messages() for part in item.parts if isinstance(part, ToolReturnPart)]


@pytest.fixture
def loop():
    """`run_sync` leaves a loop open, unless it finds one."""
    with asyncio.Runner() as runner:
        yield runner.get_loop()


def test_pydantic_ai(project, chat, loop):
    mistakes = [[("list_add", '{"item": ')]] * 3
    parts = returns(snippet("import Toolset", chat=chat, model=pydantic_model(TURN, *mistakes))["reply"])
    check([part.content for part in parts])
    assert parts[6].content[1].base64 == PNG and parts[6].metadata["skillward/files"] == [chat.files()[0].id]
    assert all(part.outcome == "failed" and "not valid JSON" in part.content for part in parts[7:])
    assert audited(project, chat)[7:] == [("list_add", "invalid_arguments")] * 3

    wrapped = Agent(pydantic_model([("my_list_show", {})]), toolsets=[Toolset(chat), Toolset(chat).prefixed("my")])
    assert returns(wrapped.run_sync("Go."))[0].content == "milk egg egg"


@pytest.mark.parametrize("agrees, told, left", [(True, "cleared", "new"), (False, "denied", "old new")])
def test_pydantic_ai_defers_a_call_that_waits(chat, loop, agrees, told, left):
    model = pydantic_model(APPROVED_TURN, APPROVED_TURN[2:])
    scope = snippet("Deferred", chat=chat, model=model, Agent=Agent, Toolset=Toolset, user_agrees=lambda _: agrees)
    assert [part.content.split(":")[0] for part in returns(scope["reply"])] == ["added", "held_back", told, "added"]
    assert value(chat.call("list_show")) == left


class LangChainModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        described = {spec["function"]["name"]: spec["function"] for spec in map(convert_to_openai_tool, tools)}
        assert list(described["list_add"]["parameters"]["properties"]) == ["item", "times", "pause"]
        return self


def asking(calls):
    return AIMessage(
        "", tool_calls=[{"id": f"call_{n}", "name": name, "args": given} for n, (name, given) in enumerate(calls)]
    )


def langchain_model(*turns):
    return LangChainModel(messages=map(asking, [*turns, []]))


def contents(state):
    return [item.content for item in state["messages"] if isinstance(item, ToolMessage)]


def test_langchain(chat):
    reply = snippet("import Toolkit", chat=chat, model=langchain_model(TURN, [("list_show", {})]))["reply"]
    check(texts := contents(reply))
    assert texts[6][0] == {"type": "image", "base64": PNG, "mime_type": "image/png"} and texts[7] == "milk egg egg"
    assert [item.tool_call_id for item in reply["messages"] if getattr(item, "status", "") == "error"] == ["call_5"]

    tools = {tool.name: tool for tool in Toolkit(chat).tools()}
    assert tools["list_show"].invoke({}) == "milk egg egg"
    malformed = AIMessage("", invalid_tool_calls=[{"id": "a", "name": "list_add", "args": "{", "error": None}])
    assert "not valid JSON" in Toolkit(chat).run(malformed)[0].content


def test_langchain_on_a_loop(chat):
    agent = create_agent(langchain_model(TURN), Toolkit(chat).tools())
    check(contents(asyncio.run(agent.ainvoke({"messages": "Go."}))))


def test_a_graph_of_ones_own_keeps_the_order_though_ids_repeat(chat):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(Toolkit(chat).tools())).set_entry_point("tools")
    for call in (turn := asking(TURN)).tool_calls:
        call["id"] = "call_0"
    check(contents(graph.compile().invoke({"messages": [turn]})))


def test_a_call_that_middleware_answers_neither_runs_nor_blocks(chat, monkeypatch):
    @wrap_tool_call
    def guard(request, handler):
        return ToolMessage("no", tool_call_id="call_0") if request.tool_call["id"] == "call_0" else handler(request)

    monkeypatch.setattr(places, "GRACE", 0.05)
    agent = create_agent(langchain_model(TURN[1:3]), Toolkit(chat).tools(), middleware=[guard])
    assert contents(agent.invoke({"messages": "Go."})) == ["no", ""]


def test_langchain_is_told_what_became_of_a_call_that_waited(chat):
    model = langchain_model(APPROVED_TURN, [], APPROVED_TURN[2:])
    scope = snippet(
        "I have answered", chat=chat, model=model, Toolkit=Toolkit, create_agent=create_agent, user_agrees=bool
    )
    assert [told.split(":")[0] for told in contents(scope["reply"])] == ["added", "cleared", "held_back", "added"]
    assert value(chat.call("list_show")) == "new"
