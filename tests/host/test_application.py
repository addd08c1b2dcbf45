"""The application's own tools, plugins that call them, batches, cancellation and events."""

import asyncio
import contextvars
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from skillward import Context, Image, SkillError, ToolCall
from support import ANYTHING, eventually, refusal, run, value

REQUEST = contextvars.ContextVar("request")


class Note(BaseModel):
    text: str


@pytest.fixture(params=["sync", "async"])
def call(request):
    def call(chat, *arguments, **options):
        if request.param == "sync":
            return chat.call(*arguments, **options)
        return asyncio.run(chat.acall(*arguments, **options))

    return call


def test_a_function_is_a_tool_like_any_other(project, call):
    host = project.host({})

    @host.tool(invalidates="notes")
    def save(note: Note, ctx: Context, times: int = 1) -> list[str]:
        """Save a note.

        Args:
            times: How often.
        """
        ctx.progress(1, 1, "saved")
        return [f"{ctx.user} {note.text} {os.getpid()} {REQUEST.get()}"] * times

    @host.tool("picture")
    async def draw() -> Image:
        return Image(b"png")

    chat, reports = host.conversation("u1"), []
    tool = chat.tools()[0]
    assert (tool.name, tool.description, tool.level) == ("save", "Save a note.", "write")
    assert list(tool.input_schema["properties"]) == ["note", "times"] and tool.output_schema["type"] == "array"
    REQUEST.set("r1")
    result = call(chat, "save", {"note": '{"text": "hi"}'}, on_progress=lambda *report: reports.append(report))
    assert (value(result), result.invalidates, reports) == ([f"u1 hi {os.getpid()} r1"], ("notes",), [(1, 1, "saved")])
    assert "note: required" in refusal(call(chat, "save"), "invalid_arguments")
    assert value(call(chat, "picture")) == b"png"
    assert [(r["tool"], r["user"], r["outcome"]) for r in project.audit()[:2]] == [
        ("save", "u1", "ok"),
        ("save", "u1", "invalid_arguments"),
    ]
    with pytest.raises(ValueError, match="already"):
        host.tool(save)


def test_failures_and_limits(project, call):
    host = project.host({}, application={"timeout": "200ms", "max_output": "1KB", "max_input": "1KB"})
    stopped = threading.Semaphore(0)

    @host.tool
    def fail(how: str) -> str:
        if how == "much":
            return "x" * 2000
        raise SkillError("none left", "sold_out", detail=[1]) if how == "politely" else OSError("password=hunter2")

    @host.tool
    def hang(ctx: Context) -> None:
        eventually(lambda: ctx.cancelled)
        stopped.release()

    @host.tool
    async def ahang() -> None:
        try:
            await asyncio.sleep(60)
        finally:
            stopped.release()

    assert (polite := call(host, "fail", {"how": "politely"})).error.code == "sold_out" and polite.value == [1]
    rude = call(host, "fail", {"how": "rudely"})
    assert rude.text == "fail failed with OSError" and "hunter2" in rude.error.traceback
    assert "application.max_output" in refusal(call(host, "fail", {"how": "much"}), "limit_exceeded")
    assert "application.max_input" in refusal(call(host, "fail", {"how": "x" * 2000}), "limit_exceeded")
    for name in ("hang", "ahang"):
        assert "application.timeout" in refusal(call(host, name), "timeout")
        assert stopped.acquire(timeout=20)


def test_roles_scopes_profiles_rates_and_approvals(project):
    rules = {"tools": {"paid": {"rate_limit": "1/hour"}, "risky": {"roles": ["boss"]}}}
    agents = {"small": {"skills": ["files"], "application": ["paid"]}}
    host = project.host({"files": {"base_path": "ws"}}, application=rules, agents=agents)
    host.tool("paid", scope="billing:read")(lambda: 1)
    host.tool("free", audience="mcp")(lambda: 0)
    assert (
        "application.tools.risky" in refusal(host.conversation(audience="mcp").call("free"), "unavailable")
        and host.check()
    )
    host.tool("risky", approve=True)(lambda: 2)
    host.tool("inner", audience="skills")(lambda: 3)

    def names(**caller):
        return [
            tool.name
            for tool in host.conversation(**caller).tools()
            if tool.name in ("files_read", "paid", "risky", "inner")
        ]

    assert names() == names(agent="small", roles=["boss"]) == ["files_read", "paid"]
    assert names(scopes=["billing"]) == ["paid"] and names(scopes=["files:read", "bill"]) == ["files_read"]
    assert "scope" in refusal(host.conversation(scopes=[]).call("paid"), "denied")
    assert value(host.call("paid")) == 1
    assert "application.tools.paid.rate_limit" in refusal(host.call("paid"), "rate_limited")
    assert "application.tools.risky.roles" in refusal(host.call("risky"), "denied")
    boss = host.conversation(roles=["boss"])
    assert "nobody to ask" in refusal(boss.call("risky"), "denied")
    assert value(boss.call("risky", approve=lambda _: True)) == 2
    refusal(host.call("inner"), "not_found")


