"""Calls that run at most once: idempotency keys, and approvals that wait."""

import asyncio
import functools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillward import LATER, Host, Image, NoSuchApproval, SkillError
from support import eventually, refusal, value

TALLY = """
import os, time

@skill("tally")
class Tally:
    @tool(level="write")
    def add(self, text: str = "x", n: int = 0, hold: bool = False) -> list:
        with open("tally", "a") as file:
            file.write(text)
        while hold and not os.path.exists("go"):
            time.sleep(0.01)
        return [text, n]
"""


@pytest.fixture
def start(project):
    project.plugin("tally", TALLY)
    project.write("ws/tally")
    return lambda top={}, **rules: project.host({"tally": {"level": "write", "base_path": "ws", **rules}}, **top)


def tally(project):
    return (project.ws / "tally").read_text()


def elsewhere(project, code):
    program = f"from skillward import *\nwith Host({str(project.file)!r}) as host: {code}"
    return subprocess.Popen([sys.executable, "-c", program], env=project.environment, stdout=subprocess.PIPE, text=True)


def test_a_retry_gets_the_first_receipt_even_after_a_restart(project, start):
    def add(host, user, arguments):
        return host.conversation(user).call("tally_add", arguments, idempotency_key="k")

    with start(rate_limit="4/hour") as host:
        first = add(host, "u1", {"text": "a", "n": 2**70})
    host = start(rate_limit="4/hour")
    for _ in range(5):
        again = add(host, "u1", {"n": 2**70, "text": "a"})
        assert (value(again), again.text, again.replayed, first.replayed) == (["a", 2**70], first.text, True, False)
    assert "other arguments" in refusal(add(host, "u1", {"text": "b"}), "invalid_arguments")
    assert tally(project) == "a" and project.audit()[1]["replayed"]
    assert not any(add(host, user, {}).replayed for user in ("u2", None, None))


def test_retries_at_the_same_time_run_it_once(project, start):
    host = start()

    async def main():
        calls = [host.conversation("u1").acall("tally_add", {"hold": True}, idempotency_key="k") for _ in range(5)]
        together = asyncio.gather(*calls)
        await asyncio.to_thread(eventually, lambda: tally(project))
        project.write("ws/go")
        return await together

    assert (
        sorted((value(result), result.replayed) for result in asyncio.run(main()))
        == [(["x", 0], False)] + [(["x", 0], True)] * 4
    )
    assert tally(project) == "x" and not list(project.home.glob("locks/*"))


def test_a_call_that_was_cut_off_is_reported_and_never_rerun(project, start):
    host = start()
    with elsewhere(project, "host.call('tally_add', {'hold': True}, idempotency_key='k')") as process:
        eventually(lambda: tally(project))
        process.kill()
    for _ in range(2):
        assert "may have taken effect" in refusal(
            host.call("tally_add", {"hold": True}, idempotency_key="k"), "interrupted"
        )
    assert tally(project) == "x"


def test_a_call_that_never_began_does_not_use_up_its_key(project, start):
    refusal(start(config={"wrong": 1}).call("tally_add", idempotency_key="k"), "unavailable")
    refusal(start(approve=True).call("tally_add", idempotency_key="k"), "denied")
    host = start()

    @host.tool
    def late(n: int) -> None:
        raise SkillError("it has begun", "invalid_arguments")

    for tool in ("late", "tally_add"):
        assert "n: " in refusal(host.call(tool, {"n": "many"}, idempotency_key="k"), "invalid_arguments")
    assert value(host.call("tally_add", idempotency_key="k")) == ["x", 0]
    assert [host.call("late", {"n": 1}, idempotency_key="l").replayed for _ in range(2)] == [False, True]


def test_calls_at_once_are_counted_across_processes_and_a_killed_one_leaves_no_count(project, start):
    host = start(max_concurrent=1, rate_limit="2/hour")
    with elsewhere(project, "host.call('tally_add', {'hold': True})") as process:
        eventually(lambda: tally(project))
        refused = host.call("tally_add")
        process.kill()
    assert "max_concurrent" in refusal(refused, "rate_limited")
    value(host.call("tally_add"))
    assert "rate_limit in" in refusal(host.call("tally_add"), "rate_limited")
    assert not list(project.home.glob("locks/*"))


def test_cancelling_ends_the_wait_for_an_approver(project, start):
    chat, over = start(approve=True).conversation(), threading.Event()

    async def undecided(approval):
        chat.cancel()
        await asyncio.Event().wait()

    def blocks(approval):
        chat.cancel()
        assert over.wait(20)

    refusal(chat.call("tally_add", approve=undecided), "cancelled")
    for approver in (undecided, blocks):
        refusal(asyncio.run(asyncio.wait_for(chat.acall("tally_add", approve=approver), 10)), "cancelled")
    over.set()
    refusal(chat.call("tally_add", approve=lambda approval: chat.cancel() or LATER), "cancelled")
    assert not tally(project) and not chat.approvals()


