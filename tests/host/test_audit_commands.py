"""What real calls, installs and edits leave in the log, and the commands that show it."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from skillward import InstallError
from skillward.audit import Filter, History
from skillward.audit.records import Record, encode
from skillward.audit.writer import Writer
from skillward.cli import main
from skillward.home import Home
from support import Project, eventually, refusal, value

PLUGIN = """
@skill("shop")
class Shop:
    @tool
    def find(self, key: str):
        return {"tea": 1}[key]

    @tool
    def shout(self, text: str):
        raise RuntimeError(text + "\\x1b[2J\\nshop_find: forged")

    @tool
    def pretend(self):
        raise SkillError("no", "ok")

    @tool(level="write")
    def order(self): ...

    @tool(level="execute")
    def ship(self): ...
"""
SECRET = "canary-0123456789"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("shop")) as project:
        project.plugin("shop", PLUGIN)
        project.write("secret", SECRET)
        secrets = {"key": {"file": "secret", "host": "shop.test", "header": "X-Key"}}
        host = project.host({"shop": {"level": "write", "hosts": {"allow": ["shop.test"]}, "secrets": secrets}})
        ann = host.conversation("ann")
        for key in ("tea", "jam", "tea", "ham"):
            ann.call("shop_find", {"key": key})
        ann.call("shop_shout", {"text": SECRET})
        for tool in ("shop_pretend", "shop_order", "shop_ship", "\x1b]0;x\x07\nnope"):
            ann.call(tool)
        host.call("shop_ship")
        yield project


def cli(project, *arguments, status=0):
    before = signal.getsignal(signal.SIGPIPE)
    done = CliRunner().invoke(main, arguments, env={"SKILLWARD_HOME": str(project.home), "COLUMNS": "100"}, color=True)
    signal.signal(signal.SIGPIPE, before)
    assert done.exit_code == status and "\x1b" not in done.output and SECRET not in done.output, done.output
    return done.output


def records(project, *arguments):
    return [json.loads(line) for line in cli(project, "audit", "--json", *arguments).splitlines()]


def test_audit_filters_and_shows_each_record_on_one_line(shop):
    assert (
        len(cli(shop, "audit").splitlines())
        == len(records(shop, "--since", "1h", "--until", "2999-01-01T00:00Z"))
        == 10
    )
    assert [r["arguments"]["key"] for r in records(shop, "--tool", "shop_find", "--outcome", "tool_error")] == [
        "jam",
        "ham",
    ]
    assert [(r["user"], r["rule"]) for r in records(shop, "--skill", "shop", "-n", "3")] == [
        ("ann", "enabled"),
        ("ann", "level"),
        (None, "level"),
    ]
    (start,), (end,) = records(shop, "--event", "start"), records(shop, "--tool", "shop_order", "--user", "ann")
    assert (start["id"], start["seq"] + 1) == (end["id"], end["seq"])
    assert records(shop, "--until", "1h") == [] and SECRET not in (shop.home / "audit.jsonl").read_text()
    assert "10m, 2h" in cli(shop, "audit", "--since", "lately", status=2)
    assert "'call', 'start'" in cli(shop, "audit", "--event", "calls", status=2)


def test_stats_errors_and_verify(shop, tmp_path):
    stats = {row["tool"]: row for row in json.loads(cli(shop, "stats", "--json"))}
    assert {tool: (row["calls"], row["failures"], row["denials"]) for tool, row in stats.items()} == {
        "shop_find": (4, 2, 0),
        "shop_ship": (2, 0, 2),
        "shop_order": (1, 0, 0),
        "shop_pretend": (1, 1, 0),
        "shop_shout": (1, 1, 0),
        "(unknown)": (1, 1, 0),
    }
    assert cli(shop, "stats").splitlines()[1].split()[:4] == ["shop_find", "4", "2", "0"]
    denied, *_, missing = groups = json.loads(cli(shop, "errors", "--json"))
    assert (len(groups), denied["count"], missing["count"]) == (5, 2, 2)
    assert 'skills.shop.level needs "execute"' in denied["fix"] and "[key]" in missing["latest"]["traceback"]
    assert "\\x1b[2J\n  | shop_find: forged" in cli(shop, "errors")

    head = cli(shop, "audit", "verify").split()[-1]
    assert json.loads(cli(shop, "audit", "verify", "--head", head, "--json"))["ok"]
    assert "NUMBER:HASH" in cli(shop, "audit", "verify", "--head", head[:-1], status=2)
    copy = Project(tmp_path)
    assert "No calls" in cli(copy, "stats") and "No errors" in cli(copy, "errors") and not copy.home.exists()
    copy.write("home/audit.jsonl", (shop.home / "audit.jsonl").read_text().replace("jam", "gem"))
    assert "record 2 was changed, at line 2" in cli(copy, "audit", "verify", status=1)


def test_figures_show_what_a_tool_really_did(project):
    host = project.anything()
    for code in ("approval_required", "running", "cut_off"):
        host.call("any_run", {"code": f"from skillward import SkillError; raise SkillError('no', code={code!r})"})
    assert [r["outcome"] for r in project.audit()] == ["tool_error"] * 3

    with closing(Writer(Home(project.home))) as writer:
        for outcome, ms in [("ok", 900), *[("invalid_arguments", 1), ("unavailable", 1)] * 2]:
            writer.append(encode(Record(2, datetime.now(UTC), "call", None, outcome, None, "slow", duration_ms=ms)))
    frame = json.loads(cli(project, "monitor", "--tool", "slow", "--window", "80s", "--once", "--json"))
    assert frame["tools"][0]["p50_ms"] == pytest.approx(900, rel=0.01)
    assert len(frame["timeline"]) * frame["bucket_seconds"] >= 80


def test_monitor_and_follow_show_a_call_that_comes_later(project):
    host = project.host({})
    host.call("before")
    near, far = pty.openpty()
    os.set_blocking(near, False)
    screen, environment = bytearray(), project.environment | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}

    def shown(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(near, 1 << 16))
        return text in screen

    monitor = project.enter_context(subprocess.Popen(project.command("monitor"), stdout=far, env=environment))
    project.callback(monitor.kill)
    follow = project.enter_context(
        subprocess.Popen(project.command("audit", "-f", "--json"), stdout=subprocess.PIPE, env=environment)
    )
    project.callback(follow.kill)
    assert json.loads(follow.stdout.readline())["tool"] == "before"
    eventually(lambda: shown(b"1 calls, 1 failures"))
    host.call("\x1b]0;title\x07[bold]later")
    assert json.loads(follow.stdout.readline())["tool"].endswith("later")
    eventually(lambda: shown(b"\\x1b]0;title\\x07[bold]later"))
    assert b"\x07" not in screen
    os.close(near), os.close(far)


HANGS = """
import sys
from skillward import Host
host = Host(sys.argv[1])

