"""What a conversation keeps, and how it is taken up in another process."""

import os
import sqlite3
from contextlib import closing

import pytest

from skillward import Host, Identity, NoSuchConversation
from support import eventually, refusal, run, value, working_in

COUNTER = """
@skill("counter", guardrails="Count with care.")
class Counter:
    def __init__(self):
        self.seen = []

    @tool
    def up(self) -> int:
        self.seen.append(1)
        return len(self.seen)

@skill("plain")
class Plain:
    @tool
    def one(self) -> int:
        return 1
"""
BOTH = {"counter": {"base_path": "ws"}, "plain": {}}


def names(chat):
    return [tool.name for tool in chat.tools()]


@pytest.fixture(autouse=True)
def counter(project):
    project.plugin("counting", COUNTER)


def another(project, **options):
    return project.enter_context(Host(project.file, home=project.home, **project.options, **options))


def test_it_keeps_the_tools_that_it_began_with(project):
    host = project.host({"counter": {}})
    chat = host.conversation("u1")
    project.policy({"plain": {}})
    host.reload()
    for same in (chat, another(project).resume(chat.id, "u1")):
        assert same.tools() == chat.tools() and names(same) == ["counter_up"]
        assert "withdrawn" in refusal(same.call("counter_up"), "denied")
        refusal(same.call("plain_one"), "not_found")
    assert names(host) == names(host.conversation("u1")) == ["plain_one"]


def test_skills_chosen_for_one_request_apply_to_it_alone(project):
    project.write("skills/guide/SKILL.md", "---\nname: guide\ndescription: How to.\n---\nThe whole text.")
    host = project.host(BOTH | {"guide": {}})
    host.tool("own")(lambda: 1)
    chat = host.conversation("u1")
    before = chat.tools(), chat.instructions()
    with pytest.raises(ZeroDivisionError), chat.using("counter") as request:
        assert names(request) == ["counter_up", "own"] and "guide" not in request.instructions()
        assert value(request.call("counter_up")) == 1 and value(chat.call("plain_one")) == 1
        refusal(request.call("plain_one"), "not_found")
        refusal(request.call("use_skill", {"skill": "guide"}), "not_found")
        raise ZeroDivisionError
    assert (chat.tools(), chat.instructions()) == before and value(chat.call("counter_up")) == 2
    assert "The whole text." in chat.using("guide").instructions() and "The whole text." not in before[1]
    with pytest.raises(ValueError, match='did you mean "counter"'):
        chat.using("countr")


def test_only_its_own_user_resumes_it_with_the_rights_of_today(project):
    host = project.host({"plain": {"roles": ["staff"]}, "files": {"base_path": "ws/{team}"}})
    chat = host.conversation("u1", ["staff"], attributes={"team": "red"})
    project.write("ws/red/f", "red")
    for id, user in ((chat.id, "u2"), (chat.id, None), ("nope", "u1"), ("\ud800", "u1"), (host.id, None)):
        with pytest.raises(NoSuchConversation):
            host.resume(id, user)
    again = another(project).resume(chat.id, "u1")
    assert value(again.call("plain_one")) == 1 and value(again.call("files_read", {"path": "f"})) == "red"
    refusal(host.resume(chat.id, "u1", roles=[]).call("plain_one"), "denied")
    refusal(another(project, roles=lambda user: ["guest"]).resume(chat.id, "u1").call("plain_one"), "denied")
    with pytest.raises(NoSuchConversation):
        another(project, roles=lambda user: None).resume(chat.id, "u1")
    chat.delete()
    with pytest.raises(NoSuchConversation):
        host.resume(chat.id, "u1")


def test_what_has_expired_is_removed(project):
    chat = project.host({}, conversations={"retention": "1ms"}).conversation()
    chat.attach("a.txt", b"a")
    with pytest.raises(NoSuchConversation):
        eventually(lambda: not another(project).resume(chat.id))
    project.host({}).conversation()
    assert not list(project.home.glob("files/*"))


def test_the_caller_is_told_when_a_skill_has_lost_its_memory(project):
    host = project.host(BOTH)
    chat, elsewhere = host.conversation("u1"), another(project)

    def up(chat):
        result = chat.call("counter_up")
        assert chat.call("plain_one").notice is None and (not result.notice or result.notice in result.text)
        return result.value, bool(result.notice)

    assert up(chat) == (1, False)
    with host.resume(chat.id, "u1") as again:
        assert up(again) == (2, False)
    assert up(chat) == (3, False)
    assert [up(elsewhere.resume(chat.id, "u1")) for _ in range(2)] == [(1, True), (2, False)]
    assert up(chat) == (4, True)
    assert up(host.conversation("u1")) == (1, False)


@pytest.mark.parametrize("limit", ["cap", "time"])
def test_idle_workers_are_capped_and_time_out(project, limit):
    rules = {"counter": {"base_path": "ws", "idle_timeout": "1h" if limit == "cap" else "100ms"}}
    host = project.host(rules, conversations={"max_idle_workers": 1 if limit == "cap" else 100})
    chats = [host, host.conversation("u1"), host.conversation("u2")]
    assert [value(chat.call("counter_up")) for chat in chats] == [1, 1, 1]
    eventually(lambda: len(working_in(project.ws)) == (2 if limit == "cap" else 0))  # a template and its worker
    results = [chat.call("counter_up") for chat in reversed(chats)]
    assert [(result.value, bool(result.notice)) for result in results] == [
        (2, False) if limit == "cap" else (1, True),
        (1, True),
        (1, True),
    ]


def test_rates_are_shared_and_a_host_survives_a_fork(project):
    host = project.anything(rate_limit="10/hour")
    chat = host.conversation("u1")
    value(run(chat, "kept = 1"))
    children = []
    for _ in range(4):
        if not (pid := os.fork()):
            allowed = 100
            try:
                allowed = sum(run(host.resume(chat.id, "u1"), "").ok for _ in range(2))
                host.close()
            finally:
                os._exit(allowed)
        children.append(pid)
    assert [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children] == [2] * 4
    assert value(run(chat, "result = kept")) == 1
    refusal(run(another(project), ""), "rate_limited")
    assert len(project.audit()) == 11


def test_a_ledger_of_a_later_format_is_left_alone(project):
    host = project.anything(rate_limit="10/hour")
    with closing(sqlite3.connect(project.home / "ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 99")
    assert "newer Skillward" in refusal(run(host, ""), "unavailable")


def test_use_keeps_it_and_deleting_ends_it_everywhere(project):
    host = project.host(BOTH)
    chat = host.conversation("u1")
    with closing(sqlite3.connect(project.home / "ledger.sqlite")) as ledger:
        expiry = ledger.execute("SELECT expires FROM conversations").fetchall()
        eventually(
            lambda: (
                chat.call("plain_one").ok and ledger.execute("SELECT expires FROM conversations").fetchall() > expiry
            )
        )
    another(project).resume(chat.id, "u1").delete()
    with pytest.raises(NoSuchConversation):
        chat.attach("a.txt", b"")
    eventually(lambda: "deleted" in chat.call("plain_one").text)
    assert not list(project.home.glob("files/*/*"))
    with pytest.raises(ValueError, match="letters"):
        host.following(Identity(), "../ws")
