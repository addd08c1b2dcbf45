"""Log lines, OpenTelemetry, and skills that keep crashing."""

import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from skillward.audit import History
from skillward.crashes import crashing
from support import ANYTHING, eventually, refusal, run, value

TRACED = """
import contextlib, json, sys
from skillward import Host

with Host(sys.argv[1]) as host:
    assert host.call("any_run", {"code": ""}).ok and "opentelemetry" not in sys.modules

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider, export as metrics_export
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from skillward.telemetry import is_wanted

assert not is_wanted()
spans, reader, provider = InMemorySpanExporter(), metrics_export.InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(spans))
with Host(sys.argv[1]) as host:
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider([reader]))
    host.tool("own")(lambda: 1)
    with trace.get_tracer("test").start_as_current_span("turn"):
        host.batch([("any_run", {"code": "ctx.call('own')  # private"}), ("made_up",)])
    with contextlib.suppress(KeyError):
        host.call("any_arun", {"code": "ctx.progress(1, 2, 'private')"}, on_progress=lambda *told: {}[told])
print(json.dumps({"spans": [json.loads(span.to_json()) for span in spans.get_finished_spans()], "metrics": json.loads(reader.get_metrics_data().to_json())}))
"""


def test_spans_and_metrics(project):
    project.write("skills/any_plugin.py", ANYTHING.replace("NAME", "any"))
    output = subprocess.check_output(
        [sys.executable, "-c", TRACED, project.policy({"any": {"calls": ["own"]}})], env=project.environment
    )
    report = json.loads(output)
    spans = {span["name"].removeprefix("execute_tool "): span for span in report["spans"]}
    for child, parent in {"own": "any_run", "any_run": "turn", "made_up": "turn"}.items():
        assert spans[child]["parent_id"] == spans[parent]["context"]["span_id"]
        assert (
            spans[child]["attributes"].items()
            >= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": child}.items()
        )
    assert (spans["made_up"]["status"]["status_code"], spans["made_up"]["attributes"]["error.type"]) == (
        "ERROR",
        "not_found",
    )
    (metric,) = report["metrics"]["resource_metrics"][0]["scope_metrics"][0]["metrics"]
    names = {point["attributes"]["gen_ai.tool.name"] for point in metric["data"]["data_points"]}
    assert (metric["name"], names) == (
        "gen_ai.execute_tool.duration",
        {"own", "any_run", "any_arun", "_OTHER"},
    ) and b"private" not in output


def test_log_lines_reach_logging_tagged_masked_and_bounded(project, caplog, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2hunter2")
    project.plugin(
        "talker",
        """
        import logging, os

        @skill("talker")
        class Talker:
            def __init__(self, log: logging.Logger):
                self.log = log
                log.info("starting")

            @tool
            async def say(self, times: int = 1) -> None:
                for _ in range(times):
                    self.log.warning("%s \\x1b[2J 100%%\\nforged", os.environ["KEY"])
        """,
    )
    host, events = project.host({"talker": {"env": {"KEY": {"env": "KEY"}}}}), []
    host.on_call(events.append)
    with caplog.at_level(logging.INFO, "skillward.skills"):
        value(host.conversation("u1").call("talker_say"))
    started, said = caplog.records
    assert (started.getMessage(), started.skill, started.call) == ("starting", "talker", None)
    assert (said.name, said.levelname, said.tool, said.user, said.call) == (
        "skillward.skills.talker",
        "WARNING",
        "talker_say",
        "u1",
        events[0].id,
    )
    assert said.getMessage() == "[secret] \\x1b[2J 100%\n  forged"
    value(host.call("talker_say", {"times": 3000}))
    assert 50 < len(caplog.records) < 2000


def test_a_skill_that_keeps_crashing_rests_for_that_user_alone(project):
    host = project.anything()
    chat = host.conversation("u1")
    for crashes in (4, 5):
        value(run(chat, ""))
        for _ in range(crashes):
            refusal(run(chat, "import os; os._exit(3)"), "crashed")
    message = refusal(run(chat, ""), "unavailable")
    assert "5 times in a row" in message and "status 3" in message
    value(run(host.conversation("u2"), ""))
    eventually(lambda: run(chat, "").ok)


def test_workers_that_end_together_are_one_crash(project):
    host = project.anything(level="write", base_path="ws")
    chats = [host.conversation("u1") for _ in range(8)]
    code = "import os, time\nopen(str(os.getpid()), 'w')\nwhile len(os.listdir()) < 8: time.sleep(0.01)\nos._exit(3)"
    with ThreadPoolExecutor(8) as threads:
        for result in threads.map(lambda chat: run(chat, code), chats):
            refusal(result, "crashed")
    assert not crashing(History(project.home))
    value(run(chats[0], ""))
