"""The main job, on an installation outside the checkout, through MCP, the CLI and `Host`."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from mcp import Client, StdioServerParameters
from uv import find_uv_bin

from support import ROOT

UV, PYTHON = find_uv_bin(), os.environ.get("SKILLWARD_TEST_PYTHON", sys.executable)
POLICY = """
plugins = ["spin.py"]

[skills.thermostat]
config = { comfort = 22 }

[skills.spin]
timeout = "500ms"

[skills.files]
level = "write"
base_path = "clone"
max_file_size = "10KB"

[skills.shell]
level = "execute"
base_path = "clone"
read_only = true
commands = { allow = ["grep", "git"], deny = ["git push"] }
"""
SPIN = """
import time
from skillward import skill, tool

@skill("spin")
class Spin:
    @tool
    def forever(self) -> None:
        while time.process_time() < 20:
            pass
"""
CALLS = [
    ("files_list", {"path": "."}, "ok", "pyproject.toml"),
    ("files_read", {"path": "LICENSE"}, "ok", "MIT License"),
    ("shell_exec", {"command": "grep -rl hatchling.build ."}, "ok", "./pyproject.toml"),
    ("shell_exec", {"command": "git log --oneline"}, "ok", "Snapshot"),
    ("thermostat_recommend", {"temperature": 31}, "ok", "22"),
    ("files_read", {"path": "../policy.toml"}, "denied", "skills.files.paths.read"),
    ("shell_exec", {"command": "git push"}, "denied", "skills.shell.commands.deny"),
    (
        "files_write",
        {"path": "LICENSE", "content": "x" * 20_000},
        "limit_exceeded",
        "skills.files.max_file_size",
    ),
    ("spin_forever", {}, "timeout", "skills.spin.timeout"),
]
APPLICATION = """
import json, sys
from skillward import Host
with Host("policy.toml") as host:
    print(json.dumps([[(r := host.call(*call)).ok, r.text] for call in json.load(sys.stdin)]))
"""


def sh(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it stands, committed to a repository of its own."""
    copy = tmp_path_factory.mktemp("source") / "skillward"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", ".hypothesis")
    )
    sh("git", "init", cwd=copy)
    sh("git", "add", "--all", cwd=copy)
    sh(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-m",
        "Snapshot",
        cwd=copy,
    )
    return copy


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_main_job(repository, tmp_path, way):
    if way == "wheel":
        sh(UV, "build", "--wheel", "--python", PYTHON, "--out-dir", tmp_path / "dist", repository)
    package = next((tmp_path / "dist").glob("*.whl")) if way == "wheel" else f"git+file://{repository}"
    sh(PYTHON, "-m", "venv", "--without-pip", tmp_path / "venv")
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/skillward"
    sh(UV, "pip", "install", "--compile-bytecode", "--python", python, package, repository / "examples/thermostat")
    installed = {row["name"] for row in json.loads(sh(UV, "pip", "list", "--python", python, "--format", "json"))}
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    wanted = {re.match(r"[\w-]+", line)[0].lower() for name, lines in extras.items() if name != "dev" for line in lines}
    assert installed & wanted <= {"idna", "cryptography"}  # which the MCP SDK needs too
    sh("git", "clone", repository, tmp_path / "clone")
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "spin.py").write_text(SPIN)
    environment = os.environ | {"SKILLWARD_HOME": str(tmp_path / "state"), "SKILLWARD_POLICY": "policy.toml"}
    place = {"cwd": tmp_path, "env": environment}
    calls = [call[:2] for call in CALLS]

    async def through_mcp():
        async with Client(StdioServerParameters(command=str(command), args=["serve"], **place)) as client:
            results = [await client.call_tool(*call) for call in calls]
        return [(not result.is_error, result.content[0].text) for result in results]

    def through_cli(tool, arguments):
        done = subprocess.run(
            [command, "call", tool, "--json", "--args", json.dumps(arguments)], capture_output=True, **place
        )
        return done.returncode == 0, json.loads(done.stdout)["text"]

    for results in (
        asyncio.run(through_mcp()),
        [through_cli(*call) for call in calls],
        json.loads(sh(python, "-c", APPLICATION, input=json.dumps(calls), **place)),
    ):
        for (ok, text), (_, _, outcome, expected) in zip(results, CALLS, strict=True):
            assert ok == (outcome == "ok") and expected in text, text

    records = map(json.loads, sh(command, "audit", "--event", "call", "--json", **place).splitlines())
    assert [(record["tool"], record["outcome"]) for record in records] == [(c[0], c[2]) for c in CALLS] * 3
    assert sh("git", "status", "--short", cwd=tmp_path / "clone") == ""

    printed = sh(python, repository / "examples/application.py", **place)
    assert re.findall(r"^(\w+): ", printed, re.MULTILINE) == ["ok", "ok", "denied"]
