"""MCP's own conformance suite, for both revisions."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT, Project

SUITE = ROOT / ".venv/conformance"
ASKING = [
    "elicitation",
    "streaming_elicitation",
    *(f"input_required_result_{name}" for name in ("elicitation", "request_state", "tampered_state")),
]
PLUGIN = """
import time, types
from typing import Annotated
from pydantic import Field

@skill("test")
class Fixtures:
    @tool
    def simple_text(self) -> str:
        "Text."
        return "Text."

    @tool
    def image_content(self) -> Image:
        "A picture."
        return Image(b"\\x89PNG")

    @tool
    def audio_content(self) -> File:
        "A sound."
        return File("sound.wav", b"RIFF", "audio/wav")

    @tool
    def embedded_resource(self) -> File:
        "A file."
        return File("note.txt", b"Text.")

    @tool
    def multiple_content_types(self) -> ToolResult:
        "Several."
        return ToolResult.success(None, "Several.", files=[Image(b"\\x89PNG"), File("a.json", b"{}")])

    @tool
    def error_handling(self) -> None:
        "Fails."
        raise SkillError("It failed.")

    @tool
    def tool_with_progress(self, ctx: Context) -> str:
        "Reports."
        for done in (0, 50, 100):
            ctx.progress(done, 100)
            time.sleep(0.06)
        return "Done."

    @tool
    def logging_tool(self) -> str:
        "Logs nothing."
        return "Done."

    @tool
    def reconnection(self, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "") -> str:
        "Takes an argument that also travels as a header."
        return "Done."

    @tool
    def elicitation(self, message: str = "") -> str:
        "Needs approval."
        return "state-ok"

def asks(self) -> str:
    "Needs approval."
    return "state-ok"

for name in ASKING[1:]:
    setattr(Fixtures, name, tool(name)(types.FunctionType(asks.__code__, globals())))
"""

# Every check must pass, except those whose ids start with one of these.
NOT_DECLARED = (
    *("prompts-", "sep-2549-prompts-", "sep-2322-non-tool-", "completion-"),
    *("logging-", "tools-call-with-logging", "resources-subscribe", "resources-unsubscribe"),
)
# No tool can sample, ask for roots or show a form of its own. The one question that we ask is for approval.
NEVER_ASKED = (
    *("tools-call-sampling", "sep-2322-sampling-", "sep-2322-list-roots-", "sep-2322-respect-client-capabilities"),
    *("sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-"),
    *("elicitation-sep", "sep-2322-elicitation-incomplete", "sep-2322-multi-round-", "sep-2322-multiple-inputs-"),
)
UNSCORED = ("json-schema-2020-12-tool-found",)  # it wants one literal schema, and ours come from signatures


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("conformance")) as project:
        project.plugin("fixtures", f"ASKING = {ASKING}{PLUGIN}")
        project.policy({"test": {"tools": {name: {"approve": True} for name in ASKING}}})
        command = [sys.executable, ROOT / "tests/host/conformance_server.py", project.file]
        with subprocess.Popen(command, env=project.environment, stdout=subprocess.PIPE, text=True) as server:
            yield server.stdout.readline().strip()
            server.terminate()


@pytest.mark.parametrize(("revision", "least"), [("2026-07-28", 100), ("2025-11-25", 50)])
def test_every_scenario_of_a_declared_capability_passes(url, tmp_path, revision, least):
    node = shutil.which("node", path=f"{SUITE}/node/bin:{os.environ['PATH']}")
    command = [node, SUITE / "node_modules/.bin/conformance", "server", "--url", url, "--requirements", revision]
    done = subprocess.run([*command, "--output-dir", tmp_path], capture_output=True, text=True)
    reports = [file for file in tmp_path.glob("*/checks.json") if "-tasks-" not in file.parent.name]  # an extension
    checks = [check for file in reports for check in json.loads(file.read_text())]
    failed = [check for check in checks if check["status"] == "FAILURE"]
    assert [check for check in failed if not check["id"].startswith(NOT_DECLARED + NEVER_ASKED + UNSCORED)] == []
    assert sum(check["status"] == "SUCCESS" for check in checks) >= least, done.stdout + done.stderr
