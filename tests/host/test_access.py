"""Who may call: profiles, attributes, quotas and approvals."""

import asyncio
import os
import pty
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillward import PolicyError
from support import eventually, refusal, run, value

FILES = {"level": "write", "base_path": "ws", "paths": {"deny": ["docs/private"]}}


def test_a_profile_chooses_narrows_and_configures(project):
    project.plugin(
        "greeter",
        """
        from dataclasses import dataclass

        @dataclass
        class Settings:
            word: str
            mark: str

        @skill("greeter")
        class Greeter:
            def __init__(self, config: Settings):
                self.config = config

            @tool
            def hi(self) -> str:
                return self.config.word + self.config.mark
        """,
    )
    for path in ("ws/top", "ws/docs/open", "ws/docs/private"):
        project.write(path, "text")
    agents = {
        "reader": {
            "skills": {"files": {"level": "read", "base_path": "ws/docs"}, "greeter": {"config": {"word": "Yo"}}}
        },
        "plain": {"skills": ["greeter"]},
    }
    host = project.host({"files": FILES, "greeter": {"config": {"word": "Hi", "mark": "!"}}}, agents=agents)
    reader, plain = host.conversation(agent="reader"), host.conversation(agent="plain")

    assert [value(chat.call("greeter_hi")) for chat in (host, reader, plain)] == ["Hi!", "Yo!", "Hi!"]
    assert [tool.name for tool in reader.tools()] == [
        "files_read",
        "files_list",
        "files_glob",
        "files_search",
        "greeter_hi",
    ]
    assert [reader.call("files_read", {"path": path}).ok for path in ("open", "private", "../top")] == [
        True,
        False,
        False,
    ]
    assert "agents.plain.skills" in refusal(plain.call("files_list"), "denied")
    with pytest.raises(ValueError, match='did you mean "reader"'):
        host.conversation(agent="raeder")


@pytest.mark.parametrize(
    ("narrower", "wider"),
    [
        ({"level": "write"}, {"level": "admin"}),
        ({"base_path": "ws/in"}, {"base_path": "ws/out"}),
        ({"paths": {"read": ["ws/in"]}}, {"paths": {"read": ["skills"]}}),
        ({"paths": {"write": ["ws/in"]}}, {"paths": {"write": ["."]}}),
        ({"commands": {"allow": ["git status"]}}, {"commands": {"allow": ["curl"]}}),
        ({"hosts": {"allow": ["x.a.test:443"]}}, {"hosts": {"allow": ["x.a.test"]}}),
        ({"hosts": {"deny": ["x.a.test"]}}, {"hosts": {"listen": True}}),
        ({"commands": {"allow": []}}, {"commands": {"allow": ["bash -c git"]}}),
        ({"timeout": "1s"}, {"timeout": "1h"}),
        ({"approve": True}, {"roles": ["anyone"]}),
        ({"read_only": True}, {"git": "write"}),
        ({"tools": {"exec": {"enabled": False}}}, {"tools": {"exec": {"timeout": "1h"}}}),
        ({"enabled": False}, {"preset": "coding"}),
    ],
)
def test_a_profile_can_only_narrow(project, narrower, wider):
    project.write("ws/in/keep")
    (project.ws / "out").symlink_to("../skills")
    shell = {
        "level": "execute",
        "base_path": "ws",
        "commands": {"allow": ["git"]},
        "hosts": {"allow": ["*.a.test:443"]},
    }
    project.host({"shell": shell}, agents={"a": {"skills": {"shell": narrower}}})
    with pytest.raises(PolicyError, match=rf"agents\.a\.skills\.shell\.{next(iter(wider))}.*can only narrow"):
        project.host({"shell": shell}, agents={"a": {"skills": {"shell": wider}}})