@host.tool(level="write")
def pay(amount: int):
    print(flush=True)
    input()

host.call("pay", {"amount": 5})
"""


def test_a_call_that_started_is_running_until_its_host_dies_and_then_cut_off(project):
    history = History(Home(project.home))
    command = [sys.executable, "-c", HANGS, project.policy({})]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=project.environment) as host:
        assert host.stdout.readline()
        assert [record.outcome for record in history.records()] == ["running"] and not history.errors()
        host.kill()
    (group,), (row,), (record,) = history.errors(), history.stats(), history.records(Filter(outcome="cut_off"))
    assert (group.latest.outcome, row.failures, record.arguments) == ("cut_off", 1, {"amount": 5})


def test_no_call_runs_while_the_log_cannot_be_written(project):
    host, ran = project.host({}), []
    for level in ("read", "write"):
        host.tool(name=level, level=level)(lambda: ran.append(1))
    value(host.call("write"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((project.home / "audit.jsonl").stat().st_size + 20, limits[1]))
    try:
        results = [host.call("write"), host.call("read")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all("File too large" in refusal(result, "unavailable") for result in results) and ran == [1]
    value(host.call("read"))
    assert "may be missing" in project.audit("log")[0]["message"] and History(Home(project.home)).verify().fault is None


def test_installs_and_changes_of_policy_are_recorded(project):
    host = project.host({"files": {"base_path": "ws"}})
    manual = project.write("source/SKILL.md", "---\nname: tips\ndescription: Tips.\n---\nBe brief.")
    host.install(manual.parent)
    host.install(manual.parent)
    host.edit("tips", {"description": "Hints."})
    host.remove("tips")
    host.disable("files")
    host.reload()
    host.close()
    table = {"base_path": "ws", "enabled": False, "level": "write", "env": {"PASSWORD": SECRET}}
    project.host({"files": table})  # edited while no host ran
    host = project.host({"files": table})
    found = records(project)
    assert [r["event"] for r in found] == ["install", "upgrade", "edit", "remove", "policy", "policy"]
    assert found[0]["message"] == f"tips from {manual.parent}" and len(found[0]["detail"]["sha256"]) == 64
    assert [r["detail"] for r in found[4:]] == [
        {"skills.files.enabled": False},
        {"skills.files.level": "write", "skills.files.env.PASSWORD": "[not shown]"},
    ]
    (project.home / "audit.jsonl").unlink()
    (project.home / "audit.jsonl").mkdir()
    with pytest.raises(InstallError, match="audit log cannot be written"):
        host.install(manual.parent)
    assert not list((project.home / "installed").iterdir())
