import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually, refusal, run, value, working_in

SERVICE = """
import asyncio, os, time

@skill("s")
class Service:
    def __init__(self):
        self.count, self.met = 0, asyncio.Barrier(3)

    @tool
    def echo(self, text: str) -> str:
        return text

    @tool
    def bump(self) -> int:
        self.count += 1
        return self.count

    @tool
    async def meet(self) -> int:
        return await self.met.wait()

    @tool(timeout="200ms")
    async def doze(self) -> None:
        await asyncio.sleep(10)

    @tool(timeout="300ms")
    def block(self) -> None:
        time.sleep(10)

    @tool(timeout="1h", level="write")
    def steps(self, ctx: Context) -> None:
        for step in range(1, 1001):
            ctx.progress(step, 1000, "going")
"""


@pytest.fixture
def service(project):
    project.plugin("service", SERVICE)
    return lambda **rules: project.host({"s": rules})


def test_threads_and_loops_each_get_their_own_answers(project, service):
    host = service()
    texts = [f"{number}é" * (200_000 if number % 50 == 0 else 1) for number in range(400)]

    def from_thread(_):
        return [value(host.call("s_echo", {"text": text})) for text in texts]

    async def from_tasks():
        return list(map(value, await asyncio.gather(*(host.acall("s_echo", {"text": text}) for text in texts))))

    with ThreadPoolExecutor(12) as pool:
        loops = [pool.submit(asyncio.run, from_tasks()) for _ in range(3)]
        assert all(answers == texts for answers in [*pool.map(from_thread, range(8)), *(f.result() for f in loops)])
    assert len(project.audit()) == 11 * len(texts)


def test_a_sync_call_works_inside_a_running_loop(service):
    async def main():
        async with service() as host:
            return (
                value(await host.acall("s_bump")),
                value(host.call("s_bump")),
                value(await host.acall("s_bump")),
            )

    assert asyncio.run(main()) == (1, 2, 3)


def test_async_tools_overlap_and_a_clean_timeout_spares_the_others(service):
    host = service()

    async def main():
        waiting = [asyncio.create_task(host.acall("s_meet")) for _ in range(2)]
        assert "0.2s" in refusal(await host.acall("s_doze"), "timeout")
        return sorted(map(value, await asyncio.gather(host.acall("s_meet"), *waiting)))

    assert asyncio.run(main()) == [0, 1, 2]


def test_calls_in_a_killed_worker_get_an_error_and_are_not_rerun(service):
    host = service()

    async def main():
        await host.acall("s_echo", {"text": ""})
        return await asyncio.gather(host.acall("s_block"), host.acall("s_bump"))

    blocked, queued = asyncio.run(main())
    refusal(blocked, "timeout")
    assert "not rerun" in refusal(queued, "crashed")
    assert value(host.call("s_bump")) == 1


@pytest.mark.parametrize(
    ("code", "message"),
    [("import os; os._exit(1)", "status 1"), ("import ctypes; ctypes.string_at(0)", "signal 11")],
)
def test_a_crash_is_reported_and_the_next_call_works(walled, code, message):
    host = walled.anything()
    assert message in refusal(run(host, code), "crashed")
    assert value(run(host, "result = 1")) == 1


@pytest.mark.parametrize(
    ("isolation", "counts"),
    [("call", [1, 1, 1, 1]), ("conversation", [1, 2, 1, 1]), ("shared", [1, 2, 3, 4])],
)
def test_isolation_says_who_shares_a_worker(service, isolation, counts):
    host = service(isolation=isolation)
    first = host.conversation("u1")
    assert [
        value(chat.call("s_bump")) for chat in (first, first, host.conversation("u1"), host.conversation("u2"))
    ] == counts


def test_a_shared_worker_still_knows_each_caller(project):
    host = project.anything(isolation="shared")
    code = "ctx.state_dir.joinpath('f').touch(); result = ctx.user, ctx.roles, ctx.state_dir.name"
    assert [value(run(host.conversation(user, ["r"]), code)) for user in "ab"] == [
        ["a", ["r"], "a"],
        ["b", ["r"], "b"],
    ]


def test_progress_reaches_the_callers_own_thread(service):
    reports = []
    value(
        service(level="write").call(
            "s_steps", on_progress=lambda *report: reports.append((threading.get_ident(), report))
        )
    )
    assert (reports[0][1], reports[-1][1]) == ((1, 1000, "going"), (1000, 1000, "going"))
    assert {thread for thread, _ in reports} == {threading.get_ident()}


def test_an_author_can_shorten_a_timeout_but_not_lengthen_it(service):
    host = service(level="write", timeout="5s", tools={"block": {"timeout": "9s"}})
    timeouts = {tool.name: tool.timeout for tool in host.tools()}
    assert [timeouts[f"s_{name}"] for name in ("echo", "doze", "steps", "block")] == [5, 0.2, 5, 9]


