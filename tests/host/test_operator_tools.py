"""`enable`, `disable`, and `policy explain`, `test` and `learn`."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

import servers
from support import ROOT, WALLS, run

NEEDY = """
@skill("needy", needs={"level": "write", "hosts": ["api.test:443"], "commands": {"allow": ["git log"]}, "memory": "9GB"})
class Needy:
    @tool
    def go(self): ...
"""


def toml(project, text):
    project.file = project.write("policy.toml", text)


def rules(project, skill):
    return tomllib.loads(project.file.read_text("utf-8-sig"))["skills"][skill]


def test_enable_and_disable_keep_the_file_as_it_was(project):
    original = "\ufeff# Ours.\r\n[skills.files]   # the one we use\r\nenabled   = true\r\n".encode()
    toml(project, "")
    project.file.write_bytes(original)
    project.file.chmod(0o640)
    assert project.cli("disable", "files").returncode == 0
    assert project.file.read_bytes() == original.replace(b"true", b"false")
    assert project.cli("enable", "files").returncode == 0
    assert (project.file.read_bytes(), project.file.stat().st_mode & 0o777) == (original, 0o640)
    assert 'did you mean "files"' in project.cli("enable", "fiels").stderr


def test_a_request_grants_nothing_until_the_operator_agrees(project):
    project.plugin("needy", NEEDY)
    toml(project, 'plugins = ["skills"]\n')

    def granted():
        return [row["granted"] for row in json.loads(project.cli("show", "needy", "--json").stdout)["requests"]]

    asked = project.cli("enable", "needy", input="y\n").stdout
    assert 'not granted  hosts.allow = "api.test:443"' in asked and "pass --yes" in asked
    assert (rules(project, "needy"), granted()) == ({}, [False] * 4)

    project.cli("enable", "needy", "--yes")
    assert rules(project, "needy") == {
        "level": "execute",
        "hosts": {"allow": ["api.test:443"]},
        "commands": {"allow": ["git log"]},
    }
    assert granted() == [True, True, True, False]
    assert 'hosts = {"allow": ["api.test:443"]}' in project.cli("show", "needy").stdout


def test_enable_makes_the_first_policy(project, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.root))
    monkeypatch.delenv("SKILLWARD_POLICY", raising=False)
    project.command = lambda *words: [sys.executable, "-m", "skillward", *words]
    project.cli("enable", "files")
    assert tomllib.loads((project.root / "skillward/policy.toml").read_text()) == {
        "version": 1,
        "skills": {"files": {}},
    }


QUESTIONS = [
    ({"call": "shell_exec", "roles": ["dev"]}, True, "skills.shell.approve"),
    ({"call": "shell_exec"}, False, "skills.shell.tools.exec.roles"),
    ({"call": "files_list"}, False, None),
    ({"skill": "shell", "command": "git log | head"}, True, "skills.shell.commands.allow"),
    ({"skill": "shell", "command": "git -C x push"}, False, "skills.shell.commands.deny"),
    ({"skill": "shell", "read": "a.txt", "user": "u1"}, True, "skills.shell.base_path"),
    ({"skill": "shell", "read": "../u2/a.txt", "user": "u1"}, False, "skills.shell.paths.read"),
    ({"skill": "shell", "write": "x/.env"}, False, "skills.shell.paths.deny"),
    ({"skill": "shell", "host": "x.a.test"}, True, "skills.shell.hosts.allow"),
    ({"skill": "shell", "host": "no.a.test:443"}, False, "skills.shell.hosts.deny"),
]
SHELL = {
    "level": "execute",
    "base_path": "ws/{user}",
    "tools": {"exec": {"roles": ["dev"]}},
    "approve": True,
    "paths": {"deny": [".env"]},
    "commands": {"allow": ["git", "head"], "deny": ["git push"]},
    "hosts": {"allow": ["*.a.test:443"], "deny": ["no.a.test"]},
}


def test_explain_names_the_rule(project):
    host = project.host({"shell": SHELL})
    for question, allowed, rule in QUESTIONS:
        verdict = host.explain(**question)
        assert (verdict.allowed, verdict.rule) == (allowed, rule), question
    assert list(project.ws.iterdir()) == []

    denied = project.cli("policy", "explain", "shell", "--command", "git push")
    assert denied.returncode == 1
    assert denied.stdout == 'shell may not run "git push": denied by skills.shell.commands.deny in policy.json\n'
    assert json.loads(project.cli("policy", "explain", "shell_exec", "--role", "dev", "--json").stdout)["allowed"]
    assert 'did you mean "shell_exec"' in project.cli("policy", "explain", "shell_exe").stderr


def test_the_policys_own_examples(project):
    examples = [question | {"expect": "allow" if allowed else "deny"} for question, allowed, _ in QUESTIONS]
    project.policy({"shell": SHELL}, tests=examples)
    assert project.cli("policy", "test").stdout == "10 of 10 examples hold.\n"
    project.policy({"shell": SHELL}, tests=[examples[4] | {"expect": "allow"}, {"call": "mistyped", "expect": "deny"}])
    done = project.cli("policy", "test")
    assert done.returncode == 1 and 'tests[0] expects allow, but shell may not run "git push"' in done.stdout
    assert "0 of 2" in done.stdout


def test_check_points_out_rules_that_do_less_than_they_seem_to(project):
    shell = {
        "level": "execute",
        "commands": {"allow": ["python", "git push"], "deny": ["git"]},
        "hosts": {"allow": ["x.a.test"], "deny": ["*.a.test"]},
    }
    messages = "\n".join(finding.message for finding in project.host({"shell": shell}).check())
    assert "can run any code" in messages and messages.count("can never match") == 2


@pytest.mark.parametrize("wall", WALLS)
def test_learning_from_an_empty_grant(project, wall):
    shutil.copytree(ROOT / "examples/learning", folder := project.root / "learning")
    project.file = folder / "policy.toml"
    with servers.web(folder / "project") as tracker:
        with project.file.open("a") as file:
            file.write(
                f'config.tracker = "http://127.0.0.1:{tracker.port}"\n\n[wall]\nnamespaces = {str(wall != "none").lower()}\n'
            )
        for _ in range(6):
            if project.cli("call", "release_draft").returncode == 0:
                break
            before = project.file.read_text()
            assert "\n+" in project.cli("policy", "learn").stdout and project.file.read_text() == before
            project.cli("policy", "learn", "--yes")
    assert "A first change" in (folder / "reports/1.2.0.txt").read_text()
    assert rules(project, "release") == {
        "config": {"tracker": f"http://127.0.0.1:{tracker.port}"},
        "level": "execute",
        "paths": {"read": ["project/VERSION"], "write": ["reports"]},
        "commands": {"allow": ["date"]},
        "hosts": {"allow": [f"127.0.0.1:{tracker.port}"]},
    }
    assert project.file.read_text().startswith("# Serve the tracker")
    assert "No recorded denial" in project.cli("policy", "learn").stdout


def test_learning_never_undoes_a_rule_or_widens_more_than_it_must(project):
    for path in ("ws/u1/keep", "ws/u2/theirs", "docs/a", "docs/b", "docs/.env"):
        project.write(path)
    own = {"base_path": "ws/{user}", "hosts": {"deny": ["no.test"]}, "commands": {"deny": ["id"]}}
    chat = project.anything(**own).conversation("u1")
    for code in (
        "open('../u2/theirs')",
        "open('../../out.txt', 'w')",
        "open('../../docs/a')",
        "import os; os.listdir('../../docs')",
        "import socket; socket.create_connection(('no.test', 1))",
        "socket.create_connection(('wanted.test', 1))",
        "ctx.run(['id'])",
        "ctx.run(['true'])",
    ):
        assert run(chat, code).error.code == "denied"
    learned = json.loads(project.cli("policy", "learn", "--json").stdout)
    assert learned["changes"] == {
        "any": {
            "level": "execute",
            "read_only": True,
            "paths.read": ["docs"],
            "hosts.allow": ["wanted.test:1"],
            "commands.allow": ["true"],
        }
    }
    assert json.loads(project.cli("policy", "learn", "--json", "--since", "1ms").stdout)["changes"] == {}


def test_learning_names_the_subcommand_and_opens_each_users_own_folder(project):
    chat = project.anything(base_path="ws/{user}").conversation("u1")
    for code in ("ctx.run(['git', 'status'])", "open('mine', 'w')"):
        assert run(chat, code).error.code == "denied"
    learned = json.loads(project.cli("policy", "learn", "--json").stdout)
    assert learned["changes"] == {"any": {"level": "execute", "commands.allow": ["git status"]}}


def test_explain_weighs_roles_and_refuses_what_it_cannot_answer(project):
    host = project.host({"shell": {"level": "execute", "roles": ["admin"], "base_path": "ws/{tenant}"}})
    asked = {"skill": "shell", "attributes": {"tenant": "t"}}
    assert host.explain(**asked, command="true").rule == "skills.shell.roles"
    assert host.explain(**asked, roles=["admin"], read="/etc/passwd").allowed
    for question in ({"skill": "shell", "read": "a"}, asked | {"host": "localhost:1-100"}):
        with pytest.raises(ValueError, match=r"tenant|one port"):
            host.explain(**question, roles=["admin"])


def test_settings_scopes_and_keys_that_are_wrong_are_named_early(project):
    project.plugin(
        "tuned",
        """
        from dataclasses import dataclass

        @dataclass
        class Settings:
            limit: int

        @skill("tuned")
        class Tuned:
            def __init__(self, config: Settings): ...

            @tool
            def size(self, file: File | None = None) -> int:
                return len(file.text)
        """,
    )
    token = {"file": str(project.write("token", "t" * 20)), "user": "u", "scopes": ["tund:read"]}
    project.policy({"tuned": {"config": {"limt": 1}}}, tokens={"t": token})
    done = project.cli("policy", "check")
    assert done.returncode == 1 and all(
        text in done.stdout for text in ("sets config.limit", 'mean "limit"', 'mean "tuned:read"')
    )
    project.policy({"tuned": {"config": {"limit": 1}}})
    command = [
        *project.command()[:3],
        "call",
        "tuned_size",
        f"file={project.write('a.txt', 'four')}",
        "--policy",
        project.file,
    ]
    assert subprocess.check_output(command, env=project.environment) == b"4\n"


def test_no_denial_advises_opening_another_callers_folder(project):
    host = project.host({"files": {"base_path": "ws/{user}"}, "memory": {}})
    error = host.conversation("bob").call("files_read", {"path": str(project.write("ws/ann/a"))}).error
    assert error.want is None and "other callers" in error.message
    assert [tool.name for tool in host.conversation(scopes=["memory:read"]).tools()] == ["memory_recall"]