def test_a_plugin_calls_those_that_its_table_names(project, call):
    host = project.anything(calls=["whoami", "staff_only", "slow"], tools={"arun": {"timeout": "3s"}})

    @host.tool(audience="skills")
    def whoami(ctx: Context, n: int = 0) -> list:
        return [ctx.user, n]

    host.tool("staff_only", roles=["staff"])(lambda: 1)
    host.tool("unnamed")(lambda: 1)
    chat = host.conversation("u1")

    def code(text, tool="any_run"):
        return call(chat, tool, {"code": text})

    assert value(code("result = ctx.call('whoami', {'n': 2**70})")) == ["u1", 2**70]
    assert [(r["tool"], r["user"], r.get("via")) for r in project.audit()] == [
        ("whoami", "u1", "any"),
        ("any_run", "u1", None),
    ]
    many = "await asyncio.gather(*(ctx.acall('whoami', {'n': n}) for n in range(150)))"
    assert [n for _, n in value(code(f"import asyncio; result = {many}", "any_arun"))] == list(range(150))
    pooled = "from concurrent.futures import *; result = list(ThreadPoolExecutor().map(lambda n: ctx.call('whoami', {'n': n})[1], range(20)))"
    assert value(code(pooled)) == list(range(20))
    assert "skills.any.calls" in refusal(code("ctx.call('unnamed')"), "denied")
    assert "skills.any.calls" in refusal(code("ctx.call('any_run', {'code': ''})"), "denied")
    assert "roles" in refusal(code("ctx.call('staff_only')"), "denied")
    assert "acall" in refusal(code("ctx.call('whoami')", "any_arun"), "tool_error")


def test_the_time_of_a_call_that_a_plugin_makes_counts(project):
    host = project.anything(calls=["slow"], timeout="300ms")

    @host.tool
    async def slow() -> None:
        await asyncio.sleep(60)

    assert "skills.any.timeout" in refusal(run(host, "ctx.call('slow')"), "timeout")
    assert value(run(host, "result = 1")) == 1


@pytest.mark.parametrize("interface", ["sync", "async"])
def test_a_batch_is_parallel_except_where_a_tool_asks(project, interface):
    host = project.host({"files": {"level": "write", "base_path": "ws"}})
    together, order = threading.Barrier(2, timeout=20), []

    @host.tool
    def meet(name: str) -> None:
        together.wait()
        order.append(name)

    @host.tool(execution="sequential")
    def alone() -> list[str]:
        return sorted(order)

    calls = [
        *[("meet", {"name": "a"}), ToolCall("meet", {"name": "b"}), ("alone",)],
        *[("meet", {"name": "c"}), ("nope", {}), ("meet", {"name": "d"})],
        *[("files_write", {"path": "f", "content": "new"}), ("files_read", {"path": "f"})],
    ]
    results = host.batch(calls) if interface == "sync" else asyncio.run(host.abatch(calls))
    assert [result.ok for result in results] == [True] * 4 + [False] + [True] * 3
    assert (results[2].value, results[-1].value) == (["a", "b"], "new")


@pytest.mark.parametrize("tool", ["any_run", "any_arun", "wait"])
def test_cancel_stops_a_conversations_calls_and_no_others(project, tool):
    project.write("skills/any_plugin.py", ANYTHING.replace("NAME", "any"))
    host = project.host({"any": {"level": "write", "base_path": "ws"}})

    @host.tool
    def wait(code: str, ctx: Context) -> None:
        project.write(f"ws/{ctx.conversation}")
        eventually(lambda: ctx.cancelled or (project.ws / "go").exists())

    host.tool("later", execution="sequential")(lambda: project.write("ws/later").name)
    pause = "await asyncio.sleep(0.01)" if tool == "any_arun" else "time.sleep(0.01)"
    code = f"import asyncio, os, time; open(ctx.conversation, 'w').close()\nwhile not os.path.exists('go'): {pause}"
    one, other = host.conversation("u1"), host.conversation("u1")
    with ThreadPoolExecutor() as pool:
        batch, spared = (
            pool.submit(one.batch, [(tool, {"code": code}), ("later",)]),
            pool.submit(run, other, code, tool),
        )
        eventually(lambda: all((project.ws / chat.id).exists() for chat in (one, other)))
        host.resume(one.id, "u1").cancel()
        assert [result.error.code for result in batch.result()] == ["cancelled", "cancelled"]
        project.write("ws/go")
        value(spared.result())
    assert not (project.ws / "later").exists()
    value(run(one, code, tool))


def test_events_come_before_and_after_every_call(project, call):
    host, events = project.anything(), []
    host.on_call(lambda event: 1 / 0)
    host.on_call(events.append)
    result = call(host.conversation("u1"), "any_run", {"code": "result = 1"})
    call(host, "nope")
    assert [(event.stage, event.tool, event.user) for event in events] == [
        *[("before", "any_run", "u1"), ("after", "any_run", "u1")],
        *[("before", "nope", None), ("after", "nope", None)],
    ]
    assert events[0].id == events[1].id != events[2].id and events[1].result is result and events[1].seconds > 0


def test_nothing_overtakes_a_sync_tool_that_outlives_its_timeout(project):
    host, go = project.host({}, application={"timeout": "50ms", "max_concurrent": 1}), threading.Event()
    host.tool("write", level="write")(lambda: go.wait(20))
    late, held = host.batch([("write",), ("write",)])
    assert "may take effect" in refusal(late, "timeout") and "still runs" in refusal(held, "held_back")
    refusal(host.call("write"), "rate_limited")
    go.set()
    eventually(lambda: host.call("write").ok)


def test_an_approval_that_comes_after_its_caller_has_gone_runs_nothing(project):
    host, ran = project.anything(calls=["pay"], timeout="200ms"), []
    host.tool("pay", approve=True)(lambda: ran.append(1))
    refusal(run(host.conversation(approve=lambda _: time.sleep(0.3) or True), "ctx.call('pay')"), "timeout")
    chat = host.conversation(approve=lambda _: chat.delete() or True)
    refusal(chat.call("pay"), "cancelled")
    assert ran == []