def test_a_caller_sees_only_what_they_may_call(service):
    host = service(tools={"echo": {"enabled": False}, "bump": {"roles": ["admin"]}})
    assert [tool.name for tool in host.tools()] == ["s_meet", "s_doze", "s_block"]
    assert "skills.s.tools.echo.enabled" in refusal(host.call("s_echo", {"text": ""}), "denied")
    assert "skills.s.level" in refusal(host.call("s_steps"), "denied")
    assert "skills.s.tools.bump.roles" in refusal(host.conversation("u", ["guest"]).call("s_bump"), "denied")
    assert value(host.conversation("u", ["guest", "admin"]).call("s_bump")) == 1
    assert 'did you mean "s_meet"' in refusal(host.call("s_met"), "not_found")
    assert "add [skills.files]" in refusal(host.call("files_list"), "not_found")


def test_rate_limits(service):
    host = service(rate_limit="3/hour", tools={"bump": {"rate_limit": "1/hour"}})
    value(host.call("s_bump"))
    assert "skills.s.tools.bump.rate_limit" in refusal(host.call("s_bump"), "rate_limited")
    assert [host.call("s_echo", {"text": ""}).ok for _ in range(3)] == [True, True, False]


def test_closing_a_conversation_ends_its_calls(project):
    host = project.anything(level="write", base_path="ws")
    chat = host.conversation()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run, chat, "open('began', 'w'); import asyncio; await asyncio.sleep(10)", "any_arun")
        eventually((project.ws / "began").exists)
        chat.close()
        refusal(call.result(), "cancelled")
    with pytest.raises(RuntimeError, match="closed"):
        run(chat, "")
    value(run(host, ""))


def test_a_forked_child_gets_workers_of_its_own(project, service):
    service().close()
    program = f"""
import os
from skillward import Host
with Host({str(project.file)!r}) as host:
    print(host.call("s_bump").value, flush=True)
    if os.fork() == 0:
        print(host.call("s_bump").value, flush=True)
    else:
        os.wait()
        print(host.call("s_bump").value)
"""
    assert subprocess.check_output([sys.executable, "-c", program], env=project.environment).split() == [
        b"1",
        b"1",
        b"2",
    ]


def test_every_call_has_its_record_when_the_result_returns(project, service):
    chat = service().conversation("u1")
    calls = [("s_echo", {"text": "a\nb"}), ("s_echo", {}), ("s_steps", {}), ("nope", None), ("s_doze", {})]
    for count, (tool, arguments) in enumerate(calls, start=1):
        result = chat.call(tool, arguments)
        *_, record = records = project.audit()
        assert len(records) == count
        assert (record["version"], record["tool"], record["user"], record["arguments"]) == (
            2,
            tool,
            "u1",
            arguments,
        )
        assert (record["outcome"], record["message"]) == (
            (result.error.code, result.error.message) if result.error else ("ok", None)
        )
    assert os.stat(project.home / "audit.jsonl").st_mode & 0o777 == 0o600


def test_a_record_is_bounded_whatever_the_arguments(project, service):
    loop = []
    loop.append(loop)
    service().call("x" * 10**6, {"text": "é" * 10**6, "data": bytes(10**6), "many": list(range(10**5)), "loop": loop})
    assert (project.home / "audit.jsonl").stat().st_size < 10_000
    assert project.audit()[0]["arguments"]["data"] == "[1000000 bytes]"


def test_no_result_is_given_without_its_record(project, service):
    project.home.mkdir()
    (project.home / "audit.jsonl").symlink_to("/dev/full")
    assert "audit log cannot be written" in refusal(service().call("s_bump"), "unavailable")


def test_calls_that_a_closing_host_cuts_off_stop_and_are_recorded(project):
    host = project.anything(level="write", base_path="ws")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run, host, "open('began', 'w'); import time; time.sleep(1); open('late', 'w')")
        eventually((project.ws / "began").exists)
        host.close()
        refusal(call.result(), "cancelled")
    assert [record["outcome"] for record in project.audit()] == ["cancelled"]
    assert not (project.ws / "late").exists()


def test_work_in_a_pool_that_start_made_ends_with_its_timeout(project):
    project.plugin(
        "pool",
        """
        import asyncio, time

        @skill("pool")
        class Pool:
            async def start(self):
                await asyncio.to_thread(int)

            @tool(timeout="200ms")
            async def work(self):
                await asyncio.to_thread(time.sleep, 10)
        """,
    )
    refusal(project.host({"pool": {"base_path": "ws"}}).call("pool_work"), "timeout")
    assert len(working_in(project.ws)) == 1


def test_a_crash_is_still_a_crash_when_another_call_has_replaced_the_worker(project):
    host = project.anything()

    async def main():
        value(await host.acall("any_run", {"code": ""}))
        doomed = asyncio.create_task(host.acall("any_run", {"code": "import os; os._exit(7)"}))
        await asyncio.sleep(0)
        eventually(lambda: run(host, "").ok)  # the loop stands still, so `doomed` hears last
        return await doomed

    assert "status 7" in refusal(asyncio.run(main()), "crashed")