def test_attributes_choose_a_folder_and_can_name_no_other(project):
    host = project.host({"files": {"level": "write", "base_path": "ws/{tenant}/{user}"}})
    for tenant, user in (("a", "u"), ("b", "u"), ("b/../a", "u"), ("..", "a")):
        chat = host.conversation(user, attributes={"tenant": tenant})
        assert value(chat.call("files_list"))["items"] == []
        value(chat.call("files_write", {"path": "f", "content": tenant}))
    assert len(list(project.ws.glob("*/*/f"))) == 4
    refusal(chat.call("files_read", {"path": str(project.ws / "a/u/f")}), "denied")
    assert "{tenant}" in refusal(host.conversation("u").call("files_list"), "unavailable")


def test_rates_for_each_user(project):
    skills = {"files": {"base_path": "ws", "per_user": {"rate_limit": "1/hour"}}, "shell": {"level": "execute"}}
    host = project.host(skills, per_user={"rate_limit": "2/hour"})
    one, two = host.conversation("u1"), host.conversation("u2")
    assert [chat.call("files_list").ok for chat in (one, two, host.conversation("u1"))] == [True, True, False]
    value(one.call("shell_exec", {"command": "true"}))
    assert "by per_user.rate_limit" in refusal(one.call("shell_exec", {"command": "true"}), "rate_limited")


@pytest.mark.parametrize(
    ("rules", "others_wait"),
    [({"max_concurrent": 1}, True), ({"tools": {"run": {"per_user": {"max_concurrent": 1}}}}, False)],
)
def test_concurrency(project, rules, others_wait):
    host = project.anything(level="write", base_path="ws", **rules)
    hold = "import os, time; open('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    with ThreadPoolExecutor() as pool:
        held = pool.submit(run, host.conversation("u1"), hold)
        eventually((project.ws / "began").exists)
        again, other = run(host.conversation("u1"), ""), run(host.conversation("u2"), "")
        project.write("ws/go")
        value(held.result())
    assert "max_concurrent" in refusal(again, "rate_limited") and other.ok != others_wait
    value(run(host.conversation("u1"), ""))


@pytest.fixture
def guarded(project):
    return project.host({"files": {"level": "write", "base_path": "ws", "tools": {"write": {"approve": True}}}})


async def agree(approval):
    return True


@pytest.mark.parametrize("interface", ["sync", "async"])
@pytest.mark.parametrize(
    ("approve", "reason"),
    [
        (lambda _: True, None),
        (agree, None),
        (None, "nobody to ask"),
        (lambda _: False, "not given"),
        (lambda _: "no", "not given"),
        (lambda _: 1 / 0, "failed"),
    ],
)
def test_only_an_approved_call_runs(project, guarded, approve, reason, interface):
    chat, call = guarded.conversation(approve=approve), ("files_write", {"path": "f", "content": "x"})
    result = chat.call(*call) if interface == "sync" else asyncio.run(chat.acall(*call))
    assert (project.ws / "f").exists() == project.audit()[-1].get("approved", False) == (reason is None)
    assert reason is None or reason in refusal(result, "denied")
    value(chat.call("files_list"))


def test_what_was_shown_is_what_runs(project, guarded):
    arguments, shown = {"path": "f", "content": "shown"}, []

    def approve(approval):
        shown.append((approval.tool, dict(approval.arguments), approval.user))
        arguments["content"] = approval.arguments["content"] = "swapped"
        return True

    value(guarded.conversation("u1", approve=approve).call("files_write", arguments))
    assert shown == [("files_write", {"path": "f", "content": "shown"}, "u1")]
    assert (project.ws / "f").read_text() == project.audit()[-1]["arguments"]["content"] == "shown"


@pytest.mark.parametrize(("typed", "runs"), [(b"y\n", True), (b"\n", False), (None, False)])
def test_the_terminal_is_asked(project, guarded, typed, runs):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed or b"")
    done = project.cli(
        "call",
        "files_write",
        "path=f",
        "content=a\u202e\u200bb",
        **({"stdin": terminal} if typed else {"input": "y\n"}),
    )
    os.close(keyboard)
    os.close(terminal)
    assert (project.ws / "f").exists() == runs
    assert ('"content": "a\\u202e\\u200bb"' if typed else "nobody to ask") in done.stderr
