import json

import pytest

PLUGIN = '''
from pydantic import BaseModel, Field

class Settings(BaseModel):
    comfort: float = Field(24, description="Where to aim.")

@skill("demo", label="\\x1b[31mDemo", needs={"level": "write"})
class Demo:
    "For operators."
    def __init__(self, config: Settings): ...

    @tool
    def echo(self, text: str = "", count: int = 0, tags: list[str] = []) -> dict:
        """Echo [bold]it.

        Args:
            text: Any text.
        """
        return {"text": text, "count": count, "tags": tags}

    @tool
    def say(self, text: str) -> str:
        return text

    @tool
    def raw(self) -> bytes:
        return b"\\x89PNG"

    @tool(level="write")
    def hidden(self): ...
'''


@pytest.fixture
def cli(project):
    project.plugin("demo", PLUGIN)
    project.plugin("bad", "raise ValueError('\\x1b[2Jboom')")
    project.policy({"demo": {}})
    return project.cli


def test_call_reads_each_value_as_its_declared_type(cli):
    done = cli("call", "demo_echo", "text=007=x", 'tags=["a"]', "--args", '{"count": 3}', "--json")
    echoed = {"text": "007=x", "count": 3, "tags": ["a"]}
    assert done.returncode == 0
    assert json.loads(done.stdout) == {
        "ok": True,
        "value": echoed,
        "text": json.dumps(echoed, separators=",:"),
        "error": None,
    }
    assert cli("call", "demo_say", "--args", "-", input='\ufeff{"text": "é"}').stdout == "é\n"


def test_a_failed_call_exits_non_zero_and_is_audited(cli):
    plain, as_json = cli("call", "demo_echo", "count=x"), cli("call", "demo_hidden", "--json", "--user", "u1")
    assert (plain.returncode, plain.stdout) == (1, "") and plain.stderr.startswith("invalid_arguments: count:")
    assert as_json.returncode == 1 and json.loads(as_json.stdout)["error"]["code"] == "denied"
    records = [json.loads(line) for line in cli("audit", "--json").stdout.splitlines()]
    assert [(record["user"], record["outcome"]) for record in records] == [
        (None, "invalid_arguments"),
        ("u1", "denied"),
    ]
    assert len(cli("audit").stdout.splitlines()) == 2


@pytest.mark.parametrize("words", [["oops"], ["a=1", "a=2"], ["--args", "{"], ["--args", "[]"], ["--user", ""]])
def test_a_malformed_command_gets_a_usage_error(cli, words):
    done = cli("call", "demo_echo", *words)
    assert done.returncode == 2 and "Error:" in done.stderr and "Traceback" not in done.stderr


def test_binary_results(cli):
    assert cli("call", "demo_raw", text=False).stdout == b"\x89PNG"
    assert json.loads(cli("call", "demo_raw", "--json").stdout)["value"] == "iVBORw=="


def test_list(cli):
    skills = {skill["name"]: skill for skill in json.loads(cli("list", "--json").stdout)}
    assert [skills[name]["status"] for name in ("bad", "demo", "files")] == ["broken", "enabled", "disabled"]
    assert skills["demo"]["tools"] == ["demo_echo", "demo_say", "demo_raw"]
    assert "Traceback" in skills["bad"]["error"] and skills["demo"]["error"] is None


def test_show_prints_tools_and_settings(cli):
    shown = cli("show", "demo").stdout
    for part in (
        "For operators.",
        "comfort: number = 24  Where to aim.",
        "tags: list of string",
        "hidden by the policy",
    ):
        assert part in shown
    assert "comfort" in json.loads(cli("show", "demo", "--json").stdout)["settings_schema"]["properties"]
    assert 'did you mean "demo"' in cli("show", "dmeo").stderr


@pytest.mark.parametrize("words", [["list"], ["show", "demo"], ["call", "demo_say", "text=\x1b]0;title\x07"]])
def test_terminal_escapes_are_shown_as_text(cli, words):
    printed = cli(*words).stdout
    assert "\x1b" not in printed and "\\x1b" in printed


def test_a_bad_policy_is_one_clear_line(project):
    project.policy({"files": {"levl": "write"}})
    done = project.cli("list")
    assert done.returncode == 2
    assert done.stderr == f'Error: {project.file}: skills.files.levl: unknown key; did you mean "level"?\n'


def test_policy_check_finds_what_would_not_run(project):
    project.wall = {"namespaces": False}
    project.policy({"shell": {"base_path": "ws", "paths": {"deny": ["x"]}, "commands": {"allow": ["absent-program"]}}})
    done = project.cli("policy", "check", "--json")
    findings = [(finding["severity"], finding["message"][:24]) for finding in json.loads(done.stdout)["findings"]]
    assert done.returncode == 1
    assert findings == [
        ("warning", "commands.allow has no ef"),
        ("warning", 'commands.allow names "ab'),
        ("error", "its grant needs carve-ou"),
    ]