def test_an_approval_waits_and_runs_those_arguments_once_from_any_process(project, start):
    host = start(approve=True, rate_limit="1/hour")
    chat, arguments = host.conversation("u1", approve=LATER), {"text": "a"}
    refusal(asked := chat.call("tally_add", arguments, idempotency_key="k"), "approval_required")
    assert chat.call("tally_add", arguments, idempotency_key="k").approval == asked.approval == asked.value["approval"]
    arguments["text"] = "swapped"
    assert [(a.id, a.tool, a.arguments, a.user) for a in host.approvals()] == [
        (asked.approval, "tally_add", {"text": "a"}, "u1")
    ]
    refusal(chat.outcome(asked.approval), "approval_required")
    stranger = host.conversation("u1")
    for attempt in (stranger.approve, stranger.reject, stranger.outcome):
        with pytest.raises(NoSuchApproval):
            attempt(asked.approval)
    assert stranger.approvals() == [] and tally(project) == ""

    others = [elsewhere(project, f"print(host.approve({asked.approval!r}, by='boss').value)") for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda process: process.communicate()[0], others)) == ["['a', 0]\n"] * 2
    assert value(chat.outcome(asked.approval)) == value(asyncio.run(chat.aapprove(asked.approval))) == ["a", 0]
    assert value(chat.reject(asked.approval)) == value(chat.call("tally_add", {"text": "a"}, idempotency_key="k"))
    assert tally(project) == "a" and host.approvals() == []
    assert "by boss" in project.audit("approval")[0]["message"]


def test_an_approval_that_is_rejected_outdated_or_expired_runs_nothing(project, start):
    host = start({"conversations": {"max_waiting": 3}}, approve=True, roles=["staff"])
    chat = host.conversation("u1", ["staff"], approve=lambda approval: LATER)
    rejected, outdated, demoted = (chat.call("tally_add").approval for _ in range(3))
    refusal(chat.call("tally_add"), "rate_limited")
    refusal(host.reject(rejected), "denied")
    refusal(host.approve(rejected), "denied")
    with Host(project.file, home=project.home, roles=lambda user: [], **project.options) as stricter:
        assert "roles" in refusal(stricter.approve(demoted), "denied")
    host = start({"conversations": {"approval_timeout": "1ms"}}, approve=True, timeout="1s")
    assert "changed meanwhile" in refusal(host.approve(outdated), "denied")
    expired = host.call("tally_add", approve=LATER).approval
    eventually(lambda: len(host.approvals()) == 1)
    with pytest.raises(NoSuchApproval):
        host.approve(expired)
    assert tally(project) == ""


def test_an_approval_that_was_shown_never_comes_to_mean_another_call(project, start):
    host = start(approve=True)
    first = host.conversation("u1", approve=LATER)
    shown = first.call("tally_add", {"text": "harmless"}, idempotency_key="k").approval
    first.delete()
    second, third = (host.conversation("u1", approve=LATER) for _ in range(2))
    ids = [chat.call("tally_add", {"text": "b"}, idempotency_key="k").approval for chat in (second, third)]
    for stale in (shown, ids[0]):
        with pytest.raises(NoSuchApproval):
            host.approve(stale)
    third.close()
    with pytest.raises(RuntimeError, match="closed"):
        third.approve(ids[1])
    assert ids[1] in project.cli("approvals").stdout and tally(project) == ""
    assert project.cli("approvals", "--approve", ids[1]).stdout == '["b",0]\n' and tally(project) == "b"


def test_a_conversation_gains_no_right_by_approving(project, start):
    host = start(approve=True, roles=["staff"])
    chat = host.conversation("u1", ["staff"], approve=LATER)
    id = chat.call("tally_add").approval
    refusal(host.resume(chat.id, "u1", roles=[]).approve(id), "denied")
    assert project.cli("approvals", "--reject", id).returncode == 0 and host.approvals() == [] and tally(project) == ""


def test_a_receipt_takes_no_file_to_another_conversation(project):
    host = project.host({})
    host.tool("draw")(lambda: Image(b"png"))
    host.tool("take")(lambda deep: 1)
    chat, other = host.conversation("u1"), host.conversation("u1")
    first, again = (chat.call("draw", idempotency_key="k") for _ in range(2))
    assert (again.value, again.files, again.replayed) == (b"png", first.files, True)
    refusal(other.call("draw", idempotency_key="k"), "denied")
    deep = functools.reduce(lambda inner, _: [inner], range(600), [])
    refusal(chat.call("take", {"deep": deep}, idempotency_key="deep"), "invalid_arguments")
    value(chat.call("take", {"deep": 1}, idempotency_key="plain"))
    chat.delete()
    refusal(other.call("take", {"deep": 1}, idempotency_key="plain"), "denied")


def test_only_a_host_that_knows_the_roles_can_approve(project, start):
    plain = start(approve=True)
    with Host(project.file, home=project.home, roles=lambda user: [], **project.options) as knowing:
        id = knowing.conversation("u1").call("tally_add", approve=LATER).approval
        assert "approve it there" in refusal(plain.approve(id), "unavailable") and tally(project) == ""
        value(knowing.approve(id))
